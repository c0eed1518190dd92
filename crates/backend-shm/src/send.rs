//! Starting and withdrawing sends.
//!
//! A message goes *eagerly*, in one frame, or is *announced* and follows by [rendezvous](crate::rendezvous).

use pml_core::backend::{Buffer, Envelope, Outcome, Posted, SendOp, Token};
use pml_core::{Error, Result};
use shmem::{Frame, INLINE, copy_any};

use crate::Shm;
use crate::link::{LinkId, Outgoing, push_whole};
use crate::operations::{Operation, Role};
use crate::recv::{deliver_expected, store};
use crate::unexpected::{Body, Message};
use crate::wire::{self, Id};

/// From this length on, a ring's two copies cost two busy ranks more than the kernel's one.
const TWO_WAY_LIMIT: usize = 16 << 10;

fn envelope(op: SendOp) -> Envelope {
    Envelope::new(op.bits(), op.buffer().len())
}

fn message_frame(op: SendOp, send: Id) -> Frame {
    Frame { key: op.bits().get(), len: op.buffer().len(), ..send.frame(wire::MESSAGE) }
}

/// Copies a message between two buffers of this process, as far as it fits.
///
/// # Safety
///
/// They must be those of an unfinished send and receive.
pub(crate) unsafe fn copy_here(from: Buffer, to: Buffer) {
    let len = from.len().min(to.len());
    // SAFETY: the caller's promise.
    unsafe {
        match (from.contiguous(), to.contiguous()) {
            _ if len == 0 => {}
            (Some(start), _) => store(to, 0, start, len),
            (None, Some(start)) => _ = from.pack(0, std::slice::from_raw_parts_mut(start, len)),
            (None, None) => {
                let mut piece = [0; 4 << 10];
                for offset in (0..len).step_by(piece.len()) {
                    let packed = from.pack(offset, &mut piece);
                    to.unpack(offset, &piece[..packed]);
                }
            }
        }
    }
}

impl Shm {
    /// # Safety
    ///
    /// As for [`Backend::send`](pml_core::backend::Backend::send).
    #[inline(always)]
    pub(crate) unsafe fn start_send(&mut self, op: SendOp) -> Result<Posted> {
        // SAFETY: the caller's promise, throughout.
        unsafe {
            let link = self.links.of_added(op.peer());
            if link == LinkId::LOOPBACK {
                if let Some(data) = op.buffer().contiguous()
                    && let Some(token) = deliver_expected(&mut self.posted, envelope(op), data)
                {
                    self.received.push_back((token, envelope(op)));
                    return Ok(Posted::Done);
                }
                return Ok(self.send_here(op));
            }
            if let Some(data) = op.buffer().contiguous()
                && op.buffer().len() <= INLINE
                && !op.is_synchronous()
                && let Some(connection) = self.links[link].clear_connection()
                && push_whole(connection, message_frame(op, Id::NONE), data)
            {
                return Ok(Posted::Done);
            }
            Ok(self.send_to_neighbour(link, op)?)
        }
    }

    /// The data of a throttled send stays here, unless it fits the node that its receiver needs anyway.
    #[inline(always)]
    fn is_eager(&self, op: SendOp) -> bool {
        op.buffer().len() <= if op.is_throttled() { INLINE } else { self.config.eager_limit }
    }

    #[inline(always)]
    fn track_send(&mut self, link: LinkId, op: SendOp, is_announced: bool) -> Posted {
        let role = Role::Send { bits: op.bits(), is_announced };
        self.track(op.token(), Operation { link, buffer: op.buffer(), role })
    }

    #[inline(never)]
    unsafe fn send_here(&mut self, op: SendOp) -> Posted {
        let (envelope, data, link) = (envelope(op), op.buffer(), LinkId::LOOPBACK);
        if let Some(receive) = self.match_arrival(envelope) {
            // SAFETY: the caller's promise, and that of whoever posted the receive.
            unsafe { copy_here(data, receive.buffer) };
            self.received.push_back((receive.token, envelope));
            return Posted::Done;
        }
        if !self.is_eager(op) {
            let message = Message { envelope, link, send: Id::of(op.token()), body: Body::AtSender(0) };
            self.unexpected.push((), op.bits().get(), message);
            return self.track_send(link, op, true);
        }
        let send = if op.is_synchronous() { Id::of(op.token()) } else { Id::NONE };
        // SAFETY: the caller's promise, and the room is for the whole message.
        self.keep(envelope, link, send, |room| unsafe {
            match data.contiguous() {
                Some(start) => copy_any(start, room, data.len()),
                None => copy_here(data, Buffer::new(room, data.len())),
            }
        });
        if op.is_synchronous() { self.track_send(link, op, false) } else { Posted::Done }
    }

    #[inline(never)]
    unsafe fn send_to_neighbour(&mut self, link: LinkId, op: SendOp) -> Result<Posted, Box<Error>> {
        let (data, token) = (op.buffer(), op.token());
        let is_eager = self.is_eager(op) && (data.len() <= TWO_WAY_LIMIT || !self.is_two_way(link, op));
        if !is_eager || self.connection(link)?.is_some_and(|ring| data.len() > ring.producer.largest_chunk())
        {
            let address = data
                .contiguous()
                .filter(|_| self.config.direct_copies)
                .map_or(0, <*mut u8>::expose_provenance);
            let frame =
                Frame { channel: wire::ANNOUNCE, offset: address, ..message_frame(op, Id::of(token)) };
            self.transmit(link, Outgoing::bare(frame))?;
            return Ok(self.track_send(link, op, true));
        }
        let frame = message_frame(op, if op.is_synchronous() { Id::of(token) } else { Id::NONE });
        // SAFETY: the caller's promise. The send finishes only after its data has left.
        let has_left = unsafe {
            data.contiguous()
                .zip(self.links[link].clear_connection())
                .is_some_and(|(start, ring)| push_whole(ring, frame, start))
                || self.transmit(
                    link,
                    Outgoing::new(frame, data, data.len(), (!op.is_synchronous()).then_some(token)),
                )?
        };
        Ok(if has_left && !op.is_synchronous() { Posted::Done } else { self.track_send(link, op, false) })
    }

    /// Whether we have as much to receive as this send would have us copy, so that its receiver should do that.
    fn is_two_way(&mut self, link: LinkId, op: SendOp) -> bool {
        self.config.direct_copies
            && !op.is_blocking()
            && op.buffer().contiguous().is_some()
            && self.posted.first().is_some_and(|receive| receive.buffer.len() > TWO_WAY_LIMIT)
            && self.links[link].connection.as_mut().is_some_and(|ring| ring.allows_single_copy())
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
