//! The buffers that a request can own.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use bytemuck::{NoUninit, Pod};

use crate::backend::Buffer;

/// Owned memory that can be sent: `Vec<T>`, `Box<[T]>`, `Arc<[T]>` or `&'static [T]`.
///
/// # Safety
///
/// The slice must stay where it is, valid and unchanged, when `self` is moved or forgotten.
pub unsafe trait SendBuffer: Send + 'static {
    /// What the memory holds.
    type Element: NoUninit;

    /// The memory.
    fn elements(&self) -> &[Self::Element];
}

/// Owned memory that can also be written: `Vec<T>` or `Box<[T]>`.
///
/// # Safety
///
/// As for [`SendBuffer`]. The slice must also be the same one, reachable only through `self`, and
/// every bit pattern must be a valid element.
pub unsafe trait RecvBuffer: SendBuffer {
    /// The memory.
    fn elements_mut(&mut self) -> &mut [Self::Element];
}

macro_rules! buffers {
    (send: $($sendable:ty),*; recv: $($writable:ty),*) => {
        // SAFETY: the elements are behind a pointer, and `self` keeps them alive and unchanged.
        $(unsafe impl<T: NoUninit + Send + Sync> SendBuffer for $sendable {
            type Element = T;

            #[inline]
            fn elements(&self) -> &[T] {
                self
            }
        })*

        // SAFETY: `self` is the elements' only owner, and they are plain old data.
        $(unsafe impl<T: Pod + Send + Sync> RecvBuffer for $writable {
            #[inline]
            fn elements_mut(&mut self) -> &mut [T] {
                self
            }
        })*
    };
}

buffers!(send: Vec<T>, Box<[T]>, Arc<[T]>, &'static [T]; recv: Vec<T>, Box<[T]>);

/// A buffer whose memory the fabric may be using.
pub(super) struct Held<T> {
    /// Always initialised. Moving a bare `Box` would claim that no other pointer to it is in use.
    owner: MaybeUninit<T>,
    pub(super) memory: Buffer,
}

impl<T: SendBuffer> Held<T> {
    #[inline]
    pub(super) fn for_send(buffer: T) -> Self {
        let mut held = Self { owner: MaybeUninit::new(buffer), memory: Buffer::EMPTY };
        // SAFETY: just initialised.
        held.memory = unsafe { held.owner.assume_init_ref() }.elements().into();
        held
    }

    #[inline]
    pub(super) fn for_recv(buffer: T) -> Self
    where
        T: RecvBuffer,
    {
        let mut held = Self { owner: MaybeUninit::new(buffer), memory: Buffer::EMPTY };
        // SAFETY: just initialised.
        let elements = unsafe { held.owner.assume_init_mut() }.elements_mut();
        held.memory = Buffer::new(elements.as_mut_ptr().cast(), size_of_val(elements));
        held
    }

    /// The elements, by way of the pointer that the engine has.
    pub(super) fn elements(&self) -> *mut [T::Element] {
        let len = self.memory.len().checked_div(size_of::<T::Element>()).unwrap_or(0);
        std::ptr::slice_from_raw_parts_mut(self.memory.start().cast(), len)
    }

    #[inline]
    pub(super) fn into_inner(self) -> T {
        // SAFETY: always initialised, and not dropped here as well.
        unsafe { ManuallyDrop::new(self).owner.assume_init_read() }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        // SAFETY: always initialised.
        unsafe { self.owner.assume_init_drop() }
    }
}
