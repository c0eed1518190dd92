//! Packing and unpacking the runs that a walk visits.

use super::walk::Visitor;
use crate::abi::Wide;
use crate::arguments::Memory;

/// Copies each run to the next packed bytes, or from them.
pub(super) struct Copier<const PACKS: bool> {
    pub(super) base: Memory,
    pub(super) packed: *mut u8,
}

impl<const PACKS: bool> Visitor for Copier<PACKS> {
    #[inline(always)]
    fn visit(&mut self, start: Wide, len: usize) {
        let (from, to) =
            if PACKS { (self.base.at(start), self.packed) } else { (self.packed, self.base.at(start)) };
        // SAFETY: the runs are the program's, and add up to the packed bytes.
        unsafe { copy(from, to, len) };
        self.packed = self.packed.wrapping_add(len);
    }

    #[inline(always)]
    fn expect(&self, _start: Wide) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch touches nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(self.base.at(_start).cast())
        }
    }
}

/// A short run is two moves, which may overlap, and not a call.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and both ends are within the run.
    unsafe {
        let both_ends = |size: usize| {
            from.copy_to_nonoverlapping(to, size);
            from.add(len - size).copy_to_nonoverlapping(to.add(len - size), size);
        };
        match len {
            8..=16 => both_ends(8),
            17..=32 => both_ends(16),
            4..8 => both_ends(4),
            _ => from.copy_to_nonoverlapping(to, len),
        }
    }
}
