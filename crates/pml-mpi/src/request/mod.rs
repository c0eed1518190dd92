//! Requests: one or two of the engine's, and what MPI adds to them.

mod completion;
mod generalized;
mod handle;

use std::ffi::c_int;
use std::sync::Arc;

use pml::Fabric;
use pml::raw::{Engine, Request};

use self::generalized::Callbacks;
pub(crate) use self::handle::{Lifetime, from_int, plain, to_int};
use crate::abi::*;
use crate::arguments::{Array, Ref, Statuses};
use crate::comm::{Origin, finish_duplicating};
use crate::datatype::Described;
use crate::export::export;
use crate::failure::{Failure, Result, ensure, failure};
use crate::instance;
use crate::state::{State, enter, state};

/// A request of the engine's that the program has no handle to yet.
pub(crate) struct Started {
    pub(crate) request: Request,
    pub(crate) origin: Origin,
    /// What the fabric needs until it has finished.
    pub(crate) kept: Option<Box<Described>>,
}

/// What any handle names.
#[derive(Clone, Copy)]
struct Operation {
    /// The first gives the status. Only a sendrecv has a second, which is its send.
    parts: [Request; 2],
    origin: Origin,
    lifetime: Lifetime,
    ending: Ending,
}

/// What completing a request does besides.
#[derive(Clone, Copy)]
enum Ending {
    Plain,
    Generalized(Callbacks),
    /// It opens this communicator.
    Duplicate(Handle),
    /// It raises this class.
    Failed(c_int),
}

/// A request that has data with gaps, two parts or more to its ending.
pub(crate) struct Composite {
    operation: Operation,
    kept: [Option<Box<Described>>; 2],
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

impl Started {
    /// Gives it its handle.
    #[inline(always)]
    pub(crate) fn publish(self, state: &mut State, lifetime: Lifetime) -> Handle {
        let Self { request, origin, kept } = self;
        state.origins.set(request.index(), origin);
        match kept {
            None => handle::of(request, lifetime),
            Some(kept) => state.publish_keeping(request, lifetime, kept),
        }
    }

    /// For a blocking call. Another thread may free its communicator meanwhile.
    #[inline(always)]
    pub(crate) fn wait<const ALONE: bool>(self, status: Statuses) -> Result<()> {
        let result = instance::wait::<ALONE>(self.request);
        status.write_result(result, self.origin.first).map_err(|failure| failure.handled_by(self.origin))
    }

    /// Cancels it and waits it out, for a call that has failed already.
    #[cold]
    pub(crate) fn cancel_and_wait(self) {
        let _ = instance::engine::<false, _>(|engine| Ok(engine.cancel(self.request)));
        let _ = self.wait::<false>(Statuses::IGNORED);
    }
}

impl Composite {
    /// One request that is a receive and a send.
    pub(crate) fn pair([receive, send]: [Started; 2]) -> Self {
        let operation = Operation {
            parts: [receive.request, send.request],
            ..Operation::of(receive.request, receive.origin, Lifetime::Once)
        };
        Self { operation, kept: [receive.kept, send.kept] }
    }

    pub(crate) fn duplicating(agreement: Request, origin: Origin, new: Handle) -> Self {
        let operation =
            Operation { ending: Ending::Duplicate(new), ..Operation::of(agreement, origin, Lifetime::Once) };
        Self { operation, kept: [None, None] }
    }
}

impl State {
    /// A collective or an accumulate may keep the descriptions of two buffers.
    pub(crate) fn publish_collective(
        &mut self,
        request: Request,
        origin: Origin,
        lifetime: Lifetime,
        kept: [Option<Box<Described>>; 2],
    ) -> Handle {
        match kept {
            [kept, None] | [None, kept] => Started { request, origin, kept }.publish(self, lifetime),
            kept => {
                self.requests.insert(Composite { operation: Operation::of(request, origin, lifetime), kept })
            }
        }
    }

    #[cold]
    fn publish_keeping(&mut self, request: Request, lifetime: Lifetime, kept: Box<Described>) -> Handle {
        let operation = Operation::of(request, self.origin(request), lifetime);
        self.requests.insert(Composite { operation, kept: [Some(kept), None] })
    }

    /// It is another request's once this one has been completed and the engine let go.
    #[inline(always)]
    pub(crate) fn origin(&self, request: Request) -> Origin {
        self.origins.get(request.index()).copied().unwrap_or_default()
    }

    #[inline]
    fn operation(&self, handle: Handle) -> Result<Operation> {
        match handle::plain(handle) {
            Some((request, lifetime)) => Ok(Operation::of(request, self.origin(request), lifetime)),
            None if handle == REQUEST_NULL => {
                Ok(Operation::of(Request::NULL, Origin::default(), Lifetime::Persistent))
            }
            None => self.requests.get(handle).map(|composite| composite.operation),
        }
    }

    /// For the calls that take no null request.
    fn live_operation(&self, handle: Handle) -> Result<Operation> {
        ensure!(handle != REQUEST_NULL, ERR_REQUEST, "the request is the null handle");
        self.operation(handle)
    }
}

impl Operation {
    #[inline(always)]
    fn of(request: Request, origin: Origin, lifetime: Lifetime) -> Self {
        Self { parts: [request, Request::NULL], origin, lifetime, ending: Ending::Plain }
    }

    fn parts(&self) -> impl Iterator<Item = Request> {
        self.parts.into_iter().filter(|&part| part != Request::NULL)
    }

    /// It makes no progress.
    #[inline]
    fn state(&self, engine: &mut Engine<Fabric>) -> RequestState {
        if !engine.is_active(self.parts[0]) {
            return RequestState::Inactive;
        }
        self.parts()
            .find(|&part| engine.peek(part).is_none())
            .map_or(RequestState::Finished, RequestState::Pending)
    }

    /// Gives its status and its error. Completing waits for it; peeking needs it finished.
    #[inline]
    fn write_result(&self, status: Statuses, access: Access) -> Result<()> {
        let instance = instance::instance()?;
        if let Ending::Duplicate(new) = self.ending {
            status.update(|status| *status = Status::EMPTY);
            return finish_duplicating(new).map_err(|failure| failure.handled_by(self.origin));
        }
        let result = |part: Request| match access {
            Access::Complete => instance.wait(part),
            Access::Peek => instance.engine(|engine| engine.peek(part)).expect("it has finished"),
        };
        let first = result(self.parts[0]);
        let second = self.parts().nth(1).map(result).transpose();
        match self.ending {
            Ending::Generalized(callbacks) => {
                first.map_err(Into::into).and_then(|_| callbacks.write_result(status, access))
            }
            Ending::Failed(code) => Err(failure!(code, "the operation could not start")),
            _ => status.write_result(first, self.origin.first).and_then(|()| Ok(second.map(drop)?)),
        }
        .map_err(|failure| failure.handled_by(self.origin))
    }
}

pub(crate) fn finished_request(state: &State, engine: &mut Engine<Fabric>) -> Result<Request> {
    // SAFETY: an empty buffer is never touched.
    Ok(unsafe {
        engine.isend(
            state.endpoint(COMM_SELF)?.queue,
            pml::raw::Buffer::EMPTY,
            pml::Dest::Null,
            pml::Tag(0),
            pml::Mode::Standard,
        )
    }?)
}

/// ULFM's programs hear of a death or a revocation when a request completes, and not when it starts. Any other failure is given back.
#[cold]
pub(crate) fn postponed(
    state: &mut State,
    engine: &mut Engine<Fabric>,
    comm: Handle,
    failure: Box<Failure>,
) -> Result<Handle> {
    if !(crate::comm::is_written_for_ulfm()
        && [ERR_PROC_ABORTED, crate::comm::ERR_REVOKED].contains(&failure.code))
    {
        return Err(failure);
    }
    let operation =
        Operation::of(finished_request(state, engine)?, state.endpoint(comm)?.origin, Lifetime::Once);
    let operation = Operation { ending: Ending::Failed(failure.code), ..operation };
    Ok(state.requests.insert(Composite { operation, kept: [None, None] }))
}

#[cold]
pub(crate) fn failure_of(origin: Origin, error: pml::Error) -> Box<Failure> {
    Box::<Failure>::from(error).handled_by(origin)
}

/// Completes a plain request, if that is [quick](Engine::complete_quickly). Says whether it was.
#[inline(always)]
fn complete_quickly(
    state: &State,
    engine: &mut Engine<Fabric>,
    handle: &mut Handle,
    status: Statuses,
) -> bool {
    let Some((request, lifetime)) = handle::plain(*handle) else { return false };
    let Some(found) = engine.complete_quickly(request) else { return false };
    if lifetime == Lifetime::Once {
        *handle = REQUEST_NULL;
    }
    status.fill(found, || state.origin(request).first);
    true
}

/// A plain request that is about to be completed.
#[derive(Clone, Copy)]
struct Active {
    request: Request,
    lifetime: Lifetime,
    origin: Origin,
}

impl Active {
    #[inline(always)]
    fn behind<const ALONE: bool>(handle: Handle) -> Result<Option<Self>> {
        let Some((request, lifetime)) = handle::plain(handle) else { return Ok(None) };
        enter::<ALONE, _>(|state, engine| {
            Ok(engine.is_active(request).then(|| Self { request, lifetime, origin: state.origin(request) }))
        })
    }

    #[inline(always)]
    fn end(self, handle: &mut Handle, status: Statuses, result: pml::Result<pml::Status>) -> Result<()> {
        if self.lifetime == Lifetime::Once {
            *handle = REQUEST_NULL;
        }
        status.write_result(result, self.origin.first).map_err(|failure| failure.handled_by(self.origin))
    }
}

/// Writes any request's status. Unless it is persistent, completing it frees it.
#[inline(never)]
fn complete_or_peek(handle: &mut Handle, status: Statuses, access: Access) -> Result<()> {
    let active = enter::<false, _>(|state, engine| {
        Ok(Some(state.operation(*handle)?).filter(|operation| engine.is_active(operation.parts[0])))
    })?;
    let Some(operation) = active else {
        status.update(|status| *status = Status::EMPTY);
        return Ok(());
    };
    let result = operation.write_result(status, access);
    if access == Access::Complete && operation.lifetime == Lifetime::Once {
        let completed = std::mem::replace(handle, REQUEST_NULL);
        if handle::plain(completed).is_none() {
            state(|state| state.requests.remove(completed))?;
        }
    }
    result
}

#[inline(always)]
fn start<const ALONE: bool>(handles: &[Handle]) -> Result<()> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            for &handle in handles {
                let request = match handle::plain(handle) {
                    Some((request, _)) => request,
                    None => state.live_operation(handle)?.parts[0],
                };
                if let Err(error) = engine.start(request) {
                    return Err(failure_of(state.operation(handle)?.origin, error));
                }
            }
            Ok(())
        },
    )
}

/// Its parts go on, and the engine keeps what they need.
fn free(state: &mut State, engine: &mut Engine<Fabric>, handle: Handle) -> Result<()> {
    if let Some((request, _)) = handle::plain(handle) {
        return Ok(match state.partitioned.remove(&handle) {
            Some(kept) => engine.free_with(request, kept),
            None => engine.free(request),
        }?);
    }
    let Composite { operation, kept } = state.requests.remove(handle)?;
    let kept = Arc::new(kept);
    Ok(operation.parts().try_for_each(|part| engine.free_with(part, kept.clone()))?)
}

export! {
    #[critical_path]
    fn Start(request: Ref<MPI_Request>) {
        start::<ALONE>(&[request.get()])
    }

    #[critical_path]
    fn Startall(count: c_int, requests: Array<MPI_Request>) {
        start::<ALONE>(requests.read(count)?)
    }

    fn Cancel(request: Ref<MPI_Request>) {
        let operation = state(|state| state.live_operation(request.get()))?;
        match operation.ending {
            Ending::Duplicate(_) => Err(failure!(ERR_REQUEST, "the making of a communicator cannot be cancelled")),
            Ending::Generalized(callbacks) => {
                callbacks.cancel(instance::engine::<false, _>(|engine| Ok(operation.state(engine)))? == RequestState::Finished)
            }
            Ending::Plain | Ending::Failed(_) => instance::engine::<false, _>(|engine| {
                operation.parts().try_for_each(|part| engine.cancel(part)).map_err(|error| failure_of(operation.origin, error))
            }),
        }
    }

    fn Request_free(request: Ref<MPI_Request>) {
        let handle = request.get();
        match state(|state| state.live_operation(handle))?.ending {
            Ending::Duplicate(_) => return Err(failure!(ERR_REQUEST, "the request that makes a communicator must be completed")),
            Ending::Generalized(_) => generalized::free(handle)?,
            Ending::Plain | Ending::Failed(_) => enter::<false, _>(|state, engine| free(state, engine, handle))?,
        }
        request.set(REQUEST_NULL)
    }
}
