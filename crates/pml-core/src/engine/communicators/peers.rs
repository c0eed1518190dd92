//! The peers that an engine knows.

use std::collections::HashSet;

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Peer, Posted};
use crate::engine::communicators::address::Contents;
use crate::engine::failure::pidfd::Detector;
use crate::engine::{Address, Awaited, Driver, Engine, Request};
use crate::slots::{Kind, NO_QUEUE, State};
use crate::{Error, Result, Status};

/// How a peer is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// Whether its host has the same name as ours.
    pub same_host: bool,
    /// What carries messages to it, in the fabric's words.
    pub transport: String,
}

#[derive(Default)]
pub(in crate::engine) struct Peers {
    by_name: FxHashMap<u64, Peer>,
    /// By peer. Numbers are never reused, so a removed peer stays unknown.
    known: Vec<Option<Known>>,
    /// The peer that this engine is to itself.
    pub(in crate::engine) ours: Option<Peer>,
}

#[derive(Clone, Copy)]
struct Known {
    name: u64,
    same_host: bool,
    dead: bool,
}

impl Peers {
    #[inline]
    #[expect(clippy::unnecessary_lazy_evaluations, reason = "an unused error would be dropped, by a call")]
    fn get(&self, peer: Peer) -> Result<Known> {
        self.known.get(peer.index()).copied().flatten().ok_or_else(|| Error::UnknownPeer(peer))
    }

    #[inline]
    pub(in crate::engine) fn has(&self, peer: Peer) -> bool {
        matches!(self.known.get(peer.index()), Some(Some(_)))
    }

    pub(in crate::engine) fn check(&self, peers: &[Peer]) -> Result<()> {
        peers.iter().try_for_each(|&peer| self.get(peer).map(drop))
    }

    /// The name of a peer that can be sent to.
    #[inline]
    pub(in crate::engine) fn name(&self, peer: Peer) -> Result<u64> {
        match self.get(peer)? {
            Known { dead: true, .. } => Err(Error::PeerDied(peer)),
            Known { name, .. } => Ok(name),
        }
    }

    pub(in crate::engine) fn is_dead(&self, peer: Peer) -> bool {
        matches!(self.known.get(peer.index()), Some(Some(Known { dead: true, .. })))
    }

    pub(in crate::engine) fn mark_failed(&mut self, peer: Peer) {
        self.known[peer.index()].iter_mut().for_each(|known| known.dead = true);
    }

    #[inline]
    pub(in crate::engine) fn named(&self, name: u64) -> Option<Peer> {
        self.by_name.get(&name).copied()
    }

    pub(in crate::engine) fn all(&self) -> Vec<Peer> {
        (0..).map(Peer).zip(&self.known).filter_map(|(peer, known)| known.map(|_| peer)).collect()
    }
}

impl<B: Backend> Engine<B> {
    /// What other engines need to reach this one.
    pub fn address(&self) -> Address {
        let contents = Contents { identity: self.identity, host: &self.host, inner: &self.backend.address() };
        Address::seal(&self.backend.description(), &contents)
    }

    /// Makes peers of `addresses`, which may include our own, and returns them in the same order.
    /// A known address gives the peer that it already is. On an error none is added.
    ///
    /// Two engines must each add the other, or what one sends may wait. They connect on first use.
    pub fn add_peers(&mut self, addresses: &[Address]) -> Result<Vec<Peer>> {
        self.alive()?;
        let description = self.backend.description();
        let mut added: FxHashMap<u64, Peer> = FxHashMap::default();
        let (mut new, mut identities) = (Vec::new(), Vec::new());
        let mut peers = Vec::with_capacity(addresses.len());
        for address in addresses {
            let Contents { identity, host, inner } = address.open(&description)?;
            let next = Peer((self.peers.known.len() + new.len()) as u32);
            let peer = self
                .peers
                .named(identity.name)
                .unwrap_or_else(|| *added.entry(identity.name).or_insert(next));
            if peer == next {
                let same_host = host == self.host;
                let detector = if same_host {
                    self.identity.process.detector(identity.process)
                } else {
                    Ok(Detector::Fabric)
                };
                let detector = detector.map_err(|error| {
                    Error::Fabric(format!(
                        "cannot watch a peer on this host, which takes a file descriptor: {error}"
                    ))
                })?;
                new.push((peer, inner));
                identities.push((identity, same_host, detector));
            }
            peers.push(peer);
        }
        if !new.is_empty() {
            if !self.peers.known.is_empty() && !self.limits().adds_peers_later {
                return Err(Error::Unsupported("add peers to the first ones"));
            }
            let _span = tracing::debug_span!("connect", fabric = description.name).entered();
            // SAFETY: each has our dialect and a true checksum.
            unsafe { self.backend.connect(&new)? };
            tracing::debug!(fabric = description.name, "added {} peers", new.len());
        }
        for ((identity, same_host, detector), (peer, _)) in identities.into_iter().zip(new) {
            self.peers.by_name.insert(identity.name, peer);
            self.peers.known.push(Some(Known { name: identity.name, same_host, dead: false }));
            self.slots.credits.add_peer(identity.allowance);
            self.failures.relies_on_fabric |= matches!(detector, Detector::Fabric);
            self.failures.detectors.push(detector);
            let ours = self.identity;
            if identity.name == ours.name {
                self.peers.ours = Some(peer);
            } else if same_host
                && ours.process.shares_a_kernel_with(identity.process)
                && (ours.liveness_namespace != 0 && ours.liveness_namespace == identity.liveness_namespace)
            {
                self.failures.neighbours.push_back((peer, identity.name));
            }
        }
        self.retry_kept();
        Ok(peers)
    }

    /// How `peer` is reached, or why it cannot be. The fabric may have to connect to find out.
    pub fn reach(&mut self, peer: Peer) -> Result<Reach> {
        let same_host = self.peers.name(peer).and(self.peers.get(peer))?.same_host;
        Ok(Reach { same_host, transport: self.one_sided()?.transport(peer)? })
    }

    /// Forgets peers that are in no queue and have no region open here, and waits until what was sent
    /// to them has left, which may need them to keep calling in. Active messages must have ceased both
    /// ways: one from a forgotten peer is only reported.
    pub fn remove_peers(&mut self, peers: &[Peer]) -> Result<()> {
        let mut peers = peers.to_vec();
        peers.sort_unstable();
        peers.dedup();
        self.block_until(Awaited::Flushes);
        // Only now, since the hook may have changed either.
        self.alive()?;
        self.peers.check(&peers)?;
        if let Some(peer) = self.peers_in_use().find(|peer| peers.binary_search(peer).is_ok()) {
            return Err(Error::PeerInUse(peer));
        }
        let request = self.disconnect(&peers)?;
        self.wait_slow(request).map(drop)
    }

    fn peers_in_use(&self) -> impl Iterator<Item = Peer> {
        self.queues.members().chain(self.remotes.owners())
    }

    /// Those of `peers` that may be removed.
    pub(crate) fn unused(&self, peers: &[Peer]) -> Vec<Peer> {
        let members: HashSet<Peer> = self.peers_in_use().collect();
        peers.iter().copied().filter(|peer| !members.contains(peer)).collect()
    }

    pub(crate) fn disconnect(&mut self, peers: &[Peer]) -> Result<Request> {
        let _span = tracing::debug_span!("disconnect", peers = peers.len()).entered();
        // SAFETY: the token is ours, and free.
        let posted = unsafe { self.backend.disconnect(peers, self.slots.requests.next())? };
        for peer in peers {
            if let Some(known) = self.peers.known[peer.index()].take() {
                self.peers.by_name.remove(&known.name);
            }
        }
        let request = match posted {
            Posted::Done => self.slots.requests.take_done(Status::EMPTY),
            Posted::Pending => self.slots.requests.take(Kind::Committed, State::Pending, NO_QUEUE, 0),
        };
        let mut peers = peers.to_vec();
        peers.sort_unstable();
        self.failures.disconnecting.push((request, peers));
        Ok(request)
    }
}
