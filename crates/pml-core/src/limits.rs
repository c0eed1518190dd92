//! What an instance can do.

#![forbid(unsafe_code)]

use crate::{Context, Rank, Tag, bits};

/// The largest values that an instance accepts, and what its fabric can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest tag.
    #[doc(alias = "MPI_TAG_UB")]
    pub max_tag: Tag,
    /// The largest rank in a communicator.
    pub max_rank: Rank,
    /// The largest context id.
    pub max_context: Context,
    /// The longest message, in bytes.
    pub max_message: usize,
    /// How much of one peer's unmatched messages this instance keeps before that peer's standard sends
    /// wait for their receives. Each message counts as its [`charge`](Self::charge). The core sets it.
    #[doc(alias("credits", "flow control"))]
    pub allowance: usize,
    /// Whether cancelling a send can take back a message that has left.
    pub withdraws_sends: bool,
    /// Whether peers can be added after the first group of them.
    pub adds_peers_later: bool,
    /// The most bytes in an active message's header and payload together. Zero on a fabric that has
    /// no [one-sided](crate::one_sided) operations.
    pub max_active: usize,
    /// The most bytes in an active message's header.
    pub max_active_header: usize,
    /// The most regions that can be registered at once.
    pub max_regions: usize,
    /// Whether a region's owner checks every access itself. A stale descriptor is then only an
    /// error, and a region can be restricted to one peer.
    pub guards_regions: bool,
}

impl Limits {
    /// A backend must keep a longer message at its sender, all but this much, until it has matched.
    pub const LONGEST_BUFFERED: usize = 256 << 10;

    /// What a message of `len` bytes takes of an [`allowance`](Self::allowance) until it is received.
    ///
    /// It is the most memory that any fabric spends on it, so that a program which fits on one fits on
    /// all. UCX keeps all but the shortest in buffers of over 8 KiB. Ask, and do not copy the formula.
    #[inline(always)]
    pub const fn charge(len: usize) -> usize {
        if len <= 32 {
            return 256;
        }
        let buffered = if len < Self::LONGEST_BUFFERED { len } else { Self::LONGEST_BUFFERED };
        (9 << 10) + buffered + buffered / 2
    }

    /// A backend's limits, held to what the match bits have room for.
    pub(crate) fn for_engine(self, allowance: usize) -> Self {
        let widest = Self::default();
        Self {
            max_tag: self.max_tag.min(widest.max_tag),
            max_rank: self.max_rank.min(widest.max_rank),
            max_context: self.max_context.min(widest.max_context),
            allowance,
            ..self
        }
    }
}

impl Default for Limits {
    /// The core's own limits, which a backend narrows.
    fn default() -> Self {
        Self {
            max_tag: Tag(bits::MAX_TAG),
            max_rank: Rank(bits::MAX_RANK),
            max_context: Context(bits::MAX_CONTEXT),
            max_message: isize::MAX as usize,
            allowance: 0,
            withdraws_sends: false,
            adds_peers_later: true,
            max_active: 0,
            max_active_header: crate::data::MAX_HEADER,
            max_regions: 0,
            guards_regions: false,
        }
    }
}
