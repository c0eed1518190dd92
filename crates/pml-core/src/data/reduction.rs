//! How a reduction combines its elements.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use pml_collectives::Elements;

/// An associative operation on elements of one type. Each rank of a collective must give the same.
///
/// It runs inside whichever call is making progress. Like a handler it must not use the instance, and a panic in it
/// ends the instance.
#[derive(Clone)]
#[doc(alias = "MPI_Op")]
pub struct Reduction {
    pub(crate) elements: Elements,
    kernel: Kernel,
}

#[derive(Clone)]
enum Kernel {
    /// A function that captures nothing needs no memory.
    Static(&'static dyn Combine),
    Counted(Arc<dyn Combine>),
}

/// The memory of one step. All its slices have the same length.
pub(crate) enum Operands<'a> {
    IntoLeft(&'a mut [u8], &'a [u8]),
    IntoRight(&'a [u8], &'a mut [u8]),
    Apart(&'a [u8], &'a [u8], &'a mut [u8]),
}

trait Combine: Fn(Operands<'_>) + Send + Sync {}
impl<F: Fn(Operands<'_>) + Send + Sync> Combine for F {}

impl Reduction {
    /// Combines with `operation`, whose first argument comes from the lower ranks. The loop around it is vectorised
    /// for the processor that runs it.
    ///
    /// # Panics
    ///
    /// If `T` has no size.
    #[inline]
    #[doc(alias = "MPI_Op_create")]
    pub fn new<T: Pod>(operation: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::of(size_of::<T>(), move |operands| {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has it.
                return unsafe { zip_with_avx2(operands, &operation) };
            }
            zip(operands, &operation);
        })
    }

    /// The same for elements of `size` bytes, in the manner of MPI's user functions: `operation` gets some elements from
    /// the lower ranks, and combines them into as many from the higher.
    ///
    /// # Panics
    ///
    /// If `size` is zero.
    #[doc(alias = "MPI_User_function")]
    pub fn of_bytes(size: usize, operation: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static) -> Self {
        Self::of(size, move |operands| match operands {
            Operands::IntoRight(left, right) => operation(left, right),
            Operands::Apart(left, right, into) => {
                into.copy_from_slice(right);
                operation(left, into);
            }
            Operands::IntoLeft(left, right) => {
                let mut result = right.to_vec();
                operation(left, &mut result);
                left.copy_from_slice(&result);
            }
        })
    }

    #[inline]
    fn of<F: Fn(Operands<'_>) + Send + Sync + 'static>(size: usize, combine: F) -> Self {
        assert!(size > 0, "a reduction's elements must have a size");
        let kernel = match size_of::<F>() {
            0 => Kernel::Static(Box::leak(Box::new(combine))),
            _ => Kernel::Counted(Arc::new(combine)),
        };
        Self { elements: Elements { size, commute: false }, kernel }
    }

    /// The same, with a promise that the order of its arguments does not matter. That allows a faster algorithm for
    /// long data.
    #[inline]
    #[must_use]
    pub fn commutative(self) -> Self {
        Self { elements: Elements { commute: true, ..self.elements }, ..self }
    }

    /// Combines the elements of `left` into those of `right`, on this rank alone.
    ///
    /// # Panics
    ///
    /// Unless they are the same whole number of elements.
    #[doc(alias = "MPI_Reduce_local")]
    pub fn apply(&self, left: &[u8], right: &mut [u8]) {
        assert!(
            left.len() == right.len() && left.len().is_multiple_of(self.elements.size),
            "the lengths disagree"
        );
        self.combine(Operands::IntoRight(left, right));
    }

    #[inline]
    pub(crate) fn combine(&self, operands: Operands<'_>) {
        match &self.kernel {
            Kernel::Static(combine) => combine(operands),
            Kernel::Counted(combine) => combine(operands),
        }
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reduction").field(&self.elements).finish()
    }
}

/// C's packed pairs need not be aligned.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// Each case has its own loop, so that the compiler knows what overlaps.
#[inline(always)]
fn zip<T: Pod>(operands: Operands<'_>, operation: impl Fn(T, T) -> T) {
    use bytemuck::{cast_slice as read, cast_slice_mut as write};
    let combined = |left: &Unaligned<T>, right: &Unaligned<T>| Unaligned(operation(left.0, right.0));
    match operands {
        Operands::IntoLeft(left, right) => {
            write(left).iter_mut().zip(read(right)).for_each(|(left, right)| *left = combined(left, right));
        }
        Operands::IntoRight(left, right) => {
            write(right).iter_mut().zip(read(left)).for_each(|(right, left)| *right = combined(left, right));
        }
        Operands::Apart(left, right, into) => {
            let pairs = read(left).iter().zip(read(right));
            write(into).iter_mut().zip(pairs).for_each(|(into, (left, right))| *into = combined(left, right));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn zip_with_avx2<T: Pod>(operands: Operands<'_>, operation: impl Fn(T, T) -> T) {
    zip(operands, operation);
}
