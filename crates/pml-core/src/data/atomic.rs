//! Atomic operations on one word.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

/// An integer of up to 64 bits. This trait is sealed.
pub trait Word: Pod + Send + Sync + sealed::Word {}

mod sealed {
    pub trait Word {}
}

macro_rules! words {
    ($($integer:ty)*) => {$(
        impl sealed::Word for $integer {}
        impl Word for $integer {}
    )*};
}

words!(u8 i8 u16 i16 u32 i32 u64 i64 usize isize);

/// What an atomic does to a word of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("MPI_Fetch_and_op", "MPI_Compare_and_swap", "AMO"))]
pub enum Atomic<T> {
    /// Adds this, and wraps round.
    Add(T),
    /// Keeps only these bits.
    And(T),
    /// Sets these bits.
    Or(T),
    /// Flips these bits.
    Xor(T),
    /// Stores this.
    Swap(T),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: T,
        /// What it then becomes.
        new: T,
    },
}

impl<T: Word> Atomic<T> {
    /// Has this processor do it at once, and gives the word as it was. On a region with
    /// [`Access::ACCUMULATE`](crate::one_sided::Access::ACCUMULATE) that is atomic with respect to every peer's operations.
    ///
    /// # Safety
    ///
    /// `word` must be aligned, readable and writable, and no reference may point to it but an atomic one.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut T) -> T {
        // SAFETY: the caller's promise.
        unsafe { Update::from(self).apply(word.cast()) }.get()
    }
}

/// An [`Atomic`] without its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum AtomicKind {
    Add,
    And,
    Or,
    Xor,
    Swap,
    CompareSwap,
}

impl AtomicKind {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 6] =
        [Self::Add, Self::And, Self::Or, Self::Xor, Self::Swap, Self::CompareSwap];
}

/// A word of any size, in the first of these bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
#[doc(hidden)]
pub struct Value(pub [u8; 8]);

impl Value {
    #[inline(always)]
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        let mut value = Self::default();
        value.0[..bytes.len()].copy_from_slice(bytes);
        value
    }

    #[inline(always)]
    fn of(word: impl Word) -> Self {
        Self::of_bytes(bytemuck::bytes_of(&word))
    }

    #[inline(always)]
    fn get<T: Word>(self) -> T {
        bytemuck::pod_read_unaligned(&self.0[..size_of::<T>()])
    }
}

/// An [`Atomic`] on a word of any size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    pub(crate) kind: AtomicKind,
    /// In bytes.
    pub(crate) size: usize,
    pub(crate) operand: Value,
    pub(crate) expected: Value,
}

impl<T: Word> From<Atomic<T>> for Update {
    #[inline(always)]
    fn from(atomic: Atomic<T>) -> Self {
        let (kind, operand, expected) = match atomic {
            Atomic::Add(operand) => (AtomicKind::Add, operand, operand),
            Atomic::And(operand) => (AtomicKind::And, operand, operand),
            Atomic::Or(operand) => (AtomicKind::Or, operand, operand),
            Atomic::Xor(operand) => (AtomicKind::Xor, operand, operand),
            Atomic::Swap(operand) => (AtomicKind::Swap, operand, operand),
            Atomic::CompareSwap { expected, new } => (AtomicKind::CompareSwap, new, expected),
        };
        Self { kind, size: size_of::<T>(), operand: Value::of(operand), expected: Value::of(expected) }
    }
}

/// Whether the processor has atomics for `size` bytes at `address`.
#[inline(always)]
pub(crate) fn is_word(address: usize, size: usize) -> bool {
    matches!(size, 1 | 2 | 4 | 8) && address & (size - 1) == 0
}

/// Evaluates `$action` on the `$size` bytes at `$address` as an atomic, and gives the result as a value.
macro_rules! on_word {
    ($address:expr, $size:expr, |$word:ident| $action:expr) => {
        match $size {
            1 => on_word!(AtomicU8, $address, $word, $action),
            2 => on_word!(AtomicU16, $address, $word, $action),
            4 => on_word!(AtomicU32, $address, $word, $action),
            _ => on_word!(AtomicU64, $address, $word, $action),
        }
    };
    ($atomic:ty, $address:expr, $word:ident, $action:expr) => {{
        // SAFETY: the caller's promise.
        let $word = unsafe { <$atomic>::from_ptr($address.cast()) };
        Value::of($action)
    }};
}

/// # Safety
///
/// `address` must be that of a [word](is_word) of `size` bytes, which may be read and written.
#[inline(always)]
pub(crate) unsafe fn load(address: *mut u8, size: usize) -> Value {
    on_word!(address, size, |word| word.load(SeqCst))
}

impl Update {
    /// Has the processor do it, and gives the word as it was.
    ///
    /// # Safety
    ///
    /// As for [`load`].
    #[inline(always)]
    pub(crate) unsafe fn apply(self, address: *mut u8) -> Value {
        let Self { kind, size, operand, expected } = self;
        on_word!(address, size, |word| match kind {
            AtomicKind::Add => word.fetch_add(operand.get(), SeqCst),
            AtomicKind::And => word.fetch_and(operand.get(), SeqCst),
            AtomicKind::Or => word.fetch_or(operand.get(), SeqCst),
            AtomicKind::Xor => word.fetch_xor(operand.get(), SeqCst),
            AtomicKind::Swap => word.swap(operand.get(), SeqCst),
            AtomicKind::CompareSwap => {
                word.compare_exchange(expected.get(), operand.get(), SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        })
    }
}
