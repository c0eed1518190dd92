//! Contiguous buffers, and pointers to any buffer.

use std::ptr;
use std::sync::Arc;

use bytemuck::{NoUninit, Pod};

use super::{Contiguous, RecvBuffer, SendBuffer, sealed::Sealed};
use crate::Result;
use crate::data::Layout;

macro_rules! slices {
    ($($slice:ty $(where $length:ident)?: $movable:literal),*) => {$(
        // SAFETY: the elements have no padding, and change only through a mutable borrow.
        unsafe impl<T: NoUninit $(, const $length: usize)?> SendBuffer for $slice {
            const ELEMENT: usize = size_of::<T>();
            const MOVABLE: bool = $movable;

            #[inline(always)]
            fn layout(&self) -> Result<Layout> {
                Ok(Layout::of(ptr::from_ref(&self[..]).cast_mut()))
            }
        }

        // SAFETY: any bytes are valid elements, and `self` owns them.
        unsafe impl<T: Pod $(, const $length: usize)?> RecvBuffer for $slice {
            const ELEMENT: usize = size_of::<T>();
            const MOVABLE: bool = $movable;

            #[inline(always)]
            fn layout_mut(&mut self) -> Result<Layout> {
                Ok(Layout::of(&mut self[..]))
            }
        }

        impl<T: Pod $(, const $length: usize)?> Sealed for $slice {}
        impl<T: Pod $(, const $length: usize)?> Contiguous for $slice {
            type Item = T;
        }
    )*};
}

slices!([T]: false, [T; N] where N: false, Vec<T>: true);

macro_rules! numbers {
    ($($number:ty)*) => {$(
        // SAFETY: as for an array of one.
        unsafe impl SendBuffer for $number {
            const ELEMENT: usize = size_of::<Self>();
            const MOVABLE: bool = false;

            #[inline(always)]
            fn layout(&self) -> Result<Layout> {
                std::array::from_ref(self).layout()
            }
        }

        // SAFETY: as above.
        unsafe impl RecvBuffer for $number {
            const ELEMENT: usize = size_of::<Self>();
            const MOVABLE: bool = false;

            #[inline(always)]
            fn layout_mut(&mut self) -> Result<Layout> {
                std::array::from_mut(self).layout_mut()
            }
        }

        impl Sealed for $number {}
        impl Contiguous for $number {
            type Item = Self;
        }
    )*};
}

numbers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);

macro_rules! strings {
    ($($string:ty: $movable:literal),*) => {$(
        // SAFETY: as for its bytes.
        unsafe impl SendBuffer for $string {
            const ELEMENT: usize = 1;
            const MOVABLE: bool = $movable;

            #[inline(always)]
            fn layout(&self) -> Result<Layout> {
                self.as_bytes().layout()
            }
        }
    )*};
}

strings!(str: false, String: true);

macro_rules! pointers {
    (shared: $($shared:ty),*; unique: $($unique:ty),*) => {
        // SAFETY: the buffer stays where it is, and alive, when the pointer moves.
        $(unsafe impl<D: SendBuffer + ?Sized> SendBuffer for $shared {
            const ELEMENT: usize = D::ELEMENT;
            const MOVABLE: bool = true;

            #[inline(always)]
            fn layout(&self) -> Result<Layout> {
                D::layout(self)
            }
        }

        impl<D: Contiguous + ?Sized> Sealed for $shared {}
        impl<D: Contiguous + ?Sized> Contiguous for $shared {
            type Item = D::Item;
        })*

        // SAFETY: as above, and the pointer is the only way to the buffer.
        $(unsafe impl<D: RecvBuffer + ?Sized> RecvBuffer for $unique {
            const ELEMENT: usize = D::ELEMENT;
            const MOVABLE: bool = true;

            #[inline(always)]
            fn layout_mut(&mut self) -> Result<Layout> {
                D::layout_mut(self)
            }

            #[inline]
            unsafe fn received(&mut self, bytes: usize) {
                // SAFETY: the caller's promise.
                unsafe { D::received(self, bytes) }
            }
        })*
    };
}

pointers!(shared: &D, &mut D, Box<D>, Arc<D>; unique: &mut D, Box<D>);
