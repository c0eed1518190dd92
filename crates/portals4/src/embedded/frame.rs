//! How Portals operations are written in a ring's [`Frame`](shmem::Frame).
//!
//! Its `channel` is the portal, its `key` the match bits, and its `offset` where a put or a get starts in its entry.
//! Its `word` is a put's header data, an answer's [`status`], or an address for a single copy.

#![forbid(unsafe_code)]

use crate::{Failure, List};

/// A frame's kind, as a number: the other end may write anything.
pub(super) mod kind {
    /// A whole put without an ack, its data in the cell.
    pub(in crate::embedded) const INLINE_PUT: u8 = shmem::INLINE_KIND;
    /// The first chunk of any other put.
    pub(in crate::embedded) const PUT: u8 = 2;
    pub(in crate::embedded) const ACKED_PUT: u8 = 3;
    pub(in crate::embedded) const GET: u8 = 4;
    /// The answers to acked puts and to gets. They return in order, so they need no id.
    pub(in crate::embedded) const ACK: u8 = 5;
    pub(in crate::embedded) const REPLY: u8 = 6;
    /// The next chunk of the put or reply that is under way.
    pub(in crate::embedded) const MORE: u8 = 7;
    /// In place of a reply: the steps of a [single copy](crate::embedded::single_copy).
    pub(in crate::embedded) const EXPOSED: u8 = 8;
    pub(in crate::embedded) const WRITTEN: u8 = 9;
    pub(in crate::embedded) const RELEASE: u8 = 10;
    /// A get whose data is an [atomic](crate::embedded::atomics).
    pub(in crate::embedded) const ATOMIC: u8 = 11;
    /// Its answer, whose `key` is the word as it was.
    pub(in crate::embedded) const FETCHED: u8 = 12;
}

const STATUSES: [Result<List, Failure>; 5] = [
    Ok(List::Priority),
    Ok(List::Overflow),
    Err(Failure::Dropped),
    Err(Failure::Disabled),
    Err(Failure::Violation),
];

/// Where an operation landed, or why it did not, as a word.
pub(super) fn status(landed: Result<List, Failure>) -> u64 {
    STATUSES.iter().position(|&status| status == landed).unwrap_or(STATUSES.len()) as u64
}

pub(super) fn read_status(word: u64) -> Result<List, Failure> {
    STATUSES.get(word as usize).copied().unwrap_or(Err(Failure::Undeliverable))
}
