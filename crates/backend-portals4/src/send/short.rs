//! The short path: one put, and nothing to remember.

use pml_core::backend::{MatchBits, Posted, SendOp, Token};
use pml_core::{Error, Result};
use portals4::{Portal, Process, Provider, Put, Sent};

use crate::credits::cost;
use crate::wire::{Header, Protocol, Subject};
use crate::{Portals4, lift};

impl<P: Provider> Portals4<P> {
    /// # Safety
    ///
    /// As for [`Backend::send`](pml_core::backend::Backend::send).
    #[inline(always)]
    pub(crate) unsafe fn start_send(&mut self, op: SendOp) -> Result<Posted> {
        let (buffer, target) = (op.buffer(), self.processes[op.peer().index()]);
        // SAFETY: a peer's process got its link when the peer was added, and links are never removed.
        let link = unsafe { self.links.get_unchecked_mut(target.index()) };
        if let Some(start) = buffer.contiguous()
            && buffer.len() <= link.terms.short_limit as usize
            && !op.is_synchronous()
            && self.window > 0
            && link.in_flight < self.sizing.peer_window
            && link.sends.is_empty()
            && let Some(left) = link.purse.messages.checked_sub(cost(buffer.len(), link.terms.unit_shift))
        {
            link.purse.messages = left;
            let portal = Portal(link.terms.messages_portal);
            // SAFETY: the caller's promise.
            return unsafe { self.put_short((start, buffer.len()), op.bits(), target, portal, op.token()) };
        }
        if buffer.len() > Header::MAX_LEN {
            return Err(Error::TooLong { bytes: buffer.len(), max: Header::MAX_LEN });
        }
        self.enqueue(buffer, op.bits(), target, op.token(), [op.is_synchronous(), op.is_throttled()]);
        Ok(Posted::Pending)
    }

    /// # Safety
    ///
    /// The data must be ours until the send finishes.
    #[inline(always)]
    pub(super) unsafe fn put_short(
        &mut self,
        (start, len): (*const u8, usize),
        bits: MatchBits,
        target: Process,
        portal: Portal,
        token: Token,
    ) -> Result<Posted> {
        let put = Put {
            start,
            len,
            target,
            portal,
            bits: Protocol::mark_short(len, bits),
            offset: 0,
            header: Header { len, id: None }.pack(),
            ack: self.provider.needs_acks(),
            user: Subject::ShortPut(target, token).pack(),
        };
        // SAFETY: the caller's promise.
        match unsafe { self.provider.put(put) }.map_err(lift)? {
            Sent::Now => Ok(Posted::Done),
            Sent::Later => {
                self.enter_window(target);
                Ok(Posted::Pending)
            }
        }
    }
}
