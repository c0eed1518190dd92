//! Agreeing on a context id for a new communicator.
//!
//! Each rank reserves its first free id from a floor upwards, and all compare. If they differ, the
//! highest becomes the floor. An id that one agreement has reserved is not free to another, so
//! several can run at once.

#![forbid(unsafe_code)]

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use crate::backend::Backend;
use crate::bits::MAX_CONTEXT;
use crate::engine::{Driver, Engine};
use crate::safe::communicators::context_reuse::ClosedContext;
use crate::safe::instance::handle::Handle;
use crate::safe::{Comm, Sharing};
use crate::{Context, CoreConfig, Error, Result};

/// The proposal of a rank that has no id to offer.
const NONE_FREE: u32 = MAX_CONTEXT + 1;
/// How long the search keeps starting again from the bottom while ids are on their way back. No count
/// of laps would do: freeing an id takes its own messages, which may wait for a connection or a busy rank.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

pub(in crate::safe) struct Contexts {
    /// The lowest id that is not the world's or the embedder's.
    lowest: u32,
    /// Ids are handed out in rising order from here.
    next: u32,
    reserved: HashSet<u32>,
    closed_contexts: VecDeque<ClosedContext>,
}

impl Contexts {
    pub(in crate::safe) fn new(config: &CoreConfig) -> Self {
        let lowest = config.reserved_contexts as u32 + 1;
        Self { lowest, next: lowest, reserved: HashSet::new(), closed_contexts: VecDeque::new() }
    }

    pub(super) fn is_embedders(&self, context: Context) -> bool {
        (1..self.lowest).contains(&context.0)
    }

    pub(super) fn start_reuse<B: Backend>(&mut self, closed: ClosedContext, engine: &mut Engine<B>) {
        self.closed_contexts.push_front(closed);
        self.advance_reuse(engine);
    }

    /// Gives a few closed communicators a step each, in rotation.
    #[inline]
    pub(in crate::safe) fn advance_reuse<B: Backend>(&mut self, engine: &mut Engine<B>) {
        if !self.closed_contexts.is_empty() {
            self.step(4, engine);
        }
    }

    fn step<B: Backend>(&mut self, most: usize, engine: &mut Engine<B>) {
        for _ in 0..most.min(self.closed_contexts.len()) {
            let unfinished = self.closed_contexts.pop_front().and_then(|closed| closed.step(engine));
            self.closed_contexts.extend(unfinished);
        }
    }

    /// The first free id from `floor`, and whether any id is on its way back.
    fn reserve<B: Backend>(&mut self, floor: u32, engine: &Engine<B>) -> (u32, bool) {
        let mut returning = !self.closed_contexts.is_empty();
        let ids = floor.max(self.lowest)..=engine.limits().max_context.0;
        for id in ids.filter(|&id| !engine.uses_context(Context(id))) {
            if engine.uses_context(Context(id).internal()) {
                // It has been freed, but its last send has yet to finish.
                returning = true;
            } else if self.reserved.insert(id) {
                return (id, returning);
            }
        }
        (NONE_FREE, returning)
    }
}

/// An id that no other agreement can pick while this lives.
pub(super) struct Reserved<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    pub(in crate::safe) id: Context,
}

impl<B: Backend, S: Sharing> Drop for Reserved<'_, B, S> {
    fn drop(&mut self) {
        self.handle.enter(|instance| instance.contexts.reserved.remove(&self.id.0));
    }
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// An id that is free on every rank. All get the same result, errors included.
    pub(super) fn agree_on_context(&self) -> Result<Reserved<'_, B, S>> {
        self.agree_through(|values| self.all_max(values))
    }

    /// The same, among whichever instances `all_max` combines.
    pub(super) fn agree_through(
        &self,
        mut all_max: impl FnMut([i64; 3]) -> Result<[i64; 3]>,
    ) -> Result<Reserved<'_, B, S>> {
        let (mut floor, mut may_find_one) = (self.handle.enter(|instance| instance.contexts.next), true);
        let clock = self.handle.engine(|engine| engine.policy.clock);
        // When the first lap ended. Every rank had arrived by then.
        let mut lapped: Option<Duration> = None;
        loop {
            let (id, returning) = self.handle.enter(|instance| {
                let contexts = &mut instance.contexts;
                contexts.step(if lapped.is_none() { 4 } else { usize::MAX }, &mut instance.engine);
                contexts.reserve(floor, &instance.engine)
            });
            let proposal = Reserved { handle: &self.handle, id: Context(id) };
            let waits = returning && lapped.is_none_or(|end| clock.since(end) < LONGEST_SEARCH);
            let [highest, negated_lowest, waits] = all_max([id.into(), -i64::from(id), waits.into()])?;

            // An id that came free during a lap may lie behind the floor by then.
            may_find_one |= waits != 0;
            floor = highest as u32;
            if floor == NONE_FREE {
                if !may_find_one {
                    return Err(Error::OutOfContexts);
                }
                (floor, may_find_one) = (0, false);
                lapped.get_or_insert_with(|| clock.now());
                // On a communicator of one, nothing else here makes progress.
                clock.yield_now();
                self.handle.driver().step(|_| Some(()));
            } else if highest == -negated_lowest {
                self.handle.enter(|instance| instance.contexts.next = id + 1);
                return Ok(proposal);
            }
        }
    }
}
