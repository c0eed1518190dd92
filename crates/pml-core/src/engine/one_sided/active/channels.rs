//! What has passed between us and each other engine. A channel outlives that engine's being a peer.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::data::Fragment;
use crate::engine::communicators::peers::Peers;
use crate::{Peer, Result};

#[derive(Default)]
pub(super) struct Channel {
    pub(in crate::engine) name: u64,
    /// The peer that it last was.
    peer: Option<Peer>,
    pub(in crate::engine) sent: u32,
    pub(super) expected: u32,
    /// Messages that have overtaken others, by their place in the sequence.
    pub(super) early: BTreeMap<u32, Fragment>,
    /// Whether we have sent a message since our last ack request.
    pub(super) unconfirmed: bool,
    /// How many of our ack requests it has yet to answer.
    pub(super) unacked: usize,
}

impl Channel {
    /// The peer that it is now.
    #[inline(always)]
    pub(in crate::engine) fn peer(&mut self, peers: &Peers) -> Option<Peer> {
        if self.peer.is_none_or(|peer| !peers.has(peer)) {
            self.peer = peers.named(self.name);
        }
        self.peer
    }
}

#[derive(Default)]
pub(super) struct Channels {
    pub(in crate::engine) all: Vec<Channel>,
    by_name: FxHashMap<u64, usize>,
    /// The last one that was looked up: a reply goes back through it, and messages come in runs.
    last: usize,
}

impl Channels {
    #[inline(always)]
    pub(in crate::engine) fn named(&mut self, name: u64) -> &mut Channel {
        if self.all.get(self.last).is_none_or(|channel| channel.name != name) {
            self.last = self.find(name);
        }
        &mut self.all[self.last]
    }

    #[inline(always)]
    pub(in crate::engine) fn to(&mut self, peer: Peer, peers: &Peers) -> Result<&mut Channel> {
        Ok(self.named(peers.name(peer)?))
    }

    #[inline(never)]
    fn find(&mut self, name: u64) -> usize {
        *self.by_name.entry(name).or_insert_with(|| {
            self.all.push(Channel { name, ..Channel::default() });
            self.all.len() - 1
        })
    }
}
