//! A long get, copied once and by both processes at the same time.
//!
//! ```text
//!  initiator                               target
//!     ├── GET, with our address ─────────────▶│
//!     │◀─ LOAN, with its address ─────────────┤
//!  reads the first half              writes the second half
//!     ├── RETURN ────────────────────────────▶│ the entry is free
//!     │◀─ WRITTEN ────────────────────────────┤
//! ```
//!
//! If either copy fails, for whatever reason, the get is asked again and answered through the ring.

use std::sync::atomic::{Ordering, fence};

use rustix::process::{PTracer, set_ptracer};

use super::Embedded;
use super::frame::{Frame, kind};
use super::memory::Cursor;
use super::outbound::{Question, Transfer};
use super::segment::{Claimed, has_lost_its_memory};
use crate::{Event, EventKind, Get, Process, Result};

/// From these lengths on, two system calls beat the ring: between cores that share no cache, and any.
const WORTH_IT_IF_FAR: usize = 40 << 10;
const WORTH_IT: usize = 256 << 10;
/// How far a get has come with its direct copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direct {
    No,
    Offered,
    /// Our half of this many bytes is here.
    Read(usize),
}

fn first_half(len: usize) -> usize {
    len / 2 / 64 * 64
}

impl Claimed {
    fn is_open(&self) -> bool {
        self.header.header().closed.load(Ordering::SeqCst) == 0
    }
}

impl Embedded {
    /// Has long gets copied straight between the two processes, where the kernel allows it. For that, it
    /// lifts Yama's rule that only an ancestor may reach this process's memory.
    #[must_use]
    pub fn with_direct_copies(mut self) -> Self {
        // It fails where there is no such rule.
        let _ = set_ptracer(PTracer::Any);
        self.copies_directly = true;
        self
    }

    pub(super) fn offer(&mut self, get: &Get) -> Result<Direct> {
        let fits = self.copies_directly && get.packer.is_none() && get.len >= WORTH_IT_IF_FAR;
        Ok(if fits && self.ring_to(get.target)?.is_some_and(|ring| ring.memory.has_access()) {
            Direct::Offered
        } else {
            Direct::No
        })
    }

    /// The target's part, if the get offered an `address` and it is worth it. Says whether it was.
    pub(super) fn lend(&mut self, to: Process, mut memory: Cursor, len: usize, address: u64) -> Result<bool> {
        // SAFETY: the entry has that much.
        let start = unsafe { memory.at_hand(len) }.filter(|_| address != 0 && self.copies_directly);
        let is_worth_it = |ring: &mut Claimed| {
            len >= if ring.producer.is_far() { WORTH_IT_IF_FAR } else { WORTH_IT } && ring.memory.has_access()
        };
        let (Some(start), true) = (start, self.ring_to(to)?.is_some_and(is_worth_it)) else {
            return Ok(false);
        };
        let step =
            |kind: u8, word: u64| Transfer::without_data(Frame { kind, word, len, ..Frame::default() });
        self.transmit(to, step(kind::LOAN, start.expose_provenance() as u64))?;

        let half = first_half(len);
        let written = self.ring_to(to)?.is_some_and(|ring| {
            // An initiator that closes says so first and then looks at this flag, so one of us sees the other.
            ring.producer.set_writing(true);
            let theirs = address.wrapping_add(half as u64);
            // SAFETY: the entry has that much, and is only read.
            let written = ring.is_open() && unsafe { ring.memory.write(start.add(half), theirs, len - half) };
            ring.producer.set_writing(false);
            written
        });
        self.transmit(to, step(kind::WRITTEN, written.into())).map(|_| true)
    }

    /// `None` if we offered no such thing.
    pub(super) fn read_loan(&mut self, from: Process, loan: Frame) -> Result<Option<()>> {
        let outbound = &mut self.outbound[from.index()];
        let Some(Question::Get(get, direct @ Direct::Offered)) = outbound.questions.front_mut() else {
            return Ok(None);
        };
        let is_read = |ring: &mut Claimed| {
            // SAFETY: the get's memory has that much.
            let is_copied = unsafe { ring.memory.read(get.start, loan.word, first_half(loan.len)) };
            // If the target has closed meanwhile, what we read may have been reused.
            fence(Ordering::SeqCst);
            is_copied && ring.is_open()
        };
        if loan.len <= get.len && outbound.ring.as_mut().is_some_and(is_read) {
            *direct = Direct::Read(loan.len);
        }
        self.transmit(from, Transfer::without_data(Frame { kind: kind::RETURN, ..Frame::default() }))
            .map(|_| Some(()))
    }

    /// `None` if we asked for no such thing.
    pub(super) fn conclude_loan(&mut self, from: Process, written: Frame) -> Result<Option<()>> {
        match self.outbound[from.index()].questions.pop_front() {
            Some(Question::Get(get, Direct::Read(kept))) if written.word == 1 => {
                self.table.events.push(Event { kept, ..Event::bare(EventKind::Reply, get.user) });
            }
            Some(Question::Get(get, Direct::Offered | Direct::Read(_))) => {
                self.get_remote(get, Direct::No)?
            }
            _ => return Ok(None),
        }
        Ok(Some(()))
    }

    /// Returns when no other process is writing to our gets' memory, and none will begin.
    pub(super) fn shut_out_writers(&mut self) {
        self.segment.mapping.header().closed.store(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.adopt_rings();
        for inbound in &self.inbound {
            while inbound.consumer.is_producer_writing() && !has_lost_its_memory(inbound.pid) {
                std::thread::yield_now();
            }
        }
    }
}
