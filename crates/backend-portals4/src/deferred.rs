//! Deferred work: what events leave behind. The fast path pays one flag's test for all of it.

#![forbid(unsafe_code)]

use pml_core::backend::{Events, Token};
use pml_core::{Error, Result};
use portals4::{Process, Provider};

use crate::Portals4;
use crate::credits::Need;
use crate::link::LinkState;
use crate::wire::SendId;

/// A receiver that is still taking messages frees credits by itself, and slows its senders to its
/// own pace. It drains only when a turn brings it nothing, or after this many turns.
const LONGEST_DRAIN_DELAY: u32 = 1024;

#[derive(Default)]
pub(crate) struct Deferred {
    pub(crate) due: bool,
    /// Whether messages came in since `progress`, which a waiter should see before it sleeps.
    pub(crate) has_new_messages: bool,
    /// The links that have something to send, or a peer that is starved.
    links: Vec<Process>,
    /// The messages that their senders want back: sender, id and match bits.
    pub(crate) withdrawals: Vec<(Process, SendId, u64)>,
    pub(crate) disconnects: Vec<(Token, Vec<Process>)>,
    /// The processes that a put or a get could not be delivered to.
    pub(crate) unreachable: Vec<Process>,
    /// Turns for which a drain has been put off.
    put_off: u32,
    /// What went wrong in a call that could not say so.
    pub(crate) failure: Option<Error>,
}

impl<P: Provider> Portals4<P> {
    /// Has the next round of deferred work look at a link.
    #[inline(never)]
    pub(crate) fn schedule_link(&mut self, process: Process) {
        if !std::mem::replace(&mut self.link(process).is_scheduled, true) {
            self.deferred.links.push(process);
        }
        self.deferred.due = true;
    }

    /// Does all the deferred work that can be done, reports what has finished, and says whether anything had.
    #[inline(never)]
    pub(crate) fn run_deferred(&mut self, mut events: Events<'_>, delivered: bool) -> Result<bool> {
        if let Some(failure) = self.deferred.failure.take() {
            return Err(failure);
        }
        self.deferred.has_new_messages = false;
        if self.must_drain(delivered || !self.finished.is_empty()) {
            let withdrawals = std::mem::take(&mut self.deferred.withdrawals);
            self.drain()?;
            self.answer_withdrawals(withdrawals);
            for process in &self.deferred.links {
                let need = &mut self.links[process.index()].owed.need;
                if *need == Need::Starved {
                    *need = Need::Drained;
                }
            }
        }
        self.send_what_can_leave()?;
        self.unlink_closing_regions()?;
        self.finish_disconnects();

        let finished = !(self.finished.is_empty() && self.arrivals.inbox.is_empty());
        for process in self.deferred.unreachable.drain(..) {
            self.links[process.index()].peer.inspect(|&peer| events.died(peer));
        }
        self.arrivals.inbox.drain(..).for_each(|message| events.active(&message));
        for (token, outcome) in self.finished.drain(..) {
            events.finish(token, outcome);
        }
        let Deferred { links, withdrawals, disconnects, .. } = &self.deferred;
        let noted = !(links.is_empty() && withdrawals.is_empty() && disconnects.is_empty());
        self.deferred.due = noted
            || self.regions.are_closing()
            || self.sends.has_deferred()
            || !self.backlog.receives.is_empty();
        Ok(finished)
    }

    fn must_drain(&mut self, delivered: bool) -> bool {
        if !self.backlog.receives.is_empty() || !self.deferred.withdrawals.is_empty() {
            return true;
        }
        let starved =
            self.deferred.links.iter().any(|process| self.links[process.index()].owed.need != Need::None);
        self.deferred.put_off =
            if starved && delivered { (self.deferred.put_off + 1) % LONGEST_DRAIN_DELAY } else { 0 };
        starved && self.deferred.put_off == 0
    }

    /// Follows the queueing of an operation, which is now the backend's.
    pub(crate) fn start_what_is_queued(&mut self, target: Process) {
        self.schedule_link(target);
        let started = self.send_what_can_leave();
        self.note_failure(started);
    }

    /// Leaves a failure for `progress` to report.
    pub(crate) fn note_failure(&mut self, result: Result<()>) {
        if let Err(error) = result {
            (self.deferred.failure, self.deferred.due) = (Some(error), true);
        }
    }

    /// Starts every append, put and get that can start, including those that others' events allow.
    pub(crate) fn send_what_can_leave(&mut self) -> Result<()> {
        loop {
            self.link_emptied_blocks()?;
            self.link_active_blocks()?;
            self.unlink_spent_exposures()?;
            self.expose_asked_chunks()?;
            let mut index = 0;
            while let Some(&process) = self.deferred.links.get(index) {
                if self.serve(process)? {
                    self.links[process.index()].is_scheduled = false;
                    self.deferred.links.swap_remove(index);
                } else {
                    index += 1;
                }
            }
            // The first in line gets the window, so the line moves.
            if self.deferred.links.len() > 1 {
                self.deferred.links.rotate_left(1);
            }
            if !self.handle_all()? {
                return Ok(());
            }
        }
    }

    /// Says whether the link needs no more attention.
    fn serve(&mut self, process: Process) -> Result<bool> {
        match self.links[process.index()].state {
            LinkState::Unknown => return Ok(true),
            LinkState::Dead => return Ok(self.clear_dead_link(process)),
            LinkState::Peer | LinkState::Removed => {}
        }
        // Answers come first: they release the other side, whatever holds up our own sends.
        self.send_controls(process)?;
        self.issue_gets(process)?;
        self.launch_sends(process)?;
        self.issue_transfers(process)?;
        self.send_controls(process)?;
        let link = &self.links[process.index()];
        let owes_credits = link.state == LinkState::Peer
            && (link.owed.need != Need::None
                || link.owed.messages > self.worth_a_put
                || link.owed.actives > self.sizing.actives_worth_a_put
                || self.owes_a_put(process));
        Ok(link.has_empty_queues() && !owes_credits)
    }

    /// Whether there is work that no event will announce.
    pub(crate) fn has_urgent_work(&self) -> bool {
        let ready = |&process: &Process| {
            let link = &self.links[process.index()];
            let answer = !link.controls.is_empty() && link.send_credits.controls > 0;
            let may_put = link.state == LinkState::Peer && self.has_window(process);
            link.owed.need == Need::Starved
                || (may_put && (answer || self.owes_a_put(process)))
                || (link.state == LinkState::Dead && link.in_flight == 0)
        };
        self.deferred.links.iter().any(ready)
            || !self.finished.is_empty()
            || self.deferred.failure.is_some()
            || !self.deferred.unreachable.is_empty()
            || !self.deferred.withdrawals.is_empty()
            || self.overflow.any_emptied()
            || self.arrivals.blocks.any_emptied()
            || !self.arrivals.inbox.is_empty()
    }
}
