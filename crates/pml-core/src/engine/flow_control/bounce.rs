//! Bounce copies: what leaves in place of a standard send that is over its allowance.

use std::collections::VecDeque;

use crate::backend::{Backend, Buffer, Outcome, Posted, Token};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::NO_QUEUE;
use crate::{Error, Limits, Mode, Peer, Result};

/// The data of one throttled send.
pub(in crate::engine) struct BounceCopy {
    copy: Vec<u8>,
    peer: Peer,
    /// Rises from each copy to the next, so that the waiting list is sorted by it.
    serial: u64,
}

/// The bounce copies that are on their way to one peer.
#[derive(Default)]
pub(super) struct Bounces {
    /// The memory that they take. Non-blocking sends stop making copies when that reaches one more allowance.
    copied: usize,
    /// The program's sends that wait for them, by their copies' serials.
    waiting: VecDeque<(u64, Token)>,
}

fn footprint(len: usize) -> usize {
    len + size_of::<BounceCopy>()
}

impl<B: Backend> Engine<B> {
    /// Posts a standard send that is over the allowance, and whose request is `own` or else the next.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[cold]
    pub(in crate::engine) unsafe fn send_bounced(
        &mut self,
        route: Route,
        data: Buffer,
        own: Option<Token>,
        is_blocking: bool,
    ) -> Result<Posted> {
        let (len, peer, token) = (data.len(), route.peer, self.slots.requests.next());
        let copied =
            self.flow_control.bounces.get(&peer).map_or(0, |bounces| bounces.copied) + footprint(len);
        let mut copy = Vec::new();
        // No program can rely on the buffering of a long message, or of so many.
        if len > Limits::LONGEST_BUFFERED
            || (copied > self.slots.credits.allowance(peer) && !is_blocking)
            || copy.try_reserve_exact(len).is_err()
        {
            // SAFETY: the caller's promise.
            return unsafe { self.post_throttled(route, data, own.unwrap_or(token)) };
        }
        copy.resize(len, 0);
        // SAFETY: the caller's promise. If the send does not finish at once, its request keeps the copy.
        if unsafe {
            data.pack(0, &mut copy);
            self.post_throttled(route, copy[..].into(), token)?
        } == Posted::Done
        {
            return Ok(Posted::Done);
        }
        let serial = self.flow_control.throttled;
        self.pending_send(NO_QUEUE, route, len, Mode::Synchronous);
        self.extra(token).owner = Owner::BounceCopy(BounceCopy { copy, peer, serial });
        let bounces = self.flow_control.bounces.entry(peer).or_default();
        bounces.copied = copied;
        bounces.waiting.push_back((serial, own.unwrap_or_else(|| self.slots.requests.next())));
        Ok(Posted::Pending)
    }

    /// Finishes the program's send when its bounce copy has been matched, if it still waits.
    pub(in crate::engine) fn on_bounce_sent(
        &mut self,
        BounceCopy { copy, peer, serial }: BounceCopy,
        error: Option<Box<Error>>,
    ) {
        let Some(bounces) = self.flow_control.bounces.get_mut(&peer) else { return };
        bounces.copied -= footprint(copy.len());
        let place = bounces.waiting.binary_search_by_key(&serial, |&(serial, _)| serial);
        if let Some((_, token)) = place.ok().and_then(|place| bounces.waiting.remove(place)) {
            self.slots.finish(token, error.map_or(Outcome::Done, Outcome::Failed));
        }
        if bounces.copied == 0 {
            self.flow_control.bounces.remove(&peer);
        }
    }

    /// Finishes a send if it waits for its bounce copy, and says whether it did. The copy cannot be cancelled.
    pub(in crate::engine) fn finish_bounced(&mut self, request: Request) -> bool {
        let peer = self.slots.requests.slot(request.token()).account.peer();
        let Some(bounces) = peer.and_then(|peer| self.flow_control.bounces.get_mut(&peer)) else {
            return false;
        };
        let place = bounces.waiting.iter().position(|&(_, token)| token == request.token());
        let waiting = place.and_then(|place| bounces.waiting.remove(place));
        waiting.map(|(_, token)| self.slots.finish(token, Outcome::Done)).is_some()
    }

    /// The engine has ended, and has failed the waiting sends with all the others.
    pub(in crate::engine) fn forget_bounces(&mut self) {
        self.flow_control.bounces.clear();
    }

    /// Finishes every send that waits for `peer` to have room.
    pub(super) fn finish_all_bounced(&mut self, peer: Peer) {
        if let Some(bounces) = self.flow_control.bounces.get_mut(&peer) {
            bounces.waiting.drain(..).for_each(|(_, token)| self.slots.finish(token, Outcome::Done));
        }
    }
}
