//! Memory that is not contiguous.

use std::mem::transmute;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Buffer, Pack, Unpack};
use crate::{Error, Result};

/// A description of where a message's bytes are, in order. It owns none of them.
///
/// An operation that is given its [`buffer`](Self::buffer) needs the layout, as it needs the memory,
/// until it has finished. The layout may be moved meanwhile. One that turns out to be contiguous
/// allocates nothing, and is as fast as a plain buffer.
#[derive(Debug)]
#[doc(alias("datatype", "MPI_Datatype"))]
pub struct Layout(Buffer);

pub(super) enum Shape {
    /// With the offset in the message at which each piece ends.
    Pieces(Box<[Buffer]>, Box<[usize]>),
    Strided {
        start: *mut u8,
        block: usize,
        stride: isize,
    },
    Pack(*const dyn Pack),
    Unpack(*mut dyn Unpack),
    /// One object as both.
    Either(*const dyn Pack, *mut dyn Unpack),
    /// Some bytes of another message.
    Part(Buffer, Range<usize>),
}

const TOO_LONG: Error = Error::Layout("it is longer than memory can be");

const NESTED: Error = Error::Layout("it is made of parts that are not contiguous themselves");

impl Layout {
    /// The `len` bytes at `start`.
    #[inline]
    pub fn contiguous(start: *mut u8, len: usize) -> Self {
        Self(Buffer::new(start, len))
    }

    #[inline(always)]
    pub(crate) fn of<T>(elements: *mut [T]) -> Self {
        Self(Buffer::of(elements))
    }

    /// Contiguous `pieces`, one after another.
    pub fn pieces(pieces: impl IntoIterator<Item = Buffer>) -> Result<Self> {
        let pieces: Box<[Buffer]> = pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
        let mut len = 0_usize;
        let end_of = |piece: &Buffer| {
            piece.contiguous().ok_or(NESTED)?;
            len = len.checked_add(piece.len()).ok_or(TOO_LONG)?;
            Ok(len)
        };
        let ends = pieces.iter().map(end_of).collect::<Result<_>>()?;
        match *pieces {
            [] => Ok(Self(Buffer::EMPTY)),
            [only] => Ok(Self(only)),
            _ => Self::shaped(Shape::Pieces(pieces, ends), len),
        }
    }

    /// `count` blocks of `block` bytes, the first at `start` and each `stride` bytes after the last.
    pub fn strided(start: *mut u8, count: usize, block: usize, stride: isize) -> Result<Self> {
        let len = count.checked_mul(block).filter(|&len| isize::try_from(len).is_ok()).ok_or(TOO_LONG)?;
        if len == block || stride == block as isize {
            return Ok(Self::contiguous(start, len));
        }
        Self::shaped(Shape::Strided { start, block, stride }, len)
    }

    /// The elements of an array, with the last index running fastest. Each axis has a length, and a stride in bytes.
    pub(crate) fn array(
        first: *mut u8,
        element: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
    ) -> Result<Self> {
        // The longest contiguous block, and the axes outside it from the innermost, joined where they can be.
        let (mut block, mut outer) = (element, Vec::<(usize, isize)>::new());
        for (len, stride) in axes.rev().filter(|&(len, _)| len != 1) {
            match outer.last_mut() {
                _ if len == 0 => return Ok(Self(Buffer::EMPTY)),
                None if stride == block as isize => block = block.checked_mul(len).ok_or(TOO_LONG)?,
                Some((count, step)) if step.checked_mul(*count as isize) == Some(stride) => *count *= len,
                _ => outer.push((len, stride)),
            }
        }
        match outer[..] {
            [] => Ok(Self::contiguous(first, block)),
            [(count, stride)] => Self::strided(first, count, block, stride),
            _ => Self::pieces((0..outer.iter().map(|&(len, _)| len).product()).map(|index: usize| {
                let descend = |(start, rest): (*mut u8, usize), &(len, stride): &(usize, isize)| {
                    (start.wrapping_offset((rest % len) as isize * stride), rest / len)
                };
                Buffer::new(outer.iter().fold((first, index), descend).0, block)
            })),
        }
    }

    /// What `data` packs. It can only be sent, and `data` counts as its memory.
    pub fn packing(data: &dyn Pack) -> Result<Self> {
        // SAFETY: only the lifetime changes, which the call that takes the buffer answers for.
        Self::shaped(Shape::Pack(unsafe { transmute::<&dyn Pack, *const dyn Pack>(data) }), data.packed_len())
    }

    /// What `data` unpacks. It can only be received into, and `data` counts as its memory.
    pub fn unpacking(data: &mut dyn Unpack) -> Result<Self> {
        let len = data.capacity();
        // SAFETY: as for `packing`.
        Self::shaped(Shape::Unpack(unsafe { transmute::<&mut dyn Unpack, *mut dyn Unpack>(data) }), len)
    }

    /// Both of those at once, as [a collective's buffer](crate::raw::Collective) must be. Its length is the packed one.
    pub fn packing_and_unpacking<T: Pack + Unpack + 'static>(data: &mut T) -> Result<Self> {
        let (len, data) = (data.packed_len(), std::ptr::from_mut(data));
        Self::shaped(Shape::Either(data, data), len)
    }

    /// Some `bytes` of a message.
    ///
    /// # Safety
    ///
    /// They must be within it, and its layout must outlive this one.
    pub(crate) unsafe fn part(whole: Buffer, bytes: Range<usize>) -> Self {
        // SAFETY: the caller's promise.
        match unsafe { whole.run_at(bytes.start) }
            .filter(|run| run.len() >= bytes.len())
            .and_then(Buffer::contiguous)
        {
            Some(start) => Self::contiguous(start, bytes.len()),
            None => Self::shaped(Shape::Part(whole, bytes.clone()), bytes.len())
                .expect("it is no longer than the whole"),
        }
    }

    fn shaped(shape: Shape, len: usize) -> Result<Self> {
        match isize::try_from(len) {
            Ok(0) => Ok(Self(Buffer::EMPTY)),
            Ok(_) => Ok(Self(Buffer::laid_out(Box::into_raw(Box::new(shape)), len))),
            Err(_) => Err(TOO_LONG),
        }
    }

    /// What operations take.
    #[inline(always)]
    pub fn buffer(&self) -> Buffer {
        self.0
    }

    /// The buffer of a safe collective, which keeps no layout.
    #[inline]
    pub(crate) fn into_buffer(self) -> Result<Buffer> {
        self.0.contiguous().map(|_| self.0).ok_or(Error::Layout("a collective's buffers must be contiguous"))
    }

    /// The buffer, which needs no layout if it is contiguous.
    pub(crate) fn into_contiguous(self) -> Result<(*mut u8, usize)> {
        Ok((self.0.contiguous().ok_or(NESTED)?, self.0.len()))
    }
}

impl Drop for Layout {
    #[inline]
    fn drop(&mut self) {
        if let Some(shape) = self.0.shape() {
            // SAFETY: `shaped` boxed it for this layout alone.
            drop(unsafe { Box::from_raw(shape) });
        }
    }
}

impl Shape {
    pub(super) fn pieces(&self) -> Option<&[Buffer]> {
        if let Self::Pieces(pieces, _) = self { Some(pieces) } else { None }
    }

    pub(super) fn run_at(&self, offset: usize) -> Option<Buffer> {
        let (start, len, skip) = match *self {
            Self::Pieces(ref pieces, ref ends) => {
                let index = ends.partition_point(|&end| end <= offset);
                let piece = pieces.get(index)?;
                (piece.contiguous()?, piece.len(), piece.len() - (ends[index] - offset))
            }
            Self::Strided { start, block, stride } => (
                start.wrapping_offset(((offset / block) as isize).wrapping_mul(stride)),
                block,
                offset % block,
            ),
            Self::Part(whole, ref bytes) => {
                // SAFETY: the whole outlives its part.
                let run = unsafe { whole.run_at(bytes.start + offset) }?;
                (run.contiguous()?, run.len().min(bytes.len().checked_sub(offset)?), 0)
            }
            Self::Pack(_) | Self::Unpack(_) | Self::Either(..) => return None,
        };
        Some(Buffer::new(start.wrapping_add(skip), len - skip))
    }

    /// # Safety
    ///
    /// As for [`Buffer::pack`], and the stretch must be within the message.
    pub(super) unsafe fn pack(&self, offset: usize, packed: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                _ if packed.is_empty() => {}
                Self::Part(whole, ref bytes) => _ = whole.pack(bytes.start + offset, packed),
                Self::Pack(data) | Self::Either(data, _) => {
                    // It is safe code, and may read what it is to fill: a fabric's memory, never written.
                    packed.as_mut_ptr().write_bytes(0, packed.len());
                    or_abort(|| (*data).pack(offset, packed));
                }
                _ => self.walk(offset, packed.len(), |memory, at, len| {
                    memory.copy_to_nonoverlapping(packed.as_mut_ptr().add(at), len)
                }),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Buffer::unpack`], and the stretch must be within the message.
    pub(super) unsafe fn unpack(&self, offset: usize, packed: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                _ if packed.is_empty() => {}
                Self::Part(whole, ref bytes) => _ = whole.unpack(bytes.start + offset, packed),
                Self::Unpack(data) | Self::Either(_, data) => or_abort(|| (*data).unpack(offset, packed)),
                _ => self.walk(offset, packed.len(), |memory, at, len| {
                    memory.copy_from_nonoverlapping(packed.as_ptr().add(at), len)
                }),
            }
        }
    }

    /// Tells `visit` each run of the `len` bytes from `offset` on: its memory, its place among
    /// those bytes, and its length.
    #[inline(always)]
    fn walk(&self, offset: usize, len: usize, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let first = self.run_at(offset).and_then(|run| Some((run.contiguous()?, run.len().min(len))));
        let (memory, mut done) = first.expect("a layout that packs is not received into, nor the reverse");
        visit(memory, 0, done);
        match *self {
            Self::Pieces(ref pieces, ref ends) => {
                for piece in &pieces[ends.partition_point(|&end| end <= offset) + 1..] {
                    let (Some(memory), run @ 1..) = (piece.contiguous(), piece.len().min(len - done)) else {
                        break;
                    };
                    visit(memory, done, run);
                    done += run;
                }
            }
            Self::Strided { block, stride, .. } => {
                let next = memory.wrapping_sub(offset % block).wrapping_offset(stride);
                // A block of a size that the compiler knows is a move or two, and not a call.
                match block {
                    4 => blocks(next, 4, stride, done..len, visit),
                    8 => blocks(next, 8, stride, done..len, visit),
                    16 => blocks(next, 16, stride, done..len, visit),
                    32 => blocks(next, 32, stride, done..len, visit),
                    64 => blocks(next, 64, stride, done..len, visit),
                    _ => blocks(next, block, stride, done..len, visit),
                }
            }
            _ => {}
        }
    }
}

#[inline(always)]
fn blocks(
    mut memory: *mut u8,
    block: usize,
    stride: isize,
    mut left: Range<usize>,
    mut visit: impl FnMut(*mut u8, usize, usize),
) {
    while left.len() >= block {
        // The processor's own prefetcher stops at each page, and sparse blocks get there soon.
        #[cfg(target_arch = "x86_64")]
        if stride.unsigned_abs() >= 64 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch touches nothing.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(memory.wrapping_offset(stride.wrapping_mul(48)).cast()) };
        }
        visit(memory, left.start, block);
        (memory, left.start) = (memory.wrapping_offset(stride), left.start + block);
    }
    if !left.is_empty() {
        visit(memory, left.start, left.len());
    }
}

/// The same on every fabric: a message that is half packed cannot be called back.
fn or_abort(action: impl FnOnce()) {
    if let Err(_payload) = catch_unwind(AssertUnwindSafe(action)) {
        tracing::error!("a Pack or an Unpack panicked in mid-message");
        std::process::abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every stretch of `layout` against `places`, the index in `memory` of each of its bytes.
    fn assert_covers(layout: Layout, memory: *mut [u8; 256], places: &[usize]) {
        assert_eq!(layout.buffer().len(), places.len());
        for (offset, len) in (0..=places.len()).flat_map(|offset| (0..40).map(move |len| (offset, len))) {
            let places = &places[offset..places.len().min(offset + len)];
            let (mut packed, mut expected) = (vec![0; len], [0; 256]);
            // SAFETY: the layout lies within `memory`.
            unsafe {
                *memory = std::array::from_fn(|index| index as u8);
                assert_eq!(layout.buffer().pack(offset, &mut packed), places.len());
                assert!(places.iter().zip(&packed).all(|(&place, &byte)| place == byte.into()));

                *memory = [0; 256];
                assert_eq!(layout.buffer().unpack(offset, &packed), places.len());
                places.iter().for_each(|&place| expected[place] = place as u8);
                assert_eq!(*memory, expected);
            }
        }
    }

    #[test]
    fn every_stretch_of_a_layout_is_packed_and_unpacked_in_its_place() {
        let memory: *mut [u8; 256] = &mut [0; 256];
        let at = |index: usize| memory.cast::<u8>().wrapping_add(index);
        for (first, count, block, stride) in
            [(1, 9, 3, 7), (2, 5, 8, 20), (200, 6, 4, -9), (0, 3, 16, 16), (5, 0, 4, 8), (5, 4, 0, 8)]
        {
            let starts = (0..count as isize).map(|index| (first + index * stride) as usize);
            let places: Vec<usize> = starts.flat_map(|start| start..start + block).collect();
            assert_covers(
                Layout::strided(at(first as usize), count, block, stride).unwrap(),
                memory,
                &places,
            );
        }
        let whole = Layout::strided(at(1), 9, 3, 7).unwrap();
        // SAFETY: those bytes are within it.
        assert_covers(unsafe { Layout::part(whole.buffer(), 4..10) }, memory, &[9, 10, 15, 16, 17, 22]);
        let pieces = [90..95, 7..7, 10..11, 100..130, 0..3];
        let layout = Layout::pieces(pieces.iter().map(|piece| Buffer::new(at(piece.start), piece.len())));
        assert_covers(layout.unwrap(), memory, &pieces.into_iter().flatten().collect::<Vec<usize>>());
    }

    #[test]
    fn a_layout_that_overflows_or_nests_is_refused() {
        let (null, half) = (std::ptr::null_mut(), isize::MAX as usize);
        assert_eq!(Layout::strided(null, half, 2, 4).err(), Some(TOO_LONG));
        assert_eq!(Layout::pieces([Buffer::new(null, half); 3]).err(), Some(TOO_LONG));
        let inner = Layout::strided(null, 2, 1, 2).unwrap();
        assert_eq!(Layout::pieces([inner.buffer()]).err(), Some(NESTED));
    }
}
