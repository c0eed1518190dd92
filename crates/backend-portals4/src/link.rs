//! What we keep for one other process.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use pml_core::backend::{Peer, Token};
use portals4::{Process, Provider};

use crate::Portals4;
use crate::credits::{OwedCredits, SendCredits};
use crate::wire::{Control, Terms};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LinkState {
    /// It has sent to us, and we have yet to be told how to answer.
    #[default]
    Unknown,
    Peer,
    /// It was a peer. It is still answered, but gets no credits back until it is one again.
    Removed,
    /// What it had sent can be received. All else that involves it fails.
    Dead,
}

#[derive(Default)]
pub(crate) struct Link {
    pub(crate) state: LinkState,
    /// What the core last called it.
    pub(crate) peer: Option<Peer>,
    /// Theirs, with each limit lowered to ours.
    pub(crate) terms: Terms,
    /// The credits that we hold with them, and those that we owe them.
    pub(crate) send_credits: SendCredits,
    pub(crate) owed: OwedCredits,
    /// Our puts and gets to them that await their events.
    pub(crate) in_flight: usize,
    /// What has yet to leave, in order.
    pub(crate) sends: VecDeque<Token>,
    pub(crate) controls: VecDeque<Control>,
    pub(crate) fetches: VecDeque<Token>,
    pub(crate) actives: VecDeque<Token>,
    pub(crate) transfers: VecDeque<Token>,
    /// The pieces of puts and gets on their regions that they have yet to answer.
    pub(crate) unconfirmed: usize,
    /// Whether it is on the list of links that have deferred work.
    pub(crate) is_scheduled: bool,
}

impl Link {
    pub(crate) fn has_sent(&self) -> bool {
        self.send_credits.has_spent(&self.terms) || !self.sends.is_empty()
    }

    /// Whether everything that we had for them has left.
    pub(crate) fn is_flushed(&self) -> bool {
        (self.in_flight == 0 && self.has_empty_queues()) || self.state == LinkState::Dead
    }

    pub(crate) fn has_empty_queues(&self) -> bool {
        [&self.sends, &self.fetches, &self.actives, &self.transfers].iter().all(|queue| queue.is_empty())
            && self.controls.is_empty()
    }
}

impl<P: Provider> Portals4<P> {
    /// The link to a process that an event names, which may be new to us.
    #[inline(always)]
    pub(crate) fn link(&mut self, process: Process) -> &mut Link {
        if process.index() < self.links.len() {
            &mut self.links[process.index()]
        } else {
            self.new_link(process)
        }
    }

    #[cold]
    fn new_link(&mut self, process: Process) -> &mut Link {
        self.links.resize_with(process.index() + 1, Link::default);
        &mut self.links[process.index()]
    }

    /// Whether one more put or get to `target` may start.
    #[inline(always)]
    pub(crate) fn has_window(&self, target: Process) -> bool {
        self.window > 0 && self.links[target.index()].in_flight < self.sizing.peer_window
    }

    #[inline]
    pub(crate) fn enter_window(&mut self, target: Process) {
        self.window -= 1;
        self.links[target.index()].in_flight += 1;
    }

    #[inline]
    pub(crate) fn leave_window(&mut self, target: Process) {
        self.window += 1;
        self.links[target.index()].in_flight -= 1;
    }
}
