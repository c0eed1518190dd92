//! Receiving into memory that has not been initialised.

use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::RecvBuffer;
use crate::data::Layout;
use crate::{Error, Result};

/// Borrowed memory that a message initialises. Inside a [`Strided`](super::Strided) it has gaps, and
/// shows no message.
#[derive(Debug)]
pub struct Uninit<'a, T> {
    memory: &'a mut [MaybeUninit<T>],
    filled: usize,
}

impl<'a, T> Uninit<'a, T> {
    /// Receives into `memory`.
    pub fn new(memory: &'a mut [MaybeUninit<T>]) -> Self {
        Self { memory, filled: 0 }
    }

    /// The last message, or nothing if its receive did not succeed.
    pub fn into_message(self) -> &'a mut [T] {
        // SAFETY: a message has initialised that many.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.filled) }
    }
}

// SAFETY: the memory is borrowed uniquely, and is read only as far as it has been written.
unsafe impl<T: Pod> RecvBuffer for Uninit<'_, T> {
    const ELEMENT: usize = size_of::<T>();
    const MOVABLE: bool = true;

    fn layout_mut(&mut self) -> Result<Layout> {
        self.filled = 0;
        Ok(Layout::of(self.memory))
    }

    unsafe fn received(&mut self, bytes: usize) {
        self.filled = bytes.checked_div(size_of::<T>()).unwrap_or(0);
    }
}

/// A vector whose whole capacity is the buffer. A receive empties it, and leaves just the message
/// in it.
#[derive(Debug, Default)]
pub struct UninitVec<T>(pub Vec<T>);

impl<T> UninitVec<T> {
    /// Room for `capacity` elements, or [`Error::OutOfMemory`].
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        let mut elements = Vec::new();
        let failure = |_| Error::OutOfMemory(capacity.saturating_mul(size_of::<T>()));
        elements.try_reserve_exact(capacity).map_err(failure).map(|()| Self(elements))
    }
}

// SAFETY: the vector owns its capacity, and its length covers only what has been written.
unsafe impl<T: Pod> RecvBuffer for UninitVec<T> {
    const ELEMENT: usize = size_of::<T>();
    const MOVABLE: bool = true;

    fn layout_mut(&mut self) -> Result<Layout> {
        self.0.clear();
        Ok(Layout::of(self.0.spare_capacity_mut()))
    }

    unsafe fn received(&mut self, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.set_len(bytes.checked_div(size_of::<T>()).unwrap_or(0)) }
    }
}
