//! A datatype at an address, and how the messaging layer is told of it.

use std::borrow::Cow;

use std::ptr::NonNull;

use pml::raw::{Buffer, Layout};
use pml::{Pack, Unpack};

use super::copier::Copier;
use super::map::{Form, Listing, Map};
use super::typemap::{Typemap, too_large};
use crate::abi::*;
use crate::arguments::{self, Memory};
use crate::failure::{Result, ensure};
use crate::state::{State, state};

/// Memory that the program has lent, and the order of its bytes.
pub(crate) struct Data {
    pub(super) base: Memory,
    pub(super) map: Map,
}

impl State {
    /// The type map of `count` of a datatype that may be used to communicate.
    pub(super) fn committed(&self, count: Wide, datatype: Handle) -> Result<Typemap> {
        let count = arguments::count(count)?;
        // Programs count on no elements needing no datatype.
        if count == 0 && datatype == DATATYPE_NULL {
            return Ok(Typemap::default());
        }
        let entry = self.types.get(datatype)?;
        ensure!(entry.committed, ERR_TYPE, "the datatype has not been committed");
        entry.datatype.typemap.contiguous(count)
    }
}

impl Data {
    pub(crate) fn new(triple: Triple) -> Result<Self> {
        state(|state| Self::of(state, triple))
    }

    pub(super) fn of(state: &State, (base, count, datatype): Triple) -> Result<Self> {
        let map = state.committed(count, datatype)?.map;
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

    /// The message that is these, one after another.
    pub(super) fn joined(parts: &[Self]) -> Result<Self> {
        parts
            .iter()
            .try_fold(0, |len: Wide, part| len.checked_add(part.len() as Wide))
            .ok_or_else(too_large)?;
        let mut listing = Listing::with_room_for(parts.len());
        parts.iter().for_each(|part| listing.push(part.base.address() as Wide, 1, &part.map, 0));
        Ok(Self { base: Memory::BOTTOM, map: listing.finish() })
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

    /// Has `change` work on the whole message, in place if that is possible.
    pub(crate) fn fill(&mut self, change: impl FnOnce(&mut [u8])) {
        if let Some(bytes) = self.contiguous() {
            // SAFETY: the program has lent them.
            return change(unsafe { &mut *bytes });
        }
        let mut bytes = self.read().into_owned();
        change(&mut bytes);
        self.unpack(0, &bytes);
    }

    pub(super) fn for_collective(self) -> Result<Described> {
        self.describe(Layout::packing_and_unpacking)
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
        self.map.walk(offset, packed.len(), Copier::<true> { base: self.base, packed: packed.as_mut_ptr() });
    }
}

impl Unpack for Data {
    fn capacity(&self) -> usize {
        self.len()
    }

    fn unpack(&mut self, offset: usize, packed: &[u8]) {
        self.map.walk(
            offset,
            packed.len(),
            Copier::<false> { base: self.base, packed: packed.as_ptr().cast_mut() },
        );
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
