//! What an operation does to a region's memory.

use crate::data::{AtomicKind, Operands, Reduction, Stride, Update, Value, is_word, load};
use crate::{Access, Error, Result};

/// How many bytes of a shared region are combined at a time.
const BATCH: usize = 256;

/// An operation writes if it has data, and reads if it fetches. An atomic brings its own data.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Copy,
    /// With this accumulator.
    Accumulate(u16),
    Atomic(Update),
}

impl Effect {
    #[inline(always)]
    pub(super) fn check(self, access: Access, writes: bool) -> Result<()> {
        match self {
            Self::Accumulate(_) if !access.accumulates() => Err(Error::Denied("accumulate")),
            Self::Copy | Self::Atomic(_) if writes && !access.writes() => Err(Error::Denied("write")),
            Self::Copy if writes => Ok(()),
            _ if !access.reads() => Err(Error::Denied("read")),
            _ => Ok(()),
        }
    }
}

/// The address and length of each run of a region at `base`.
#[inline]
pub(super) fn runs(
    base: *mut u8,
    strides: impl Iterator<Item = Stride>,
) -> impl Iterator<Item = (*mut u8, usize)> {
    strides.flat_map(Stride::runs).map(move |(offset, len)| (base.wrapping_add(offset), len))
}

/// Copies `packed` to the runs if it `writes`, and otherwise from them.
///
/// # Safety
///
/// Both sides must allow that, and be equally long.
#[inline]
pub(super) unsafe fn copy(runs: impl Iterator<Item = (*mut u8, usize)>, mut packed: *mut u8, writes: bool) {
    runs.for_each(|(start, len)| {
        // SAFETY: the caller's promise.
        unsafe { if writes { start.copy_from(packed, len) } else { start.copy_to(packed, len) } };
        packed = packed.wrapping_add(len);
    });
}

/// An accumulate on some runs. Its two slices are what is left of its operands and of its room for the old elements. Either may
/// have been empty from the start.
pub(super) struct Accumulation<'a> {
    pub(super) with: &'a Reduction,
    /// Whether other processors may be at the same elements.
    pub(super) is_shared: bool,
    pub(super) data: &'a [u8],
    pub(super) fetched: &'a mut [u8],
}

impl<'a> Accumulation<'a> {
    /// # Safety
    ///
    /// The runs must be readable and writable, and as long as the slices that are not empty.
    pub(super) unsafe fn apply(mut self, runs: impl Iterator<Item = (*mut u8, usize)>) {
        let size = self.with.elements.size;
        // The parts so far of an element with gaps.
        let (mut parts, mut gathered) = (Vec::new(), 0);
        for (mut start, mut len) in runs {
            while len > 0 {
                let is_whole = gathered == 0 && len >= size;
                let taken = if is_whole { len - len % size } else { len.min(size - gathered) };
                // SAFETY: the caller's promise.
                unsafe {
                    if !is_whole {
                        parts.push((start, taken));
                        gathered = (gathered + taken) % size;
                        if gathered == 0 {
                            self.on_parts(&std::mem::take(&mut parts));
                        }
                    } else if self.is_shared && is_word(start.addr(), size) {
                        (0..taken)
                            .step_by(BATCH)
                            .for_each(|at| self.on_words(start.add(at), BATCH.min(taken - at)));
                    } else {
                        self.on_private(std::slice::from_raw_parts_mut(start, taken));
                    }
                }
                (start, len) = (start.wrapping_add(taken), len - taken);
            }
        }
    }

    fn next(&mut self, len: usize) -> (Option<&'a [u8]>, Option<&'a mut [u8]>) {
        (
            self.data.split_off(..len),
            self.fetched.split_off_mut(..len.min(self.fetched.len())).filter(|room| !room.is_empty()),
        )
    }

    /// For elements that only this processor updates.
    fn on_private(&mut self, elements: &mut [u8]) {
        let (data, fetched) = self.next(elements.len());
        fetched.into_iter().for_each(|fetched| fetched.copy_from_slice(elements));
        data.inspect(|data| self.with.combine(Operands::IntoLeft(elements, data)));
    }

    unsafe fn on_parts(&mut self, parts: &[(*mut u8, usize)]) {
        let (mut element, writes) = (vec![0; self.with.elements.size], !self.data.is_empty());
        // SAFETY: the parts add up to the element.
        unsafe {
            copy(parts.iter().copied(), element.as_mut_ptr(), false);
            self.on_private(&mut element);
            if writes {
                copy(parts.iter().copied(), element.as_mut_ptr(), true);
            }
        }
    }

    /// Combines a batch at once, and swaps each result in. An element that has changed meanwhile is combined again.
    unsafe fn on_words(&mut self, start: *mut u8, len: usize) {
        let (size, (data, fetched)) = (self.with.elements.size, self.next(len));
        let (old, new) = (&mut [0; BATCH][..len], &mut [0; BATCH][..len]);
        for (at, old) in (0..).step_by(size).zip(old.chunks_exact_mut(size)) {
            // SAFETY: it is a word of the region.
            old.copy_from_slice(&unsafe { load(start.add(at), size) }.0[..size]);
        }
        if let Some(data) = data {
            self.with.combine(Operands::Apart(old, data, new));
            for (at, (old, new)) in
                (0..).step_by(size).zip(old.chunks_exact_mut(size).zip(new.chunks_exact_mut(size)))
            {
                loop {
                    let (operand, expected) = (Value::of_bytes(new), Value::of_bytes(old));
                    // SAFETY: as above.
                    let seen = unsafe {
                        Update { kind: AtomicKind::CompareSwap, size, operand, expected }.apply(start.add(at))
                    };
                    if seen == expected {
                        break;
                    }
                    old.copy_from_slice(&seen.0[..size]);
                    self.with.combine(Operands::Apart(old, &data[at..][..size], new));
                }
            }
        }
        fetched.into_iter().for_each(|fetched| fetched.copy_from_slice(old));
    }
}
