//! What the frames mean.
//!
//! A frame's `channel` is its kind. A frame with data carries the bytes from `offset` on of a transfer that ends at
//! `len`, so its last chunk is known without any state. An *id* names an operation to a neighbour.
//!
//! | Kind | `key` | `word` | `offset` | `len` |
//! |---|---|---|---|---|
//! | [`MESSAGE`] | match bits | the send's id, if it is synchronous | | the length |
//! | [`ANNOUNCE`] | match bits | the send's id | the data's address, if it can be read there | the length |
//! | [`WITHDRAW`] | match bits | the send's id | | |
//! | [`ASK`] | the receive's id | the send's id | | how much is wanted |
//! | [`OFFER`] | the ticket | the send's id | the receive's address | how much is wanted |
//! | [`WRITTEN`] | whether it worked | the receive's id | | |
//! | [`DATA`] | a get's region | the receive's or the get's id | where the chunk goes | the end |
//! | [`PUT`], [`GET`] | the region | the operation's id | where in the region | the end |
//! | [`ACTIVE`] | | | where the chunk goes | the end |
//! | [`FLUSH`], [`DONE`], [`WITHDRAWN`], [`REFUSED`] | | the operation's id | | |

#![forbid(unsafe_code)]

use pml_core::backend::Token;
use shmem::Frame;

pub(crate) const VERSION: u32 = 1;

/// A whole message. Zero is no kind, since a ring starts as zeros.
pub(crate) const MESSAGE: u8 = 1;
/// A message whose data stays at its sender until it has matched.
pub(crate) const ANNOUNCE: u8 = 2;
/// Asks that a message which has not matched be forgotten.
pub(crate) const WITHDRAW: u8 = 3;
/// It has been.
pub(crate) const WITHDRAWN: u8 = 4;
/// Asks for an announced message's data, through the ring.
pub(crate) const ASK: u8 = 5;
/// Offers a sender the second half of a single copy.
pub(crate) const OFFER: u8 = 6;
/// The sender has accepted, and is through.
pub(crate) const WRITTEN: u8 = 7;
/// The answer to an `ASK` or a `GET`.
pub(crate) const DATA: u8 = 8;
/// A send, a put or a flush has finished.
pub(crate) const DONE: u8 = 9;
pub(crate) const ACTIVE: u8 = 10;
pub(crate) const PUT: u8 = 11;
pub(crate) const GET: u8 = 12;
/// Is answered behind all earlier puts and gets.
pub(crate) const FLUSH: u8 = 13;
/// The owner of a region has turned a put or a get away.
pub(crate) const REFUSED: u8 = 14;

/// The ring's own kind of a frame that is not inline.
pub(crate) const CHUNK_KIND: u8 = shmem::INLINE_KIND + 1;

/// An operation's name on the wire. It is good until the one answer that finishes the operation.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Id(pub(crate) u32);

impl Id {
    /// Of a send that waits for nothing.
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    pub(crate) fn of(token: Token) -> Self {
        Self(token.index() as u32 + 1)
    }

    #[inline(always)]
    pub(crate) fn in_word(word: u64) -> Self {
        Self(word as u32)
    }

    #[inline(always)]
    pub(crate) fn token(self) -> Token {
        Token::from_index(self.0.wrapping_sub(1) as usize)
    }

    /// A frame of `kind` about this operation.
    #[inline(always)]
    pub(crate) fn frame(self, kind: u8) -> Frame {
        Frame { channel: kind, word: self.0.into(), ..Frame::default() }
    }
}
