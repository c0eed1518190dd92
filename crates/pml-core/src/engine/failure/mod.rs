//! Failures: [detecting](detection) that a peer has died, failing [what waits for it](dead_peers), and
//! [ending the engine](shutdown) when the fabric itself fails.
//!
//! The fast path knows nothing of this. Calls that make progress look at the clock, and an operation that names
//! a dead member takes the slow path, where it is checked.

mod dead_peers;
mod detection;
pub(super) mod liveness;
pub(super) mod pidfd;
mod shutdown;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::Peer;
use crate::engine::Request;
use crate::engine::failure::liveness::LivenessSocket;
use crate::engine::failure::pidfd::Detector;
use crate::slots::Account;

#[derive(Default)]
pub(super) struct Failures {
    /// Of the peers that are connected, until they have been marked as failed, or removed.
    pub(super) detectors: BTreeMap<Peer, Detector>,
    /// Ours, until the engine ends.
    pub(super) liveness: Option<LivenessSocket>,
    /// The peers on this host that have one too, with their names. They are checked in rotation.
    pub(super) neighbours: VecDeque<(Peer, u64)>,
    /// Whether only the fabric can tell of some peer's death.
    pub(super) relies_on_fabric: bool,
    /// The queues and senders that probes have looked for in vain since the last check.
    probed: FxHashSet<(u32, Account)>,
    /// The peers that have been marked as failed, in that order.
    pub(super) dead: Vec<Peer>,
    /// Whether any has been, or any queue revoked.
    pub(super) is_troubled: bool,
    next_check: Duration,
    /// Counts busy turns, and wraps.
    busy_turns: u8,
    /// The operations with dead peers that were pending in the last check, and since when.
    overdue: Vec<(Request, Duration)>,
    /// Removed peers, in order, are watched until their disconnect has finished.
    pub(super) disconnecting: Vec<(Request, Vec<Peer>)>,
    /// Whether the job outlives its ranks, so that a collective must hear of any member's death.
    pub(super) are_survived: bool,
    /// Whether we have sent our peers the last messages of `finalize`.
    pub(super) is_finalizing: bool,
}

impl Failures {
    pub(super) fn new(liveness: Option<LivenessSocket>) -> Self {
        Self { liveness, ..Self::default() }
    }

    /// Those of the next `most` neighbours whose engines have ended.
    pub(super) fn ended_neighbours(&mut self, most: usize) -> Vec<Peer> {
        let count = most.min(self.neighbours.len());
        let is_missed = |name: u64| self.liveness.as_ref().is_some_and(|liveness| liveness.has_ended(name));
        let next = self.neighbours.range(..count);
        let ended_neighbours = next.filter(|&&(_, name)| is_missed(name)).map(|&(peer, _)| peer).collect();
        self.neighbours.rotate_left(count);
        ended_neighbours
    }
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.is_troubled
    }
}
