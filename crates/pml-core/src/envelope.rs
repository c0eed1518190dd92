//! The names on a message: who sent it, to whom, on which communicator, with which tag.

#![forbid(unsafe_code)]

use std::fmt;

use crate::bits::MatchBits;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl From<u32> for $name {
            #[inline]
            fn from(number: u32) -> Self {
                Self(number)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A position in a communicator.
    Rank
}
number! {
    /// The label that a sender gives a message.
    Tag
}
number! {
    /// The id that keeps one communicator's messages from another's. It is this rank's name for the
    /// communicator: do not count on the other members' being the same.
    Context
}

impl Rank {
    /// The rank with this number. One that no `u32` holds is in no communicator.
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(index.try_into().unwrap_or(u32::MAX))
    }

    /// Its number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A process that an engine can reach. Peers are numbered densely from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub(crate) u32);

impl Peer {
    /// The peer's number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "MPI_PROC_NULL")]
pub enum Dest {
    /// To this rank.
    Rank(Rank),
    /// Nowhere (`MPI_PROC_NULL`): the send completes at once.
    Null,
}

/// Whose messages a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "MPI_ANY_SOURCE")]
pub enum Source {
    /// Only this rank's.
    Rank(Rank),
    /// Anyone's (`MPI_ANY_SOURCE`).
    Any,
    /// Nobody's (`MPI_PROC_NULL`): the receive completes at once.
    Null,
}

/// Which tags a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "MPI_ANY_TAG")]
pub enum TagFilter {
    /// Only this one.
    Tag(Tag),
    /// All (`MPI_ANY_TAG`).
    Any,
}

macro_rules! wraps {
    ($outer:ident, $inner:ident) => {
        impl From<$inner> for $outer {
            #[inline]
            fn from(inner: $inner) -> Self {
                Self::$inner(inner)
            }
        }

        impl From<u32> for $outer {
            #[inline]
            fn from(number: u32) -> Self {
                Self::$inner($inner(number))
            }
        }
    };
}

wraps!(Dest, Rank);
wraps!(Source, Rank);
wraps!(TagFilter, Tag);

/// `None` is the null process. So a reply can go to a status's [`source`](crate::Status::source).
impl From<Option<Rank>> for Dest {
    #[inline]
    fn from(rank: Option<Rank>) -> Self {
        rank.map_or(Self::Null, Self::Rank)
    }
}

/// `None` is the null process.
impl From<Option<Rank>> for Source {
    #[inline]
    fn from(rank: Option<Rank>) -> Self {
        rank.map_or(Self::Null, Self::Rank)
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

    /// What it was sent with.
    #[inline]
    pub fn bits(self) -> MatchBits {
        self.bits
    }

    /// Its full length.
    #[inline]
    pub fn bytes(self) -> usize {
        self.len
    }
}
