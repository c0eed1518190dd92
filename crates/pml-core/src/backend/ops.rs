//! The descriptors that cross the trait. Their fields are private so that they can grow.

#![forbid(unsafe_code)]

use super::{Buffer, MatchBits, Peer, Token};
use crate::slots::Account;

/// Whether an operation finished within the call that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    pub(crate) throttled: bool,
    pub(crate) blocking: bool,
}

/// What a [`SendOp`] has besides its buffer and its bits.
type SendDetails = ((Peer, Token), [bool; 3]);

impl SendOp {
    /// Parts that each fit registers, for a call that is not inlined. Through memory, the copy would stall on the stores before it.
    #[inline(always)]
    #[doc(hidden)]
    pub fn into_parts(self) -> (Buffer, MatchBits, SendDetails) {
        (self.buffer, self.bits, ((self.peer, self.token), [self.synchronous, self.throttled, self.blocking]))
    }

    #[inline(always)]
    #[doc(hidden)]
    pub fn from_parts(
        buffer: Buffer,
        bits: MatchBits,
        ((peer, token), [synchronous, throttled, blocking]): SendDetails,
    ) -> Self {
        Self { buffer, bits, peer, token, synchronous, throttled, blocking }
    }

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

    /// Whether the receiver is short of memory. The send is then synchronous, and its data should stay
    /// here until it has matched, if the fabric can do that.
    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.throttled
    }

    /// A hint that the caller does nothing else until it has finished, so that finishing soon is worth a copy.
    #[inline]
    pub fn is_blocking(&self) -> bool {
        self.blocking
    }
}

/// A receive.
#[derive(Clone, Copy, Debug)]
pub struct RecvOp {
    pub(crate) buffer: Buffer,
    pub(crate) token: Token,
    pub(crate) account: Account,
}

impl RecvOp {
    /// As for a send: all but its buffer, in one register.
    #[inline(always)]
    #[doc(hidden)]
    pub fn details(self) -> RecvDetails {
        RecvDetails(self.token, self.account)
    }

    #[inline(always)]
    #[doc(hidden)]
    pub fn from_parts(buffer: Buffer, RecvDetails(token, account): RecvDetails) -> Self {
        Self { buffer, token, account }
    }

    /// The receive of a message that has been claimed.
    #[inline]
    #[doc(hidden)]
    pub fn of_claim(buffer: Buffer, token: Token) -> Self {
        Self { buffer, token, account: Account::NONE }
    }

    /// The one peer whose messages it accepts, if it names a source. That peer may be yet to be connected.
    #[inline]
    #[doc(hidden)]
    pub fn source(&self) -> Option<Peer> {
        self.account.peer()
    }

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

#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RecvDetails(Token, Account);

/// A backend's own name for a message that it has taken out of matching.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim(pub usize);
