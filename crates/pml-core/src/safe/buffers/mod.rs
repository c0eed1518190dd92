//! What the safe tier sends from and receives into.

mod held;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod plain;
mod scattered;
mod subarray;
mod uninit;

pub(super) use held::{Held, commit_recv};
pub use scattered::{Packed, Pieces, Strided};
pub use subarray::{Subarray, SubarrayMut};
pub use uninit::{Uninit, UninitVec};

use crate::Result;
use crate::data::Layout;

/// Memory that can be sent: a number, a string, a slice, array or `Vec` of plain data, a [`Strided`], [`Subarray`],
/// [`Pieces`] or [`Packed`], or a reference, `Box` or `Arc` to one of those. With the feature `ndarray`, that crate's
/// arrays and views too.
///
/// # Safety
///
/// The layout must describe initialised memory that stays valid and unchanged for as long as `self`
/// is only borrowed immutably, or is forgotten; and, if `MOVABLE`, also when `self` is moved.
pub unsafe trait SendBuffer {
    /// The size in bytes of what it holds, which is the unit of a [`Strided`] over it.
    const ELEMENT: usize;
    /// Whether the memory is outside `self`. A request boxes a buffer whose memory is not.
    const MOVABLE: bool;

    /// Where the message's bytes are.
    fn layout(&self) -> Result<Layout>;
}

/// Memory that can be received into: the mutable kinds of [`SendBuffer`], an [`Uninit`] or an
/// [`UninitVec`]. A message fills it from the front, and the rest stays as it was.
///
/// # Safety
///
/// The layout must describe memory that only `self` reaches, and that may hold any bytes. It must
/// stay valid until `self` is next used or dropped; and, if `MOVABLE`, also when `self` is moved.
/// Asked twice with no other use between, it must give the same memory and leave its contents alone.
pub unsafe trait RecvBuffer {
    /// The size in bytes of what it holds. A message must be a whole number of these.
    const ELEMENT: usize;
    /// As for [`SendBuffer::MOVABLE`].
    const MOVABLE: bool;

    /// Where the message's bytes go.
    fn layout_mut(&mut self) -> Result<Layout>;

    /// Learns how much has been received.
    ///
    /// # Safety
    ///
    /// That many bytes of the last layout must have been written, and be whole elements.
    #[inline]
    unsafe fn received(&mut self, _bytes: usize) {}
}

/// A buffer of a collective: a number, a slice, array or `Vec` of plain data, or a reference, `Box` or `Arc` to one of
/// those. An `ndarray` must be in standard layout. This trait is sealed.
pub trait Contiguous: SendBuffer + sealed::Sealed {
    /// What it holds.
    type Item: bytemuck::Pod;
}

mod sealed {
    pub trait Sealed {}
}
