//! Making a closed communicator's context id safe to use again.
//!
//! A message that is still on its way would turn up in the id's next communicator. So, in the
//! background, the members sum their balances (messages sent less messages taken) up a binary tree,
//! and the root sends the total back down. Zero means that all have closed, nothing is pending and
//! nothing is in flight. Anything else means that they purge what has arrived and count again.
//!
//! An embedder reuses its ids without an agreement, so one member may send in an id's next life
//! while another still purges its last. Such an id takes a further wave, in which nobody purges.

use crate::backend::{Backend, Buffer};
use crate::engine::{Engine, Queue};
use crate::{Dest, Mode, Rank, Result, Source, Tag};

const SUBTOTAL: Tag = Tag(1);
const TOTAL: Tag = Tag(2);

#[derive(Clone, Copy)]
enum Stage {
    /// Our own requests have yet to finish.
    Draining,
    /// Waiting for the subtotal of child `next`.
    Summing { sum: i64, next: u32 },
    /// Waiting for our parent to pass the total down.
    Reported,
}

pub(super) struct Retiring {
    closed: Queue,
    internal: Queue,
    rank: u32,
    size: u32,
    stage: Stage,
    pub(super) needs_another_wave: bool,
}

impl Retiring {
    pub(super) fn new(closed: Queue, internal: Queue, rank: Rank, size: u32) -> Self {
        Self { closed, internal, rank: rank.0, size, stage: Stage::Draining, needs_another_wave: false }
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
            engine.seal(self.internal);
            return self.step(engine);
        }
        engine.let_go(self.closed);
        engine.close_queue(self.internal).ok()?;
        None
    }

    /// The total, once this wave has one.
    fn count<B: Backend>(&mut self, engine: &mut Engine<B>) -> Result<Option<i64>> {
        let children = 2 * self.rank + 1..self.size.min(2 * self.rank + 3);
        let parent = self.rank.saturating_sub(1) / 2;
        // A sender that is blocked on us cannot close until its message has been discarded.
        let balance = engine.final_balance(self.closed)?;
        let total = loop {
            self.stage = match self.stage {
                Stage::Draining => match balance {
                    Some(sum) => Stage::Summing { sum, next: children.start },
                    None => return Ok(None),
                },
                Stage::Summing { sum, next } if children.contains(&next) => {
                    match self.hear(engine, next, SUBTOTAL)? {
                        Some(subtotal) => Stage::Summing { sum: sum + subtotal, next: next + 1 },
                        None => return Ok(None),
                    }
                }
                Stage::Summing { sum, .. } if self.rank == 0 => break sum,
                Stage::Summing { sum, .. } => {
                    self.tell(engine, parent, SUBTOTAL, sum).map(|()| Stage::Reported)?
                }
                Stage::Reported => match self.hear(engine, parent, TOTAL)? {
                    Some(total) => break total,
                    None => return Ok(None),
                },
            };
        };
        self.stage = Stage::Draining;
        children.into_iter().try_for_each(|child| self.tell(engine, child, TOTAL, total))?;
        Ok(Some(total))
    }

    fn tell<B: Backend>(&self, engine: &mut Engine<B>, rank: u32, tag: Tag, number: i64) -> Result<()> {
        let data = vec![number];
        // SAFETY: if the send does not finish at once, the engine keeps the vector until it has.
        let request = unsafe {
            engine.start_send::<false>(
                self.internal,
                data[..].into(),
                Dest::from(rank),
                tag,
                Mode::Standard,
            )?
        };
        if let Some(request) = request {
            engine.free_and_keep(request, Box::new(data));
        }
        Ok(())
    }

    fn hear<B: Backend>(&self, engine: &mut Engine<B>, rank: u32, tag: Tag) -> Result<Option<i64>> {
        let Some((message, _)) = engine.claim(self.internal, Source::from(rank), tag.into())? else {
            return Ok(None);
        };
        let mut number = [0_i64];
        // SAFETY: the receive has finished when this returns.
        unsafe { engine.mrecv(message, Buffer::from(&mut number[..]))? };
        Ok(Some(number[0]))
    }
}
