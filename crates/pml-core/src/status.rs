//! How an operation ended.

#![forbid(unsafe_code)]

use std::fmt;

use crate::bits::MatchBits;
use crate::envelope::Envelope;
use crate::{Rank, Tag};

/// The source, tag and length of a message, or the reason why there is none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "MPI_Status")]
pub struct Status {
    /// A message's match bits. The backend's two are free here, and mark the other cases.
    bits: u64,
    len: usize,
}

impl Status {
    pub(crate) const EMPTY: Self = Self { bits: 1 << 62, len: 0 };
    pub(crate) const NULL: Self = Self { bits: 2 << 62, len: 0 };
    pub(crate) const CANCELLED: Self = Self { bits: 3 << 62, len: 0 };

    #[inline]
    pub(crate) fn of(envelope: Envelope) -> Self {
        Self { bits: envelope.bits.get(), len: envelope.len }
    }

    /// Of a put or a get.
    pub(crate) fn moved(len: usize) -> Self {
        Self { len, ..Self::EMPTY }
    }

    /// Two words that a pending request keeps where its status will be.
    #[inline(always)]
    pub(crate) fn note(bits: MatchBits, word: usize) -> Self {
        Self { bits: bits.get(), len: word }
    }

    #[inline]
    pub(crate) fn message(self) -> Option<MatchBits> {
        (self.bits & MatchBits::BACKEND == 0).then(|| MatchBits::from_wire(self.bits))
    }

    /// Who sent the message. `None` for a send, the null process, or a cancelled or inactive request.
    #[inline]
    pub fn source(self) -> Option<Rank> {
        self.message().map(MatchBits::source)
    }

    /// The message's tag. `None` whenever [`source`](Self::source) is.
    #[inline]
    pub fn tag(self) -> Option<Tag> {
        self.message().map(MatchBits::tag)
    }

    /// The length in bytes of the message, or of a put or a get.
    #[inline]
    pub fn bytes(self) -> usize {
        self.len
    }

    /// The message's length in elements of `T`, if that is a whole number.
    #[inline]
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T>(self) -> Option<usize> {
        (self.len.checked_rem(size_of::<T>())? == 0).then(|| self.len / size_of::<T>())
    }

    /// Whether the source was the null process.
    #[inline]
    pub fn is_null(self) -> bool {
        self.bits == Self::NULL.bits
    }

    /// Whether the operation was cancelled, and so moved no message.
    #[inline]
    #[doc(alias = "MPI_Test_cancelled")]
    pub fn is_cancelled(self) -> bool {
        self.bits == Self::CANCELLED.bits
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message() {
            Some(bits) => write!(f, "{} bytes from rank {} with tag {}", self.len, bits.source(), bits.tag()),
            None if self.is_null() => f.write_str("nothing from the null process"),
            None if self.is_cancelled() => f.write_str("cancelled"),
            None if self.len > 0 => write!(f, "{} bytes moved", self.len),
            None => f.write_str("empty"),
        }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Status({self})")
    }
}
