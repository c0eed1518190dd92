//! A message's memory, as the engine takes it.

#![forbid(unsafe_code)]

use pml::raw::Buffer;

use super::{Data, Datatype, Described, Form, Triple};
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
    pub(super) fn of(datatype: &Datatype) -> Self {
        let (Form::Run, Ok(size)) = (&datatype.map.form, u32::try_from(datatype.size())) else {
            return Self::default();
        };
        let limit = if datatype.extent() == size.into() { 1 << 31 } else { 2 };
        Self { limit, size, start: datatype.map.start }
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

    #[inline(always)]
    fn new(
        state: &State,
        (base, count, of): Triple,
        describe: fn(Data) -> Result<Described>,
    ) -> Result<Self> {
        if let Some(run) = state.runs.get(of.0)
            && (count as u64) < run.limit.into()
            && (base.address() >= Memory::LOWEST || count == 0)
        {
            return Ok(Self {
                buffer: Buffer::new(base.at(run.start), count as usize * run.size as usize),
                kept: None,
            });
        }
        Self::describe(state, base, count, of, describe).map(Self::keeping)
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
