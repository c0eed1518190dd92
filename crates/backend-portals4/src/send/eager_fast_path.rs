//! The fast path: one put, and nothing to remember.

use pml_core::backend::{Buffer, MatchBits, Posted, SendOp, Token};
use pml_core::{Error, Result};
use portals4::{Portal, Process, Provider, Put, Sent};

use crate::credits::cost;
use crate::user_ptr::UserPtr;
use crate::wire::{Header, Protocol};
use crate::{Portals4, core_error};

#[inline(always)]
fn short_put(
    (start, len): (*const u8, usize),
    bits: MatchBits,
    target: Process,
    portal: Portal,
    token: Token,
) -> Put {
    Put {
        start,
        len,
        target,
        portal,
        bits: Protocol::mark_short(len, bits),
        offset: 0,
        header: Header { len, id: None }.pack(),
        ack: false,
        user: UserPtr::ShortPut(target, token).pack(),
    }
}

impl<P: Provider> Portals4<P> {
    /// # Safety
    ///
    /// As for [`Backend::send`](pml_core::backend::Backend::send).
    #[inline(always)]
    pub(crate) unsafe fn start_send(&mut self, op: SendOp) -> Result<Posted> {
        let (buffer, bits, token) = (op.buffer(), op.bits(), op.token());
        // SAFETY: the caller has connected the peer.
        let target = unsafe { *self.processes.get_unchecked(op.peer().index()) };
        // SAFETY: a peer's process got its link when the peer was added, and links are never removed.
        let link = unsafe { self.links.get_unchecked_mut(target.index()) };
        if let Some(start) = buffer.contiguous()
            && buffer.len() <= link.terms.short_limit as usize
            && !op.is_synchronous()
            && link.sends.is_empty()
            && let Some(left) =
                link.send_credits.messages.checked_sub(cost(buffer.len(), link.terms.unit_shift))
        {
            link.send_credits.messages = left;
            let put =
                short_put((start, buffer.len()), bits, target, Portal(link.terms.messages_portal), token);
            // SAFETY: the caller's promise.
            unsafe {
                if self.provider.put_at_once(put) {
                    return Ok(Posted::Done);
                }
                return self.put_within_window(buffer, bits, target, token);
            }
        }
        if buffer.len() > Header::MAX_LEN {
            return Err(Error::TooLong { bytes: buffer.len(), max: Header::MAX_LEN });
        }
        self.enqueue(buffer, bits, target, token, [op.is_synchronous(), op.is_throttled()]);
        Ok(Posted::Pending)
    }

    /// Starts a short send that has been paid for, and that may need an event.
    ///
    /// # Safety
    ///
    /// The buffer must be ours until the send finishes.
    #[inline(never)]
    unsafe fn put_within_window(
        &mut self,
        buffer: Buffer,
        bits: MatchBits,
        target: Process,
        token: Token,
    ) -> Result<Posted> {
        let (has_window, link) = (self.has_window(target), &mut self.links[target.index()]);
        if let Some(start) = buffer.contiguous().filter(|_| has_window) {
            let portal = Portal(link.terms.messages_portal);
            // SAFETY: the caller's promise.
            return unsafe { self.put_short((start, buffer.len()), bits, target, portal, token) };
        }
        link.send_credits.messages += cost(buffer.len(), link.terms.unit_shift);
        self.enqueue(buffer, bits, target, token, [false; 2]);
        Ok(Posted::Pending)
    }

    /// # Safety
    ///
    /// The data must be ours until the send finishes.
    #[inline(always)]
    pub(super) unsafe fn put_short(
        &mut self,
        data: (*const u8, usize),
        bits: MatchBits,
        target: Process,
        portal: Portal,
        token: Token,
    ) -> Result<Posted> {
        let put = Put { ack: self.provider.needs_acks(), ..short_put(data, bits, target, portal, token) };
        // SAFETY: the caller's promise.
        match unsafe { self.provider.put(put) }.map_err(core_error)? {
            Sent::Now => Ok(Posted::Done),
            Sent::Later => {
                self.enter_window(target);
                Ok(Posted::Pending)
            }
        }
    }
}
