//! Agreeing on a context id for a new communicator.
//!
//! Each rank reserves its first free id from a floor upwards, and all compare. If they differ, the
//! highest becomes the floor. An id that one agreement has reserved is not free to another, so
//! several can run at once.

use std::collections::{HashSet, VecDeque};

use super::handle::Handle;
use super::retire::Retiring;
use super::{Comm, Sharing};
use crate::backend::Backend;
use crate::bits::MAX_CONTEXT;
use crate::engine::Engine;
use crate::{Context, CoreConfig, Error, Result};

/// The proposal of a rank that has no id to offer.
const NONE_FREE: u32 = MAX_CONTEXT + 1;
/// How often the search starts again from the bottom while ids are on their way back. Retiring one
/// takes at most two passes over a tree of depth 20, and each lap gives it a step.
const LAPS: u32 = 100;

pub(super) struct Contexts {
    /// The lowest id that is not the world's or the embedder's.
    lowest: u32,
    /// Ids are handed out in rising order from here.
    next: u32,
    reserved: HashSet<u32>,
    retiring: VecDeque<Retiring>,
}

impl Contexts {
    pub(super) fn new(config: &CoreConfig) -> Self {
        let lowest = config.reserved_contexts as u32 + 1;
        Self { lowest, next: lowest, reserved: HashSet::new(), retiring: VecDeque::new() }
    }

    pub(super) fn is_embedders(&self, context: Context) -> bool {
        (1..self.lowest).contains(&context.0)
    }

    pub(super) fn retire<B: Backend>(&mut self, closed: Retiring, engine: &mut Engine<B>) {
        self.retiring.push_front(closed);
        self.retire_some(engine);
    }

    /// Gives a few closed communicators a step each, in rotation.
    #[inline]
    pub(super) fn retire_some<B: Backend>(&mut self, engine: &mut Engine<B>) {
        if !self.retiring.is_empty() {
            self.step(4, engine);
        }
    }

    fn step<B: Backend>(&mut self, most: usize, engine: &mut Engine<B>) {
        for _ in 0..most.min(self.retiring.len()) {
            let unfinished = self.retiring.pop_front().and_then(|retiring| retiring.step(engine));
            self.retiring.extend(unfinished);
        }
    }

    fn reserve<B: Backend>(&mut self, floor: u32, engine: &Engine<B>) -> u32 {
        let in_use =
            |id: u32| engine.uses_context(Context(id)) || engine.uses_context(Context(id).internal());
        (floor.max(self.lowest)..NONE_FREE)
            .find(|&id| !in_use(id) && self.reserved.insert(id))
            .unwrap_or(NONE_FREE)
    }
}

/// An id that no other agreement can pick while this lives.
pub(super) struct Reserved<'a, B: Backend, S: Sharing> {
    handle: &'a Handle<B, S>,
    pub(super) id: Context,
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
        let (mut floor, mut laps, mut hopeful) =
            (self.handle.enter(|instance| instance.contexts.next), 0, true);
        loop {
            let (id, retiring) = self.handle.enter(|instance| {
                let contexts = &mut instance.contexts;
                contexts.step(if laps == 0 { 4 } else { usize::MAX }, &mut instance.engine);
                (contexts.reserve(floor, &instance.engine), !contexts.retiring.is_empty())
            });
            let proposal = Reserved { handle: &self.handle, id: Context(id) };
            let [highest, negated_lowest, retiring] = all_max([id.into(), -i64::from(id), retiring.into()])?;

            // An id that came free during a lap may lie behind the floor by then.
            hopeful |= retiring != 0;
            floor = highest as u32;
            if floor == NONE_FREE {
                if laps == LAPS || !hopeful {
                    return Err(Error::OutOfContexts);
                }
                (floor, laps, hopeful) = (0, laps + 1, false);
            } else if highest == -negated_lowest {
                self.handle.enter(|instance| instance.contexts.next = id + 1);
                return Ok(proposal);
            }
        }
    }
}
