//! The peers that an engine knows.

use std::collections::{HashMap, HashSet};

use super::requests::{Kind, NO_QUEUE, State};
use super::{Engine, Request};
use crate::address::Address;
use crate::backend::{Backend, Peer, Posted};
use crate::{Error, Result, Status};

#[derive(Default)]
pub(super) struct Peers {
    by_address: HashMap<Address, Peer>,
    /// By peer. Numbers are never reused, so a removed peer stays unknown.
    known: Vec<bool>,
}

impl Peers {
    pub(super) fn check(&self, peers: &[Peer]) -> Result<()> {
        match peers.iter().find(|peer| self.known.get(peer.index()) != Some(&true)) {
            Some(&peer) => Err(Error::UnknownPeer(peer)),
            None => Ok(()),
        }
    }

    pub(super) fn all(&self) -> Vec<Peer> {
        (0..).map(Peer).zip(&self.known).filter_map(|(peer, &known)| known.then_some(peer)).collect()
    }
}

impl<B: Backend> Engine<B> {
    /// What other engines need to reach this one.
    pub fn address(&self) -> Address {
        Address::seal(&self.backend.description(), &self.backend.address())
    }

    /// Makes peers of `addresses`, which may include our own, and returns them in the same order.
    /// A known address gives the peer that it already is. On an error none is added.
    ///
    /// Two engines must each add the other, or what one sends may wait. They connect on first use.
    pub fn add_peers(&mut self, addresses: &[Address]) -> Result<Vec<Peer>> {
        self.alive()?;
        let description = self.backend.description();
        let mut added: HashMap<&Address, Peer> = HashMap::new();
        let mut new = Vec::new();
        let mut peers = Vec::with_capacity(addresses.len());
        for address in addresses {
            let next = Peer((self.peers.known.len() + new.len()) as u32);
            let known = self.peers.by_address.get(address).copied();
            let peer = known.unwrap_or_else(|| *added.entry(address).or_insert(next));
            if peer == next {
                new.push((peer, address.open(&description)?));
            }
            peers.push(peer);
        }
        if !new.is_empty() {
            if !self.peers.known.is_empty() && !self.limits().adds_peers_later {
                return Err(Error::Unsupported("add peers to the first ones"));
            }
            let _span = tracing::debug_span!("connect", fabric = description.name).entered();
            self.backend.connect(&new)?;
            tracing::debug!(peers = new.len(), "added");
        }
        self.peers.known.extend(new.iter().map(|_| true));
        self.peers.by_address.extend(added.into_iter().map(|(address, peer)| (address.clone(), peer)));
        Ok(peers)
    }

    /// Forgets peers that are in no queue, and waits until what was sent to them has left, which
    /// may need them to keep calling in.
    pub fn remove_peers(&mut self, peers: &[Peer]) -> Result<()> {
        self.alive()?;
        self.peers.check(peers)?;
        let mut peers = peers.to_vec();
        peers.sort_unstable();
        peers.dedup();
        if let Some(peer) = self.queues.members().find(|peer| peers.binary_search(peer).is_ok()) {
            return Err(Error::PeerInUse(peer));
        }
        let request = self.disconnect(&peers)?;
        self.keep_waiting(request).map(drop)
    }

    /// Those of `peers` that are in no queue.
    pub(crate) fn unused(&self, peers: &[Peer]) -> Vec<Peer> {
        let members: HashSet<Peer> = self.queues.members().collect();
        peers.iter().copied().filter(|peer| !members.contains(peer)).collect()
    }

    pub(crate) fn disconnect(&mut self, peers: &[Peer]) -> Result<Request> {
        let _span = tracing::debug_span!("disconnect", peers = peers.len()).entered();
        let posted = self.backend.disconnect(peers, self.requests.next())?;
        for peer in peers {
            self.peers.known[peer.index()] = false;
        }
        self.peers.by_address.retain(|_, peer| self.peers.known[peer.index()]);
        Ok(match posted {
            Posted::Done => self.requests.take_done(Status::EMPTY),
            Posted::Pending => self.requests.take(Kind::Committed, State::Pending, NO_QUEUE, 0),
        })
    }
}
