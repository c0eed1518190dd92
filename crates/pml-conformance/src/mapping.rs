//! Memory straight from the kernel, for the cases that an adapter's registration could get wrong.

use std::ptr::null_mut;

use libc::{
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, mprotect, munmap,
};

/// Bytes that are in the program's file, as every Rust constant is.
pub(crate) static CONSTANT: [u8; 270_000] = [0x5a; 270_000];

pub(crate) struct Mapping(*mut u8, usize);

impl Mapping {
    /// New pages at `start`, in place of any that are there, or anywhere if that is null.
    ///
    /// # Safety
    ///
    /// Nothing may be using the old ones.
    unsafe fn map(start: *mut u8, len: usize) -> *mut u8 {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | if start.is_null() { 0 } else { MAP_FIXED };
        // SAFETY: the caller's promise.
        let start = unsafe { mmap(start.cast(), len.max(1), PROT_READ | PROT_WRITE, flags, -1, 0) };
        assert_ne!(start, MAP_FAILED);
        start.cast()
    }

    pub(crate) fn of(bytes: &[u8]) -> Self {
        // SAFETY: it replaces nothing.
        let mut mapping = Self(unsafe { Self::map(null_mut(), bytes.len()) }, bytes.len());
        mapping.bytes_mut().copy_from_slice(bytes);
        mapping
    }

    /// One that cannot be written.
    pub(crate) fn read_only(bytes: &[u8]) -> impl AsRef<[u8]> + use<> {
        let mapping = Self::of(bytes);
        // SAFETY: the pages are ours, and its type keeps the caller from writing.
        assert_eq!(unsafe { mprotect(mapping.0.cast(), mapping.1.max(1), PROT_READ) }, 0);
        mapping
    }

    /// Gives the pages back, and takes zeroed ones at the same address.
    pub(crate) fn renew(&mut self) {
        // SAFETY: they are ours, and not lent.
        unsafe { Self::map(self.0, self.1) };
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: they are mapped, and ours.
        unsafe { std::slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { munmap(self.0.cast(), self.1.max(1)) };
    }
}
