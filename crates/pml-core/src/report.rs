//! The messages that nobody received.

#![forbid(unsafe_code)]

use std::fmt;

use crate::{Context, Peer, Rank, Status, Tag};

/// A message that reached this rank and has not been handed to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unreceived {
    /// The communicator that it was sent on.
    pub context: Context,
    /// Who sent it.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length.
    pub bytes: usize,
}

impl Unreceived {
    pub(crate) fn of(status: Status) -> Option<Self> {
        let bits = status.message()?;
        Some(Self { context: bits.context(), source: bits.source(), tag: bits.tag(), bytes: status.bytes() })
    }
}

/// An active message that found no handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unhandled {
    /// Who sent it, if that was a peer of ours.
    pub source: Option<Peer>,
    /// The handler that it was for.
    pub id: u8,
    /// The length of its header and payload.
    pub bytes: usize,
}

/// What closing a communicator, or finalizing, had to discard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    listed: Vec<Unreceived>,
    unhandled: Vec<Unhandled>,
    total: u64,
}

impl Report {
    /// A flood must not turn into a report of the same size.
    const MOST_LISTED: usize = 1000;

    /// The first thousand discarded messages, oldest first.
    pub fn unreceived(&self) -> &[Unreceived] {
        &self.listed
    }

    /// The first thousand discarded active messages.
    pub fn unhandled(&self) -> &[Unhandled] {
        &self.unhandled
    }

    /// How many messages, of both kinds, were discarded in all.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn add(&mut self, status: Status) {
        let Some(message) = Unreceived::of(status).filter(|message| !message.context.is_internal()) else {
            return;
        };
        self.total += 1;
        if self.listed.len() < Self::MOST_LISTED {
            self.listed.push(message);
        }
    }

    pub(crate) fn add_unhandled(&mut self, message: Unhandled) {
        self.total += 1;
        if self.unhandled.len() < Self::MOST_LISTED {
            self.unhandled.push(message);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        let room = Self::MOST_LISTED - self.listed.len();
        self.listed.extend(other.listed.into_iter().take(room));
        self.total += other.total;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "messages never received: {}", self.total)?;
        if let Some(Unreceived { context, source, tag, bytes }) = self.listed.first() {
            write!(f, " (the first: {bytes} bytes from rank {source} with tag {tag} in context {context})")?;
        }
        if let Some(Unhandled { source, id, bytes }) = self.unhandled.first() {
            let why = if source.is_some() { "which had no handler" } else { "from no peer of ours" };
            write!(f, " (the first active one: {bytes} bytes for id {id}, {why})")?;
        }
        Ok(())
    }
}
