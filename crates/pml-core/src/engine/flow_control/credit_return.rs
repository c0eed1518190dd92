//! Credit returns: the messages in which a receiver says how much it has consumed.
//!
//! They travel on the world's internal context, and wait among the unexpected messages until a sender looks for them.

use crate::backend::{Backend, MatchBits, Pattern, RecvOp};
use crate::bits::{MAX_RANK, MAX_TAG};
use crate::engine::Engine;
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Context, Mode, Rank, Result, Tag};

/// A receiver's name, and how much more it has consumed.
pub(in crate::engine) type CreditReturn = [u64; 2];

pub(in crate::engine) fn credit_return_bits() -> MatchBits {
    MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(MAX_TAG))
}

impl<B: Backend> Engine<B> {
    /// Sends the credit returns that are due.
    pub(in crate::engine) fn send_credit_returns(&mut self) {
        while let Some(peer) = self.slots.credits.returns_due.pop() {
            if let Some(consumed) = self.slots.credits.take_consumed(peer)
                && self.ended.is_none()
                && !self.failures.is_finalizing
                && self.peers.name(peer).is_ok()
            {
                let route = Route { peer, bits: credit_return_bits(), account: Account::new(peer, true) };
                let mut message = self.flow_control.spare_returns.pop().unwrap_or_default();
                *message = [self.identity.name, consumed as u64];
                // SAFETY: the request keeps the message.
                match unsafe {
                    self.send_internal(route, message[..].into(), Mode::Standard, Owner::CreditSend(message))
                } {
                    Ok(Some(Owner::CreditSend(message))) => self.flow_control.spare_returns.push(message),
                    Ok(_) => {}
                    Err(error) => self.fail(error),
                }
            }
        }
    }

    /// Starts to receive the credit returns that have come, and says whether there were any.
    pub(in crate::engine) fn receive_credit_returns(&mut self) -> bool {
        let mut any = false;
        while self.ended.is_none() {
            match self.receive_credit_return() {
                Ok(true) => any = true,
                Ok(false) => break,
                Err(error) => self.fail(error),
            }
        }
        any
    }

    fn receive_credit_return(&mut self) -> Result<bool> {
        let Some((_, claim)) = self.backend.claim(Pattern { bits: credit_return_bits(), ignore: 0 })? else {
            return Ok(false);
        };
        let (mut message, token) =
            (self.flow_control.spare_returns.pop().unwrap_or_default(), self.slots.requests.next());
        *message = CreditReturn::default();
        // SAFETY: the claim is new, and the request keeps the message.
        unsafe { self.backend.recv_claimed(claim, RecvOp { buffer: (&mut message[..]).into(), token })? };
        self.slots.requests.take(Kind::Committed, State::Pending, NO_QUEUE, size_of::<CreditReturn>());
        self.extra(token).owner = Owner::CreditRecv(message);
        Ok(true)
    }

    pub(in crate::engine) fn on_credit_return(&mut self, message: Box<CreditReturn>) {
        let [name, consumed] = *message;
        self.flow_control.spare_returns.push(message);
        self.slots.requests.bytes_received =
            self.slots.requests.bytes_received.wrapping_sub(size_of::<CreditReturn>() as u64);
        if let Some(peer) = self.peers.named(name)
            && self.slots.credits.adjust(peer, i64::try_from(consumed).unwrap_or(0))
        {
            self.finish_all_bounced(peer);
        }
    }
}
