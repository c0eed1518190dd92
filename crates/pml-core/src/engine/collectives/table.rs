//! The runs, and which of them are free.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use pml_collectives::{Hosts, Thresholds};

use super::call::Key;
use super::failed::Failed;
use super::run::Run;
use crate::backend::{Peer, Token};
use crate::engine::communicators::peers::Peers;
use crate::engine::{Queue, Request};

/// How many runs keep their memory and their schedule between collectives. A program's loop repeats a few.
const KEPT_RUNS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) struct RunId(u32);

pub(in crate::engine) struct Collectives {
    pub(super) thresholds: Thresholds,
    /// A number for the host of each rank of our job. It is empty if no collective could use that.
    hosts: Arc<[u32]>,
    runs: Vec<Run>,
    /// The latest is last.
    free: Vec<RunId>,
    pub(in crate::engine) ready: VecDeque<RunId>,
    /// Whether a call further up the stack will resume them.
    pub(in crate::engine) are_held: bool,
    /// The latest runs that have not ended well.
    pub(super) failed: VecDeque<Failed>,
}

impl Collectives {
    pub(in crate::engine) fn new(thresholds: Thresholds) -> Self {
        Self {
            thresholds,
            hosts: Arc::default(),
            runs: Vec::new(),
            free: Vec::new(),
            ready: VecDeque::new(),
            are_held: false,
            failed: VecDeque::new(),
        }
    }

    /// Says where the job's ranks run, and whether they all take turns on too few cores. Every rank must say the same.
    pub(in crate::engine) fn suit(&mut self, hosts: Arc<[u32]>, is_crowded: bool) {
        self.thresholds.is_crowded = is_crowded;
        // They are numbered densely.
        if hosts.iter().max().is_some_and(|&last| (1..hosts.len() - 1).contains(&(last as usize))) {
            self.hosts = hosts;
        }
    }

    /// Which of a communicator's `members` share a host, if that matters to its collectives.
    pub(in crate::engine) fn hosts_of(&self, members: &[Peer], peers: &Peers) -> Option<Arc<Hosts>> {
        let hosts: Option<Vec<u32>> =
            members.iter().map(|&peer| self.hosts.get(peers.rank_in_job(peer)?).copied()).collect();
        Hosts::of(&hosts?).map(Arc::new)
    }

    /// Forgets the schedules that are kept for a queue, since the next in its place may have other hosts.
    pub(in crate::engine) fn forget_schedules(&mut self, queue: u32) {
        self.runs.iter_mut().for_each(|run| _ = run.key.take_if(|key| key.is_for(queue)));
    }

    /// A free run that has the schedule for `key`.
    #[inline(always)]
    pub(super) fn take_planned(&mut self, key: &Key) -> Option<RunId> {
        let age =
            self.free.iter().rev().take(KEPT_RUNS).position(|&id| self[id].key.as_ref() == Some(key))?;
        if age == 0 { self.free.pop() } else { Some(self.free.remove(self.free.len() - 1 - age)) }
    }

    /// The kept run that has been free for longest, or a new one.
    pub(super) fn take(&mut self, queue: Queue) -> RunId {
        match self.free.len().checked_sub(KEPT_RUNS) {
            Some(oldest) => self.free.remove(oldest),
            None => {
                self.runs.push(Run::new(queue));
                RunId(self.runs.len() as u32 - 1)
            }
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn free(&mut self, id: RunId) {
        if let Some(oldest) = self.free.len().checked_sub(KEPT_RUNS).map(|place| self.free[place]) {
            self[oldest].clear(0);
        }
        let kept = self.thresholds.segment.saturating_mul(3);
        self[id].clear(kept);
        self.free.push(id);
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = RunId> + use<> {
        (0..self.runs.len() as u32).map(RunId)
    }

    pub(super) fn find(&self, is_wanted: impl Fn(&Run) -> bool) -> Option<RunId> {
        self.runs.iter().position(is_wanted).map(|index| RunId(index as u32))
    }

    /// The run that has started `request`, and the program's request for that run.
    pub(in crate::engine) fn starter_of(&self, request: Request) -> Option<(RunId, Token)> {
        let id = self.find(|run| run.started.iter().any(|started| started.request == request))?;
        Some((id, self[id].token?))
    }

    pub(in crate::engine) fn leak(&mut self, id: RunId) {
        self[id].leak();
    }
}

impl Index<RunId> for Collectives {
    type Output = Run;

    #[inline]
    fn index(&self, id: RunId) -> &Run {
        &self.runs[id.0 as usize]
    }
}

impl IndexMut<RunId> for Collectives {
    #[inline]
    fn index_mut(&mut self, id: RunId) -> &mut Run {
        &mut self.runs[id.0 as usize]
    }
}
