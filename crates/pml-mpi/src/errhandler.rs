//! Error handlers, classes and strings.
//!
//! A function returns its error's class as the code, so that programs may compare either. The string
//! for that code has the cause, until the thread's next error.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::*;
use crate::arguments::{Argument, Ref};
use crate::comm::Origin;
use crate::environment::started;
use crate::export::export;
use crate::failure::{Failure, Result, ensure, failure};
use crate::state::{FIRST_HANDLE, state};

type Function = unsafe extern "C" fn(*mut Handle, *mut c_int, ...);

impl Argument for Option<Function> {}

/// All that an error needs if it is on no communicator. Any thread may raise or look up one at any time, so
/// this has a lock of its own at every thread level.
struct Errors {
    /// The program's own handlers, and the class and string of each code above `MPI_ERR_LASTCODE`. They are
    /// never removed.
    handlers: Vec<Function>,
    codes: Vec<(c_int, String)>,
    /// The handlers that the program has chosen for these two.
    of_self: Option<Handle>,
    of_world: Option<Handle>,
}

fn errors() -> MutexGuard<'static, Errors> {
    static ERRORS: Mutex<Errors> =
        Mutex::new(Errors { handlers: Vec::new(), codes: Vec::new(), of_self: None, of_world: None });
    ERRORS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn last_code() -> c_int {
    errors().last_code()
}

/// Follows finalize.
pub(crate) fn forget_communicators() {
    let errors = &mut *errors();
    (errors.of_self, errors.of_world) = (None, None);
}

/// Whose handler takes an error.
#[derive(Clone, Copy)]
pub(crate) enum HandlerOwner {
    Comm(Handle),
    /// A request's or a message's communicator, which may have been freed since.
    Origin(Origin),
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
            Self::Nobody => return (COMM_NULL, ERRORS_RETURN),
        };
        // With no communicator, the call may be one that must not touch the state.
        let own = (comm.0 > COMM_NULL.0).then(|| {
            state(|state| {
                let last = origin.and_then(|origin| state.freed.last_handler(origin));
                last.or_else(|| Some(state.comms.get(comm).ok()?.handler()))
            })
        });
        let chosen = Some(comm).zip(own.flatten()).or_else(|| {
            let errors = errors();
            Some(COMM_SELF).zip(errors.of_self).or(Some(COMM_WORLD).zip(errors.of_world))
        });
        chosen.unwrap_or((comm, ERRORS_ARE_FATAL))
    }
}

impl Errors {
    fn function(&self, handler: Handle) -> Option<Function> {
        self.handlers.get(handler.0.checked_sub(FIRST_HANDLE)?).copied()
    }

    fn check(&self, handler: Handle) -> Result<()> {
        let is_predefined = matches!(handler, ERRORS_ARE_FATAL | ERRORS_ABORT | ERRORS_RETURN);
        ensure!(
            is_predefined || self.function(handler).is_some(),
            ERR_ERRHANDLER,
            "that is no error handler"
        );
        Ok(())
    }

    fn last_code(&self) -> c_int {
        ERR_LASTCODE + self.codes.len() as c_int
    }

    fn own(&mut self, code: c_int) -> Result<&mut (c_int, String)> {
        let index = usize::try_from(code.saturating_sub(ERR_LASTCODE + 1)).ok();
        index
            .and_then(|index| self.codes.get_mut(index))
            .ok_or_else(|| failure!(ERR_ARG, "{code} is no error code"))
    }

    /// A code's class and string.
    fn describe(&mut self, code: c_int) -> Result<(c_int, String)> {
        match CLASSES.get(code as usize) {
            Some(&(name, _)) => Ok((code, name.into())),
            None if code == ERR_LASTCODE => Ok((code, "MPI_ERR_LASTCODE".into())),
            None if (T_ERR_CANNOT_INIT..=T_ERR_PVAR_NO_ATOMIC).contains(&code) => {
                Ok((code, "an error of MPI_T".into()))
            }
            None => self.own(code).cloned(),
        }
    }
}

thread_local! {
    /// The code of the thread's last error, and its function and cause, padded with NULs. It has no destructor,
    /// and so still works in an exit handler.
    static LAST: Cell<(c_int, [u8; MAX_ERROR_STRING])> = const { Cell::new((-1, [0; MAX_ERROR_STRING])) };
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
fn raise(function: &str, comm: Handle, failure: Box<Failure>) -> c_int {
    let Failure { code, detail, handler_owner } = *failure;
    let (mut comm, handler) = handler_owner.unwrap_or(HandlerOwner::Comm(comm)).resolve();
    let (own, mut cause) = (errors().function(handler), [0; MAX_ERROR_STRING]);
    // An error only says that it has been cut short.
    let _ = write!(&mut cause[..], "{function}: {detail}");
    LAST.set((code, cause));

    match own {
        // SAFETY: the program gave it to us for this.
        Some(own) => unsafe { own(&mut comm, &mut code.clone()) },
        None if handler == ERRORS_RETURN => {}
        None => {
            let class = errors().describe(code).map_or(code.to_string(), |(_, name)| name);
            let rank = started().map_or(String::new(), |started| format!(" on rank {}", started.rank));
            // One write, so that ranks do not mix their lines, and past any lock on the stream.
            let line = format!("{function} failed{rank}: {detail} ({class})\n");
            let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
            pml::bootstrap::abort(code.clamp(1, 125));
        }
    }
    code
}

export! {
    fn Comm_create_errhandler(function: Option<Function>, errhandler: Ref<Handle>) {
        let function = function.ok_or_else(|| failure!(ERR_ARG, "the function is a null pointer"))?;
        let handlers = &mut errors().handlers;
        let index = handlers.iter().position(|&known| std::ptr::fn_addr_eq(known, function)).unwrap_or_else(|| {
            handlers.push(function);
            handlers.len() - 1
        });
        errhandler.set(Handle(FIRST_HANDLE + index))
    }

    fn Errhandler_free(errhandler: Ref<Handle>) {
        errors().check(errhandler.get())?;
        errhandler.set(ERRHANDLER_NULL)
    }

    fn Comm_set_errhandler(comm: Handle, errhandler: Handle) on comm {
        state(|state| {
            let (entry, mut errors) = (state.comms.get_mut(comm)?, errors());
            errors.check(errhandler)?;
            entry.handler = Some(errhandler);
            match comm {
                COMM_SELF => errors.of_self = entry.handler,
                COMM_WORLD => errors.of_world = entry.handler,
                _ => {}
            }
            Ok(())
        })
    }

    fn Comm_get_errhandler(comm: Handle, errhandler: Ref<Handle>) on comm {
        errhandler.set(state(|state| state.comms.get(comm).map(|entry| entry.handler()))?)
    }

    fn Comm_call_errhandler(comm: Handle, code: c_int) on comm {
        crate::comm::comm(comm)?;
        raise(NAME, comm, failure!(code, "the program has called its handler"));
        Ok(())
    }

    fn Error_class(code: c_int, class: Ref<c_int>) {
        class.set(errors().describe(code)?.0)
    }

    fn Error_string(code: c_int, string: Ref<c_char>, len: Ref<c_int>) {
        let ((_, mut text), (last, cause)) = (errors().describe(code)?, LAST.get());
        if last == code && code < ERR_LASTCODE {
            text = format!("{text} in {}", String::from_utf8_lossy(&cause).trim_end_matches('\0'));
        }
        string.set_text(&text, MAX_ERROR_STRING, len)
    }

    fn Add_error_class(class: Ref<c_int>) {
        let errors = &mut *errors();
        errors.codes.push((errors.last_code() + 1, String::new()));
        class.set(errors.last_code())
    }
    fn Add_error_code(class: c_int, code: Ref<c_int>) {
        let errors = &mut *errors();
        ensure!(errors.describe(class)?.0 == class, ERR_ARG, "{class} is a code, and no class");
        errors.codes.push((class, String::new()));
        code.set(errors.last_code())
    }
    fn Add_error_string(code: c_int, string: Ref<c_char>) {
        errors().own(code).map(|(_, text)| *text = string.text())
    }
}
