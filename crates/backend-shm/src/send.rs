//! Starting and withdrawing sends.
//!
//! A message goes *eagerly*, in one frame, or is *announced* and follows by [rendezvous](crate::rendezvous).

use pml_core::backend::{Buffer, Envelope, MatchBits, Outcome, Posted, SendOp, Token};
use pml_core::{Error, Result};
use shmem::{Frame, INLINE, copy_any};

use crate::Shm;
use crate::link::{LinkId, Outgoing, push_whole};
use crate::operations::{Operation, Role};
use crate::recv::deliver_expected;
use crate::unexpected::{Body, Message};
use crate::wire::{self, Id};

/// Beyond this length, a ring's two copies cost two busy ranks that share no cache more than the kernel's one.
const TWO_WAY_LIMIT: usize = 32 << 10;

/// The rest of a [`SendOp`], in one register. A function that took the whole would have every send build it in memory.
#[derive(Clone, Copy)]
struct Terms {
    token: Token,
    is_synchronous: bool,
    is_throttled: bool,
    is_blocking: bool,
}

impl From<SendOp> for Terms {
    #[inline(always)]
    fn from(op: SendOp) -> Self {
        Self {
            token: op.token(),
            is_synchronous: op.is_synchronous(),
            is_throttled: op.is_throttled(),
            is_blocking: op.is_blocking(),
        }
    }
}

impl Terms {
    /// What an eager message says of its sender.
    #[inline(always)]
    fn waiter(self) -> Id {
        if self.is_synchronous { Id::of(self.token) } else { Id::NONE }
    }

    /// The data, if it fits a cell or a node, and the send waits for nothing.
    #[inline(always)]
    fn inline(self, data: Buffer) -> Option<*mut u8> {
        data.contiguous().filter(|_| data.len() <= INLINE && !self.is_synchronous)
    }
}

#[inline(always)]
fn message_frame(bits: MatchBits, data: Buffer, send: Id) -> Frame {
    Frame { key: bits.get(), len: data.len(), ..send.frame(wire::MESSAGE) }
}

impl Shm {
    /// # Safety
    ///
    /// As for [`Backend::send`](pml_core::backend::Backend::send).
    #[inline(always)]
    pub(crate) unsafe fn start_send(&mut self, op: SendOp) -> Result<Posted> {
        let (data, bits, terms) = (op.buffer(), op.bits(), Terms::from(op));
        // SAFETY: the caller's promise, throughout.
        unsafe {
            let link = self.links.of_added(op.peer());
            if link == LinkId::LOOPBACK {
                let envelope = Envelope::new(bits, data.len());
                if let Some(start) = data.contiguous()
                    && let Some(token) = deliver_expected(&mut self.posted, envelope, start)
                {
                    self.report_receive(token, envelope);
                    return Ok(Posted::Done);
                }
                return Ok(self.send_here(data, bits, terms));
            }
            if let Some(start) = terms.inline(data)
                && let Some(connection) = self.links[link].clear_connection()
                && push_whole(connection, message_frame(bits, data, Id::NONE), start)
            {
                return Ok(Posted::Done);
            }
            Ok(self.send_to_neighbour(link, data, bits, terms)?)
        }
    }

    /// The data of a throttled send stays here, unless it fits the node that its receiver needs anyway.
    #[inline(always)]
    fn is_eager(&self, data: Buffer, terms: Terms) -> bool {
        data.len() <= if terms.is_throttled { INLINE } else { self.config.eager_limit }
    }

    #[inline(never)]
    unsafe fn send_here(&mut self, data: Buffer, bits: MatchBits, terms: Terms) -> Posted {
        match terms.inline(data) {
            Some(start) if self.posted.is_empty() && self.unexpected.has_room() => {
                // SAFETY: the caller's promise, and the room is for the whole message.
                let fill = |room| unsafe { copy_any(start, room, data.len()) };
                self.keep(Envelope::new(bits, data.len()), LinkId::LOOPBACK, Id::NONE, fill);
                Posted::Done
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.send_here_slow(data, bits, terms) },
        }
    }

    #[inline(never)]
    unsafe fn send_here_slow(&mut self, data: Buffer, bits: MatchBits, terms: Terms) -> Posted {
        let (envelope, link) = (Envelope::new(bits, data.len()), LinkId::LOOPBACK);
        if let Some(receive) = self.match_arrival(envelope) {
            // SAFETY: the caller's promise, and that of whoever posted the receive.
            unsafe { data.copy_to(receive.buffer) };
            self.report_receive(receive.token, envelope);
            return Posted::Done;
        }
        let is_announced = !self.is_eager(data, terms);
        if is_announced {
            let message = Message { envelope, link, send: Id::of(terms.token), body: Body::AtSender(0) };
            self.unexpected.push((), bits.get(), message);
        } else {
            // SAFETY: the caller's promise, and the room is for the whole message.
            self.keep(envelope, link, terms.waiter(), |room| unsafe {
                data.copy_to(Buffer::new(room, data.len()))
            });
            if !terms.is_synchronous {
                return Posted::Done;
            }
        }
        self.track(terms.token, Operation { link, buffer: data, role: Role::Send { bits, is_announced } })
    }

    #[inline(never)]
    unsafe fn send_to_neighbour(
        &mut self,
        link: LinkId,
        data: Buffer,
        bits: MatchBits,
        terms: Terms,
    ) -> Result<Posted, Box<Error>> {
        let is_announced = !self.is_eager(data, terms)
            || (data.len() > TWO_WAY_LIMIT && !terms.is_blocking && self.is_two_way(link, data))
            || self.connection(link)?.is_some_and(|ring| data.len() > ring.producer.largest_chunk());
        if is_announced {
            let address = data
                .contiguous()
                .filter(|_| self.config.direct_copies)
                .map_or(0, <*mut u8>::expose_provenance);
            let frame = Frame {
                channel: wire::ANNOUNCE,
                offset: address,
                ..message_frame(bits, data, Id::of(terms.token))
            };
            self.transmit(link, Outgoing::bare(frame))?;
        } else {
            let (frame, finishes) =
                (message_frame(bits, data, terms.waiter()), (!terms.is_synchronous).then_some(terms.token));
            // SAFETY: the caller's promise. The send finishes only after its data has left.
            let has_left = unsafe {
                data.contiguous()
                    .zip(self.links[link].clear_connection())
                    .is_some_and(|(start, ring)| push_whole(ring, frame, start))
                    || self.transmit(link, Outgoing::new(frame, data, data.len(), finishes))?
            };
            if has_left && !terms.is_synchronous {
                return Ok(Posted::Done);
            }
        }
        Ok(self.track(terms.token, Operation { link, buffer: data, role: Role::Send { bits, is_announced } }))
    }

    /// Whether we have as much to receive as sending `data` would have us copy, so that its receiver should do that.
    fn is_two_way(&mut self, link: LinkId, data: Buffer) -> bool {
        self.config.direct_copies
            && data.contiguous().is_some()
            && self.posted.first().is_some_and(|receive| receive.buffer.len() > TWO_WAY_LIMIT)
            && self.links[link]
                .connection
                .as_mut()
                .is_some_and(|ring| ring.producer.is_far() && ring.allows_single_copy())
    }

    /// Takes back a send whose message has not left, or else asks its receiver to forget it.
    pub(crate) fn withdraw(&mut self, token: Token) -> Result<()> {
        let Some(&mut Operation { link, role: Role::Send { bits, .. }, .. }) = self.operations.get(token)
        else {
            return Ok(());
        };
        let queue = &mut self.links[link].queue;
        let is_withdrawn = match queue.iter().position(|outgoing| outgoing.starts(token)) {
            Some(place) => queue.remove(place).is_some(),
            None if link == LinkId::LOOPBACK => self.forget_message(bits.get(), link, Id::of(token)),
            None => {
                let frame = Frame { key: bits.get(), ..Id::of(token).frame(wire::WITHDRAW) };
                return self.transmit(link, Outgoing::bare(frame)).map(drop);
            }
        };
        if is_withdrawn {
            self.finish(token, Outcome::Cancelled);
        }
        Ok(())
    }
}
