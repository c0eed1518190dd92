//! What a run leaves behind that has been cancelled, or has gone wrong.
//!
//! The other ranks may go on sending to it, and a long send cannot be withdrawn on every fabric. So its messages are
//! thrown away for a while, which releases their senders.

#![forbid(unsafe_code)]

use super::call::refuse;
use super::{EMBEDDERS_TAGS, RunId, TAGS};
use crate::backend::Backend;
use crate::engine::{Engine, Queue};
use crate::{Source, Tag};

/// Each takes a probe whenever the timers run, and before each sleep.
const REMEMBERED: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Failed {
    queue: Queue,
    tag: Tag,
    /// How many collectives of its kind the queue had had.
    count: u32,
}

impl<B: Backend> Engine<B> {
    fn count_like(&mut self, queue: Queue, Tag(tag): Tag) -> Option<u32> {
        Some(self.queue(queue).ok()?.collectives[(tag / TAGS) as usize])
    }

    #[cold]
    pub(super) fn note_failure(&mut self, id: RunId) {
        let run = &mut self.collectives[id];
        let error = run
            .error
            .clone()
            .unwrap_or_else(|| refuse("it has been cancelled, and cannot start again".into()));
        let (queue, tag) = (run.queue, run.tag);
        // An embedder's tag serves its next collective too.
        if run.lasting_error.replace(error).is_none()
            && tag < EMBEDDERS_TAGS
            && let Some(count) = self.count_like(queue, tag)
        {
            let failed = &mut self.collectives.failed;
            failed.drain(..failed.len().saturating_sub(REMEMBERED - 1));
            failed.push_back(Failed { queue, tag, count });
        }
    }

    /// A run is forgotten when its queue closes, and long before its tag comes round again.
    pub(in crate::engine) fn discard_for_failed_runs(&mut self) {
        for _ in 0..self.collectives.failed.len() {
            let Some(failed @ Failed { queue, tag, count }) = self.collectives.failed.pop_front() else {
                break;
            };
            if self.ended.is_none()
                && self.count_like(queue, tag).is_some_and(|now| now.wrapping_sub(count) < TAGS / 4)
                && let Ok(Some(pattern)) =
                    self.queue(queue).and_then(|state| state.pattern(Source::Any, tag.into()))
            {
                self.collectives.failed.push_back(failed);
                self.discard_all(queue.index, pattern).map_or_else(|error| self.fail(error), drop);
            }
        }
    }
}
