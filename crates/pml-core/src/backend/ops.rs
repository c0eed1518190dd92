//! The descriptors that cross the trait. Their fields are private so that they can grow.

use super::{MatchBits, Peer};

/// Memory that an operation reads or writes. The pointer of an empty buffer is never used.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: this is only an address. The unsafe calls that take it say who may use the memory.
unsafe impl Send for Buffer {}

impl Buffer {
    /// No memory at all.
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), len: 0 };

    /// The `len` bytes at `start`. A send never writes through the pointer.
    #[inline]
    pub fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T: bytemuck::NoUninit> From<&[T]> for Buffer {
    /// A buffer to send from.
    #[inline]
    fn from(data: &[T]) -> Self {
        Self::new(data.as_ptr().cast_mut().cast(), size_of_val(data))
    }
}

impl<T: bytemuck::Pod> From<&mut [T]> for Buffer {
    /// A buffer to receive into.
    #[inline]
    fn from(data: &mut [T]) -> Self {
        Self::new(data.as_mut_ptr().cast(), size_of_val(data))
    }
}

/// The name of an unfinished operation. Tokens are small, and are reused once it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(u32);

impl Token {
    /// The token's number, for indexing a table or for carrying through a library.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The token that has this [`index`](Self::index).
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
}

/// Whether an operation finished within the call that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It did, and its token is not reported.
    Done,
    /// Its token will come back from `progress`.
    Pending,
}

/// A send.
#[derive(Clone, Copy, Debug)]
pub struct SendOp {
    pub(crate) buffer: Buffer,
    pub(crate) bits: MatchBits,
    pub(crate) peer: Peer,
    pub(crate) token: Token,
    pub(crate) synchronous: bool,
}

impl SendOp {
    /// The message.
    #[inline]
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    /// What the receiver matches on.
    #[inline]
    pub fn bits(&self) -> MatchBits {
        self.bits
    }

    /// The receiver.
    #[inline]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// The operation's name.
    #[inline]
    pub fn token(&self) -> Token {
        self.token
    }

    /// Whether it must wait for a receive to match it.
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.synchronous
    }
}

/// A receive.
#[derive(Clone, Copy, Debug)]
pub struct RecvOp {
    pub(crate) buffer: Buffer,
    pub(crate) token: Token,
}

impl RecvOp {
    /// Where the message goes.
    #[inline]
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    /// The operation's name.
    #[inline]
    pub fn token(&self) -> Token {
        self.token
    }
}

/// The outside of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub(crate) bits: MatchBits,
    pub(crate) len: usize,
}

impl Envelope {
    /// A message that was sent with `bits` and is `len` bytes long in full.
    #[inline]
    pub fn new(bits: MatchBits, len: usize) -> Self {
        Self { bits, len }
    }
}

/// A backend's own name for a message that it has taken out of matching.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim(pub usize);
