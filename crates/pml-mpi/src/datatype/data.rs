//! A datatype at an address, and how the messaging layer is told of it.

use std::borrow::Cow;
use std::ptr::NonNull;

use pml::raw::{Buffer, Layout};
use pml::{Pack, Unpack};

use super::{Form, Map};
use crate::abi::*;
use crate::arguments::{self, Memory};
use crate::failure::{Result, ensure};
use crate::state::{State, state};

/// Memory that the program has lent, and the order of its bytes.
pub(crate) struct Data {
    base: Memory,
    map: Map,
}

impl Data {
    pub(crate) fn new(triple: Triple) -> Result<Self> {
        state(|state| Self::of(state, triple))
    }

    pub(super) fn of(state: &State, (base, count, datatype): Triple) -> Result<Self> {
        let count = arguments::count(count)?;
        // Programs count on no elements needing no datatype.
        if count == 0 && datatype == DATATYPE_NULL {
            return Ok(Self { base, map: Map::default() });
        }
        let entry = state.types.get(datatype)?;
        ensure!(entry.committed, ERR_TYPE, "the datatype has not been committed");
        let map = entry.datatype.contiguous(count)?.map;
        let is_memory = !base.is_in_place() && base.at(map.start) as usize >= Memory::LOWEST;
        ensure!(
            map.size == 0 || is_memory,
            ERR_BUFFER,
            "the buffer is a null pointer, or MPI_IN_PLACE out of place"
        );
        Ok(Self { base, map })
    }

    pub(crate) fn len(&self) -> usize {
        self.map.size
    }

    /// A collective's two buffers must not start at the same byte.
    pub(crate) fn check_disjoint(&self, other: &Self) -> Result<()> {
        let first = |data: &Self| (data.len() > 0).then(|| data.base.at(data.map.start));
        let is_shared = first(self).is_some() && first(self) == first(other);
        ensure!(!is_shared, ERR_BUFFER, "the two buffers are one: use MPI_IN_PLACE");
        Ok(())
    }

    fn contiguous(&self) -> Option<*mut [u8]> {
        let start = if self.len() == 0 { std::ptr::dangling_mut() } else { self.base.at(self.map.start) };
        matches!(self.map.form, Form::Run).then(|| std::ptr::slice_from_raw_parts_mut(start, self.len()))
    }

    /// Its bytes in order.
    pub(crate) fn read(&self) -> Cow<'_, [u8]> {
        // SAFETY: the program has lent them.
        self.contiguous().map(|bytes| unsafe { &*bytes }.into()).unwrap_or_else(|| {
            let mut bytes = vec![0; self.len()];
            self.pack(0, &mut bytes);
            bytes.into()
        })
    }

    /// Stores a message.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(
            bytes.len() <= self.len(),
            ERR_TRUNCATE,
            "{} bytes do not fit a buffer of {}",
            bytes.len(),
            self.len()
        );
        self.unpack(0, bytes);
        Ok(())
    }

    /// Has `fill` make the whole message, in place if that is possible.
    pub(crate) fn fill(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        if let Some(bytes) = self.contiguous() {
            // SAFETY: the program has lent them.
            return fill(unsafe { &mut *bytes });
        }
        let mut bytes = self.read().into_owned();
        fill(&mut bytes).and_then(|()| self.write(&bytes))
    }

    pub(super) fn for_send(self) -> Result<Described> {
        self.describe(|data| Layout::packing(data))
    }

    pub(super) fn for_recv(self) -> Result<Described> {
        self.describe(|data| Layout::unpacking(data))
    }

    /// The layer has faster ways with the two shapes that it knows.
    fn describe(self, custom: fn(&mut Self) -> pml::Result<Layout>) -> Result<Described> {
        let start = self.base.at(self.map.start);
        let layout = match &self.map.form {
            Form::Run => Layout::contiguous(start, self.len()),
            Form::Repeat(stride, block) if matches!(block.form, Form::Run) => {
                Layout::strided(start, self.len() / block.size, block.size, *stride as isize)?
            }
            _ => {
                let mut data = Pinned(Box::leak(Box::new(self)).into());
                // SAFETY: from now on, only the layout reaches it.
                let layout = custom(unsafe { data.0.as_mut() })?;
                return Ok(Described { layout, _data: Some(data), _copy: Vec::new() });
            }
        };
        Ok(Described { layout, _data: None, _copy: Vec::new() })
    }
}

impl Pack for Data {
    fn packed_len(&self) -> usize {
        self.len()
    }

    fn pack(&self, offset: usize, packed: &mut [u8]) {
        let mut to = packed.as_mut_ptr();
        // SAFETY: the runs are the program's, and add up to the slice.
        self.map.walk(offset, packed.len(), |at, len| unsafe {
            to.copy_from(self.base.at(at), len);
            to = to.add(len);
        });
    }
}

impl Unpack for Data {
    fn capacity(&self) -> usize {
        self.len()
    }

    fn unpack(&mut self, offset: usize, packed: &[u8]) {
        let mut from = packed.as_ptr();
        // SAFETY: as for `pack`.
        self.map.walk(offset, packed.len(), |at, len| unsafe {
            from.copy_to(self.base.at(at), len);
            from = from.add(len);
        });
    }
}

/// A box that may move while a layout points into it.
struct Pinned(NonNull<Data>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it was a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A layout, and whatever of ours it points to.
pub(crate) struct Described {
    layout: Layout,
    _data: Option<Pinned>,
    _copy: Vec<u8>,
}

// SAFETY: only the fabric follows its pointers, from one thread at a time.
unsafe impl Send for Described {}
// SAFETY: as above.
unsafe impl Sync for Described {}

impl Described {
    pub(super) fn buffer(&self) -> Buffer {
        self.layout.buffer()
    }

    /// A send's bytes as they are now.
    pub(super) fn copy_of(buffer: Buffer) -> Self {
        let mut copy = vec![0; buffer.len()];
        // SAFETY: the program has lent them.
        unsafe { buffer.pack(0, &mut copy) };
        Self { layout: Layout::contiguous(copy.as_mut_ptr(), copy.len()), _data: None, _copy: copy }
    }
}

/// A buffer as C gives it: address, count and datatype.
pub(crate) type Triple = (Memory, Wide, Handle);
