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

/// The ranks of our own job are the first peers, and each takes only a few bytes until it is connected.
#[derive(Default)]
pub(in crate::engine) struct Peers {
    /// By peer. Numbers are never reused, so a removed peer stays unknown.
    known: Vec<Option<Known>>,
    job: JobNames,
    /// The names of the later peers, in order, and the reverse.
    names: Vec<u64>,
    by_name: FxHashMap<u64, Peer>,
    /// The peer that this engine is to itself.
    pub(in crate::engine) ours: Option<Peer>,
}

/// A job's engines are named after their ranks, so a message names its sender even to one that has never heard of it.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct JobNames {
    first: u64,
    size: u32,
}

impl JobNames {
    pub(in crate::engine) fn of_rank(first: u64, rank: u32) -> u64 {
        first.wrapping_add(u64::from(rank) << 32)
    }

    pub(in crate::engine) fn around(name: u64, rank: u32, size: u32) -> Self {
        Self { first: name.wrapping_sub(u64::from(rank) << 32), size }
    }

    fn peer(self, name: u64) -> Option<Peer> {
        u32::try_from(name.wrapping_sub(self.first).rotate_left(32))
            .ok()
            .filter(|&rank| rank < self.size)
            .map(Peer)
    }
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// Whether the backend has its address.
    is_connected: bool,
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

    /// Whether it is a living rank of our job whose address has yet to be fetched.
    #[inline]
    pub(in crate::engine) fn is_new(&self, peer: Peer) -> bool {
        matches!(self.known.get(peer.index()), Some(Some(Known { is_connected: false, dead: false, .. })))
    }

    /// `peer`, if it is a rank of our job and has not been removed.
    pub(in crate::engine) fn of_job(&self, peer: Peer) -> Option<Peer> {
        (peer.0 < self.job.size && self.has(peer)).then_some(peer)
    }

    /// Its rank in our job, even if it has been removed and added again under another number.
    pub(in crate::engine) fn rank_in_job(&self, peer: Peer) -> Option<usize> {
        self.job.peer(self.name_of_known(peer)).map(Peer::index)
    }

    pub(in crate::engine) fn is_connected(&self, peer: Peer) -> bool {
        self.get(peer).is_ok_and(|known| known.is_connected)
    }

    pub(in crate::engine) fn check(&self, peers: &[Peer]) -> Result<()> {
        peers.iter().try_for_each(|&peer| self.get(peer).map(drop))
    }

    /// The name of a peer that can be sent to.
    #[inline]
    pub(in crate::engine) fn name(&self, peer: Peer) -> Result<u64> {
        if self.get(peer)?.dead { Err(Error::PeerDied(peer)) } else { Ok(self.name_of_known(peer)) }
    }

    #[inline]
    pub(in crate::engine) fn name_of_known(&self, peer: Peer) -> u64 {
        match peer.0.checked_sub(self.job.size) {
            None => JobNames::of_rank(self.job.first, peer.0),
            Some(later) => self.names[later as usize],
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
        self.job.peer(name).filter(|&peer| self.has(peer)).or_else(|| self.by_name.get(&name).copied())
    }

    pub(in crate::engine) fn all(&self) -> Vec<Peer> {
        (0..).map(Peer).zip(&self.known).filter_map(|(peer, known)| known.map(|_| peer)).collect()
    }
}

impl<B: Backend> Engine<B> {
    /// What other engines need to reach this one.
    pub fn address(&self) -> Address {
        let (nearby, inner) = (&self.backend.nearby_address(), &self.backend.address());
        Address::seal(
            &self.backend.description(),
            &Contents { identity: self.identity, host: &self.host, nearby, inner },
        )
    }

    /// Makes peers of `addresses`, which may include our own, and returns them in the same order.
    /// A known address gives the peer that it already is. On an error none is added.
    ///
    /// Two engines must each add the other, or what one sends may wait. They connect on first use.
    pub fn add_peers(&mut self, addresses: &[Address]) -> Result<Vec<Peer>> {
        self.alive()?;
        let description = self.backend.description();
        let mut added: FxHashMap<u64, Peer> = FxHashMap::default();
        let (mut new, mut peers) = (Vec::new(), Vec::with_capacity(addresses.len()));
        for address in addresses {
            let contents = address.open(&description)?;
            let (name, next) = (contents.identity.name, Peer((self.peers.known.len() + new.len()) as u32));
            let peer = self.peers.named(name).unwrap_or_else(|| *added.entry(name).or_insert(next));
            new.extend((peer == next).then_some((peer, contents)));
            peers.push(peer);
        }
        if !new.is_empty() {
            if !self.peers.known.is_empty() && !self.limits().adds_peers_later {
                return Err(Error::Unsupported("add peers to the first ones"));
            }
            self.connect(&new)?;
            self.peers.names.extend(new.iter().map(|(_, contents)| contents.identity.name));
            self.peers.by_name.extend(added);
        }
        self.retry_kept();
        Ok(peers)
    }

    /// Makes a job's ranks the first peers. None is connected yet.
    pub(in crate::engine) fn add_job(&mut self, job: JobNames) {
        (self.peers.job, self.peers.known) = (job, vec![Some(Known::default()); job.size as usize]);
        self.slots.credits.add_peers(job.size as usize);
    }

    /// Connects ranks of our job.
    pub(in crate::engine) fn connect_ranks(&mut self, ranks: &[(Peer, Address)]) -> Result<()> {
        let description = self.backend.description();
        let opened = ranks.iter().map(|(peer, address)| Ok((*peer, address.open(&description)?)));
        self.connect(&opened.collect::<Result<Vec<_>>>()?)
    }

    /// Gives the backend their addresses, and starts to watch for their deaths: of all or, on an error, of none.
    fn connect(&mut self, new: &[(Peer, Contents<'_>)]) -> Result<()> {
        let ours = self.identity;
        let detector = |(_, Contents { identity, host, .. }): &(Peer, Contents<'_>)| match *host == self.host
        {
            true => ours.process.detector(identity.process),
            false => Ok(Detector::Fabric),
        };
        let detectors =
            new.iter().map(detector).collect::<std::io::Result<Vec<Detector>>>().map_err(|error| {
                Error::Fabric(format!(
                    "cannot watch a peer on this host, which takes a file descriptor: {error}"
                ))
            })?;
        let fabric = self.backend.description().name;
        let _span = tracing::debug_span!("connect", fabric).entered();
        let (nearby, inner): (Vec<_>, Vec<_>) =
            new.iter().map(|&(peer, Contents { nearby, inner, .. })| ((peer, nearby), (peer, inner))).unzip();
        self.backend.connect_nearby(&nearby)?;
        // SAFETY: each has our dialect and a true checksum.
        unsafe { self.backend.connect(&inner)? };
        tracing::debug!(fabric, "added {} peers", new.len());

        let count = new.iter().map(|(peer, _)| peer.index() + 1).fold(self.peers.known.len(), usize::max);
        self.peers.known.resize(count, None);
        self.slots.credits.add_peers(count);
        for (&(peer, Contents { identity, host, .. }), detector) in new.iter().zip(detectors) {
            let same_host = host == self.host;
            self.peers.known[peer.index()] = Some(Known { is_connected: true, same_host, dead: false });
            self.slots.credits.grant(peer, identity.allowance);
            self.failures.relies_on_fabric |= matches!(detector, Detector::Fabric);
            self.failures.detectors.insert(peer, detector);
            if identity.name == ours.name {
                self.peers.ours = Some(peer);
            } else if same_host
                && ours.process.shares_a_kernel_with(identity.process)
                && (ours.liveness_namespace != 0 && ours.liveness_namespace == identity.liveness_namespace)
            {
                self.failures.neighbours.push_back((peer, identity.name));
            }
        }
        Ok(())
    }

    /// How `peer` is reached, or why it cannot be. The fabric may have to connect to find out.
    pub fn reach(&mut self, peer: Peer) -> Result<Reach> {
        self.connect_if_new(peer)?;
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
        let mut connected: Vec<Peer> =
            peers.iter().copied().filter(|&peer| self.peers.is_connected(peer)).collect();
        // SAFETY: the token is ours, and free.
        let posted = unsafe { self.backend.disconnect(&connected, self.slots.requests.next())? };
        for &peer in peers {
            if self.peers.known[peer.index()].take().is_some() {
                self.peers.by_name.remove(&self.peers.name_of_known(peer));
            }
        }
        let request = match posted {
            Posted::Done => self.slots.requests.take_done(Status::EMPTY),
            Posted::Pending => self.slots.requests.take(Kind::Committed, State::Pending, NO_QUEUE, 0),
        };
        connected.sort_unstable();
        self.failures.disconnecting.push((request, connected));
        Ok(request)
    }
}
