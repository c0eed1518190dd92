//! The fast path: a whole message has landed in its receive, and its sender waits for nothing.

#![forbid(unsafe_code)]

use pml_core::backend::{Envelope, MatchBits, Token};
use portals4::{Event, EventKind, Process, Provider};

use crate::Portals4;
use crate::user_ptr::UserPtr;

pub(crate) struct ShortMessage {
    token: Token,
    from: Process,
    bits: u64,
    len: usize,
}

impl ShortMessage {
    #[inline(always)]
    pub(crate) fn expected(event: &Event) -> Option<Self> {
        let token = UserPtr::receive(event.user)?;
        let EventKind::Put = event.kind else { return None };
        // The header data is the put's length exactly when there is no id and no more to come.
        (event.header == event.sent as u64).then_some(Self {
            token,
            from: event.initiator,
            bits: event.bits,
            len: event.sent,
        })
    }
}

impl<P: Provider> Portals4<P> {
    #[inline(always)]
    pub(crate) fn deliver_short(&mut self, message: ShortMessage) -> (Token, Envelope) {
        let ShortMessage { token, from, bits, len } = message;
        self.receives.free_entries += 1;
        self.owe(from, len);
        (token, Envelope::new(MatchBits::from_wire(bits), len))
    }
}
