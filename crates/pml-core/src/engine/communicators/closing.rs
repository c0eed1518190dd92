//! Closing a queue, which lasts for as long as its requests do.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::{QueueState, Stage, Traffic};

use crate::backend::{Backend, Pattern};
use crate::engine::{Engine, Queue};
use crate::{Error, Report, Result};

impl QueueState {
    fn close(&mut self) {
        (self.generation, self.stage) = (self.generation.closed(), Stage::Closing);
    }
}

impl<B: Backend> Engine<B> {
    /// Closes a communicator, here alone, and discards and reports the messages that wait in it.
    ///
    /// Its requests go on, persistent ones too, and its context stays in use until the last is
    /// gone. What arrives meanwhile and is never received is in the report of `finalize`.
    #[doc(alias = "MPI_Comm_free")]
    pub fn close_queue(&mut self, queue: Queue) -> Result<Report> {
        let report = self.close_and_hold(queue)?;
        self.drop_queue_ref(queue.index);
        Ok(report)
    }

    /// Closes a queue, and keeps it until [`release_queue`](Self::release_queue) as well.
    pub(super) fn close_and_hold(&mut self, queue: Queue) -> Result<Report> {
        self.queue(queue)?;
        self.poll();
        self.alive()?;
        let state = &mut self.queues.states[queue.index as usize];
        state.close();
        if state.persistent_receives > 0 { Ok(Report::default()) } else { self.purge(queue.index) }
    }

    /// A held queue's messages sent less messages taken, with those of its collectives, once no request is left on it
    /// and what waits in it is purged. The sum over its members is what is still on its way.
    pub(super) fn final_balance(&mut self, queue: Queue) -> Result<Option<i64>> {
        if self.queues.is_revoked(queue.index) {
            return Err(Error::Revoked);
        }
        let QueueState { persistent_receives, twin, .. } = self.queues.states[queue.index as usize];
        let is_drained = self.slots.requests.references(queue.index) == 1;
        // Our own sends may be waiting for a member that is in the same state to discard them.
        if is_drained || persistent_receives == 0 {
            let late = self.purge(queue.index)?;
            self.discarded.absorb(late);
        }
        if !is_drained {
            return Ok(None);
        }
        let Traffic { sent, taken, .. } = *self.queues.traffic(queue.index);
        let of_collectives = twin.map_or(Ok(Some(0)), |twin| self.final_balance(twin))?;
        Ok(of_collectives.map(|balance| balance + sent - taken))
    }

    pub(super) fn release_queue(&mut self, queue: Queue) {
        self.drop_queue_ref(queue.index);
    }

    pub(in crate::engine) fn drop_queue_ref(&mut self, index: u32) {
        if self.slots.requests.drop_reference(index) {
            self.free_queue(index);
        }
    }

    /// Follows a closed queue's last reference.
    pub(in crate::engine) fn free_queue(&mut self, index: u32) {
        // Should the fabric fail here, its next progress says so.
        let late = self.purge(index).unwrap_or_default();
        self.discarded.absorb(late);
        self.partitioned.forget_queue(index);
        if !self.queues.states[index as usize].sealed {
            self.forget_recovery(index);
        }
        let state = &mut self.queues.states[index as usize];
        (state.stage, state.peers, state.fast_peers) = (Stage::Free, Arc::default(), Arc::default());
        state.hosts = None;
        self.slots.credits.set_members(index, Arc::default());
        self.queues.past = self.queues.past.and(std::mem::take(&mut state.traffic));
        self.queues.by_context.remove(&state.incoming.context());
        self.queues.free.push(index);
        if let Some(twin) = state.twin.take()
            && let Some(state) = self.queues.open(twin)
        {
            state.close();
            self.drop_queue_ref(twin.index);
        }
    }

    fn purge(&mut self, index: u32) -> Result<Report> {
        match &self.queues.states[index as usize] {
            state if state.sealed => Ok(Report::default()),
            state => self.discard_all(index, Pattern::all_of(state.incoming.context())),
        }
    }

    /// Stops purging a queue, and its internal one.
    pub(super) fn seal(&mut self, queue: Queue) {
        if !self.queues.states[queue.index as usize].sealed {
            self.forget_recovery(queue.index);
        }
        let state = &mut self.queues.states[queue.index as usize];
        state.sealed = true;
        state.twin.inspect(|&twin| self.seal(twin));
    }
}
