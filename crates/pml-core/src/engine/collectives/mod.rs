//! Collectives: one executor for the schedules of `pml-collectives`.
//!
//! # A run's states
//!
//! ```text
//!   planned ──start──▶ advancing ──its last step──▶ over ──▶ free, or planned again if it is persistent
//!                       │     ▲
//!     a step must wait  ▼     │  the deferred work is done
//!                    parked ─▶ ready
//! ```
//!
//! # Who may touch what
//!
//! A run sends and receives as a program does, on its communicator's internal queue and under a tag of its own. So it
//! takes the fast path, is flow-controlled, and fails when any member dies. Nobody else has those requests' handles.
//! A parked run is the [`Owner`](super::requests::Owner) of the one that it waits for, whose completion makes it ready.
//!
//! The program's request is one that no backend knows. It holds the communicator open, and the run finishes it.
//!
//! # Why that is sound
//!
//! A run is over only when all that it has started has finished, so its memory is then nobody's. It advances in one
//! place at a time: it is parked only on leaving, and ready runs wait until no deferred work is left, even further up
//! the stack. An engine that ends fails the program's request like any other, and no run advances again.

mod call;
mod executor;
mod failed;
mod planning;
mod run;
mod table;

pub use self::call::Collective;
use self::call::refuse;
use self::planning::{Among, Form};
use self::run::Run;
pub(super) use self::table::{Collectives, RunId};
use crate::backend::{Backend, Buffer};
use crate::data::Reduction;
use crate::engine::point_to_point::persistent::PersistentOp;
use crate::engine::{Awaited, Driver, Engine, Queue, Request};
use crate::slots::{Kind, State};
use crate::{Error, Rank, Result, Status, Tag};

/// On an internal queue, each [`Form`] of collective takes this many tags in rotation. Then come those of partitioned
/// sends, and the upper half is the embedder's.
const TAGS: u32 = 1 << 21;
pub(super) const PARTITIONED_TAGS: std::ops::Range<u32> = 3 * TAGS..4 * TAGS;
pub(crate) const EMBEDDERS_TAGS: Tag = Tag(4 * TAGS);

impl<B: Backend> Engine<B> {
    /// Plays this rank's part in a collective of all the queue's ranks, which must start theirs in the same order and the same form.
    /// That uses a second context that goes with the queue's, and which no receive of the program's can see.
    ///
    /// If the arguments are bad, nothing has happened. A rank that gets a message of another length than it expects plays
    /// on to the end, and then fails as [`Error::Mismatch`].
    ///
    /// # Safety
    ///
    /// Throughout the call, `data` must be readable and unchanged, and `buffer` initialised, writable and otherwise unused.
    #[inline(always)]
    pub unsafe fn collective(
        &mut self,
        queue: Queue,
        what: &Collective,
        data: Option<Buffer>,
        buffer: Buffer,
    ) -> Result<()> {
        // SAFETY: it has finished before this returns.
        match unsafe { self.start_blocking_collective(queue, what, (data, buffer), || true) }? {
            Some(request) => self.finish_blocking(request).map(drop),
            None => Ok(()),
        }
    }

    /// Starts a [`collective`](Self::collective), which then advances in every call that makes progress. Several may be
    /// under way on one queue. Cancelling its request leaves it half done, so the other ranks may never finish theirs.
    ///
    /// # Safety
    ///
    /// As for `collective`, until it has finished, even if it is freed.
    pub unsafe fn icollective(
        &mut self,
        queue: Queue,
        what: &Collective,
        data: Option<Buffer>,
        buffer: Buffer,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let id = unsafe { self.plan(queue, Among::All(Form::NonBlocking), what, (data, buffer)) }?;
        Ok(self.launch(queue, id, false))
    }

    /// The same among some of the queue's ranks, such as one group of an intercommunicator. The ranks in `what` are then
    /// places in `members`. `tag` is one of those that [`collective_queue`](crate::Comm::collective_queue) leaves to the
    /// embedder, and nothing else may be under way with it among these ranks.
    ///
    /// # Safety
    ///
    /// As for [`icollective`](Self::icollective).
    pub unsafe fn icollective_among(
        &mut self,
        queue: Queue,
        members: &[Rank],
        tag: Tag,
        what: &Collective,
        data: Option<Buffer>,
        buffer: Buffer,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let id = unsafe { self.plan(queue, Among::Some(members, tag), what, (data, buffer)) }?;
        Ok(self.launch(queue, id, false))
    }

    /// Makes an inactive persistent collective. The ranks must make theirs in the same order, and may start them in any.
    ///
    /// # Safety
    ///
    /// As for [`icollective`](Self::icollective), from each start.
    pub unsafe fn collective_init(
        &mut self,
        queue: Queue,
        what: &Collective,
        data: Option<Buffer>,
        buffer: Buffer,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let id = unsafe { self.plan(queue, Among::All(Form::Persistent), what, (data, buffer)) }?;
        let request = self.make_persistent(Kind::Collective, queue, PersistentOp::Collective(id));
        self.slots.requests.slot(request.token()).capacity = usize::MAX;
        Ok(request)
    }

    /// Starts a persistent collective on buffers that may have moved.
    ///
    /// # Safety
    ///
    /// As for [`icollective`](Self::icollective).
    pub(crate) unsafe fn restart_collective(
        &mut self,
        request: Request,
        (data, buffer): (Option<Buffer>, Buffer),
    ) -> Result<()> {
        self.check_startable(request)?;
        if let PersistentOp::Collective(id) = self.persistent[request.index()] {
            if self.collectives[id].lengths() != [data.unwrap_or(buffer).len(), buffer.len()] {
                return Err(*refuse("the buffers of a persistent one must keep their lengths".into()));
            }
            // SAFETY: the caller's promise.
            unsafe { self.collectives[id].bind(data, buffer) }?;
        }
        self.start(request)
    }

    /// Starts a collective, and makes a request only if it does not finish within a wait's first polls. It polls only
    /// while it `may`.
    ///
    /// # Safety
    ///
    /// As for [`icollective`](Self::icollective).
    #[inline(always)]
    pub(crate) unsafe fn start_blocking_collective(
        &mut self,
        queue: Queue,
        what: &Collective,
        memory: (Option<Buffer>, Buffer),
        may: impl Fn() -> bool,
    ) -> Result<Option<Request>, Box<Error>> {
        // SAFETY: the caller's promise.
        let id = unsafe { self.plan(queue, Among::All(Form::Blocking), what, memory) }?;
        while let Some(awaited) = self.advance(id) {
            match self.wait_fast(awaited, &may) {
                Some(status) => self.note_result(id, Ok(status)),
                None if self.ended.is_some() => {}
                None => return Ok(Some(self.launch(queue, id, true))),
            }
        }
        self.alive()?;
        let result =
            if self.collectives[id].has_failed() { self.conclude(id).map(|_| None) } else { Ok(None) };
        self.collectives.free(id);
        result
    }

    /// Starts to agree on a context id with the queue's ranks. The id is reserved, and is the length in the status.
    pub(crate) fn start_agreement(&mut self, queue: Queue, is_blocking: bool) -> Result<Request> {
        self.queue(queue)?;
        let form = if is_blocking { Form::Blocking } else { Form::NonBlocking };
        let mut agreement = Box::new(self.begin_agreement());
        let all_max = Collective::Allreduce { with: Reduction::new(i64::max) };
        // SAFETY: the ballot has no layout, and the run keeps it.
        let planned = unsafe { self.plan(queue, Among::All(form), &all_max, (None, agreement.ballot())) };
        let id = planned.inspect_err(|_| self.contexts.release(agreement.proposal()))?;
        self.collectives[id].agreement = Some(agreement);
        Ok(self.launch(queue, id, is_blocking))
    }

    /// Gives a run its request.
    fn launch(&mut self, queue: Queue, id: RunId, is_blocking: bool) -> Request {
        self.collectives[id].is_blocking = is_blocking;
        // Its status has no length to check.
        let request = self.slots.requests.take(Kind::Collective, State::Pending, queue.index, usize::MAX);
        self.slots.requests.slot(request.token()).status = Status::EMPTY;
        self.run_for(request, id);
        request
    }

    /// Follows a persistent request's becoming pending.
    #[inline(never)]
    pub(super) fn restart(&mut self, request: Request, id: RunId) {
        let run = &mut self.collectives[id];
        run.error.clone_from(&run.lasting_error);
        if self.queues.is_revoked(run.queue.index) {
            run.error = Some(Error::Revoked.into());
        }
        (run.next, run.is_blocking) =
            (if run.error.is_some() { run.schedule.steps().len() } else { 0 }, false);
        self.run_for(request, id);
    }

    fn run_for(&mut self, request: Request, id: RunId) {
        self.collectives[id].token = Some(request.token());
        self.resume(id);
        // If it has finished, its completion handling must come before any wait.
        if !self.slots.deferred.is_empty() {
            self.poll();
        }
    }

    pub(super) fn cancel_collective(&mut self, request: Request) {
        if let Some(id) = self.collectives.find(|run| run.token == Some(request.token())) {
            self.abandon_run(id);
        }
    }

    /// Finalizing would discard the messages of their later rounds. So it waits for those that have a request, and cancels
    /// those in which another thread is blocked.
    pub(super) fn end_collectives(&mut self) {
        for id in self.collectives.ids() {
            match self.collectives[id] {
                Run { token: None, .. } => {}
                Run { is_blocking: true, .. } => self.abandon_run(id),
                Run { token: Some(token), .. } => {
                    self.block_until(Awaited::Request(self.slots.requests.handle(token)))
                }
            }
        }
    }
}
