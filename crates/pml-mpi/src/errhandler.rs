//! Error handlers, and how a failure gets to one.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::*;
use crate::arguments::Ref;
use crate::comm::Origin;
use crate::error_codes;
use crate::export::export;
use crate::failure::{Failure, Result, ensure, failure};
use crate::lifecycle::started;
use crate::state::{FIRST_HANDLE, state};

type Function = unsafe extern "C" fn(*mut Handle, *mut c_int, ...);

aliases! { Function: MPI_Comm_errhandler_function MPI_Session_errhandler_function MPI_Win_errhandler_function; }

/// What a handler is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject {
    Communicator,
    Session,
    Window,
}

/// All that an error needs if it is on no communicator. Any thread may raise one at any time, so
/// this has a lock of its own at every thread level.
struct Errors {
    /// The program's own. They are never removed.
    handlers: Vec<(Function, Subject)>,
    /// The handlers that the program has chosen for these two.
    of_self: Option<Handle>,
    of_world: Option<Handle>,
}

fn errors() -> MutexGuard<'static, Errors> {
    static ERRORS: Mutex<Errors> = Mutex::new(Errors { handlers: Vec::new(), of_self: None, of_world: None });
    ERRORS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Follows finalize.
pub(crate) fn forget_communicators() {
    let errors = &mut *errors();
    (errors.of_self, errors.of_world) = (None, None);
}

/// Whose handler takes an error.
#[derive(Clone, Copy)]
pub(crate) enum HandlerOwner {
    /// A communicator's, or a window's.
    Comm(Handle),
    /// A request's or a message's communicator, which may have been freed since.
    Origin(Origin),
    /// This object's, which is this handler.
    Given(Handle, Handle),
    /// The error is only returned.
    Nobody,
}

impl From<Origin> for HandlerOwner {
    fn from(origin: Origin) -> Self {
        Self::Origin(origin)
    }
}

impl HandlerOwner {
    /// The communicator and its handler. An error on no communicator is `MPI_COMM_SELF`'s. Before MPI 4 it was the
    /// world's, and still is for a program that has set no handler on the former.
    fn resolve(self) -> (Handle, Handle) {
        let (comm, origin) = match self {
            Self::Comm(comm) => (comm, None),
            Self::Origin(origin) => (origin.comm(), Some(origin)),
            Self::Given(object, handler) => return (object, handler),
            Self::Nobody => return (COMM_NULL, ERRORS_RETURN),
        };
        // With no communicator, the call may be one that must not touch the state.
        let own = (comm.0 > COMM_NULL.0).then(|| {
            state(|state| {
                let last = origin.and_then(|origin| state.freed.last_handler(origin));
                last.or_else(|| Some(state.windows.find(comm)?.handler))
                    .or_else(|| Some(state.comms.get(comm).ok()?.handler()))
            })
        });
        let chosen = Some(comm).zip(own.flatten()).or_else(|| {
            let errors = errors();
            Some(COMM_SELF).zip(errors.of_self).or(Some(COMM_WORLD).zip(errors.of_world))
        });
        chosen.unwrap_or((comm, ERRORS_ARE_FATAL))
    }
}

/// One of the program's own.
fn function(handler: Handle) -> Option<(Function, Subject)> {
    errors().handlers.get(handler.0.checked_sub(FIRST_HANDLE)?).copied()
}

/// Whether it is a handler, and may be set on a `subject`.
pub(crate) fn check(handler: Handle, subject: Option<Subject>) -> Result<()> {
    if !matches!(handler, ERRORS_ARE_FATAL | ERRORS_ABORT | ERRORS_RETURN) {
        let (_, made_for) =
            function(handler).ok_or_else(|| failure!(ERR_ERRHANDLER, "that is no error handler"))?;
        ensure!(
            subject.is_none_or(|subject| subject == made_for),
            ERR_ERRHANDLER,
            "the error handler is for another kind of object"
        );
    }
    Ok(())
}

fn create(function: Option<Function>, subject: Subject, errhandler: Ref<Handle>) -> Result<()> {
    let function = function.ok_or_else(|| failure!(ERR_ARG, "the function is a null pointer"))?;
    let handlers = &mut errors().handlers;
    let known =
        handlers.iter().position(|&known| std::ptr::fn_addr_eq(known.0, function) && known.1 == subject);
    let index = known.unwrap_or_else(|| {
        handlers.push((function, subject));
        handlers.len() - 1
    });
    errhandler.set(Handle(FIRST_HANDLE + index))
}

thread_local! {
    static IS_HANDLING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a handler of the program's.
pub(crate) fn is_handling() -> bool {
    IS_HANDLING.get()
}

/// Runs a function's body, and gives its return code. No panic gets past it.
#[inline(always)]
pub(crate) fn guard(function: &str, comm: Handle, body: impl FnOnce() -> Result<()>) -> c_int {
    let caught = catch_unwind(AssertUnwindSafe(body));
    code(function, comm, caught.unwrap_or_else(|_| Err(failure!(ERR_INTERN, "the library has panicked"))))
}

/// The return code, once the handler has had any failure.
#[inline(always)]
pub(crate) fn code(function: &str, comm: Handle, result: Result<()>) -> c_int {
    match result {
        Ok(()) => SUCCESS,
        Err(failure) => raise(function, comm, failure),
    }
}

#[cold]
#[inline(never)]
#[expect(clippy::boxed_local, reason = "the critical path need not unpack it")]
pub(crate) fn raise(name: &str, comm: Handle, failure: Box<Failure>) -> c_int {
    let Failure { code, detail, handler_owner } = *failure;
    let (mut object, handler) = handler_owner.unwrap_or(HandlerOwner::Comm(comm)).resolve();
    error_codes::remember(code, name, &detail);

    match function(handler) {
        Some((own, _)) => {
            let was_handling = IS_HANDLING.replace(true);
            // SAFETY: the program gave it to us for this.
            unsafe { own(&mut object, &mut code.clone()) };
            IS_HANDLING.set(was_handling);
        }
        None if handler == ERRORS_RETURN => {}
        None => {
            let class = error_codes::name(code).unwrap_or(code.to_string());
            let rank = started().map_or(String::new(), |started| format!(" on rank {}", started.rank));
            // One write, so that ranks do not mix their lines, and past any lock on the stream.
            let line = format!("{name} failed{rank}: {detail} ({class})\n");
            let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
            pml::bootstrap::abort(code.clamp(1, 125));
        }
    }
    code
}

export! {
    fn Comm_create_errhandler = Errhandler_create(function: Option<MPI_Comm_errhandler_function>, new: Ref<MPI_Errhandler>) {
        create(function, Subject::Communicator, new)
    }

    fn Session_create_errhandler(function: Option<MPI_Session_errhandler_function>, new: Ref<MPI_Errhandler>) {
        create(function, Subject::Session, new)
    }

    fn Win_create_errhandler(function: Option<MPI_Win_errhandler_function>, new: Ref<MPI_Errhandler>) {
        create(function, Subject::Window, new)
    }

    fn Errhandler_free(errhandler: Ref<MPI_Errhandler>) {
        check(errhandler.get(), None)?;
        errhandler.set(ERRHANDLER_NULL)
    }

    fn Comm_set_errhandler = Errhandler_set(comm: MPI_Comm, errhandler: MPI_Errhandler) on comm {
        state(|state| {
            let entry = state.comms.get_mut(comm)?;
            check(errhandler, Some(Subject::Communicator))?;
            entry.handler = Some(errhandler);
            match comm {
                COMM_SELF => errors().of_self = entry.handler,
                COMM_WORLD => errors().of_world = entry.handler,
                _ => {}
            }
            Ok(())
        })
    }

    fn Comm_get_errhandler = Errhandler_get(comm: MPI_Comm, errhandler: Ref<MPI_Errhandler>) on comm {
        errhandler.set(state(|state| state.comms.get(comm).map(|entry| entry.handler()))?)
    }

    fn Comm_call_errhandler(comm: MPI_Comm, code: c_int) on comm {
        crate::comm::comm(comm)?;
        raise(NAME, comm, failure!(code, "the program has called its handler"));
        Ok(())
    }
}
