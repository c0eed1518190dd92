//! Copying into a ring, in the way that suits the length and the distance to the reader.

use std::mem::MaybeUninit;

/// Copies a few bytes as two or three overlapping moves, which is shorter than a call.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_any(from: *const u8, to: *mut u8, len: usize) {
    /// The first, the middle if there is one, and the last `T`. A message may hold padding, which is no number.
    #[inline(always)]
    unsafe fn ends<T: Copy>(from: *const u8, to: *mut u8, len: usize, middle: Option<usize>) {
        // SAFETY: the caller has at least one `T`.
        unsafe {
            let read = |at: usize| from.add(at).cast::<MaybeUninit<T>>().read_unaligned();
            let write = |at: usize, part| to.add(at).cast::<MaybeUninit<T>>().write_unaligned(part);
            let end = len - size_of::<T>();
            let (first, last) = (read(0), read(end));
            write(0, first);
            if let Some(middle) = middle {
                write(middle, read(middle));
            }
            write(end, last);
        }
    }

    // SAFETY: the caller's promise.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            return ends::<u64>(from, to, len, None);
        }
        match len {
            0 => {}
            1..4 => ends::<u8>(from, to, len, Some(len / 2)),
            4..8 => ends::<u32>(from, to, len, None),
            8..=48 => ends::<[u64; 2]>(from, to, len, Some(len / 2 - 8)),
            _ => copy_long(from, to, len),
        }
    }
}

/// From 2 KiB on, glibc copies with `rep movsb`, which is slow to start on lines that another core has.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(never)]
pub(crate) unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let step = if len <= 8 << 10 { 2 << 10 } else { len };
    let mut done = 0;
    while done < len {
        // SAFETY: the caller's promise.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), step.min(len - done)) };
        done += step;
    }
}

/// Asks for a line that is about to be read.
#[inline(always)]
pub(crate) fn prefetch(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.cast())
    };
}

/// Takes a line that is about to be written out of the reader's cache.
#[inline(always)]
pub(crate) fn prefetch_for_write(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
}

/// Stores that go straight to memory.
#[cfg(target_arch = "x86_64")]
pub(crate) mod streaming {
    use std::arch::x86_64::{__cpuid, _mm_sfence};
    use std::sync::LazyLock;

    use crate::ring::LINE;

    /// It has been measured on AMD's processors alone.
    pub(crate) fn pays() -> bool {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 has this leaf.
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| unsafe { __cpuid(0) }.ebx.to_le_bytes() == *b"Auth");
        *IS_AMD && is_x86_feature_detected!("avx")
    }

    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`]. `to` must start a line, and streaming must [pay](pays).
    #[target_feature(enable = "avx")]
    pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        let whole = len / LINE * LINE;
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..whole).step_by(LINE) {
                // The intrinsics would take a message's padding for numbers.
                std::arch::asm!(
                    "vmovdqu {low}, [{from}]",
                    "vmovdqu {high}, [{from} + 32]",
                    "vmovntdq [{to}], {low}",
                    "vmovntdq [{to} + 32], {high}",
                    from = in(reg) from.add(at),
                    to = in(reg) to.add(at),
                    low = out(ymm_reg) _,
                    high = out(ymm_reg) _,
                    options(nostack, preserves_flags),
                );
            }
            std::arch::x86_64::_mm256_zeroupper();
            from.add(whole).copy_to_nonoverlapping(to.add(whole), len - whole);
            // A release does not order these stores.
            _mm_sfence();
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) mod streaming {
    pub(crate) use std::ptr::copy_nonoverlapping as copy;

    pub(crate) fn pays() -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_exactly() {
        #[repr(align(64))]
        struct Aligned([u8; 9008]);
        let from: Vec<u8> = (1..=251).cycle().take(9001).collect();
        let streams = streaming::pays().then_some(streaming::copy as unsafe fn(_, _, _));
        for copy in [copy_any as unsafe fn(_, _, _)].into_iter().chain(streams) {
            for len in 0..=9000 {
                let mut to = Aligned([0; 9008]);
                // SAFETY: both are long enough, and `to` starts a line.
                unsafe { copy(from[1..].as_ptr(), to.0.as_mut_ptr(), len) };
                assert!(to.0[..len] == from[1..=len] && to.0[len..].iter().all(|&byte| byte == 0), "{len}");
            }
        }
    }
}
