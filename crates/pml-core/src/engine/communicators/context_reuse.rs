//! Context reuse: making a closed communicator's context id safe to use again.
//!
//! A message that is still on its way would turn up in the id's next communicator. Closing is local, so the members
//! find out in the background, in *waves*, when none is left. Each has a *balance*: messages sent less messages
//! taken. They sum their balances up a binary tree, and the root sends the total back down.
//!
//! # States
//!
//! ```text
//!   Draining ──our requests are gone──▶ Summing ──our children's sums are in──▶ AwaitingTotal
//!      ▲                                                                            │
//!      └────────────── the total is not zero ───────────────────────────────────────┤
//!                                                  the id is free ◀── it is zero ───┘
//! ```
//!
//! The root has the total as soon as it has summed.
//!
//! # Who may touch what
//!
//! A [`ClosedContext`] owns the communicator's two queues. The engine counts the id as in use while either exists,
//! so no agreement picks it. Requests from before the close go on, and only they can still send. A step purges
//! the closed queue, unless a persistent receive is left on it: it discards and reports what has arrived, which
//! counts as taking it.
//!
//! # Why that is sound
//!
//! A member gives its balance only once it has closed and has no request left, so its count of messages sent is
//! final, and its count of messages taken can only rise. No message is taken twice. So a total of zero means that
//! every message had been taken. After an error, such as a member's death, the id is never used again.
//!
//! An embedder reuses its ids without an agreement, so one member may send on the next communicator while another
//! still purges the last. Such an id takes a further wave, in which nobody purges.

#![forbid(unsafe_code)]

use crate::backend::Backend;
use crate::engine::{Engine, Queue};
use crate::{Rank, Result};

#[derive(Clone, Copy)]
enum Stage {
    /// Our own requests have yet to finish.
    Draining,
    /// Waiting for the subtotal of child `next`.
    Summing { sum: i64, next: u32 },
    /// Waiting for our parent to pass the total down.
    AwaitingTotal,
}

pub(super) struct ClosedContext {
    closed: Queue,
    internal: Queue,
    rank: u32,
    size: u32,
    stage: Stage,
    needs_another_wave: bool,
}

impl ClosedContext {
    pub(super) fn new([closed, internal]: [Queue; 2], (rank, size): (Rank, u32), is_embedders: bool) -> Self {
        Self {
            closed,
            internal,
            rank: rank.0,
            size,
            stage: Stage::Draining,
            needs_another_wave: is_embedders,
        }
    }

    /// Goes as far as it can without waiting for another rank, and returns itself if there is more
    /// to do. After an error the id is never used again, which is safe.
    pub(super) fn step<B: Backend>(mut self, engine: &mut Engine<B>) -> Option<Self> {
        match self.count(engine) {
            Ok(Some(0)) => {}
            Ok(_) => return Some(self),
            Err(_) => return engine.close_queue(self.internal).ok().and(None),
        }
        engine.seal(self.closed);
        if std::mem::take(&mut self.needs_another_wave) {
            return self.step(engine);
        }
        engine.release_queue(self.closed);
        None
    }

    /// The total, once this wave has one.
    fn count<B: Backend>(&mut self, engine: &mut Engine<B>) -> Result<Option<i64>> {
        let children = 2 * self.rank + 1..self.size.min(2 * self.rank + 3);
        let parent = Rank(self.rank.saturating_sub(1) / 2);
        // A sender that is blocked on us cannot close until its message has been discarded.
        let balance = engine.final_balance(self.closed)?;
        let total = loop {
            self.stage = match self.stage {
                Stage::Draining => match balance {
                    Some(sum) => Stage::Summing { sum, next: children.start },
                    None => return Ok(None),
                },
                Stage::Summing { sum, next } if children.contains(&next) => {
                    match engine.take_tally(self.internal, Rank(next))? {
                        Some(subtotal) => Stage::Summing { sum: sum + subtotal, next: next + 1 },
                        None => return Ok(None),
                    }
                }
                Stage::Summing { sum, .. } if self.rank == 0 => break sum,
                Stage::Summing { sum, .. } => {
                    engine.send_tally(self.internal, parent, sum).map(|()| Stage::AwaitingTotal)?
                }
                Stage::AwaitingTotal => match engine.take_tally(self.internal, parent)? {
                    Some(total) => break total,
                    None => return Ok(None),
                },
            };
        };
        self.stage = Stage::Draining;
        children.into_iter().try_for_each(|child| engine.send_tally(self.internal, Rank(child), total))?;
        Ok(Some(total))
    }
}
