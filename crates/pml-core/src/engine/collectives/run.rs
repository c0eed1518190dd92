//! One collective under way: its schedule, its memory, and the steps that need no fabric.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pml_collectives::{Area, Schedule, Span};

use super::call::Key;
use crate::backend::Token;
use crate::data::{Buffer, Layout, Operands, Reduction};
use crate::engine::communicators::context_ids::Agreement;
use crate::engine::{Queue, Request};
use crate::{Error, Rank, Result, Status, Tag};

/// How much of a reduction's data with gaps is packed at a time. It stays in the nearest cache.
const PACKED_AT_ONCE: usize = 8 << 10;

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
    /// What the schedule is for, if another call could use it.
    pub(super) key: Option<Key>,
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
    /// Where the program's buffers have gaps, the layouts of what has been started.
    parts: Vec<Layout>,
    pub(super) reduction: Option<Reduction>,
    /// What has been started since the last wait.
    pub(super) started: Vec<Started>,
    /// The first thing that has gone wrong.
    pub(super) error: Option<Box<Error>>,
    /// Why a persistent one cannot start again: messages of the start that went wrong may be on their way.
    pub(super) lasting_error: Option<Box<Error>>,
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
            key: None,
            parts: Vec::new(),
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
            lasting_error: None,
            is_abandoned: false,
            is_blocking: false,
            token: None,
            agreement: None,
        }
    }

    /// Gives the schedule its memory.
    ///
    /// # Safety
    ///
    /// The buffers' layouts must live for as long as it runs on them.
    #[inline(always)]
    pub(super) unsafe fn bind(&mut self, data: Option<Buffer>, buffer: Buffer) -> Result<(), Box<Error>> {
        let (input, len) = (data.unwrap_or(buffer), self.schedule.scratch());
        if input.contiguous().is_none() || buffer.contiguous().is_none() {
            // SAFETY: the caller's promise.
            if unsafe { !input.directions().0 || buffer.directions() != (true, true) } {
                return Err(Error::Layout(
                    "a collective reads its data, and both reads and writes its buffer",
                )
                .into());
            }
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

    #[inline(always)]
    pub(super) fn has_failed(&self) -> bool {
        self.error.is_some() || self.is_abandoned
    }

    /// The lengths of the program's two buffers.
    pub(super) fn lengths(&self) -> [usize; 2] {
        [Area::Input, Area::Output].map(|area| self.areas[area as usize].len())
    }

    /// Keeps at most `most` bytes of scratch memory for the next collective.
    #[inline]
    pub(super) fn clear(&mut self, most: usize) {
        self.reduction = None;
        if size_of_val(&self.scratch[..]) > most || self.agreement.is_some() || self.lasting_error.is_some() {
            self.clear_slow(most);
        }
    }

    #[cold]
    fn clear_slow(&mut self, most: usize) {
        (self.agreement, self.lasting_error) = (None, None);
        if size_of_val(&self.scratch[..]) > most {
            (self.scratch, self.schedule, self.key) = Default::default();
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

    /// What to send or receive. It is good until all that has been started has finished.
    #[inline(always)]
    pub(super) fn memory(&mut self, span: Span) -> Buffer {
        self.plain(span).map_or_else(|| self.keep_part(span), |start| Buffer::new(start, span.len))
    }

    #[cold]
    fn keep_part(&mut self, span: Span) -> Buffer {
        if self.started.is_empty() {
            self.parts.clear();
        }
        let part = self.part(span);
        let buffer = part.buffer();
        self.parts.push(part);
        buffer
    }

    /// The address, unless the area has gaps.
    #[inline(always)]
    fn plain(&self, Span { area, start, len }: Span) -> Option<*mut u8> {
        let area = self.areas[area as usize];
        assert!(start + len <= area.len(), "a schedule stays within its buffers");
        Some(area.contiguous()?.wrapping_add(start))
    }

    /// Follows [`plain`](Self::plain), which has checked the span.
    fn part(&self, Span { area, start, len }: Span) -> Layout {
        // SAFETY: it is within the area, whose layout outlives the run.
        unsafe { Layout::part(self.areas[area as usize], start..start + len) }
    }

    /// # Safety
    ///
    /// The program's buffers must still be lent, and this must be the schedule's next step.
    #[inline(always)]
    pub(super) unsafe fn copy(&mut self, data: Span, into: Span) {
        if data.len != into.len {
            self.note_mismatch(self.rank, data.len, into.len);
        }
        // SAFETY: the caller's promise, and both are within their areas.
        unsafe {
            match (self.plain(data), self.plain(into)) {
                (Some(from), Some(to)) => from.copy_to(to, data.len.min(into.len)),
                _ => self.copy_with_gaps(data, into),
            }
        }
    }

    #[cold]
    unsafe fn copy_with_gaps(&self, data: Span, into: Span) {
        // SAFETY: as for `copy`.
        unsafe { self.part(data).buffer().copy_to(self.part(into).buffer()) }
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    #[inline(always)]
    pub(super) unsafe fn reduce(&self, left: Span, right: Span, into: Span) {
        let Some(reduction) = self.reduction.as_ref().filter(|_| into.len > 0) else { return };
        // SAFETY: the caller's promise. A schedule gives `into` as one of the others, or apart from both.
        unsafe {
            let [Some(first), Some(second), Some(result)] =
                [self.plain(left), self.plain(right), self.plain(into)]
            else {
                return self.reduce_with_gaps(reduction, [left, right, into]);
            };
            let (read, written) =
                (|start: *mut u8| from_raw_parts(start, into.len), from_raw_parts_mut(result, into.len));
            reduction.combine(match result {
                _ if result == first => Operands::IntoLeft(written, read(second)),
                _ if result == second => Operands::IntoRight(read(first), written),
                _ => Operands::Apart(read(first), read(second), written),
            });
        }
    }

    /// Packs a few elements at a time.
    #[cold]
    unsafe fn reduce_with_gaps(&self, reduction: &Reduction, spans: [Span; 3]) {
        let ([left, right, into], len) = (spans.map(|span| self.part(span)), spans[2].len);
        let most = len.min(PACKED_AT_ONCE.next_multiple_of(reduction.elements.size));
        let (mut lower, mut upper) = (vec![0; most], vec![0; most]);
        for offset in (0..len).step_by(most) {
            // SAFETY: as for `reduce`.
            unsafe {
                let packed =
                    left.buffer().pack(offset, &mut lower).min(right.buffer().pack(offset, &mut upper));
                reduction.combine(Operands::IntoRight(&lower[..packed], &mut upper[..packed]));
                into.buffer().unpack(offset, &upper[..packed]);
            }
        }
    }

    /// Takes the result of the last of `started`, and says whether the run can go on. One whose lengths disagree does, so that nobody
    /// hangs, unless the other rank may have fewer segments to send.
    #[inline(always)]
    pub(super) fn note(&mut self, result: Result<Status>) -> bool {
        let expected = self.started.pop().map_or(0, |started| started.expected);
        match result {
            Ok(status) if status.is_cancelled() => return false,
            Ok(status) if status.bytes() == expected => {}
            Ok(status) | Err(Error::Truncated { status, .. }) => {
                self.note_mismatch(status.source().unwrap_or(self.rank), status.bytes(), expected);
                return !self.schedule.has_segments();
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
