//! `ndarray`'s arrays and views as buffers. A message has their elements in logical order, whatever their strides.

use bytemuck::{NoUninit, Pod};
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use super::{Contiguous, RecvBuffer, SendBuffer, sealed};
use crate::Result;
use crate::data::Layout;

fn layout<T>(first: *const T, shape: &[usize], strides: &[isize]) -> Result<Layout> {
    // An axis of length one may have any stride.
    let strides = strides.iter().map(|stride| stride.wrapping_mul(size_of::<T>() as isize));
    Layout::array(first.cast_mut().cast(), size_of::<T>(), shape.iter().copied().zip(strides))
}

macro_rules! arrays {
    (shared: $($shared:ty),*; unique: $($unique:ty),*) => {
        // SAFETY: the layout is its elements, which are elsewhere and change only through a mutable borrow.
        $(unsafe impl<T: NoUninit, D: Dimension> SendBuffer for $shared {
            const ELEMENT: usize = size_of::<T>();
            const MOVABLE: bool = true;

            fn layout(&self) -> Result<Layout> {
                layout(self.as_ptr(), self.shape(), self.strides())
            }
        }

        impl<T: Pod, D: Dimension> sealed::Sealed for $shared {}
        impl<T: Pod, D: Dimension> Contiguous for $shared {
            type Item = T;
        })*

        // SAFETY: as above, and only it reaches them, each by one index.
        $(unsafe impl<T: Pod, D: Dimension> RecvBuffer for $unique {
            const ELEMENT: usize = size_of::<T>();
            const MOVABLE: bool = true;

            fn layout_mut(&mut self) -> Result<Layout> {
                layout(self.as_mut_ptr(), self.shape(), self.strides())
            }
        })*
    };
}

arrays!(shared: Array<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>; unique: Array<T, D>, ArrayViewMut<'_, T, D>);
