//! From a call to a run that is ready to start: its tag, its schedule and its memory.

use super::call::{Key, Part, refuse};
use super::{Collective, EMBEDDERS_TAGS, RunId, TAGS};
use crate::backend::{Backend, Buffer};
use crate::engine::{Engine, Queue};
use crate::{Error, Rank, Result, Tag};

/// Each counts its calls by itself. Ranks may start persistent ones in different orders. They should not mix the other two
/// differently, but other MPIs let them, and so programs do.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Blocking,
    NonBlocking,
    Persistent,
}

/// Who takes part, and under which tag.
#[derive(Clone, Copy)]
pub(super) enum Among<'a> {
    All(Form),
    Some(&'a [Rank], Tag),
}

impl<B: Backend> Engine<B> {
    /// # Safety
    ///
    /// The buffers' layouts must live until the run is over.
    #[inline(always)]
    pub(super) unsafe fn plan(
        &mut self,
        queue: Queue,
        among: Among<'_>,
        what: &Collective,
        (data, buffer): (Option<Buffer>, Buffer),
    ) -> Result<RunId, Box<Error>> {
        let internal = self.internal_queue(queue)?;
        // A schedule may have no send or receive that would find that out.
        if self.failures.is_troubled && self.queues.is_revoked(internal.index) {
            return Err(Error::Revoked.into());
        }
        let state = self.queue(internal)?;
        let (ours, all) = state.place();
        let (rank, size, members, tag) = match among {
            Among::All(form) => {
                let count = &mut state.collectives[form as usize];
                let number = std::mem::replace(count, count.wrapping_add(1)) % TAGS;
                (ours.0, all, &[][..], Tag(form as u32 * TAGS + number))
            }
            Among::Some(_, tag) if tag < EMBEDDERS_TAGS => {
                return Err(refuse(format!("tag {tag} is not the embedder's")));
            }
            Among::Some(members, tag) => {
                let place = members.iter().position(|&member| member == ours);
                let place = place.ok_or_else(|| refuse("this rank is not among its members".into()))?;
                (place as u32, members.len() as u32, members, tag)
            }
        };
        let part = Part::of(rank, size, data, buffer);
        let key = what.key(internal.index, part).filter(|_| members.is_empty());
        let id = match key.as_ref().and_then(|key| self.collectives.take_planned(key)) {
            Some(id) => id,
            None => self
                .plan_anew(internal, what, (part, members), key)
                .inspect_err(|_| self.give_back_tag(internal, tag))?,
        };
        let run = &mut self.collectives[id];
        (run.queue, run.tag, run.rank, run.next) = (internal, tag, ours, 0);
        run.reduction = what.reduction().cloned();
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { run.bind(data, buffer) } {
            self.collectives.free(id);
            self.give_back_tag(internal, tag);
            return Err(error);
        }
        Ok(id)
    }

    /// For a call that has been refused.
    #[cold]
    fn give_back_tag(&mut self, internal: Queue, Tag(tag): Tag) {
        if let Some(count) =
            self.queue(internal).ok().and_then(|state| state.collectives.get_mut((tag / TAGS) as usize))
        {
            *count = count.wrapping_sub(1);
        }
    }

    #[inline(never)]
    fn plan_anew(
        &mut self,
        internal: Queue,
        what: &Collective,
        (part, members): (Part, &[Rank]),
        key: Option<Key>,
    ) -> Result<RunId, Box<Error>> {
        let (id, thresholds) = (self.collectives.take(internal), self.collectives.thresholds);
        let (run, hosts) =
            (&mut self.collectives[id], self.queues.hosts(internal.index).filter(|_| members.is_empty()));
        members.clone_into(&mut run.members);
        let planned = what.plan((part, hosts), &thresholds, &mut run.schedule, &mut run.members);
        run.key = key.filter(|_| planned.is_ok());
        planned.map(|()| id).inspect_err(|_| self.collectives.free(id))
    }
}
