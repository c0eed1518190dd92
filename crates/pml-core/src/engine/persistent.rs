//! Persistent requests: checked once, started many times.

use super::queues::Route;
use super::requests::{Kind, State};
use super::{Engine, Mode, Queue, Request};
use crate::backend::{Backend, Buffer, Pattern, Posted, RecvOp};
use crate::{Dest, Error, Result, Source, Status, Tag, TagFilter};

/// What each start does.
#[derive(Clone, Copy)]
pub(super) enum Plan {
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
    pub unsafe fn send_init(
        &mut self,
        queue: Queue,
        data: Buffer,
        dest: Dest,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        let route = self.queue(queue)?.route(dest, tag)?;
        let plan = route.map_or(Plan::Null(Status::EMPTY), |route| Plan::Send(data, route, mode));
        Ok(self.plan(Kind::Send, queue, plan))
    }

    /// Makes an inactive persistent receive.
    ///
    /// # Safety
    ///
    /// From each start until that receive has finished, `buffer` must be writable and otherwise
    /// unused.
    pub unsafe fn recv_init(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        source: Source,
        tag: TagFilter,
    ) -> Result<Request> {
        let pattern = self.queue(queue)?.pattern(source, tag)?;
        let plan = pattern.map_or(Plan::Null(Status::NULL), |pattern| Plan::Recv(buffer, pattern));
        Ok(self.plan(Kind::Recv, queue, plan))
    }

    fn plan(&mut self, kind: Kind, queue: Queue, plan: Plan) -> Request {
        let request = self.requests.take(kind, State::Inactive, queue.index, 0);
        self.requests.extra(request.token()).plan = Some(plan);
        request
    }

    /// Starts an inactive persistent request. On an error it stays inactive.
    pub fn start(&mut self, request: Request) -> Result<()> {
        let (plan, token) = (self.startable(request)?, request.token());
        let queue = self.requests.slot(token).queue;
        let finished = match plan {
            Plan::Send(data, route, mode) => {
                // SAFETY: whoever made the plan promised the buffer for every start.
                let posted = unsafe { self.post_any_send::<false>(queue, route, data, mode, Some(token))? };
                self.requests.slot(token).describe_send(route, data.len(), mode);
                match posted {
                    Posted::Done => self.sent_at_once(route),
                    Posted::Pending => {
                        self.requests.unfinished_sends += 1;
                        self.note_send(route.peer, route.bits, Some(token));
                    }
                }
                (posted == Posted::Done).then_some(Status::EMPTY)
            }
            Plan::Recv(buffer, pattern) => {
                self.check_source(queue, pattern)?;
                // SAFETY: as above.
                unsafe { self.receive_in_order(pattern, RecvOp { buffer, token })? };
                self.queues.traffic(queue).taken += 1;
                let account = self.requests.ledger.named(queue, pattern);
                self.requests.slot(token).describe_recv(pattern, buffer.len(), account);
                None
            }
            Plan::Null(status) => Some(status),
        };
        let slot = self.requests.slot(token);
        slot.state = State::Pending;
        if let Some(status) = finished {
            (slot.state, slot.status) = (State::Done, status);
            self.follow_up(token);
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
        if let Some(Plan::Send(old, ..) | Plan::Recv(old, _)) = &mut self.requests.extra(request.token()).plan
        {
            *old = buffer;
        }
        self.start(request)
    }

    /// Starts persistent requests in order. If one is stale or active, none is started.
    pub fn start_all(&mut self, requests: &[Request]) -> Result<()> {
        requests.iter().try_for_each(|&request| self.startable(request).map(drop))?;
        requests.iter().try_for_each(|&request| self.start(request))
    }

    #[inline]
    pub(crate) fn check_startable(&mut self, request: Request) -> Result<()> {
        self.startable(request).map(drop)
    }

    #[inline]
    fn startable(&mut self, request: Request) -> Result<Plan> {
        self.alive()?;
        let state = self.requests.state(request)?;
        let plan = (request != Request::NULL).then(|| self.requests.extra(request.token()).plan).flatten();
        match plan {
            Some(plan) if state == State::Inactive => Ok(plan),
            Some(_) => Err(Error::StillActive),
            None => Err(Error::NotPersistent),
        }
    }
}
