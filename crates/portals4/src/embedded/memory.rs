//! A place in an entry's memory, which may be a list of stretches.

use crate::IoVec;

/// The rest of one stretch, and the stretches after it. Whoever holds it counts what is left in all.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) run: IoVec,
    next: *const IoVec,
}

impl Cursor {
    pub(super) const NOWHERE: Self = Self::contiguous(std::ptr::null_mut());

    #[inline(always)]
    pub(super) const fn contiguous(start: *mut u8) -> Self {
        Self { run: IoVec { start, len: usize::MAX }, next: std::ptr::null() }
    }

    pub(super) fn list(first: *const IoVec) -> Self {
        Self { run: IoVec { start: std::ptr::null_mut(), len: 0 }, next: first }
    }

    /// The next stretch of at most `len` bytes, without passing it.
    ///
    /// # Safety
    ///
    /// The memory must have `len` bytes left.
    #[inline]
    pub(super) unsafe fn peek(&mut self, len: usize) -> IoVec {
        while self.run.len == 0 && len > 0 {
            // SAFETY: bytes are left, so stretches are.
            unsafe { (self.run, self.next) = (*self.next, self.next.add(1)) };
        }
        IoVec { start: self.run.start, len: self.run.len.min(len) }
    }

    /// Passes `len` bytes, and shows `visit` each stretch of them and its offset.
    ///
    /// # Safety
    ///
    /// As for [`peek`](Self::peek).
    #[inline]
    pub(super) unsafe fn advance(&mut self, len: usize, mut visit: impl FnMut(IoVec, usize)) {
        let mut done = 0;
        while done < len {
            // SAFETY: the caller's promise.
            let run = unsafe { self.peek(len - done) };
            visit(run, done);
            self.run = IoVec { start: run.start.wrapping_add(run.len), len: self.run.len - run.len };
            done += run.len;
        }
    }

    /// # Safety
    ///
    /// `data` must have `len` readable bytes, and the memory as many writable ones left.
    #[inline]
    pub(super) unsafe fn write(&mut self, data: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.advance(len, |run, offset| run.start.copy_from(data.add(offset), run.len)) }
    }
}
