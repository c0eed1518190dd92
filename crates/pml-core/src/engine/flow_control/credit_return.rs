//! Credit returns: the notices in which a receiver gives its name, and says how much more it has consumed.

#![forbid(unsafe_code)]

use crate::backend::Backend;
use crate::engine::Engine;
use crate::engine::notices::{Notice, Subject};

impl<B: Backend> Engine<B> {
    /// Sends the credit returns that are due.
    pub(in crate::engine) fn send_credit_returns(&mut self) {
        while let Some(peer) = self.slots.credits.returns_due.pop() {
            if let Some(consumed) = self.slots.credits.take_consumed(peer)
                && self.ended.is_none()
                && !self.failures.is_finalizing
                && self.peers.name(peer).is_ok()
                && let Err(error) =
                    self.send_notice(peer, Subject::CreditReturn, [self.identity.name, consumed as u64])
            {
                self.fail(error);
            }
        }
    }

    pub(in crate::engine) fn receive_credit_returns(&mut self) -> bool {
        self.receive_notices(Subject::CreditReturn)
    }

    pub(in crate::engine) fn on_credit_return(&mut self, [name, consumed]: Notice) {
        if let Some(peer) = self.peers.named(name)
            && self.slots.credits.adjust(peer, i64::try_from(consumed).unwrap_or(0))
        {
            self.finish_all_bounced(peer);
        }
    }
}
