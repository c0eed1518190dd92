//! One collective under way: its schedule, its memory, and the steps that need no fabric.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pml_collectives::{Area, Schedule, Span};

use crate::backend::Token;
use crate::data::{Buffer, HAS_GAPS, Operands, Reduction};
use crate::engine::communicators::context_ids::Agreement;
use crate::engine::{Queue, Request};
use crate::{Error, Rank, Result, Status, Tag};

/// Scratch memory is aligned for any element, and for the vector unit.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

/// A send or a receive that a run has started.
#[derive(Clone, Copy)]
pub(super) struct Started {
    pub(super) request: Request,
    /// The length that its status must have.
    pub(super) expected: usize,
}

/// It is kept from one collective to the next, for the sake of its vectors.
pub(in crate::engine) struct Run {
    pub(super) schedule: Schedule,
    /// The step to take next.
    pub(super) next: usize,
    pub(super) queue: Queue,
    pub(super) tag: Tag,
    pub(super) rank: Rank,
    /// The queue's rank for each of the schedule's. It is empty if they are the same.
    pub(super) members: Vec<Rank>,
    /// By [`Area`].
    areas: [Buffer; 3],
    scratch: Vec<Line>,
    pub(super) reduction: Option<Reduction>,
    /// What has been started since the last wait.
    pub(super) started: Vec<Started>,
    /// The first thing that has gone wrong.
    pub(super) error: Option<Box<Error>>,
    /// Whether it has left steps out.
    pub(super) is_abandoned: bool,
    /// Whether it is a blocking call's.
    pub(super) is_blocking: bool,
    /// The program's request, while that is pending.
    pub(super) token: Option<Token>,
    /// What it reduces, again and again, if it is to choose a context id.
    pub(super) agreement: Option<Box<Agreement>>,
}

impl Run {
    pub(super) fn new(queue: Queue) -> Self {
        Self {
            schedule: Schedule::default(),
            next: 0,
            queue,
            tag: Tag(0),
            rank: Rank(0),
            members: Vec::new(),
            areas: [Buffer::EMPTY; 3],
            scratch: Vec::new(),
            reduction: None,
            started: Vec::new(),
            error: None,
            is_abandoned: false,
            is_blocking: false,
            token: None,
            agreement: None,
        }
    }

    /// Gives the schedule its memory.
    #[inline]
    pub(super) fn bind(&mut self, data: Option<Buffer>, buffer: Buffer) -> Result<(), Box<Error>> {
        let (input, len) = (data.unwrap_or(buffer), self.schedule.scratch());
        if input.contiguous().is_none() || buffer.contiguous().is_none() {
            return Err(HAS_GAPS.into());
        }
        if len > size_of_val(&self.scratch[..]) {
            self.grow(len)?;
        }
        self.areas = [input, buffer, Buffer::new(self.scratch.as_mut_ptr().cast(), len)];
        Ok(())
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<(), Box<Error>> {
        let lines = len.div_ceil(size_of::<Line>());
        self.scratch = Vec::new();
        self.scratch.try_reserve_exact(lines).map_err(|_| Error::OutOfMemory(len))?;
        self.scratch.resize(lines, Line([0; 64]));
        Ok(())
    }

    /// The lengths of the program's two buffers.
    pub(super) fn lengths(&self) -> [usize; 2] {
        [Area::Input, Area::Output].map(|area| self.areas[area as usize].len())
    }

    /// Keeps at most `most` bytes of scratch memory for the next collective.
    #[inline]
    pub(super) fn clear(&mut self, most: usize) {
        (self.reduction, self.agreement) = (None, None);
        if size_of_val(&self.scratch[..]) > most {
            (self.scratch, self.schedule) = Default::default();
        }
    }

    /// For an engine that ends while a peer may yet write here.
    pub(super) fn leak(&mut self) {
        std::mem::forget((std::mem::take(&mut self.scratch), self.agreement.take()));
    }

    #[inline]
    pub(super) fn member(&self, rank: u32) -> Rank {
        self.members.get(rank as usize).copied().unwrap_or(Rank(rank))
    }

    #[inline]
    pub(super) fn memory(&self, span: Span) -> Buffer {
        Buffer::new(self.address(span), span.len)
    }

    #[inline]
    fn address(&self, Span { area, start, len }: Span) -> *mut u8 {
        let area = self.areas[area as usize];
        assert!(start + len <= area.len(), "a schedule stays within its buffers");
        area.contiguous().unwrap_or_default().wrapping_add(start)
    }

    /// # Safety
    ///
    /// The program's buffers must still be lent, and this must be the schedule's next step.
    #[inline]
    pub(super) unsafe fn copy(&mut self, data: Span, into: Span) {
        if data.len != into.len {
            self.note_mismatch(self.rank, data.len, into.len);
        }
        // SAFETY: the caller's promise, and both are within their areas.
        unsafe { self.address(into).copy_from(self.address(data), data.len.min(into.len)) };
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    #[inline]
    pub(super) unsafe fn reduce(&self, left: Span, right: Span, into: Span) {
        let Some(reduction) = self.reduction.as_ref().filter(|_| into.len > 0) else { return };
        // SAFETY: the caller's promise. A schedule gives `into` as one of the others, or apart from both.
        let (read, written) = unsafe {
            (
                |span| from_raw_parts(self.address(span), span.len),
                from_raw_parts_mut(self.address(into), into.len),
            )
        };
        reduction.combine(match into {
            _ if into == left => Operands::IntoLeft(written, read(right)),
            _ if into == right => Operands::IntoRight(read(left), written),
            _ => Operands::Apart(read(left), read(right), written),
        });
    }

    /// Takes the result of the last of `started`, and says whether the run can go on. One whose lengths disagree does,
    /// so that nobody hangs.
    #[inline]
    pub(super) fn note(&mut self, result: Result<Status>) -> bool {
        let expected = self.started.pop().map_or(0, |started| started.expected);
        match result {
            Ok(status) if status.is_cancelled() => return false,
            Ok(status) if status.bytes() == expected => {}
            Ok(status) | Err(Error::Truncated { status, .. }) => {
                self.note_mismatch(status.source().unwrap_or(self.rank), status.bytes(), expected);
            }
            Err(error) => {
                self.error.get_or_insert_with(|| error.into());
                return false;
            }
        }
        true
    }

    #[cold]
    fn note_mismatch(&mut self, rank: Rank, bytes: usize, expected: usize) {
        self.error.get_or_insert_with(|| Error::Mismatch { rank, bytes, expected }.into());
    }
}
