//! Persistent requests: checked once, started many times.

use crate::backend::{Backend, Buffer, Pattern, Posted, RecvOp};
use crate::engine::communicators::Route;
use crate::engine::{Engine, Queue, Request};
use crate::slots::{Kind, State};
use crate::{Dest, Error, Mode, Result, Source, Status, Tag, TagFilter};

/// What each start does.
#[derive(Clone, Copy)]
pub(in crate::engine) enum PersistentOp {
    Send(Buffer, Route, Mode),
    Recv(Buffer, Pattern),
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
        let operation =
            pattern.map_or(PersistentOp::Null(Status::NULL), |pattern| PersistentOp::Recv(buffer, pattern));
        Ok(self.make_persistent(Kind::Recv, queue, operation))
    }

    fn make_persistent(&mut self, kind: Kind, queue: Queue, operation: PersistentOp) -> Request {
        let request = self.slots.requests.take(kind, State::Inactive, queue.index, 0);
        self.extra(request.token()).persistent = Some(operation);
        request
    }

    /// Starts an inactive persistent request. On an error it stays inactive.
    #[doc(alias = "MPI_Start")]
    pub fn start(&mut self, request: Request) -> Result<()> {
        let (operation, token) = (self.startable(request)?, request.token());
        let queue = self.slots.requests.slot(token).queue;
        let finished = match operation {
            PersistentOp::Send(data, route, mode) => {
                // SAFETY: whoever made the operation promised the buffer for every start.
                let posted = unsafe { self.post_any_send::<false>(queue, route, data, mode, Some(token))? };
                self.slots.requests.slot(token).describe_send(route.bits, route.account, data.len(), mode);
                match posted {
                    Posted::Done => self.after_immediate_send(route),
                    Posted::Pending => {
                        self.slots.requests.pending_sends += 1;
                        self.note_send(route.peer, route.bits, Some(token));
                    }
                }
                (posted == Posted::Done).then_some(Status::EMPTY)
            }
            PersistentOp::Recv(buffer, pattern) => {
                self.check_source(queue, pattern)?;
                // SAFETY: as above.
                unsafe { self.receive_in_order(pattern, RecvOp { buffer, token })? };
                self.queues.traffic(queue).taken += 1;
                let account = self.slots.credits.named(queue, pattern);
                self.slots.requests.slot(token).describe_recv(pattern, buffer.len(), account);
                None
            }
            PersistentOp::Null(status) => Some(status),
        };
        let slot = self.slots.requests.slot(token);
        slot.state = State::Pending;
        if let Some(status) = finished {
            (slot.state, slot.status) = (State::Done, status);
            self.notify_owner(token);
        }
        Ok(())
    }

    /// Gives an inactive persistent request another buffer, and starts it.
    ///
    /// # Safety
    ///
    /// As for the call that made the request.
    #[inline]
    pub(crate) unsafe fn start_on(&mut self, request: Request, buffer: Buffer) -> Result<()> {
        self.startable(request)?;
        if let Some(PersistentOp::Send(old, ..) | PersistentOp::Recv(old, _)) =
            &mut self.extra(request.token()).persistent
        {
            *old = buffer;
        }
        self.start(request)
    }

    /// Starts persistent requests in order. If one is stale or active, none is started.
    #[doc(alias = "MPI_Startall")]
    pub fn start_all(&mut self, requests: &[Request]) -> Result<()> {
        requests.iter().try_for_each(|&request| self.startable(request).map(drop))?;
        requests.iter().try_for_each(|&request| self.start(request))
    }

    #[inline]
    pub(crate) fn check_startable(&mut self, request: Request) -> Result<()> {
        self.startable(request).map(drop)
    }

    #[inline]
    fn startable(&mut self, request: Request) -> Result<PersistentOp> {
        self.alive()?;
        let state = self.request_state(request)?;
        let operation = (request != Request::NULL).then(|| self.extra(request.token()).persistent).flatten();
        match operation {
            Some(operation) if state == State::Inactive => Ok(operation),
            Some(_) => Err(Error::StillActive),
            None => Err(Error::NotPersistent),
        }
    }
}
