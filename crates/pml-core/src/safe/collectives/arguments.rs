//! What the safe tier's collectives take: buffers, blocks and operations.

#![forbid(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;

use crate::Result;
use crate::data::{Buffer, Reduction};
use crate::safe::buffers::Contiguous;

/// In place of a collective's data: it is in the buffer, and the result replaces it.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_IN_PLACE")]
pub struct InPlace;

/// What a collective sends: a [`Contiguous`] buffer of `T`, or [`InPlace`]. This trait is sealed.
pub trait Data<T>: sealed::Data {}

impl<D: Contiguous> Data<D::Item> for D {}
impl<T> Data<T> for InPlace {}

pub(super) mod sealed {
    use super::*;

    pub trait Data {
        #[doc(hidden)]
        const MOVABLE: bool;
        #[doc(hidden)]
        fn memory(&self) -> Result<Option<Buffer>>;
    }

    impl<D: Contiguous> Data for D {
        const MOVABLE: bool = D::MOVABLE;

        #[inline]
        fn memory(&self) -> Result<Option<Buffer>> {
            self.layout()?.into_buffer().map(Some)
        }
    }

    impl Data for InPlace {
        const MOVABLE: bool = true;

        #[inline]
        fn memory(&self) -> Result<Option<Buffer>> {
            Ok(None)
        }
    }
}

/// Where one rank's block is, in elements: a range, or a `usize` for so many after the block before.
pub trait Block {
    /// Its place, if the block before ends at `end`.
    fn after(&self, end: usize) -> Range<usize>;
}

impl Block for usize {
    fn after(&self, end: usize) -> Range<usize> {
        end..end.saturating_add(*self)
    }
}

impl Block for Range<usize> {
    fn after(&self, _: usize) -> Range<usize> {
        self.clone()
    }
}

/// The blocks in bytes. One that overflows is in no buffer.
pub(super) fn places<T>(blocks: &[impl Block]) -> Option<Vec<Range<usize>>> {
    let (mut place, bytes) = (0..0, |elements: usize| elements.saturating_mul(size_of::<T>()));
    let next = |block| {
        place = Block::after(block, place.end);
        bytes(place.start)..bytes(place.end)
    };
    Some(blocks.iter().map(next).collect())
}

/// How a reduction combines two `T`s: [`Sum`] and its like, a closure, or a [`Commutative`] closure. It must be
/// associative. A closure's first argument comes from the lower ranks, and [`Reduction`] says where it runs.
#[doc(alias = "MPI_Op")]
pub trait Operator<T> {
    /// The operation, for the raw tier.
    fn reduction(self) -> Reduction;
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync + 'static> Operator<T> for F {
    fn reduction(self) -> Reduction {
        Reduction::new(self)
    }
}

/// A closure whose arguments may be swapped, which allows a faster algorithm for long data.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync + 'static> Operator<T> for Commutative<F> {
    fn reduction(self) -> Reduction {
        Reduction::new(self.0).commutative()
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident($a:ident, $b:ident) = $on_integers:expr $(, $on_floats:expr)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        operators!(@ $name($a, $b) = $on_integers; i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);
        $(operators!(@ $name($a, $b) = $on_floats; f32 f64);)?
    )*};
    (@ $name:ident($a:ident, $b:ident) = $result:expr; $($number:ty)*) => {$(
        impl Operator<$number> for $name {
            #[inline]
            fn reduction(self) -> Reduction {
                Reduction::new(|$a: $number, $b: $number| $result).commutative()
            }
        }
    )*};
}

// Of two NaNs the first wins. The compiler's choice could differ from one rank's loop to another's.
operators! {
    /// Adds numbers. Integers wrap round.
    #[doc(alias = "MPI_SUM")]
    Sum(a, b) = a.wrapping_add(b), if a.is_nan() { a } else { a + b };
    /// Multiplies numbers. Integers wrap round.
    #[doc(alias = "MPI_PROD")]
    Product(a, b) = a.wrapping_mul(b), if a.is_nan() { a } else { a * b };
    /// The least number. A NaN on any rank gives a NaN.
    #[doc(alias = "MPI_MIN")]
    Min(a, b) = a.min(b), if b < a || b.is_nan() { b } else { a };
    /// The greatest number. A NaN on any rank gives a NaN.
    #[doc(alias = "MPI_MAX")]
    Max(a, b) = a.max(b), if b > a || b.is_nan() { b } else { a };
    /// The bits that are set in every integer.
    #[doc(alias = "MPI_BAND")]
    And(a, b) = a & b;
    /// The bits that are set in any integer.
    #[doc(alias = "MPI_BOR")]
    Or(a, b) = a | b;
    /// The bits that are set in an odd number of integers.
    #[doc(alias = "MPI_BXOR")]
    Xor(a, b) = a ^ b;
}
