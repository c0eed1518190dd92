//! Agreeing on a context id for a new communicator.
//!
//! Each rank reserves its first free id from a floor upwards, and all compare. If they differ, the
//! highest becomes the floor. An id that one agreement has reserved is not free to another, so
//! several can run at once.

#![forbid(unsafe_code)]

use std::collections::{HashSet, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

use super::context_reuse::ClosedContext;
use crate::backend::{Backend, Buffer};
use crate::bits::MAX_CONTEXT;
use crate::engine::{Engine, Queue};
use crate::{Context, CoreConfig, Error, Report, Result};

/// The proposal of a rank that has no id to offer.
const NONE_FREE: u32 = MAX_CONTEXT + 1;
/// How long the search keeps starting again from the bottom while ids are on their way back. No count
/// of laps would do: freeing an id takes its own messages, which may wait for a connection or a busy rank.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);
/// Two agreements that ranks advance in opposite orders would keep taking each other's ids. So one that meets another's
/// reservation passes over a random number of ids, below this.
const LONGEST_LEAP: i64 = 8;

pub(crate) struct Contexts {
    /// The lowest id that is not the world's or the embedder's.
    lowest: u32,
    /// Ids are handed out in rising order from here.
    next: u32,
    reserved: HashSet<u32>,
    /// How often an agreement has met another's reservation.
    collisions: u64,
    closed_contexts: VecDeque<ClosedContext>,
}

/// One rank's state in an agreement.
pub(crate) struct Agreement {
    /// The id that it has reserved.
    proposal: u32,
    /// What the ranks take the maxima of: the id, its negative, whether ids may yet come free, and a leap.
    pub(crate) ballot: [i64; 4],
    pub(crate) is_reached: bool,
    may_find_one: bool,
    /// When the first lap ended. Every rank had arrived by then.
    lapped: Option<Duration>,
}

impl Agreement {
    pub(crate) fn proposal(&self) -> Context {
        Context(self.proposal)
    }

    pub(in crate::engine) fn ballot(&mut self) -> Buffer {
        (&mut self.ballot[..]).into()
    }
}

impl Contexts {
    pub(in crate::engine) fn new(config: &CoreConfig) -> Self {
        let lowest = config.reserved_contexts as u32 + 1;
        Self {
            lowest,
            next: lowest,
            reserved: HashSet::new(),
            collisions: 0,
            closed_contexts: VecDeque::new(),
        }
    }

    pub(crate) fn is_embedders(&self, context: Context) -> bool {
        (1..self.lowest).contains(&context.0)
    }

    pub(crate) fn release(&mut self, context: Context) {
        self.reserved.remove(&context.0);
    }
}

impl<B: Backend> Engine<B> {
    pub(crate) fn begin_agreement(&mut self) -> Agreement {
        let mut agreement = Agreement {
            proposal: NONE_FREE,
            ballot: [0; 4],
            is_reached: false,
            may_find_one: true,
            lapped: None,
        };
        self.propose(&mut agreement, self.contexts.next);
        agreement
    }

    /// Follows the reduction of a ballot. All ranks come to the same result, errors included.
    pub(crate) fn next_round(&mut self, agreement: &mut Agreement) -> Result<()> {
        let [highest, negated_lowest, waits, leap] = agreement.ballot;
        agreement.is_reached = highest == -negated_lowest && highest != NONE_FREE.into();
        if agreement.is_reached {
            self.contexts.next = agreement.proposal + 1;
            return Ok(());
        }
        self.contexts.release(agreement.proposal());
        // An id that came free during a lap may lie behind the floor by then.
        agreement.may_find_one |= waits != 0;
        let mut floor = (highest + leap % LONGEST_LEAP) as u32;
        if highest == NONE_FREE.into() {
            if !std::mem::take(&mut agreement.may_find_one) {
                return Err(Error::OutOfContexts);
            }
            floor = 0;
            agreement.lapped.get_or_insert_with(|| self.policy.clock.now());
            // On a communicator of one, nothing else here makes progress.
            self.policy.clock.yield_now();
            self.poll();
        }
        self.propose(agreement, floor);
        Ok(())
    }

    /// Reserves the first free id from `floor`.
    fn propose(&mut self, agreement: &mut Agreement, floor: u32) {
        self.step_reuse(if agreement.lapped.is_none() { 4 } else { usize::MAX });
        let (mut returning, mut collides) = (!self.contexts.closed_contexts.is_empty(), false);
        let is_free = |&id: &u32| {
            let is_open = self.uses_context(Context(id));
            // It has been freed, but its last send has yet to finish.
            let lingers = !is_open && self.uses_context(Context(id).internal());
            let is_reserved = self.contexts.reserved.contains(&id);
            (returning, collides) = (returning || lingers, collides || is_reserved);
            !(is_open || lingers || is_reserved)
        };
        let id = (floor.max(self.contexts.lowest)..=self.limits.max_context.0).find(is_free);
        self.contexts.reserved.extend(id);
        self.contexts.collisions += u64::from(collides);
        let leap =
            if collides { rustc_hash::FxBuildHasher.hash_one(self.contexts.collisions) as u32 } else { 0 };
        let is_patient = agreement.lapped.is_none_or(|end| self.policy.clock.since(end) < LONGEST_SEARCH);
        agreement.proposal = id.unwrap_or(NONE_FREE);
        let id = i64::from(agreement.proposal);
        agreement.ballot = [id, -id, ((returning || collides) && is_patient).into(), leap.into()];
    }

    /// Closes a queue as [`close_queue`](Self::close_queue) does, and frees its id once all its ranks have.
    pub(crate) fn close_for_reuse(&mut self, queue: Queue) -> Result<Report> {
        let internal = self.internal_queue(queue)?;
        let state = self.queue(queue)?;
        let (context, place) = (state.incoming.context(), state.place());
        let report = self.close_and_hold(queue)?;
        let closed = ClosedContext::new([queue, internal], place, self.contexts.is_embedders(context));
        self.contexts.closed_contexts.push_front(closed);
        self.advance_reuse();
        Ok(report)
    }

    /// Gives a few closed communicators a step each, in rotation.
    #[inline]
    pub(crate) fn advance_reuse(&mut self) {
        if !self.contexts.closed_contexts.is_empty() {
            self.step_reuse(4);
        }
    }

    fn step_reuse(&mut self, most: usize) {
        for _ in 0..most.min(self.contexts.closed_contexts.len()) {
            let unfinished = self.contexts.closed_contexts.pop_front().and_then(|closed| closed.step(self));
            self.contexts.closed_contexts.extend(unfinished);
        }
    }
}
