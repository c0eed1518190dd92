//! The work that events leave behind. The short path pays one flag's test for all of it.

use pml_core::backend::{Events, Token};
use pml_core::{Error, Result};
use portals4::{Process, Provider};

use crate::Portals4;
use crate::credits::Need;
use crate::link::Standing;
use crate::wire::SendId;

/// A receiver that is still taking messages frees credits by itself, and slows its senders to its
/// own pace. It drains only when a turn brings it nothing, or after this many turns.
const PATIENCE: u32 = 1024;

#[derive(Default)]
pub(crate) struct Chores {
    pub(crate) due: bool,
    /// Whether messages came in since `progress`, which a waiter should see before it sleeps.
    pub(crate) stirred: bool,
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
    /// Has the next round of chores look at a link.
    #[inline(never)]
    pub(crate) fn attend_to(&mut self, process: Process) {
        if !std::mem::replace(&mut self.link(process).listed, true) {
            self.chores.links.push(process);
        }
        self.chores.due = true;
    }

    /// Does every chore that can be done, reports what has finished, and says whether anything had.
    #[inline(never)]
    pub(crate) fn do_chores(&mut self, mut events: Events<'_>, delivered: bool) -> Result<bool> {
        if let Some(failure) = self.chores.failure.take() {
            return Err(failure);
        }
        self.chores.stirred = false;
        if self.must_drain(delivered || !self.finished.is_empty()) {
            let withdrawals = std::mem::take(&mut self.chores.withdrawals);
            self.drain()?;
            self.answer_withdrawals(withdrawals);
            for process in &self.chores.links {
                let need = &mut self.links[process.index()].debt.need;
                if *need == Need::Starved {
                    *need = Need::Drained;
                }
            }
        }
        self.send_what_can_leave()?;
        self.unlink_closing_regions()?;
        self.finish_disconnects();

        let finished = !(self.finished.is_empty() && self.arrivals.inbox.is_empty());
        for process in self.chores.unreachable.drain(..) {
            self.links[process.index()].peer.inspect(|&peer| events.died(peer));
        }
        self.arrivals.inbox.drain(..).for_each(|message| events.active(&message));
        for (token, outcome) in self.finished.drain(..) {
            events.finish(token, outcome);
        }
        let Chores { links, withdrawals, disconnects, .. } = &self.chores;
        let noted = !(links.is_empty() && withdrawals.is_empty() && disconnects.is_empty());
        self.chores.due = noted
            || self.regions.are_closing()
            || self.sends.has_chores()
            || !self.backlog.receives.is_empty();
        Ok(finished)
    }

    fn must_drain(&mut self, delivered: bool) -> bool {
        if !self.backlog.receives.is_empty() || !self.chores.withdrawals.is_empty() {
            return true;
        }
        let starved =
            self.chores.links.iter().any(|process| self.links[process.index()].debt.need != Need::None);
        self.chores.put_off = if starved && delivered { (self.chores.put_off + 1) % PATIENCE } else { 0 };
        starved && self.chores.put_off == 0
    }

    /// Follows the queueing of an operation, which is now the backend's.
    pub(crate) fn start_what_is_queued(&mut self, target: Process) {
        self.attend_to(target);
        let started = self.send_what_can_leave();
        self.note_failure(started);
    }

    /// Leaves a failure for `progress` to report.
    pub(crate) fn note_failure(&mut self, result: Result<()>) {
        if let Err(error) = result {
            (self.chores.failure, self.chores.due) = (Some(error), true);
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
            while let Some(&process) = self.chores.links.get(index) {
                if self.serve(process)? {
                    self.links[process.index()].listed = false;
                    self.chores.links.swap_remove(index);
                } else {
                    index += 1;
                }
            }
            // The first in line gets the window, so the line moves.
            if self.chores.links.len() > 1 {
                self.chores.links.rotate_left(1);
            }
            if !self.handle_all()? {
                return Ok(());
            }
        }
    }

    /// Says whether the link needs no more attention.
    fn serve(&mut self, process: Process) -> Result<bool> {
        match self.links[process.index()].standing {
            Standing::Stranger => return Ok(true),
            Standing::Dead => return Ok(self.clear_dead_link(process)),
            Standing::Peer | Standing::Removed => {}
        }
        // Answers come first: they release the other side, whatever holds up our own sends.
        self.send_controls(process)?;
        self.issue_gets(process)?;
        self.launch_sends(process)?;
        self.issue_transfers(process)?;
        self.send_controls(process)?;
        let link = &self.links[process.index()];
        let indebted = link.standing == Standing::Peer
            && (link.debt.need != Need::None
                || link.debt.messages > self.worth_a_put
                || link.debt.actives > self.sizing.actives_worth_a_put
                || self.owes_a_put(process));
        Ok(link.has_empty_queues() && !indebted)
    }

    /// Whether there is work that no event will announce.
    pub(crate) fn has_urgent_chores(&self) -> bool {
        let ready = |&process: &Process| {
            let link = &self.links[process.index()];
            let answer = !link.controls.is_empty() && link.purse.controls > 0;
            let may_put = link.standing == Standing::Peer && self.has_window(process);
            link.debt.need == Need::Starved
                || (may_put && (answer || self.owes_a_put(process)))
                || (link.standing == Standing::Dead && link.in_flight == 0)
        };
        self.chores.links.iter().any(ready)
            || !self.finished.is_empty()
            || self.chores.failure.is_some()
            || !self.chores.unreachable.is_empty()
            || !self.chores.withdrawals.is_empty()
            || self.overflow.any_emptied()
            || self.arrivals.blocks.any_emptied()
            || !self.arrivals.inbox.is_empty()
    }
}
