//! Requests: one or two of the engine's, and what MPI adds to them.

mod completion;
mod generalized;

use std::ffi::c_int;
use std::sync::Arc;

use pml::raw::Request;

use self::generalized::Callbacks;
use crate::abi::*;
use crate::arguments::{Array, Ref, Statuses};
use crate::datatype::Described;
use crate::errhandler::HandlerOwner;
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::fast_path;
use crate::instance::instance;
use crate::state::state;

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    /// The first gives the status. Only a sendrecv has a second, which is its send.
    parts: [Request; 2],
    pub(crate) handler_owner: HandlerOwner,
    /// The queue's rank of the first of the ranks that it may receive from.
    first_source: u32,
    persistent: bool,
    callbacks: Option<Callbacks>,
}

pub(crate) struct Entry {
    pub(crate) operation: Operation,
    /// What the fabric needs until the parts have finished.
    data: [Option<Described>; 2],
}

/// What a wait or a test finds.
#[derive(Clone, Copy, PartialEq)]
enum RequestState {
    Inactive,
    Pending(Request),
    Finished,
}

/// Whether a finished request is completed, or only looked at.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Complete,
    Peek,
}

impl Entry {
    pub(crate) fn new(
        request: Request,
        data: Option<Described>,
        handler_owner: HandlerOwner,
        first_source: u32,
    ) -> Self {
        let parts = [request, Request::NULL];
        let operation = Operation { parts, handler_owner, first_source, persistent: false, callbacks: None };
        Self { operation, data: [data, None] }
    }

    pub(crate) fn persistent(mut self) -> Self {
        self.operation.persistent = true;
        self
    }

    /// One request that is this receive and that send.
    pub(crate) fn with(mut self, mut send: Self) -> Self {
        (self.operation.parts[1], self.data[1]) = (send.operation.parts[0], send.data[0].take());
        self
    }

    pub(crate) fn publish(self, handle: Ref<Handle>) -> Result<()> {
        handle.set(state(|state| state.requests.insert(self)))
    }

    /// For a blocking call.
    pub(crate) fn wait(self, status: Statuses) -> Result<()> {
        self.operation.write_result(status, Access::Complete)
    }

    /// Cancels it and waits it out, for a call that has failed already.
    pub(crate) fn cancel_and_wait(self) {
        let _ = self.operation.cancel();
        let _ = self.wait(Statuses::IGNORED);
    }

    /// Its parts go on, and the engine keeps what they need.
    pub(crate) fn free(self) -> Result<()> {
        let data = Arc::new(self.data);
        Ok(instance()?.engine(|engine| {
            self.operation.parts().try_for_each(|part| engine.free_with(part, data.clone()))
        })?)
    }
}

impl Operation {
    fn named(handle: Handle) -> Result<Self> {
        match fast_path::request(handle) {
            Some(request) => Ok(Entry::new(request, None, fast_path::handler_owner(request), 0).operation),
            None if handle == REQUEST_NULL => {
                Ok(Entry::new(Request::NULL, None, HandlerOwner::default(), 0).persistent().operation)
            }
            None => state(|state| state.requests.get(handle).map(|entry| entry.operation)),
        }
    }

    /// The part of a request that a wait for it must look at next.
    #[inline]
    fn deciding_part(handle: Handle) -> Result<Request> {
        match fast_path::request(handle) {
            Some(request) => Ok(request),
            None if handle == REQUEST_NULL => Ok(Request::NULL),
            None => match Self::named(handle)? {
                Self { parts: [only, Request::NULL], .. } => Ok(only),
                both => Ok(if let RequestState::Pending(part) = both.request_state()? {
                    part
                } else {
                    both.parts[0]
                }),
            },
        }
    }

    /// For the calls that take no null request.
    fn live(handle: Handle) -> Result<Self> {
        ensure!(handle != REQUEST_NULL, ERR_REQUEST, "the request is the null handle");
        Self::named(handle)
    }

    fn parts(&self) -> impl Iterator<Item = Request> {
        self.parts.into_iter().filter(|&part| part != Request::NULL)
    }

    /// It makes no progress.
    fn request_state(&self) -> Result<RequestState> {
        Ok(instance()?.engine(|engine| match engine.is_active(self.parts[0]) {
            true => self
                .parts()
                .find(|&part| engine.peek(part).is_none())
                .map_or(RequestState::Finished, RequestState::Pending),
            false => RequestState::Inactive,
        }))
    }

    /// Gives its status and its error. Completing waits for it; peeking needs it finished.
    fn write_result(&self, status: Statuses, access: Access) -> Result<()> {
        let instance = instance()?;
        if self.persistent && self.request_state()? == RequestState::Inactive {
            status.update(|status| *status = Status::EMPTY);
            return Ok(());
        }
        let result = |part: Request| match access {
            Access::Complete => instance.wait(part),
            Access::Peek => instance.engine(|engine| engine.peek(part)).expect("it has finished"),
        };
        let first = result(self.parts[0]);
        let second = self.parts().nth(1).map(result).transpose();
        match self.callbacks {
            Some(callbacks) => first.map_err(Into::into).and_then(|_| callbacks.write_result(status, access)),
            None => status.write_result(first, self.first_source).and_then(|()| Ok(second.map(drop)?)),
        }
        .map_err(|failure| failure.handled_by(self.handler_owner))
    }

    fn cancel(&self) -> Result<()> {
        self.handled_by(instance()?.engine(|engine| self.parts().try_for_each(|part| engine.cancel(part))))
    }

    fn handled_by(&self, result: pml::Result<()>) -> Result<()> {
        result.map_err(|error| Box::<crate::failure::Failure>::from(error).handled_by(self.handler_owner))
    }
}

/// Writes a request's status. Unless it is persistent, completing it frees it.
fn complete_or_peek(handle: &mut Handle, status: Statuses, access: Access) -> Result<()> {
    if access == Access::Complete
        && let Some(result) = fast_path::complete(handle, status)
    {
        return result;
    }
    let operation = Operation::named(*handle)?;
    let result = operation.write_result(status, access);
    if access == Access::Complete && !operation.persistent {
        state(|state| state.requests.remove(std::mem::replace(handle, REQUEST_NULL)))?;
    }
    result
}

fn start(handles: &[Handle]) -> Result<()> {
    handles.iter().try_for_each(|&handle| {
        let operation = Operation::live(handle)?;
        if !operation.persistent {
            return Err(
                failure!(ERR_REQUEST, "the request is not persistent").handled_by(operation.handler_owner)
            );
        }
        operation.handled_by(instance()?.engine(|engine| engine.start(operation.parts[0])))
    })
}

export! {
    fn Start(request: Ref<Handle>) {
        start(&[request.get()])
    }

    fn Startall(count: c_int, requests: Array<Handle>) {
        start(requests.read(count)?)
    }

    fn Cancel(request: Ref<Handle>) {
        let operation = Operation::live(request.get())?;
        if let Some(callbacks) = operation.callbacks {
            return callbacks.cancel(operation.request_state()? == RequestState::Finished);
        }
        operation.cancel()
    }

    fn Request_free(request: Ref<Handle>) {
        let (handle, operation) = (request.get(), Operation::live(request.get())?);
        match fast_path::request(handle) {
            Some(part) => instance()?.engine(|engine| engine.free(part))?,
            None if operation.callbacks.is_some() => generalized::free(handle)?,
            None => state(|state| state.requests.remove(handle))?.free()?,
        }
        request.set(REQUEST_NULL)
    }
}
