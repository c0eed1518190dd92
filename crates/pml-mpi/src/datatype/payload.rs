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
    fn new(state: &State, data: Triple, describe: fn(Data) -> Result<Described>) -> Result<Self> {
        let (base, count, of) = data;
        match Self::run(state, data) {
            Some(buffer) => Ok(Self { buffer, kept: None }),
            None if count == 0 && state.runs.get(of.0).is_some_and(|run| run.limit > 0) => {
                Ok(Self { buffer: Buffer::EMPTY, kept: None })
            }
            None => Ok(Self::keeping(Self::describe(state, base, count, of, describe)?)),
        }
    }

    /// The data, if it is plainly one run of bytes.
    #[inline(always)]
    pub(crate) fn run(state: &State, (base, count, of): Triple) -> Option<Buffer> {
        let run = state.runs.get(of.0)?;
        if count as u64 >= run.limit.into() || base.address() < Memory::LOWEST {
            return None;
        }
        Some(Buffer::new(base.at(run.start), count as usize * run.size as usize))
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
