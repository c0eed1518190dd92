//! A place in an entry's memory, which may be a list of stretches, or a packer.

use crate::{Get, IoVec, Packer};

/// The rest of one stretch, and the stretches after it. Whoever holds it counts what is left in all.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// With a packer, its start is only an offset.
    run: IoVec,
    next: *const IoVec,
    packer: *const Packer,
}

impl Cursor {
    pub(super) const NOWHERE: Self = Self::contiguous(std::ptr::null_mut());

    #[inline(always)]
    pub(super) const fn contiguous(start: *mut u8) -> Self {
        Self { run: IoVec { start, len: usize::MAX }, next: std::ptr::null(), packer: std::ptr::null() }
    }

    pub(super) fn list(first: *const IoVec) -> Self {
        Self { run: IoVec { start: std::ptr::null_mut(), len: 0 }, next: first, ..Self::NOWHERE }
    }

    pub(super) fn packed(packer: *const Packer, offset: usize) -> Self {
        Self { packer, ..Self::contiguous(std::ptr::without_provenance_mut(offset)) }
    }

    /// Where a get's data goes.
    pub(super) fn of(get: &Get) -> Self {
        get.packer.map_or(Self::contiguous(get.start), |(packer, offset)| Self::packed(packer, offset))
    }

    /// The next `len` bytes, if they are one stretch of memory.
    ///
    /// # Safety
    ///
    /// The memory must have `len` bytes left.
    #[inline]
    pub(super) unsafe fn contiguous_run(&mut self, len: usize) -> Option<*mut u8> {
        // SAFETY: the caller's promise.
        let run = unsafe { self.peek(len) };
        (self.packer.is_null() && run.len == len).then_some(run.start)
    }

    /// The next stretch of at most `len` bytes, without passing it.
    ///
    /// # Safety
    ///
    /// The memory must have `len` bytes left.
    #[inline]
    unsafe fn peek(&mut self, len: usize) -> IoVec {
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
        unsafe { self.copy(data.cast_mut(), len, |memory, data, len| memory.copy_from(data, len)) }
    }

    /// # Safety
    ///
    /// `data` must have room for `len` bytes, and the memory as many readable ones left.
    #[inline]
    pub(super) unsafe fn read(&mut self, data: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.copy(data, len, |memory, data, len| memory.copy_to(data, len)) }
    }

    #[inline(always)]
    unsafe fn copy(&mut self, data: *mut u8, len: usize, copy: impl Fn(*mut u8, *mut u8, usize)) {
        // SAFETY: the caller's promise, and a packer lives as long as its memory.
        unsafe {
            let packer = self.packer.as_ref();
            self.advance(len, |run, offset| match packer {
                Some(Packer(packer)) => packer(run.start.addr(), data.add(offset), run.len),
                None => copy(run.start, data.add(offset), run.len),
            });
        }
    }

    /// Copies the next `len` bytes to `to`.
    ///
    /// # Safety
    ///
    /// Both must have that many left.
    pub(super) unsafe fn copy_to(mut self, mut to: Self, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(start) = to.contiguous_run(len) {
                return self.read(start, len);
            }
            let mut scratch = [0; 4096];
            for part in (0..len).step_by(scratch.len()).map(|done| (len - done).min(4096)) {
                self.read(scratch.as_mut_ptr(), part);
                to.write(scratch.as_ptr(), part);
            }
        }
    }
}
