//! Flow control: slowing a sender whose receiver has its fill of unexpected messages.
//!
//! Each receiver grants each sender an *allowance* of credits, in bytes. The sender is charged for every message,
//! and the receiver sends a [credit return](credit_return) each time that its receives have consumed a quarter.
//!
//! # A send's states
//!
//! | Its credits | What leaves | The program's request finishes |
//! |---|---|---|
//! | Within the allowance | The message, as it is | As its mode says |
//! | Over it, and synchronous, over 256 KiB, or non-blocking with no room for a copy | The message, synchronous and *throttled* | At its match |
//! | Over it, otherwise | A [bounce copy](bounce), synchronous and throttled | At the copy's match, or when credits return |
//!
//! # Who may touch what
//!
//! The counters are in [`Credits`](crate::slots::Credits), because a backend's events count what is consumed. Only
//! sends charge them, and only this module sends and receives credit returns. A bounce copy belongs to a request
//! of the engine's own. The program's request is pending meanwhile, but no backend has its token: this module
//! finishes it, once, when it takes it off the peer's waiting list. Cancelling does that too, as a success, since the
//! copy has left. An engine that ends clears the lists, and fails the request like any other.
//!
//! # Why it cannot deadlock
//!
//! Every send leaves at once and in order, so a receive can always reach its message, and a program that is correct
//! with synchronous sends is unaffected. One that relies on a little buffering could hang if a credit return came
//! late: its send would wait for a match that comes only after its next send. The bounce copy prevents that, since
//! the credit return releases the send whenever it comes. Notices are exempt, so a credit return itself
//! never waits for credits.

mod bounce;
mod credit_return;

use rustc_hash::FxHashMap;

pub(super) use self::bounce::BounceCopy;
use self::bounce::Bounces;

use crate::backend::{Backend, Buffer, Posted, SendOp, Token};
use crate::engine::Engine;
use crate::engine::communicators::Route;
use crate::{Error, Mode, Peer, Result};

#[derive(Default)]
pub(super) struct FlowControl {
    bounces: FxHashMap<Peer, Bounces>,
    /// How many sends have been made synchronous.
    pub(super) throttled: u64,
    /// Whether any peer may ever have returned credits.
    pub(super) expects_returns: bool,
}

impl FlowControl {
    #[inline]
    pub(super) fn has_bounces(&self) -> bool {
        !self.bounces.is_empty()
    }
}

impl<B: Backend> Engine<B> {
    /// Charges a send, and says whether it is within the allowance. It may make progress.
    #[inline(always)]
    pub(super) fn charge_send(&mut self, queue: u32, route: Route, len: usize) -> Result<bool, Box<Error>> {
        let mut is_charged = !self.failures.any() || self.check_destination(queue, route).is_ok();
        // SAFETY: a route's peer is, or was, a member of a queue.
        is_charged = is_charged && unsafe { self.slots.credits.try_charge(route.peer, len) };
        if is_charged { Ok(true) } else { self.charge_or_name_failure(queue, route, len) }
    }

    #[inline(never)]
    fn charge_or_name_failure(&mut self, queue: u32, route: Route, len: usize) -> Result<bool, Box<Error>> {
        self.check_destination(queue, route)
            .and_then(|()| self.charge_send_slow(queue, route, len))
            .map_err(|error| self.name_failed_peer(queue, error).into())
    }

    fn charge_send_slow(&mut self, queue: u32, route: Route, len: usize) -> Result<bool> {
        // The first send to a peer has no credits for the fast path.
        self.connect_if_new(route.peer)?;
        // A program that only sends gets here too.
        self.run_timers();
        if self.ended.is_none() && self.slots.credits.may_have_returns(route.peer, len) {
            self.flow_control.expects_returns = true;
            self.poll();
            if self.receive_credit_returns() {
                self.poll();
            }
        }
        self.alive()?;
        self.check_destination(queue, route)?;
        Ok(self.slots.credits.charge(route.peer, len))
    }

    /// Hands a send that is over the allowance to the fabric.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    pub(super) unsafe fn post_throttled(
        &mut self,
        route: Route,
        buffer: Buffer,
        token: Token,
    ) -> Result<Posted> {
        self.flow_control.throttled += 1;
        let op = SendOp { throttled: true, ..route.send(buffer, Mode::Synchronous, token) };
        // SAFETY: the caller's promise.
        unsafe { self.backend.send(op) }
    }
}
