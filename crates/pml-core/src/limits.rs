//! What an instance can do.

use crate::{Context, Rank, Tag, bits};

/// The largest values that an instance accepts, and what its fabric can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest tag.
    pub max_tag: Tag,
    /// The largest rank in a communicator.
    pub max_rank: Rank,
    /// The largest context id.
    pub max_context: Context,
    /// The longest message, in bytes.
    pub max_message: usize,
    /// Whether cancelling a send can take back a message that has left.
    pub withdraws_sends: bool,
    /// Whether peers can be added after the first group of them.
    pub adds_peers_later: bool,
}

impl Default for Limits {
    /// The core's own limits, which a backend narrows.
    fn default() -> Self {
        Self {
            max_tag: Tag(bits::MAX_TAG),
            max_rank: Rank(bits::MAX_RANK),
            max_context: Context(bits::MAX_CONTEXT),
            max_message: isize::MAX as usize,
            withdraws_sends: false,
            adds_peers_later: true,
        }
    }
}
