//! A message's memory, as the engine takes it.

#![forbid(unsafe_code)]

use std::ops::Range;

use pml::raw::Buffer;

use super::map::Form;
use super::{Data, Described, Triple, Typemap};
use crate::abi::Wide;
use crate::arguments::Memory;
use crate::failure::Result;
use crate::state::State;

/// A committed datatype, as far as elements of it are one run of bytes. By default none are.
#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
    /// Fewer elements than this are.
    limit: u32,
    size: u32,
    start: Wide,
}

impl Run {
    pub(super) fn of(datatype: &Typemap) -> Self {
        let (Form::Run, Ok(size)) = (&datatype.map.form, u32::try_from(datatype.size())) else {
            return Self::default();
        };
        let limit = if datatype.extent() == size.into() { 1 << 31 } else { 2 };
        Self { limit, size, start: datatype.map.start }
    }

    /// The displacement and the length of `count` elements, if they are one run.
    #[inline(always)]
    pub(crate) fn span(self, count: Wide) -> Option<(Wide, usize)> {
        ((count as u64) < self.limit.into()).then(|| (self.start, count as usize * self.size as usize))
    }
}

pub(crate) struct Payload {
    pub(crate) buffer: Buffer,
    /// What the buffer points to, if that is ours. It must live until the operation has finished.
    pub(crate) kept: Option<Box<Described>>,
}

impl Payload {
    #[inline(always)]
    pub(crate) fn outgoing(state: &State, triple: Triple) -> Result<Self> {
        Self::new(state, triple, Data::for_send)
    }

    #[inline(always)]
    pub(crate) fn incoming(state: &State, triple: Triple) -> Result<Self> {
        Self::new(state, triple, Data::for_recv)
    }

    pub(crate) const EMPTY: Self = Self { buffer: Buffer::EMPTY, kept: None };

    /// For a collective, which may read what it has written.
    #[inline(always)]
    pub(crate) fn either_way(state: &State, triple: Triple) -> Result<Self> {
        Self::new(state, triple, Data::for_collective)
    }

    /// The same for a collective's `count` blocks, and where each is in it.
    pub(crate) fn blocks(
        state: &State,
        count: usize,
        block: impl Fn(usize) -> Result<Triple>,
    ) -> Result<(Self, Vec<Range<usize>>)> {
        // If each is one run, the payload is the memory that they span. Its gaps are never touched.
        let (mut places, mut lowest, mut highest) = (Vec::with_capacity(count), usize::MAX, 0);
        for index in 0..count {
            let triple = block(index)?;
            let run = if triple.1 == 0 { Some(Buffer::EMPTY) } else { Self::run(state, triple) };
            let Some((start, len)) = run.and_then(|run| Some((run.contiguous()?.addr(), run.len()))) else {
                break;
            };
            if len > 0 {
                (lowest, highest) = (lowest.min(start), highest.max(start.saturating_add(len)));
            }
            places.push(start..start.saturating_add(len));
        }
        let mut end = 0;
        if places.len() == count {
            for place in &mut places {
                *place =
                    if Range::is_empty(place) { end..end } else { place.start - lowest..place.end - lowest };
                end = place.end;
            }
            let buffer = Buffer::new(Memory::BOTTOM.at(lowest as Wide), highest.saturating_sub(lowest));
            return Ok((Self { buffer, kept: None }, places));
        }
        let blocks = (0..count).map(|index| Data::of(state, block(index)?)).collect::<Result<Vec<Data>>>()?;
        let all = Self::keeping(Box::new(Data::joined(&blocks)?.for_collective()?));
        let follow = |block: &Data| {
            end += block.len();
            end - block.len()..end
        };
        Ok((all, blocks.iter().map(follow).collect()))
    }

    #[inline(always)]
    fn new(state: &State, data: Triple, describe: fn(Data) -> Result<Described>) -> Result<Self> {
        let (base, count, of) = data;
        match Self::run(state, data) {
            Some(buffer) => Ok(Self { buffer, kept: None }),
            None if count == 0 && state.runs.get(of.0).is_some_and(|run| run.limit > 0) => Ok(Self::EMPTY),
            None => Ok(Self::keeping(Self::describe(state, base, count, of, describe)?)),
        }
    }

    /// The data, if it is plainly one run of bytes.
    #[inline(always)]
    pub(crate) fn run(state: &State, (base, count, of): Triple) -> Option<Buffer> {
        let (start, len) = state.runs.get(of.0)?.span(count)?;
        (base.address() >= Memory::LOWEST).then(|| Buffer::new(base.at(start), len))
    }

    #[cold]
    #[inline(never)]
    fn describe(
        state: &State,
        base: Memory,
        count: Wide,
        of: crate::abi::Handle,
        describe: fn(Data) -> Result<Described>,
    ) -> Result<Box<Described>> {
        describe(Data::of(state, (base, count, of))?).map(Box::new)
    }

    #[inline(always)]
    fn keeping(described: Box<Described>) -> Self {
        Self { buffer: described.buffer(), kept: Some(described) }
    }

    /// A send's bytes as they are now, so that its buffer can be received into.
    pub(crate) fn copied(self) -> Self {
        Self::keeping(Box::new(Described::copy_of(self.buffer)))
    }
}
