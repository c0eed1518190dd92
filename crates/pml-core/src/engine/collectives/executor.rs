//! Taking a schedule's steps.

use pml_collectives::Step;

use super::RunId;
use super::run::Started;
use crate::backend::{Backend, Outcome};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::unwind::on_panic;
use crate::{Error, Mode, Result, Status};

impl<B: Backend> Engine<B> {
    /// Takes steps until one has to wait, and gives the request that it waits for. `None` if the run is over.
    #[inline(never)]
    pub(super) fn advance(&mut self, id: RunId) -> Option<Request> {
        while self.ended.is_none() {
            let run = &mut self.collectives[id];
            let Some(step) = run.schedule.steps().get(run.next).filter(|step| !matches!(step, Step::Wait))
            else {
                if let Some(&Started { request, .. }) = run.started.last() {
                    match self.try_complete(request) {
                        Some(result) => self.note_result(id, result),
                        None => return Some(request),
                    }
                } else if run.next + 1 < run.schedule.steps().len() {
                    run.next += 1;
                } else if run.agreement.is_none() || !self.needs_another_round(id) {
                    break;
                }
                continue;
            };
            run.next += 1;
            let (queue, tag) = (run.queue, run.tag);
            // SAFETY: whoever started the run has lent its buffers until it is over, and the schedule keeps its steps
            // out of each other's memory.
            let started = unsafe {
                match *step {
                    Step::Wait => continue,
                    Step::Copy { data, into } => {
                        run.copy(data, into);
                        continue;
                    }
                    Step::Reduce { left, right, into } => {
                        let reduce = |engine: &mut Self| engine.collectives[id].reduce(left, right, into);
                        on_panic(self, reduce, |engine| engine.end(Error::Panicked));
                        continue;
                    }
                    Step::Send { dest, data } => {
                        let (data, dest) = (run.memory(data), run.member(dest));
                        // As in a sendrecv, the next thing that this run does is to wait.
                        self.start_send::<true>(queue, data, dest.into(), tag, Mode::Standard)
                            .map(|request| request.map(|request| Started { request, expected: 0 }))
                    }
                    Step::Recv { source, into } => {
                        let (buffer, source) = (run.memory(into), run.member(source));
                        self.irecv(queue, buffer, source.into(), tag.into())
                            .map(|request| Some(Started { request, expected: into.len }))
                            .map_err(Box::new)
                    }
                }
            };
            match started {
                Ok(None) => {}
                Ok(Some(started)) => self.collectives[id].started.push(started),
                Err(error) => {
                    self.collectives[id].error.get_or_insert(error);
                    self.abandon_run(id);
                }
            }
        }
        None
    }

    #[inline(always)]
    pub(super) fn note_result(&mut self, id: RunId, result: Result<Status>) {
        if !self.collectives[id].note(result) {
            self.abandon_run(id);
        }
    }

    /// Leaves out the remaining steps, and cancels those that have been started. The run is over once they have finished.
    #[cold]
    pub(super) fn abandon_run(&mut self, id: RunId) {
        let run = &mut self.collectives[id];
        run.next = run.schedule.steps().len();
        if !std::mem::replace(&mut run.is_abandoned, true) {
            for Started { request, .. } in run.started.clone() {
                // If this fails the operation finishes as usual, or with the fabric.
                let _ = self.cancel_any(request);
            }
        }
    }

    /// Takes steps for a run that has a request, and finishes that if the run is over.
    pub(in crate::engine) fn resume(&mut self, id: RunId) {
        if let Some(awaited) = self.advance(id) {
            self.extra(awaited.token()).owner = Owner::Collective(id);
        } else if let Some(token) = self.collectives[id].token.take().filter(|_| self.ended.is_none()) {
            let result = self.conclude(id);
            let status = *result.as_ref().unwrap_or(&Status::CANCELLED);
            self.slots.finish(token, result.map_or_else(Outcome::Failed, |_| Outcome::Done));
            let slot = self.slots.requests.slot(token);
            slot.status = status;
            if !slot.is_persistent {
                self.collectives.free(id);
            }
        }
    }

    /// What a run that is over comes to.
    pub(super) fn conclude(&mut self, id: RunId) -> Result<Status, Box<Error>> {
        if self.collectives[id].has_failed() {
            self.note_failure(id);
        }
        let run = &mut self.collectives[id];
        let (error, is_abandoned) = (run.error.take(), std::mem::take(&mut run.is_abandoned));
        match run.agreement.take() {
            Some(agreement) if error.is_none() && !is_abandoned => {
                Ok(Status::moved(agreement.proposal().0 as usize))
            }
            agreement => {
                agreement.inspect(|failed| self.contexts.release(failed.proposal()));
                error.map_or(Ok(if is_abandoned { Status::CANCELLED } else { Status::EMPTY }), Err)
            }
        }
    }

    /// Starts a run afresh if it is an agreement on a context id, and has not reached one.
    #[inline(never)]
    fn needs_another_round(&mut self, id: RunId) -> bool {
        let run = &mut self.collectives[id];
        let has_failed = run.has_failed();
        let Some(mut agreement) = run.agreement.take_if(|_| !has_failed) else { return false };
        let outcome = self.next_round(&mut agreement);
        let run = &mut self.collectives[id];
        run.next = 0;
        match outcome {
            // It has no proposal left to release.
            Err(error) => run.error = Some(error.into()),
            Ok(()) => run.agreement = Some(agreement),
        }
        run.error.is_none() && !run.agreement.as_ref().is_some_and(|agreement| agreement.is_reached)
    }
}
