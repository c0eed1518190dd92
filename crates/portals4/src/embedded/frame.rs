//! What one cell of a ring says.

use crate::{Failure, List};

/// The most data that travels in the cell itself.
pub(super) const INLINE: usize = 40;

/// A frame's kind, as a number: the other end may write anything.
pub(super) mod kind {
    /// A whole put without an ack, its data in the cell.
    pub(in crate::embedded) const INLINE_PUT: u8 = 1;
    /// The first chunk of any other put.
    pub(in crate::embedded) const PUT: u8 = 2;
    pub(in crate::embedded) const ACKED_PUT: u8 = 3;
    pub(in crate::embedded) const GET: u8 = 4;
    /// The answers to acked puts and to gets. They return in order, so they need no id.
    pub(in crate::embedded) const ACK: u8 = 5;
    pub(in crate::embedded) const REPLY: u8 = 6;
    /// The next chunk of the put or reply that is under way.
    pub(in crate::embedded) const MORE: u8 = 7;
    /// In place of a reply: the steps of a [direct](crate::embedded::direct) copy.
    pub(in crate::embedded) const LOAN: u8 = 8;
    pub(in crate::embedded) const WRITTEN: u8 = 9;
    pub(in crate::embedded) const RETURN: u8 = 10;
}

/// The part of a frame that every kind has.
#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    pub(super) kind: u8,
    pub(super) portal: u8,
    pub(super) bits: u64,
    /// A put's header data, an answer's [`verdict`], or an address for a direct copy.
    pub(super) word: u64,
    /// Where a put or a get starts in its entry. An inline put has no room for one.
    pub(super) offset: usize,
    /// The length of the whole put, get or reply.
    pub(super) len: usize,
}

const VERDICTS: [Result<List, Failure>; 5] = [
    Ok(List::Priority),
    Ok(List::Overflow),
    Err(Failure::Dropped),
    Err(Failure::Disabled),
    Err(Failure::Violation),
];

/// Where an operation landed, or why it did not, as a word.
pub(super) fn verdict(landed: Result<List, Failure>) -> u64 {
    VERDICTS.iter().position(|&verdict| verdict == landed).unwrap_or(VERDICTS.len()) as u64
}

pub(super) fn read_verdict(word: u64) -> Result<List, Failure> {
    VERDICTS.get(word as usize).copied().unwrap_or(Err(Failure::Undeliverable))
}
