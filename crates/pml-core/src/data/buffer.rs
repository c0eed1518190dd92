//! The two words that name an operation's memory.

use super::layout::Shape;

/// No message is longer than `isize::MAX`, so the length's top bit is free to say that `start`
/// points to a [`Shape`].
const LAID_OUT: usize = 1 << (usize::BITS - 1);

/// Memory that an operation reads or writes: contiguous, or described by a
/// [`Layout`](super::Layout). The pointer of an empty buffer is never used.
///
/// A contiguous one is laid out in memory as C's `struct iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Buffer {
    start: *mut u8,
    word: usize,
}

// SAFETY: this is only an address. The unsafe calls that take it say who may use the memory.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No memory at all.
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), word: 0 };

    /// The `len` bytes at `start`. A send never writes through the pointer.
    #[inline]
    pub fn new(start: *mut u8, len: usize) -> Self {
        Self { start, word: len.min(!LAID_OUT) }
    }

    pub(super) fn laid_out(shape: *mut Shape, len: usize) -> Self {
        Self { start: shape.cast(), word: len | LAID_OUT }
    }

    #[inline(always)]
    pub(super) fn shape(self) -> Option<*mut Shape> {
        (self.word & LAID_OUT != 0).then_some(self.start.cast())
    }

    /// The first byte, if the memory is contiguous and the processor can address it.
    #[inline(always)]
    pub fn contiguous(self) -> Option<*mut u8> {
        (self.word & LAID_OUT == 0).then_some(self.start)
    }

    /// The size in bytes, without any gaps.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.word & !LAID_OUT
    }

    /// Whether the size is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The memory as a list of two or more contiguous buffers, none empty, if it was given so.
    ///
    /// # Safety
    ///
    /// The buffer's layout must live for `'a`.
    pub unsafe fn pieces<'a>(self) -> Option<&'a [Self]> {
        // SAFETY: the caller's promise.
        unsafe { &*self.shape()? }.pieces()
    }

    /// The contiguous stretch that starts at byte `offset` of the message, if that is known.
    ///
    /// # Safety
    ///
    /// The buffer's layout must be alive.
    #[inline]
    pub unsafe fn run_at(self, offset: usize) -> Option<Self> {
        match self.shape() {
            None => Some(Self::new(self.start.wrapping_add(offset), self.word.checked_sub(offset)?)),
            // SAFETY: the caller's promise.
            Some(shape) => unsafe { &*shape }.run_at(offset),
        }
    }

    /// Copies the message from byte `offset` on into `packed`, as far as both go, and says how many
    /// bytes that was.
    ///
    /// # Safety
    ///
    /// The buffer must be one that a send has been given, and that send unfinished.
    #[inline]
    pub unsafe fn pack(self, offset: usize, packed: &mut [u8]) -> usize {
        let len = packed.len().min(self.len().saturating_sub(offset));
        // SAFETY: the caller's promise, and `len` is within both.
        unsafe {
            match self.shape() {
                None => self.start.wrapping_add(offset).copy_to_nonoverlapping(packed.as_mut_ptr(), len),
                Some(shape) => (*shape).pack(offset, &mut packed[..len]),
            }
        }
        len
    }

    /// Stores `packed` as the message from byte `offset` on, as far as it fits, and says how many
    /// bytes that was.
    ///
    /// # Safety
    ///
    /// The buffer must be one that a receive has been given, and that receive unfinished.
    #[inline]
    pub unsafe fn unpack(self, offset: usize, packed: &[u8]) -> usize {
        let len = packed.len().min(self.len().saturating_sub(offset));
        // SAFETY: the caller's promise, and `len` is within both.
        unsafe {
            match self.shape() {
                None => self.start.wrapping_add(offset).copy_from_nonoverlapping(packed.as_ptr(), len),
                Some(shape) => (*shape).unpack(offset, &packed[..len]),
            }
        }
        len
    }

    /// Copies the message into `other`, as far as it fits. They may overlap if `other` is the earlier part of the same message.
    ///
    /// # Safety
    ///
    /// As for [`pack`](Self::pack) on this one, and for [`unpack`](Self::unpack) on the other.
    #[inline]
    pub unsafe fn copy_to(self, other: Self) {
        let len = self.len().min(other.len());
        // SAFETY: the caller's promise, and `len` is within both.
        unsafe {
            match (self.contiguous(), other.contiguous()) {
                _ if len == 0 => {}
                (Some(from), Some(to)) => from.copy_to(to, len),
                _ => self.copy_with_gaps(other, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_with_gaps(self, other: Self, len: usize) {
        let mut piece = [0; 4 << 10];
        for offset in (0..len).step_by(piece.len()) {
            // SAFETY: as for `copy_to`.
            unsafe {
                let packed = self.pack(offset, &mut piece);
                other.unpack(offset, &piece[..packed]);
            }
        }
    }

    /// Whether it can be sent, and whether it can be received into.
    ///
    /// # Safety
    ///
    /// Its layout must be alive.
    pub(crate) unsafe fn directions(self) -> (bool, bool) {
        // SAFETY: the caller's promise.
        let shape = self.shape().map(|shape| unsafe { &*shape });
        (!matches!(shape, Some(Shape::Unpack(_))), !matches!(shape, Some(Shape::Pack(_))))
    }

    #[inline(always)]
    pub(crate) fn of<T>(elements: *mut [T]) -> Self {
        let word = elements.len() * size_of::<T>();
        // SAFETY: every caller has the pointer from a slice.
        unsafe { std::hint::assert_unchecked(word & LAID_OUT == 0) };
        Self { start: elements.cast(), word }
    }
}

impl<T: bytemuck::NoUninit> From<&[T]> for Buffer {
    /// A buffer to send from.
    #[inline]
    fn from(data: &[T]) -> Self {
        Self::of(std::ptr::from_ref(data).cast_mut())
    }
}

impl<T: bytemuck::Pod> From<&mut [T]> for Buffer {
    /// A buffer to receive into.
    #[inline]
    fn from(data: &mut [T]) -> Self {
        Self::of(data)
    }
}
