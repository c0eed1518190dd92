//! The `[core]` table.

#![forbid(unsafe_code)]

use std::hash::BuildHasher;
use std::time::Duration;

use pml_collectives::Thresholds;
use serde::{Deserialize, Serialize};

use crate::bits::MAX_CONTEXT;
use crate::setting::{count, size};
use crate::{Error, Rank, Result};

/// Settings that are the same on every fabric. `docs/configuration.md` describes each.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [core]")]
pub struct CoreConfig {
    #[serde(deserialize_with = "count::<_, 1, { 1 << 24 }>")]
    pub(crate) requests_initial: usize,
    #[serde(deserialize_with = "count::<_, 1, { 1 << 24 }>")]
    pub(crate) requests_growth: usize,
    #[serde(deserialize_with = "count::<_, 0, 1_000_000_000>")]
    pub(crate) spin_micros: usize,
    #[serde(deserialize_with = "count::<_, 0, 1_000_000_000>")]
    pub(crate) yield_micros: usize,
    #[serde(deserialize_with = "count::<_, 0, 1_000_000_000>")]
    pub(crate) stall_millis: usize,
    #[serde(deserialize_with = "count::<_, 0, { MAX_CONTEXT as usize }>")]
    pub(crate) reserved_contexts: usize,
    #[serde(deserialize_with = "count::<_, 1, { 1 << 20 }>")]
    pub(crate) active_window: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 40 }>")]
    pub(crate) active_kept: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub(crate) unmatched_budget: usize,
    #[serde(deserialize_with = "size::<_, { 64 << 10 }, { 1 << 50 }>")]
    pub(crate) unmatched_floor: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub(crate) long_broadcast: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub(crate) long_reduction: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub(crate) long_block: usize,
    #[serde(deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub(crate) long_alltoall: usize,
    #[serde(deserialize_with = "size::<_, { 1 << 10 }, { 1 << 50 }>")]
    pub(crate) segment: usize,
    #[serde(deserialize_with = "count::<_, 0, { 1 << 20 }>")]
    pub(crate) ranks_per_host: usize,
    pub(crate) progress_thread: bool,
    #[serde(skip)]
    pub(crate) senders: u32,
    /// The longest sleep on a fabric that can wake us. The timers, the hook and background work get a turn this often.
    #[serde(skip)]
    pub(crate) longest_sleep: Duration,
}

impl CoreConfig {
    /// The same, for an engine that divides its budget for unmatched messages among this many peers.
    /// [`Pml::start`](crate::Pml::start) gives the job's size. Otherwise it is 64.
    #[must_use]
    pub fn with_senders(self, senders: u32) -> Self {
        Self { senders: senders.max(1), ..self }
    }

    /// The same, with or without a thread that makes progress between the program's calls.
    #[must_use]
    pub fn with_progress_thread(self, progress_thread: bool) -> Self {
        Self { progress_thread, ..self }
    }

    /// Whether an instance is to have that thread.
    pub fn has_progress_thread(&self) -> bool {
        self.progress_thread
    }

    pub(crate) fn thresholds(&self) -> Thresholds {
        let Self { long_broadcast, long_reduction, long_block, long_alltoall, segment, .. } = *self;
        Thresholds { long_broadcast, long_reduction, long_block, long_alltoall, segment, is_crowded: false }
    }

    /// After how many of its ranks a host counts as another, if it does.
    #[doc(hidden)]
    pub fn ranks_per_host(&self) -> Option<u32> {
        (self.ranks_per_host > 0).then_some(self.ranks_per_host as u32)
    }

    #[must_use]
    #[doc(hidden)]
    pub fn with_ranks_per_host(self, count: u32) -> Self {
        Self { ranks_per_host: count as usize, ..self }
    }

    /// A digest of what must be the same on every rank.
    #[doc(hidden)]
    pub fn terms(&self) -> String {
        let terms = (env!("CARGO_PKG_VERSION"), self.thresholds(), self.ranks_per_host);
        format!("{:x}", rustc_hash::FxBuildHasher.hash_one(terms))
    }

    /// Compares ours, as `rank`'s, with rank 0's [`terms`](Self::terms).
    #[doc(hidden)]
    pub fn check_terms(&self, rank: Rank, first: &[u8]) -> Result<()> {
        let why = "other thresholds for collectives in [core], another ranks_per_host or another release";
        let disagreement = || Error::Disagreement(format!("rank {rank} has {why} than rank 0"));
        (self.terms().as_bytes() == first).then_some(()).ok_or_else(disagreement)
    }

    pub(crate) fn allowance(&self) -> usize {
        (self.unmatched_budget / self.senders as usize).max(self.unmatched_floor)
    }

    /// The same, with context ids 1 to `count` kept for the embedder: `dup` and `split` never pick them.
    #[must_use]
    pub fn with_reserved_contexts(self, count: u32) -> Self {
        Self { reserved_contexts: count.min(MAX_CONTEXT) as usize, ..self }
    }
}

impl Default for CoreConfig {
    fn default() -> Self {
        let Thresholds { long_broadcast, long_reduction, long_block, long_alltoall, segment, .. } =
            Thresholds::default();
        Self {
            requests_initial: 256,
            requests_growth: 256,
            spin_micros: 50,
            yield_micros: 2000,
            stall_millis: 60_000,
            reserved_contexts: 0,
            active_window: 256,
            active_kept: 4 << 20,
            unmatched_budget: 256 << 20,
            unmatched_floor: 2 << 20,
            long_broadcast,
            long_reduction,
            long_block,
            long_alltoall,
            segment,
            ranks_per_host: 0,
            progress_thread: false,
            senders: 64,
            longest_sleep: Duration::from_millis(100),
        }
    }
}

/// Settings that the conformance suite varies. Programs have them in the file, so `pml` does not export this.
pub trait Tuning {
    /// The same, with just this [`allowance`](crate::Limits::allowance) for every peer.
    fn with_allowance(self, bytes: usize) -> Self;
    /// The same, with this much room for active messages that have no handler yet.
    fn with_active_kept(self, bytes: usize) -> Self;
    /// The same, with collectives that take data of this length for long, and cut it into segments of four times that.
    fn with_long_from(self, bytes: usize) -> Self;
    /// The same, with waits that log a dump once they have lasted `time`.
    fn with_stall_after(self, time: Duration) -> Self;
    /// The same, with waits that sleep at once and that only the fabric wakes, so that a lost wake-up is a hang.
    fn without_timeouts(self) -> Self;
}

impl Tuning for CoreConfig {
    fn with_allowance(self, bytes: usize) -> Self {
        Self { unmatched_budget: 0, unmatched_floor: bytes, ..self }
    }

    fn with_active_kept(self, bytes: usize) -> Self {
        Self { active_kept: bytes, ..self }
    }

    fn with_long_from(self, bytes: usize) -> Self {
        Self {
            long_broadcast: bytes,
            long_reduction: bytes,
            long_block: bytes,
            long_alltoall: bytes,
            segment: 4 * bytes,
            ..self
        }
    }

    fn with_stall_after(self, time: Duration) -> Self {
        Self { stall_millis: time.as_millis() as usize, ..self }
    }

    fn without_timeouts(self) -> Self {
        Self {
            spin_micros: 0,
            yield_micros: 0,
            stall_millis: 0,
            longest_sleep: Duration::from_secs(86_400),
            ..self
        }
    }
}
