//! Sending to one process: straight into its ring or, when that is full, through a queue.

use std::collections::VecDeque;

use super::Embedded;
use super::abandon::UNDELIVERABLE;
use super::bell::ring_if_armed;
use super::frame::{Frame, INLINE, kind};
use super::memory::Cursor;
use super::segment::{Claimed, Identity};
use crate::{EntryHandle, Error, Event, EventKind, Get, Portal, Process, Put, Result, Sent};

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
pub(super) struct Question {
    pub(super) user: u64,
    /// Where a get's data goes.
    pub(super) start: *mut u8,
    pub(super) len: usize,
}

pub(super) struct Outbound {
    /// Claimed on first use.
    ring: Option<Claimed>,
    pub(super) queue: VecDeque<Transfer>,
    pub(super) questions: VecDeque<Question>,
    /// Until the process is known to have ended.
    identity: Option<Identity>,
}

impl Outbound {
    pub(super) fn new(identity: Identity) -> Self {
        Self { ring: None, queue: VecDeque::new(), questions: VecDeque::new(), identity: Some(identity) }
    }

    pub(super) fn close(&mut self) {
        (self.ring, self.identity) = (None, None);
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
    fn advance(&mut self, ring: &mut Claimed) -> bool {
        // SAFETY: whoever made the transfer lent `left` bytes until they have gone.
        unsafe {
            loop {
                let run = self.data.peek(self.left);
                let Some(sent) = ring.producer.push(self.frame, run.start, run.len) else { return false };
                ring_if_armed(&ring.header.header().bell);
                (self.frame.kind, self.left) = (kind::MORE, self.left - sent);
                if self.left == 0 {
                    return true;
                }
                self.data.advance(sent, |_, _| ());
            }
        }
    }
}

#[inline(always)]
fn narrow(portal: Portal) -> Result<u8> {
    u8::try_from(portal.0).map_err(|_| no_such_portal(portal))
}

#[cold]
fn no_such_portal(portal: Portal) -> Error {
    Error::Failed(format!("there is no portal {}", portal.0))
}

impl Embedded {
    /// # Safety
    ///
    /// As for [`Provider::put`](crate::Provider::put).
    #[inline(always)]
    pub(super) unsafe fn put_remote(&mut self, put: Put) -> Result<Sent> {
        let frame = Frame {
            kind: kind::INLINE_PUT,
            portal: narrow(put.portal)?,
            bits: put.bits,
            word: put.header,
            offset: put.offset,
            len: put.len,
        };
        let outbound = &mut self.outbound[put.target.index()];
        if put.len <= INLINE
            && !put.ack
            && put.offset == 0
            && outbound.queue.is_empty()
            && let Some(ring) = &mut outbound.ring
            // SAFETY: the caller's promise, and the length was just checked.
            && unsafe { ring.producer.push_inline(frame, put.start) }
        {
            ring_if_armed(&ring.header.header().bell);
            return Ok(Sent::Now);
        }
        let (kind, purpose) =
            if put.ack { (kind::ACKED_PUT, Purpose::Silent) } else { (kind::PUT, Purpose::Put(put.user)) };
        let (frame, data) = (Frame { kind, ..frame }, Cursor::contiguous(put.start.cast_mut()));
        let transfer = Transfer { frame, data, left: put.len, purpose };
        if put.ack {
            let question = Question { user: put.user, start: std::ptr::null_mut(), len: 0 };
            return self.ask(put.target, transfer, question).map(|()| Sent::Later);
        }
        self.transmit(put.target, transfer)
    }

    pub(super) fn get_remote(&mut self, get: Get) -> Result<()> {
        let frame = Frame {
            kind: kind::GET,
            portal: narrow(get.portal)?,
            bits: get.bits,
            word: 0,
            offset: get.offset,
            len: get.len,
        };
        self.ask(
            get.target,
            Transfer::without_data(frame),
            Question { user: get.user, start: get.start, len: get.len },
        )
    }

    #[inline]
    fn ask(&mut self, target: Process, transfer: Transfer, question: Question) -> Result<()> {
        self.transmit(target, transfer)?;
        match &mut self.outbound[target.index()] {
            Outbound { ring: Some(_), questions, .. } => questions.push_back(question),
            Outbound { ring: None, .. } => self.table.events.push(Event::bare(UNDELIVERABLE, question.user)),
        }
        Ok(())
    }

    /// Sends a transfer, or queues what is left of it behind the others.
    #[inline(never)]
    pub(super) fn transmit(&mut self, target: Process, mut transfer: Transfer) -> Result<Sent> {
        let outbound = &mut self.outbound[target.index()];
        if outbound.ring.is_none()
            && let Some(theirs) = outbound.identity
        {
            tracing::debug!(process = target.0, "claiming a ring");
            outbound.ring = Claimed::new(self.segment.identity(), theirs)?;
        }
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
