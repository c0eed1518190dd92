//! A long get, copied once and by both processes at the same time.
//!
//! ```text
//!  initiator                               target
//!     ├── GET, with our address ─────────────▶│
//!     │◀─ EXPOSED, with its address ──────────┤
//!  reads the first half              writes the second half
//!     ├── RELEASE ───────────────────────────▶│ the entry is free
//!     │◀─ WRITTEN ────────────────────────────┤
//! ```
//!
//! If either copy fails, for whatever reason, the get is asked again and answered through the ring.

use shmem::{Connection, Frame};

use super::Embedded;
use super::frame::kind;
use super::memory::Cursor;
use super::outbound::{Outstanding, Transfer};

use crate::{Event, EventKind, Get, Process, Result};

/// From these lengths on, two system calls beat the ring: between cores that share no cache, and any.
const WORTH_IT_IF_FAR: usize = 40 << 10;
const WORTH_IT: usize = 256 << 10;
/// How far a get has come with its single copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SingleCopy {
    No,
    Offered,
    /// Our half of this many bytes is here.
    Read(usize),
}

fn first_half(len: usize) -> usize {
    len / 2 / 64 * 64
}

impl Embedded {
    /// Has long gets copied straight between the two processes, where the kernel allows it. For that, it
    /// lifts Yama's rule that only an ancestor may reach this process's memory.
    #[must_use]
    pub fn with_direct_copies(mut self) -> Self {
        shmem::allow_single_copies();
        self.uses_single_copy = true;
        self
    }

    pub(super) fn offer_single_copy(&mut self, get: &Get) -> Result<SingleCopy> {
        let fits = self.uses_single_copy && get.packer.is_none() && get.len >= WORTH_IT_IF_FAR;
        Ok(if fits && self.ring_to(get.target)?.is_some_and(|ring| ring.allows_single_copy()) {
            SingleCopy::Offered
        } else {
            SingleCopy::No
        })
    }

    /// The target's part, if the get offered an `address` and it is worth it. Says whether it was.
    pub(super) fn serve_single_copy(
        &mut self,
        to: Process,
        mut memory: Cursor,
        len: usize,
        address: u64,
    ) -> Result<bool> {
        // SAFETY: the entry has that much.
        let start = unsafe { memory.contiguous_run(len) }.filter(|_| address != 0 && self.uses_single_copy);
        let is_worth_it = |ring: &mut Connection| {
            len >= if ring.producer.is_far() { WORTH_IT_IF_FAR } else { WORTH_IT }
                && ring.allows_single_copy()
        };
        let (Some(start), true) = (start, self.ring_to(to)?.is_some_and(is_worth_it)) else {
            return Ok(false);
        };
        let step =
            |kind: u8, word: u64| Transfer::without_data(Frame { kind, word, len, ..Frame::default() });
        self.transmit(to, step(kind::EXPOSED, start.expose_provenance() as u64))?;

        let half = first_half(len);
        // SAFETY: the entry has that much, and is only read.
        let written = self.ring_to(to)?.is_some_and(|ring| unsafe {
            ring.write_to_peer(start.add(half), address.wrapping_add(half as u64), len - half)
        });

        self.transmit(to, step(kind::WRITTEN, written.into())).map(|_| true)
    }

    /// `None` if we offered no such thing.
    pub(super) fn read_exposed(&mut self, from: Process, exposed: Frame) -> Result<Option<()>> {
        let outbound = &mut self.outbound[from.index()];
        let Some(Outstanding::Get(get, single_copy @ SingleCopy::Offered)) = outbound.outstanding.front_mut()
        else {
            return Ok(None);
        };
        // SAFETY: the get's memory has that much.
        let is_read = |ring: &mut Connection| unsafe {
            ring.read_from_peer(get.start, exposed.word, first_half(exposed.len))
        };

        if exposed.len <= get.len && outbound.ring.as_mut().is_some_and(is_read) {
            *single_copy = SingleCopy::Read(exposed.len);
        }
        self.transmit(from, Transfer::without_data(Frame { kind: kind::RELEASE, ..Frame::default() }))
            .map(|_| Some(()))
    }

    /// `None` if we asked for no such thing.
    pub(super) fn finish_single_copy(&mut self, from: Process, written: Frame) -> Result<Option<()>> {
        match self.outbound[from.index()].outstanding.pop_front() {
            Some(Outstanding::Get(get, SingleCopy::Read(kept))) if written.word == 1 => {
                self.table.events.push(Event { kept, ..Event::bare(EventKind::Reply, get.user) });
            }
            Some(Outstanding::Get(get, SingleCopy::Offered | SingleCopy::Read(_))) => {
                self.get_remote(get, SingleCopy::No)?
            }
            _ => return Ok(None),
        }
        Ok(Some(()))
    }
}
