//! What an instance is waiting for, as data and as text.

#![forbid(unsafe_code)]

use std::fmt;

use crate::{Context, Mode, Rank, Source, Tag, TagFilter, Unreceived};

/// What waits in an instance. It displays as a few lines for each communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dump {
    /// The fabric's name.
    pub fabric: String,
    /// The communicators, by context.
    pub queues: Vec<QueueDump>,
    /// What this dump cannot show, and why.
    pub omitted: Vec<String>,
}

/// What waits on one communicator. Only `unexpected` is in any order: each sender's oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueDump {
    /// Its context id.
    pub context: Context,
    /// Whether this is the library's own traffic on it: barriers, `dup` and `split`.
    pub internal: bool,
    /// Our rank and its size. `None` if messages have come for a context that is not open here.
    pub place: Option<(Rank, u32)>,
    /// The receives that have not finished.
    pub receives: Vec<PostedReceive>,
    /// The sends that have not finished.
    pub sends: Vec<UnfinishedSend>,
    /// The messages that no receive has matched.
    pub unexpected: Vec<Unreceived>,
    /// The messages that a matched probe has taken, and that have not been received in full.
    pub claimed: Vec<Unreceived>,
}

/// A receive that has not finished. It may have matched a long message that is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PostedReceive {
    /// Whose messages it accepts.
    pub source: Source,
    /// Which tags it accepts.
    pub tag: TagFilter,
    /// Its buffer's size in bytes.
    pub capacity: usize,
}

/// A send that has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedSend {
    /// Where it goes.
    pub dest: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length.
    pub bytes: usize,
    /// What it waits for.
    pub mode: Mode,
}

impl QueueDump {
    pub(crate) fn new(context: Context, place: Option<(Rank, u32)>) -> Self {
        let (receives, sends, unexpected, claimed) = Default::default();
        let (context, internal) = (context.public(), context.is_internal());
        Self { context, internal, place, receives, sends, unexpected, claimed }
    }

    /// Whether nothing waits on it.
    pub fn is_empty(&self) -> bool {
        self.receives.len() + self.sends.len() + self.unexpected.len() + self.claimed.len() == 0
    }
}

/// A flood must not turn into a log entry of the same size.
const MOST_LINES: usize = 20;

fn lines<T>(f: &mut fmt::Formatter<'_>, what: &str, items: &[T], line: impl Fn(&T) -> String) -> fmt::Result {
    items.iter().take(MOST_LINES).try_for_each(|item| write!(f, "\n    {what}: {}", line(item)))?;
    match items.len().saturating_sub(MOST_LINES) {
        0 => Ok(()),
        more => write!(f, "\n    {what}: and {more} more"),
    }
}

impl fmt::Display for QueueDump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  context {}", self.context)?;
        match self.place {
            Some((rank, size)) => write!(f, ", as rank {rank} of {size}")?,
            None => f.write_str(", which is not open here")?,
        }
        f.write_str(if self.internal { ", in a collective:" } else { ":" })?;
        lines(f, "receive", &self.receives, |PostedReceive { source, tag, capacity }| {
            format!("up to {capacity} bytes {}", wanted(*source, *tag))
        })?;
        lines(f, "send", &self.sends, |UnfinishedSend { dest, tag, bytes, mode }| {
            format!("{bytes} bytes to rank {dest} with tag {tag} ({mode:?})")
        })?;
        let message = |Unreceived { source, tag, bytes, .. }: &Unreceived| {
            format!("{bytes} bytes from rank {source} with tag {tag}")
        };
        lines(f, "unexpected", &self.unexpected, message)?;
        lines(f, "claimed", &self.claimed, message)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let busy: Vec<&QueueDump> = self.queues.iter().filter(|queue| !queue.is_empty()).collect();
        write!(f, "pending on {}:{}", self.fabric, if busy.is_empty() { " nothing" } else { "" })?;
        busy.iter().try_for_each(|queue| write!(f, "\n{queue}"))?;
        self.omitted.iter().try_for_each(|what| write!(f, "\n  omitted: {what}"))
    }
}

/// What a receive or a probe accepts, in words.
pub(crate) fn wanted(source: Source, tag: TagFilter) -> String {
    let source = if let Source::Rank(rank) = source { format!("rank {rank}") } else { "any rank".into() };
    let tag = if let TagFilter::Tag(tag) = tag { format!("tag {tag}") } else { "any tag".into() };
    format!("from {source} with {tag}")
}
