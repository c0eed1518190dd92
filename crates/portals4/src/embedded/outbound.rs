//! Sending to one process: straight into its ring or, when that is full, through a queue.

use std::collections::VecDeque;

use shmem::{Address, Chunking, Connection, Frame, INLINE};

use super::Embedded;
use super::abandon::UNDELIVERABLE;
use super::frame::kind;
use super::memory::Cursor;
use super::single_copy::SingleCopy;
use crate::{EntryHandle, Error, Event, EventKind, Get, IoVec, Portal, Process, Put, Result, Sent};

/// A frame, and the part of its data that has yet to go.
pub(super) struct Transfer {
    pub(super) frame: Frame,
    pub(super) data: Cursor,
    pub(super) left: usize,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Nobody here cares when it has gone.
    Silent,
    /// A put that reports `Sent` with this word, if it had to queue.
    Put(u64),
    /// A reply, which keeps this entry in use.
    Reply(EntryHandle),
}

/// A put or get that waits for the target's answer.
pub(super) enum Outstanding {
    Put {
        user: u64,
    },
    Get(Get, SingleCopy),
    /// With the list that its frame's data is gathered from.
    Atomic(Get, #[expect(dead_code, reason = "the frame points to it")] Box<[IoVec; 2]>),
}

impl Outstanding {
    pub(super) fn user(&self) -> u64 {
        let (Self::Put { user } | Self::Get(Get { user, .. }, _) | Self::Atomic(Get { user, .. }, _)) = self;
        *user
    }
}

pub(super) struct Outbound {
    /// Connection on first use.
    pub(super) ring: Option<Connection>,
    pub(super) queue: VecDeque<Transfer>,
    pub(super) outstanding: VecDeque<Outstanding>,
    /// Until the process is known to have ended.
    address: Option<Address>,
}

impl Outbound {
    pub(super) fn new(address: Address) -> Self {
        Self { ring: None, queue: VecDeque::new(), outstanding: VecDeque::new(), address: Some(address) }
    }

    pub(super) fn close(&mut self) {
        (self.ring, self.address) = (None, None);
    }

    pub(super) fn reads(&self, entry: EntryHandle) -> bool {
        self.queue.iter().any(|transfer| transfer.purpose == Purpose::Reply(entry))
    }
}

impl Transfer {
    pub(super) fn without_data(frame: Frame) -> Self {
        Self { frame, data: Cursor::NOWHERE, left: 0, purpose: Purpose::Silent }
    }

    /// Sends what fits, and says whether that was all.
    #[inline]
    fn advance(&mut self, ring: &mut Connection) -> bool {
        // SAFETY: whoever made the transfer lent `left` bytes until they have gone.
        unsafe {
            loop {
                let mut data = self.data;
                let is_put = matches!(self.frame.kind, kind::PUT | kind::ACKED_PUT);
                let chunking = if is_put { Chunking::Whole } else { Chunking::Pipelined };
                let Some(sent) = (match data.contiguous_run(self.left) {
                    Some(start) => ring.producer.push(self.frame, chunking, start, self.left),
                    None => ring
                        .producer
                        .push_gathered(self.frame, chunking, self.left, |to, len| data.read(to, len)),
                }) else {
                    return false;
                };
                ring.ring_doorbell();
                (self.frame.kind, self.left) = (kind::MORE, self.left - sent);
                if self.left == 0 {
                    return true;
                }
                self.data.advance(sent, |_, _| ());
            }
        }
    }
}

/// Sends a put as one chunk, if it can be that. Its arguments go in registers.
///
/// # Safety
///
/// `data` must have `len` readable bytes.
#[inline(never)]
unsafe fn push_whole(
    ring: &mut Connection,
    portal: u8,
    (bits, word): (u64, u64),
    data: *const u8,
    len: usize,
) -> bool {
    let frame = Frame { kind: kind::PUT, channel: portal, key: bits, word, offset: 0, len };
    // SAFETY: the caller's promise.
    len <= ring.producer.largest_chunk()
        && unsafe { ring.producer.push(frame, Chunking::Whole, data, len) }.is_some()
}

#[inline(always)]
pub(super) fn narrow(portal: Portal) -> Result<u8> {
    u8::try_from(portal.0).map_err(|_| no_such_portal(portal))
}

#[cold]
fn no_such_portal(portal: Portal) -> Error {
    Error::Failed(format!("there is no portal {}", portal.0))
}

impl Embedded {
    /// # Safety
    ///
    /// As for [`Provider::put_at_once`](crate::Provider::put_at_once).
    #[inline(always)]
    pub(super) unsafe fn push_at_once(&mut self, put: Put) -> bool {
        let Put { start, len, bits, header: word, .. } = put;
        let outbound = &mut self.outbound[put.target.index()];
        if put.offset == 0
            && let Ok(portal) = u8::try_from(put.portal.0)
            && outbound.queue.is_empty()
            && let Some(ring) = &mut outbound.ring
            // SAFETY: the caller's promise, and the length is checked.
            && unsafe {
                let frame = Frame { kind: kind::INLINE_PUT, channel: portal, key: bits, word, offset: 0, len };
                if len <= INLINE { ring.producer.push_inline(frame, start) } else { push_whole(ring, portal, (bits, word), start, len) }
            }
        {
            ring.ring_doorbell();
            return true;
        }
        false
    }

    /// # Safety
    ///
    /// As for [`Provider::put`](crate::Provider::put).
    pub(super) unsafe fn put_remote(&mut self, put: Put) -> Result<Sent> {
        // SAFETY: the caller's promise.
        if !put.ack && unsafe { self.push_at_once(put) } {
            return Ok(Sent::Now);
        }
        let (kind, purpose) =
            if put.ack { (kind::ACKED_PUT, Purpose::Silent) } else { (kind::PUT, Purpose::Put(put.user)) };
        let Put { bits, header: word, offset, len, .. } = put;
        let frame = Frame { kind, channel: narrow(put.portal)?, key: bits, word, offset, len };
        let data = Cursor::contiguous(put.start.cast_mut());
        let transfer = Transfer { frame, data, left: put.len, purpose };
        if put.ack {
            return self
                .transmit_for_answer(put.target, transfer, Outstanding::Put { user: put.user })
                .map(|()| Sent::Later);
        }
        self.transmit(put.target, transfer)
    }

    pub(super) fn get_remote(&mut self, get: Get, single_copy: SingleCopy) -> Result<()> {
        let frame = Frame {
            kind: kind::GET,
            channel: narrow(get.portal)?,
            key: get.bits,
            word: if single_copy == SingleCopy::Offered { get.start.expose_provenance() as u64 } else { 0 },
            offset: get.offset,
            len: get.len,
        };
        self.transmit_for_answer(
            get.target,
            Transfer::without_data(frame),
            Outstanding::Get(get, single_copy),
        )
    }

    /// Our ring with `target`, which is claimed on first use. There is none if the process has ended.
    #[inline]
    pub(super) fn ring_to(&mut self, target: Process) -> Result<Option<&mut Connection>> {
        let outbound = &mut self.outbound[target.index()];
        if outbound.ring.is_none()
            && let Some(theirs) = outbound.address
        {
            tracing::debug!(process = target.0, "claiming a ring");
            outbound.ring = Connection::open(self.inbound.segment().address(), theirs)
                .map_err(|error| Error::Failed(error.to_string()))?;
        }
        Ok(outbound.ring.as_mut())
    }

    #[inline]
    pub(super) fn transmit_for_answer(
        &mut self,
        target: Process,
        transfer: Transfer,
        operation: Outstanding,
    ) -> Result<()> {
        self.transmit(target, transfer)?;
        match &mut self.outbound[target.index()] {
            Outbound { ring: Some(_), outstanding, .. } => outstanding.push_back(operation),
            Outbound { ring: None, .. } => {
                self.table.events.push(Event::bare(UNDELIVERABLE, operation.user()))
            }
        }
        Ok(())
    }

    /// Sends a transfer, or queues what is left of it behind the others.
    #[inline(never)]
    pub(super) fn transmit(&mut self, target: Process, mut transfer: Transfer) -> Result<Sent> {
        self.ring_to(target)?;
        let outbound = &mut self.outbound[target.index()];
        let Some(ring) = &mut outbound.ring else {
            if let Purpose::Put(user) = transfer.purpose {
                self.table.events.push(Event::bare(UNDELIVERABLE, user));
            }
            return Ok(Sent::Later);
        };
        if outbound.queue.is_empty() {
            if transfer.advance(ring) {
                return Ok(Sent::Now);
            }
            self.congested.push(target);
        }
        outbound.queue.push_back(transfer);
        Ok(Sent::Later)
    }

    /// Sends what now fits of every queue, and says whether anything did.
    #[inline(never)]
    pub(super) fn flush_congested(&mut self) -> bool {
        let mut moved = false;
        self.congested.retain(|process| {
            let Outbound { ring: Some(ring), queue, .. } = &mut self.outbound[process.index()] else {
                return false;
            };
            while let Some(transfer) = queue.front_mut() {
                let before = transfer.left;
                if !transfer.advance(ring) {
                    moved |= transfer.left != before;
                    return true;
                }
                if let Purpose::Put(user) = transfer.purpose {
                    self.table.events.push(Event::bare(EventKind::Sent, user));
                }
                queue.pop_front();
                moved = true;
            }
            false
        });
        moved
    }
}
