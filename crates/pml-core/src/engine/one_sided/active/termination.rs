//! Termination detection: knowing, in `finalize`, that no active message is left, though each may cause more.
//!
//! This is Dijkstra and Scholten's algorithm. An *ack request* follows our messages to a peer, which acks it once it
//! has handled them. A rank enters the fence when all its requests have been acked. If a handler sends after that,
//! the rank withholds one ack until its own requests have been acked, and so keeps whoever caused the sending out of
//! the fence. It makes requests only then, so no two ranks can withhold each other's acks.

#![forbid(unsafe_code)]

use super::{ACK, ACK_REQUEST};
use crate::backend::Backend;
use crate::engine::Engine;
use crate::{Error, Peer, Result};

#[derive(Default)]
pub(super) struct Termination {
    /// Whether all our requests have been acked once, and so we are in the fence.
    is_in_fence: bool,
    /// Whose ack we withhold.
    parent: Option<Peer>,
    /// Over all the channels.
    unacked: usize,
}

impl<B: Backend> Engine<B> {
    /// Takes a step, and says whether this rank may be in the fence.
    pub(in crate::engine) fn step_termination(&mut self) -> Result<bool> {
        if self.active.termination.is_in_fence && self.active.termination.parent.is_none() {
            return Ok(true);
        }
        if self.request_acks(|_| true)? {
            self.active.termination.is_in_fence = true;
            self.active.termination.parent.take().map(|parent| self.send_control(parent, ACK)).transpose()?;
        }
        Ok(self.active.termination.is_in_fence)
    }

    /// Asks the `wanted` peers that we have sent to for an ack, and says whether every ack has come.
    /// Their replies come before their acks, so we have then handled those too.
    pub(crate) fn request_acks(&mut self, wanted: impl Fn(Peer) -> bool) -> Result<bool> {
        self.alive()?;
        for index in 0..self.active.channels.all.len() {
            let channel = &mut self.active.channels.all[index];
            if channel.unconfirmed
                && let Some(peer) = channel.peer(&self.peers).filter(|&peer| wanted(peer))
            {
                channel.unconfirmed = false;
                if self.send_control(peer, ACK_REQUEST)? {
                    self.active.channels.all[index].unacked += 1;
                    self.active.termination.unacked += 1;
                }
            }
        }
        Ok(!self.awaits_acks())
    }

    pub(in crate::engine) fn awaits_acks(&self) -> bool {
        self.active.termination.unacked > 0
    }

    #[cold]
    pub(super) fn on_ack_request(&mut self, peer: Peer) {
        let Termination { is_in_fence, parent, .. } = &mut self.active.termination;
        if *is_in_fence
            && parent.is_none()
            && self.active.channels.all.iter().any(|channel| channel.unconfirmed)
        {
            *parent = Some(peer);
        } else if let Err(error) = self.send_control(peer, ACK) {
            self.fail(error);
        }
    }

    pub(super) fn on_ack(&mut self, name: u64) {
        if let unacked @ 1.. = &mut self.active.channels.named(name).unacked {
            *unacked -= 1;
            self.active.termination.unacked -= 1;
        }
    }

    pub(in crate::engine) fn unacked_peers(&self) -> impl Iterator<Item = Peer> {
        let channels = self.active.channels.all.iter().filter(|channel| channel.unacked > 0);
        channels.filter_map(|channel| self.peers.named(channel.name))
    }

    /// For a peer that is about to be marked as failed.
    pub(in crate::engine) fn stop_awaiting_acks(&mut self, peer: Peer) {
        if let Ok(channel) = self.active.channels.to(peer, &self.peers) {
            self.active.termination.unacked -= std::mem::take(&mut channel.unacked);
        }
    }

    /// Says whether the peer is alive to get it.
    fn send_control(&mut self, peer: Peer, kind: u8) -> Result<bool> {
        let fragment = self.own_fragment(0);
        match self.transmit(peer, kind, fragment) {
            Err(Error::PeerDied(_)) => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}
