//! Persistent requests: checked once, started many times.

use crate::backend::{Backend, Buffer, Pattern, Posted, RecvOp};
use crate::engine::collectives::RunId;
use crate::engine::communicators::Route;
use crate::engine::{Engine, Queue, Request};
use crate::error::boxed;
use crate::slots::{Account, Kind, Slot, State};
use crate::{Dest, Error, Mode, Result, Source, Status, Tag, TagFilter};

/// What each start does.
#[derive(Clone, Copy)]
pub(in crate::engine) enum PersistentOp {
    Send(Buffer, Route, Mode),
    Recv(Buffer, Pattern, Account),
    Collective(RunId),
    /// The rest is in [its own table](crate::engine::partitioned).
    Partitioned,
    /// The null process: finishes at once, with this status.
    Null(Status),
}

impl<B: Backend> Engine<B> {
    /// Makes an inactive persistent send.
    ///
    /// # Safety
    ///
    /// From each start until that send has finished, `data` must be readable and unchanged.
    #[doc(alias = "MPI_Send_init")]
    pub unsafe fn send_init(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        let route = self.queue(queue)?.route(dest, tag)?;
        let operation =
            route.map_or(PersistentOp::Null(Status::EMPTY), |route| PersistentOp::Send(data, route, mode));
        Ok(self.make_persistent(Kind::Send, queue, operation))
    }

    /// Makes an inactive persistent receive.
    ///
    /// # Safety
    ///
    /// From each start until that receive has finished, `buffer` must be writable and otherwise
    /// unused.
    #[doc(alias = "MPI_Recv_init")]
    pub unsafe fn recv_init(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<Request> {
        let pattern = self.queue(queue)?.pattern(source, tag)?;
        let operation = pattern.map_or(PersistentOp::Null(Status::NULL), |pattern| {
            PersistentOp::Recv(buffer, pattern, self.slots.credits.named(queue.index, pattern))
        });
        Ok(self.make_persistent(Kind::Recv, queue, operation))
    }

    pub(in crate::engine) fn make_persistent(
        &mut self,
        kind: Kind,
        queue: Queue,
        operation: PersistentOp,
    ) -> Request {
        let request = self.slots.requests.take(kind, State::Inactive, queue.index, 0);
        self.slots.requests.slot(request.token()).is_persistent = true;
        *self.queues.persistent_receives(queue.index) += u32::from(kind == Kind::Recv);
        self.persistent.resize(self.persistent.len().max(request.index() + 1), operation);
        self.persistent[request.index()] = operation;
        request
    }

    /// Starts an inactive persistent request. On an error it stays inactive.
    #[inline(always)]
    #[doc(alias = "MPI_Start")]
    pub fn start(&mut self, request: Request) -> Result<()> {
        Ok(self.start_on(request, |_| {})?)
    }

    /// The same, after `change` has had the request's buffer. A new one must be as the call that made the request asks.
    #[inline(always)]
    pub(crate) fn start_on(
        &mut self,
        request: Request,
        change: impl FnOnce(&mut Buffer),
    ) -> Result<(), Box<Error>> {
        let queue = self.startable(request)?.queue;
        match self.persistent[request.index()] {
            PersistentOp::Send(ref mut data, route, mode) => {
                change(data);
                let data = *data;
                self.start_persistent_send(request, queue, data, route, mode)
            }
            PersistentOp::Recv(ref mut buffer, pattern, account) => {
                change(buffer);
                let (buffer, token) = (*buffer, request.token());
                self.check_source(queue, pattern)?;
                // SAFETY: whoever made the request promised the buffer for every start.
                unsafe { self.receive_in_order(pattern, RecvOp { buffer, token, account }) }
                    .map_err(|error| boxed(|| error))?;
                self.queues.traffic(queue).taken += 1;
                self.make_pending(request, queue).describe_recv(pattern, buffer.len(), account);
                Ok(())
            }
            PersistentOp::Collective(run) => {
                self.make_pending(request, queue);
                self.restart(request, run);
                Ok(())
            }
            PersistentOp::Partitioned => {
                self.make_pending(request, queue);
                self.start_partitioned(request);
                Ok(())
            }
            PersistentOp::Null(status) => {
                self.make_done(request, status);
                Ok(())
            }
        }
    }

    #[inline(always)]
    fn start_persistent_send(
        &mut self,
        request: Request,
        queue: u32,
        data: Buffer,
        route: Route,
        mode: Mode,
    ) -> Result<(), Box<Error>> {
        // SAFETY: whoever made the request promised the buffer for every start.
        match unsafe { self.post_any_send::<false>(queue, route, data, mode, Some(request.token()))? } {
            Posted::Done => {
                self.after_immediate_send(route);
                self.make_done(request, Status::EMPTY);
            }
            Posted::Pending => {
                self.make_pending(request, queue).describe_send(route.bits, route.account, data.len(), mode);
                self.slots.requests.pending_sends += 1;
                self.note_send(route.peer, route.bits, Some(request));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn make_pending(&mut self, request: Request, queue: u32) -> &mut Slot {
        self.slots.requests.add_reference(queue);
        let slot = self.slots.requests.slot(request.token());
        slot.state = State::Pending;
        slot
    }

    #[inline(always)]
    fn make_done(&mut self, request: Request, status: Status) {
        self.slots.requests.changes += 1;
        let slot = self.slots.requests.slot(request.token());
        (slot.state, slot.status) = (State::Done, status);
        if slot.has_extra {
            self.notify_owner(request.token());
        }
    }

    /// Starts persistent requests in order. If one is stale or active, none is started.
    #[doc(alias = "MPI_Startall")]
    pub fn start_all(&mut self, requests: &[Request]) -> Result<()> {
        requests.iter().try_for_each(|&request| self.check_startable(request))?;
        requests.iter().try_for_each(|&request| self.start(request))
    }

    #[inline]
    pub(crate) fn check_startable(&mut self, request: Request) -> Result<()> {
        Ok(self.startable(request).map(drop)?)
    }

    /// Only a persistent request that the program has is ever inactive.
    #[inline(always)]
    fn startable(&mut self, request: Request) -> Result<Slot, Box<Error>> {
        match self.slots.requests.in_state(request, State::Inactive) {
            Some(slot) if self.ended.is_none() => Ok(*slot),
            _ => Err(self.why_not_startable(request)),
        }
    }

    #[cold]
    fn why_not_startable(&self, request: Request) -> Box<Error> {
        Box::new(
            match (self.alive().and_then(|()| self.request_state(request)), self.slots.requests.live(request))
            {
                (Err(error), _) => error,
                (Ok(_), Some(Slot { is_persistent: true, .. })) => Error::StillActive,
                (Ok(_), _) => Error::NotPersistent,
            },
        )
    }
}
