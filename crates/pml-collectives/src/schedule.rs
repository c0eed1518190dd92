//! What one rank does in a collective.

use std::ops::Range;

/// One of the three pieces of memory that a schedule works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The send buffer. It is only read.
    Input,
    /// The receive buffer, or the only one.
    Output,
    /// The executor's own. It holds nothing at the start.
    Scratch,
}

/// Some bytes of an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Which area.
    pub area: Area,
    /// The offset of the first.
    pub start: usize,
    /// How many.
    pub len: usize,
}

impl Area {
    #[inline]
    pub(crate) fn span(self, bytes: Range<usize>) -> Span {
        Span { area: self, start: bytes.start, len: bytes.len() }
    }
}

impl Span {
    /// Some of its bytes, counted from its start.
    #[inline]
    pub(crate) fn part(self, bytes: Range<usize>) -> Self {
        debug_assert!(bytes.end <= self.len);
        self.area.span(self.start + bytes.start..self.start + bytes.end)
    }
}

/// Steps are taken in order. None touches memory that an unfinished receive may write, or writes what an unfinished
/// send may read. Messages between two ranks must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Step {
    /// Starts a send.
    Send { dest: u32, data: Span },
    /// Starts a receive. A message of any other length means that the ranks' calls disagree.
    Recv { source: u32, into: Span },
    /// Ends a round: waits for all that has been started. No schedule ends with anything unfinished.
    Wait,
    /// The two may overlap. If their lengths differ, this rank's call disagrees with itself.
    Copy { data: Span, into: Span },
    /// Combines each element of `left` with one of `right`, in that order. `into` is one of them, or overlaps neither.
    Reduce { left: Span, right: Span, into: Span },
}

/// One rank's steps. Their number grows with the ranks only where the data does.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub(crate) steps: Vec<Step>,
    pub(crate) scratch: usize,
    pub(crate) has_segments: bool,
}

impl Schedule {
    /// What to do.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether the data is cut into segments, so that the number of steps depends on its length.
    pub fn has_segments(&self) -> bool {
        self.has_segments
    }

    /// How much scratch memory that takes: two segments at most, or twice the whole data if its blocks are short.
    #[inline]
    pub fn scratch(&self) -> usize {
        self.scratch
    }
}
