//! Matching: receives with messages, whichever comes first.

use std::mem::MaybeUninit;

use matching::{Criteria, NodeId};
use pml_core::backend::{Buffer, Claim, Envelope, Outcome, Pattern, RecvOp, Token};
use shmem::{INLINE, copy_any};

use crate::Shm;
use crate::link::{LinkId, Outgoing};
use crate::unexpected::{Body, Message};
use crate::wire::{self, Id};

#[derive(Clone, Copy)]
pub(crate) struct Receive {
    pub(crate) buffer: Buffer,
    pub(crate) token: Token,
}

impl Default for Receive {
    fn default() -> Self {
        Self { buffer: Buffer::EMPTY, token: Token::from_index(0) }
    }
}

impl From<RecvOp> for Receive {
    #[inline(always)]
    fn from(op: RecvOp) -> Self {
        Self { buffer: op.buffer(), token: op.token() }
    }
}

#[inline(always)]
fn criteria(pattern: Pattern) -> Criteria<()> {
    Criteria { bits: pattern.bits().get(), ignore: pattern.ignore(), source: None }
}

pub(crate) fn node(token: Token) -> NodeId {
    NodeId(token.index() as u32)
}

/// Stores the `len` bytes at `data` as a message's from `offset` on, as far as they fit.
///
/// # Safety
///
/// They must be readable, and the buffer that of an unfinished receive or get.
#[inline(always)]
pub(crate) unsafe fn store(buffer: Buffer, offset: usize, data: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match buffer.contiguous() {
            Some(start) => {
                copy_any(data, start.wrapping_add(offset), len.min(buffer.len().saturating_sub(offset)))
            }
            None => _ = buffer.unpack(offset, std::slice::from_raw_parts(data, len)),
        }
    }
}

/// Gives a message to the oldest receive, if that accepts it and is contiguous and long enough. This is all that a
/// program which receives in order needs.
///
/// # Safety
///
/// `data` must have the message's bytes.
#[inline(always)]
pub(crate) unsafe fn deliver_expected(
    posted: &mut matching::Posted<(), Receive>,
    envelope: Envelope,
    data: *const u8,
) -> Option<Token> {
    let fits = |&Receive { buffer, token }: &Receive| {
        Some((buffer.contiguous().filter(|_| envelope.bytes() <= buffer.len())?, token))
    };
    let (start, token) = posted.pop_if((), envelope.bits().get(), fits)?;
    // SAFETY: the caller's promise, and that of whoever posted the receive.
    unsafe { copy_any(data, start, envelope.bytes()) };
    Some(token)
}

/// Gives a receive a message that has waited, if that is inline, fits, and has no sender waiting.
///
/// # Safety
///
/// The buffer must be writable.
#[inline(always)]
unsafe fn deliver_inline(message: &Message, buffer: Buffer) -> Option<Envelope> {
    let &Message { envelope, send: Id::NONE, body: Body::Inline(ref bytes), .. } = message else {
        return None;
    };
    let start = buffer.contiguous()?;
    if envelope.bytes() > buffer.len() {
        return None;
    }
    // SAFETY: the caller's promise, and the body has the message's bytes.
    unsafe {
        std::hint::assert_unchecked(envelope.bytes() <= INLINE);
        copy_any(bytes.as_ptr().cast(), start, envelope.bytes())
    };
    Some(envelope)
}

impl Shm {
    /// # Safety
    ///
    /// As for [`Backend::recv`](pml_core::backend::Backend::recv).
    #[inline(always)]
    pub(crate) unsafe fn post(&mut self, pattern: Pattern, receive: Receive) {
        if self.unexpected.is_empty() && self.posted.has_node(node(receive.token)) {
            self.posted.push_at(node(receive.token), criteria(pattern), receive);
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.match_or_post(pattern, receive.buffer, receive.token) };
        }
    }

    #[inline(never)]
    unsafe fn match_or_post(&mut self, pattern: Pattern, buffer: Buffer, token: Token) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.unexpected.pop_if(
                &criteria(pattern),
                #[inline(always)]
                |message| deliver_inline(message, buffer),
            ) {
                Some(envelope) => self.report_receive(token, envelope),
                None => self.match_or_post_slow(pattern, buffer, token),
            }
        }
    }

    #[inline(never)]
    unsafe fn match_or_post_slow(&mut self, pattern: Pattern, buffer: Buffer, token: Token) {
        match self.unexpected.find(&criteria(pattern), |_| true) {
            Some(message) => {
                // SAFETY: the caller's promise.
                unsafe { self.deliver(message, buffer, token) };
                self.unexpected.remove(message);
            }
            None => self.posted.push_at(node(token), criteria(pattern), Receive { buffer, token }),
        }
    }

    #[inline]
    pub(crate) fn peek(&mut self, pattern: Pattern) -> Option<Envelope> {
        self.unexpected.find(&criteria(pattern), |_| true).map(|node| self.unexpected.item(node).envelope)
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, pattern: Pattern) -> Option<(Envelope, Claim)> {
        let message = self.unexpected.find(&criteria(pattern), |_| true)?;
        self.unexpected.remove_reserving(message);
        Some((self.unexpected.item(message).envelope, Claim(message.0 as usize)))
    }

    /// # Safety
    ///
    /// As for [`Backend::recv_claimed`](pml_core::backend::Backend::recv_claimed).
    #[inline(never)]
    pub(crate) unsafe fn deliver_claimed(&mut self, Claim(message): Claim, buffer: Buffer, token: Token) {
        let message = NodeId(message as u32);
        // It stays as it is until another message arrives.
        self.unexpected.release(message);
        // SAFETY: the caller's promise.
        unsafe {
            match deliver_inline(self.unexpected.item(message), buffer) {
                Some(envelope) => self.report_receive(token, envelope),
                None => self.deliver(message, buffer, token),
            }
        }
    }

    pub(crate) fn unpost(&mut self, token: Token) {
        if self.posted.contains(node(token)) {
            self.posted.remove(node(token));
            self.deferred.due().finished.push((token, Outcome::Cancelled));
        }
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub(crate) fn match_arrival(&mut self, envelope: Envelope) -> Option<Receive> {
        self.posted.find((), envelope.bits().get()).map(|node| self.posted.remove(node))
    }

    /// Puts a message into the unexpected queue. `fill` is lent room for its data.
    #[inline(always)]
    pub(crate) fn keep(&mut self, envelope: Envelope, link: LinkId, send: Id, fill: impl FnOnce(*mut u8)) {
        let message = Message { envelope, link, send, body: Body::Inline(MaybeUninit::uninit()) };
        let node = self.unexpected.push((), envelope.bits().get(), message);
        let body = &mut self.unexpected.item(node).body;
        if envelope.bytes() > INLINE {
            let (block, start) = self.copies.take(envelope.bytes());
            *body = Body::Copied(block);
            fill(start);
        } else if let Body::Inline(bytes) = body {
            fill(bytes.as_mut_ptr().cast());
        }
    }

    /// Gives a message that has waited to its receive.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(never)]
    unsafe fn deliver(&mut self, message: NodeId, buffer: Buffer, token: Token) {
        let receive = Receive { buffer, token };
        let &mut Message { envelope, link, send, ref body } = self.unexpected.item(message);
        // SAFETY: the caller's promise, and the body has the message's bytes.
        unsafe {
            match *body {
                Body::Inline(ref bytes) => store(receive.buffer, 0, bytes.as_ptr().cast(), envelope.bytes()),
                Body::Copied(block) => {
                    store(receive.buffer, 0, self.copies.start(block), envelope.bytes());
                    self.copies.give_back(block);
                }
                Body::AtSender(address) => {
                    return self.start_rendezvous(envelope, (link, send), address, receive);
                }
                Body::InNetwork(claim) => {
                    return self.deferred.due().for_network.push((Claim(claim), receive));
                }
            }
        }
        self.finish_receive(receive.token, envelope, (link, send));
    }

    /// Ends a receive that has its data, and releases the sender if that waits.
    #[inline(always)]
    pub(crate) fn finish_receive(&mut self, token: Token, envelope: Envelope, (link, send): (LinkId, Id)) {
        self.report_receive(token, envelope);
        self.release_sender(link, send);
    }

    #[inline(always)]
    pub(crate) fn release_sender(&mut self, link: LinkId, send: Id) {
        if send != Id::NONE {
            self.acknowledge(link, send);
        }
    }

    #[inline(never)]
    fn acknowledge(&mut self, link: LinkId, send: Id) {
        match link {
            LinkId::LOOPBACK => self.finish(send.token(), Outcome::Done),
            _ => _ = self.answer(link, Outgoing::bare(send.frame(wire::DONE))),
        }
    }

    /// Forgets the message of a send, and says whether it was still in the unexpected queue.
    pub(crate) fn forget_message(&mut self, bits: u64, link: LinkId, send: Id) -> bool {
        let criteria = Criteria { bits, ignore: 0, source: None };
        let node = self.unexpected.find(&criteria, |message| (message.link, message.send) == (link, send));
        if let Some(Body::Copied(block)) = node.map(|node| self.unexpected.remove(node).body) {
            self.copies.give_back(block);
        }
        node.is_some()
    }
}
