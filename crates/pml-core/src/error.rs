//! Everything that can go wrong.

#![forbid(unsafe_code)]

use crate::envelope::Peer;
use crate::{Context, Rank, Status, Tag};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The instance stays usable unless the variant says otherwise.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The message was longer than the buffer. It is consumed, and its sender succeeds.
    #[error("a message of {status} does not fit a buffer of {capacity} bytes")]
    Truncated {
        /// The message's source, tag and full length.
        status: Status,
        /// The buffer's size in bytes.
        capacity: usize,
    },
    /// The message ended inside an element of the buffer. It is consumed, and its sender succeeds.
    #[error("a message of {status} is no whole number of {element}-byte elements")]
    PartialElement {
        /// The message's source, tag and length.
        status: Status,
        /// The element's size in bytes.
        element: usize,
    },
    /// The buffer's layout makes no sense.
    #[error("bad layout: {0}")]
    Layout(&'static str),
    /// There is no memory for a buffer of this many bytes.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// The communicator has no such rank.
    #[error("there is no rank {rank} among {size}")]
    InvalidRank {
        /// The rank that was named.
        rank: Rank,
        /// How many there are.
        size: u32,
    },
    /// The tag is above [`Limits::max_tag`](crate::Limits::max_tag).
    #[error("tag {0} is above the largest: {max}, or less if the fabric says so", max = crate::bits::MAX_TAG)]
    InvalidTag(Tag),
    /// The context is above [`Limits::max_context`](crate::Limits::max_context).
    #[error("context {0} is above the largest: {max}, or less if the fabric says so", max = crate::bits::MAX_CONTEXT)]
    InvalidContext(Context),
    /// The context is open, or was closed and still has operations pending.
    #[error("context {0} is in use")]
    ContextInUse(Context),
    /// The context is one that `dup` and `split` may pick.
    #[error("context {0} is not among the embedder's: see reserved_contexts in [core]")]
    ContextNotReserved(Context),
    /// No context id is free on every member of the communicator.
    #[error("no context id is free on every rank: close some communicators")]
    OutOfContexts,
    /// The message, or an active message or its header, is above what [`Limits`](crate::Limits) allows.
    #[error("a message, or an active message's header, of {bytes} bytes is above the largest, {max}")]
    TooLong {
        /// The message's length.
        bytes: usize,
        /// The fabric's limit.
        max: usize,
    },
    /// A collective's arguments make no sense. This rank has not begun it.
    #[error("bad collective: {0}")]
    Collective(String),
    /// The ranks' calls of a collective disagree. This rank has played its part, but its buffer holds no result.
    #[error("in a collective, {bytes} bytes came from rank {rank} where {expected} were expected")]
    Mismatch {
        /// Who sent them, which may be this rank, or one that passed them on.
        rank: Rank,
        /// How many came.
        bytes: usize,
        /// How many this rank's own arguments call for.
        expected: usize,
    },
    /// A value cannot be serialized, or a message is not the value that was asked for. Such a message is consumed.
    #[error("{0}")]
    Serde(String),
    /// A partitioned request has been misused. Nothing has changed.
    #[error("{0}")]
    Partition(&'static str),
    /// A member has [revoked](crate::Comm::revoke) the communicator.
    #[error("the communicator has been revoked")]
    Revoked,
    /// The communicator has been closed.
    #[error("the communicator is closed")]
    Closed,
    /// The request or message handle has already been completed or freed.
    #[error("the handle is stale: its request or message has been completed or freed")]
    StaleHandle,
    /// The persistent request was started again before it had been waited for.
    #[error("the persistent request is still active")]
    StillActive,
    /// Only persistent requests can be started.
    #[error("the request is not persistent")]
    NotPersistent,
    /// A buffered send found no room in the attached buffer, or none attached.
    #[error("a buffered send needs {needed} bytes, and the attached buffer has {free} free")]
    BufferFull {
        /// The message's length.
        needed: usize,
        /// What the messages that have yet to leave have left of the buffer.
        free: usize,
    },
    /// A buffer for buffered sends is attached already.
    #[error("a buffer is attached already: detach it first")]
    BufferAttached,
    /// This rank of the operation's communicator is dead, or the link to it has been cut. Traffic among
    /// the others goes on.
    #[error("rank {0} has died, or can no longer be reached")]
    RankDied(Rank),
    /// The same, for an operation that names a peer and no communicator.
    #[error("peer {} has died, or can no longer be reached", .0.index())]
    PeerDied(Peer),
    /// The peer was never added, or has been removed.
    #[error("peer {} is not known", .0.index())]
    UnknownPeer(Peer),
    /// The peer cannot be removed while a communicator holds it, or one of its regions is open.
    #[error("peer {} is still in a communicator, or has a region open", .0.index())]
    PeerInUse(Peer),
    /// A peer's address is malformed, or belongs to a fabric that ours cannot talk to.
    #[error("unusable peer address: {0}")]
    Address(String),
    /// The bytes are no descriptor of a region, or the region's owner is no peer of ours.
    #[error("unusable region descriptor: {0}")]
    Descriptor(&'static str),
    /// The access does not lie within the region. Nothing was moved.
    #[error("{bytes} bytes at offset {offset} do not lie within a region of {len}")]
    OutOfRange {
        /// Where the access starts.
        offset: usize,
        /// Its length.
        bytes: usize,
        /// The region's length.
        len: usize,
    },
    /// An atomic's word, or an accumulate's elements, are not aligned in the owner's memory. Nothing was moved.
    #[error("what starts at offset {offset} of the region is not aligned to {alignment} bytes")]
    Misaligned {
        /// Where the access starts.
        offset: usize,
        /// What its addresses must be multiples of.
        alignment: usize,
    },
    /// No accumulator has been set with this id.
    #[error("no accumulator has the id {0}")]
    UnknownAccumulator(u16),
    /// The region was registered without this right. Nothing was moved.
    #[error("the region was registered without {0} access")]
    Denied(&'static str),
    /// The region's owner turned an operation away.
    #[error(
        "the region's owner refused: the memory is not registered, or is restricted to another peer, or the owner lacks the accumulator"
    )]
    Refused,
    /// [`Limits::max_regions`](crate::Limits::max_regions) regions are registered already.
    #[error("the fabric has room for {0} regions: deregister some")]
    TooManyRegions(usize),
    /// The configuration cannot be read or cannot work.
    #[error("{0}")]
    Config(String),
    /// The fabric cannot be opened here. The text says how to get it.
    #[error("{0}")]
    Unavailable(String),
    /// The ranks of one job asked for different fabrics.
    #[error("the ranks disagree: {0}")]
    Disagreement(String),
    /// The launcher cannot be reached or understood.
    #[error("launcher: {0}")]
    Bootstrap(String),
    /// This fabric cannot do that, as [`Limits`](crate::Limits) says.
    #[error("this fabric cannot {0}")]
    Unsupported(&'static str),
    /// The fabric failed. If `progress` returns this, the instance has ended.
    #[error("{0}")]
    Fabric(String),
    /// A panic unwound through the engine, which ended the instance.
    #[error("the instance ended when a panic unwound through it")]
    Panicked,
    /// The instance has been finalized.
    #[error("the instance has been finalized")]
    Finalized,
}

/// Makes an error out of line. On the fast path it is then one word, and stays in a register.
#[cold]
#[inline(never)]
pub(crate) fn boxed(error: impl FnOnce() -> Error) -> Box<Error> {
    Box::new(error())
}

impl From<Box<Self>> for Error {
    #[cold]
    fn from(boxed: Box<Self>) -> Self {
        *boxed
    }
}

/// The same sentence, because this is what a `main` that returns the error prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.to_string())
    }
}
