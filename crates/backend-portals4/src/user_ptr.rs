//! Portals' `user_ptr`: the word that comes back with an event.

#![forbid(unsafe_code)]

use pml_core::backend::Token;
use portals4::Process;

/// What an event is about. This never leaves the process.
///
/// ```text
///  63              32 31             8 7      0
/// ┌──────────────────┬────────────────┬────────┐
/// │ token, or block  │ target process │  kind  │
/// └──────────────────┴────────────────┴────────┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UserPtr {
    Receive(Token),
    /// A receive whose entry is a bounce buffer.
    BouncedReceive(Token),
    /// A put that needs nothing more once it has left.
    ShortPut(Process, Token),
    /// The put of a send that waits for its receiver.
    AckedPut(Process, Token),
    ControlPut(Process),
    Get(Process, Token),
    Exposure(Token),
    Block(usize),
    HeaderOnlyEntry,
    ControlEntry,
    Search,
    ActiveBlock(usize),
    Region(usize),
    /// A piece of a queued active message, or of a put or a get on a region.
    Transfer(Process, Token),
}

impl UserPtr {
    /// The kinds that the fast paths test for without unpacking.
    const RECEIVE: u8 = 1;
    const ACTIVE_BLOCK: u8 = 12;

    #[inline(always)]
    pub(crate) fn pack(self) -> u64 {
        let nobody = Process(0);
        let (kind, process, number): (u8, Process, usize) = match self {
            Self::Receive(token) => (Self::RECEIVE, nobody, token.index()),
            Self::ShortPut(process, token) => (2, process, token.index()),
            Self::AckedPut(process, token) => (3, process, token.index()),
            Self::ControlPut(process) => (4, process, 0),
            Self::Get(process, token) => (5, process, token.index()),
            Self::Exposure(token) => (6, nobody, token.index()),
            Self::Block(index) => (7, nobody, index),
            Self::HeaderOnlyEntry => (8, nobody, 0),
            Self::ControlEntry => (9, nobody, 0),
            Self::Search => (10, nobody, 0),
            Self::BouncedReceive(token) => (11, nobody, token.index()),
            Self::ActiveBlock(index) => (Self::ACTIVE_BLOCK, nobody, index),
            Self::Region(index) => (13, nobody, index),
            Self::Transfer(process, token) => (14, process, token.index()),
        };
        (number as u64) << 32 | u64::from(process.0 << 8) | u64::from(kind)
    }

    /// The fast path's part of [`unpack`](Self::unpack).
    #[inline(always)]
    pub(crate) fn receive(word: u64) -> Option<Token> {
        (word as u8 == Self::RECEIVE).then(|| Token::from_index((word >> 32) as usize))
    }

    #[inline(always)]
    pub(crate) fn active_block(word: u64) -> Option<usize> {
        (word as u8 == Self::ACTIVE_BLOCK).then_some((word >> 32) as usize)
    }

    #[inline]
    pub(crate) fn unpack(word: u64) -> Option<Self> {
        let (process, number) = (Process(word as u32 >> 8), (word >> 32) as usize);
        let token = Token::from_index(number);
        Some(match word as u8 {
            Self::RECEIVE => Self::Receive(token),
            2 => Self::ShortPut(process, token),
            3 => Self::AckedPut(process, token),
            4 => Self::ControlPut(process),
            5 => Self::Get(process, token),
            6 => Self::Exposure(token),
            7 => Self::Block(number),
            8 => Self::HeaderOnlyEntry,
            9 => Self::ControlEntry,
            10 => Self::Search,
            11 => Self::BouncedReceive(token),
            Self::ACTIVE_BLOCK => Self::ActiveBlock(number),
            13 => Self::Region(number),
            14 => Self::Transfer(process, token),
            _ => return None,
        })
    }
}
