//! Which of a communicator's members have died, and which of those deaths the program has acknowledged.

#![forbid(unsafe_code)]

use crate::backend::Backend;
use crate::engine::communicators::Trouble;
use crate::engine::{Engine, Queue};
use crate::slots::{Account, Kind, State};
use crate::{Rank, Result};

impl<B: Backend> Engine<B> {
    /// The queue's ranks that are known to have died, in the order in which that was noticed.
    #[doc(alias = "MPIX_Comm_get_failed")]
    pub fn dead_ranks(&mut self, queue: Queue) -> Result<Vec<Rank>> {
        // An agreement may just have told of some.
        self.run_timers();
        self.queue(queue)?;
        Ok(self.failed_in(queue.index).collect())
    }

    pub(super) fn failed_in(&self, queue: u32) -> impl Iterator<Item = Rank> {
        self.failures.dead.iter().filter_map(move |&peer| self.queues.rank_of(queue, peer))
    }

    /// Acknowledges the first `most` of the [`dead_ranks`](Self::dead_ranks), and says how many now are.
    ///
    /// From the first call on, even with none, a death that has yet to be acknowledged fails the queue's receives and probes from any
    /// source, since their message might have been the dead rank's.
    #[doc(alias("MPIX_Comm_ack_failed", "MPIX_Comm_failure_ack"))]
    pub fn acknowledge_failures(&mut self, queue: Queue, most: usize) -> Result<usize> {
        let count = self.dead_ranks(queue)?.len().min(most);
        let acknowledged = self.recovery.acknowledged.entry(queue.index).or_default();
        *acknowledged = count.max(*acknowledged);
        let acknowledged = *acknowledged;
        self.interrupt_wildcards().map(|()| acknowledged)
    }

    /// Whether its wildcards are to hear of every death.
    pub(in crate::engine) fn reports_to_wildcards(&self, queue: u32) -> bool {
        self.recovery.acknowledged.contains_key(&queue)
    }

    /// The death that fails a queue's wildcards.
    pub(in crate::engine) fn unacknowledged(&self, queue: u32) -> Option<Rank> {
        self.recovery.acknowledged.get(&queue).and_then(|&count| self.failed_in(queue).nth(count))
    }

    /// Follows a death or an acknowledgement.
    pub(super) fn interrupt_wildcards(&mut self) -> Result<()> {
        for queue in
            Vec::from_iter(self.recovery.acknowledged.keys().copied().filter(|_| self.failures.any()))
        {
            let dead = self.unacknowledged(queue);
            self.queues.set_trouble(queue, dead.map_or(Trouble::None, |_| Trouble::Unacknowledged));
            let is_wildcard = |slot: &crate::slots::Slot| {
                (slot.state, slot.kind, slot.queue, slot.account)
                    == (State::Pending, Kind::Recv, queue, Account::NONE)
            };
            for request in dead.map(|_| self.slots.requests.select(is_wildcard)).unwrap_or_default() {
                self.extra(request.token()).interrupted_by = dead;
                self.backend.cancel_recv(request.token())?;
            }
        }
        if self.self_sends.set_aside().next().is_none() {
            self.queues.enable_fast_paths(&self.peers);
        }
        Ok(())
    }
}
