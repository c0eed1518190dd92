//! Starting and ending.
//!
//! The world and every session share the one instance, which the first of them starts. A launcher lets a process start only
//! once. So in a program that has used a session, and may therefore open another, the instance ends only as the process exits.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pml::Rank;

use crate::abi::*;
use crate::arguments::Ref;
use crate::attribute::{self, Kind};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::instance::{self, Either, either};
use crate::{comm, datatype, errhandler, group, state};

/// What any thread may ask at any time, and so must not be found through the instance.
pub(crate) struct Started {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    pub(crate) fabric: String,
    /// The highest thread level that the instance can give.
    level: c_int,
    process: u32,
}

/// The same of the world.
struct World {
    level: c_int,
    main_thread: libc::pthread_t,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static WORLD: OnceLock<World> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// Who needs the instance.
struct Users {
    /// The world and the sessions that are open.
    open: usize,
    /// Whether the process does, until it exits.
    is_kept: bool,
    has_stopped: bool,
}

fn users() -> MutexGuard<'static, Users> {
    static USERS: Mutex<Users> = Mutex::new(Users { open: 0, is_kept: false, has_stopped: false });
    USERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn started() -> Option<&'static Started> {
    STARTED.get()
}

fn world() -> Result<&'static World> {
    WORLD.get().filter(|_| !FINALIZED.load(Ordering::Acquire)).ok_or_else(instance::not_running)
}

pub(crate) fn world_level() -> Option<c_int> {
    WORLD.get().map(|world| world.level)
}

/// Whether several of the program's threads may be in calls at once.
pub(crate) fn is_multithreaded() -> bool {
    STARTED.get().is_some_and(|started| started.level == THREAD_MULTIPLE)
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it only names this thread.
    unsafe { libc::pthread_self() }
}

/// What C's standard output keeps back is lost when the launcher kills this rank. So it keeps nothing where
/// the launcher joins a line's pieces, and otherwise only an unfinished line.
fn unbuffer_output(ranks: u32) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    let is_joined = std::env::var_os("PML_JOINS_LINES").is_some();
    // SAFETY: glibc lets a stream that is in use change its mode.
    unsafe {
        libc::fflush(stdout);
        if is_joined || ranks > 1 {
            libc::setvbuf(
                stdout,
                std::ptr::null_mut(),
                if is_joined { libc::_IONBF } else { libc::_IOLBF },
                0,
            );
        }
    }
}

fn start(has_threads: bool) -> Result<Started> {
    // A rank may be killed as it starts, before it knows the job's size.
    unbuffer_output(1);
    pml::log_to_stderr()?;
    let (config, launcher) = (pml::Config::from_env()?, pml::bootstrap::detect()?);
    // A progress thread runs the program's reductions, which may ask about our tables, so those need the lock too.
    let is_shared = has_threads || config.core().has_progress_thread();
    let started = if is_shared {
        Either::Shared(pml::open_with(&config, launcher)?)
    } else {
        Either::Alone(pml::open_with(&config, launcher)?)
    };
    let (rank, size, fabric) =
        either!(&started, pml => (pml.world().rank(), pml.world().size(), pml.description()));
    unbuffer_output(size);
    // SAFETY: no other call can be under way without an instance.
    unsafe { instance::replace(Some(started)) };
    datatype::predefine();
    group::predefine();
    comm::predefine()?;
    let (fabric, level) = (
        format!("{} {}", fabric.name, fabric.version),
        if has_threads { THREAD_MULTIPLE } else { THREAD_SERIALIZED },
    );
    Ok(Started { rank, size, fabric, level, process: std::process::id() })
}

impl Users {
    /// Gives the thread level that a new user gets.
    fn add(&mut self, level: c_int) -> Result<c_int> {
        let is_level = matches!(level, THREAD_SINGLE | THREAD_FUNNELED | THREAD_SERIALIZED | THREAD_MULTIPLE);
        ensure!(is_level, ERR_ARG, "{level} is no thread level");
        ensure!(!self.has_stopped, ERR_OTHER, "this process has left the job, and cannot join it again");
        let started = match STARTED.get() {
            Some(started) => started,
            None => start(level == THREAD_MULTIPLE).map(|started| STARTED.get_or_init(|| started))?,
        };
        self.open += 1;
        Ok(level.min(started.level))
    }

    fn is_last(&self) -> bool {
        self.open == 1 && !self.is_kept
    }

    fn stop_if_unused(&mut self) -> Result<()> {
        if self.open > 0 || self.is_kept || std::mem::replace(&mut self.has_stopped, true) {
            return Ok(());
        }
        // SAFETY: nobody is left who could make a call.
        let instance = unsafe { instance::replace(None) };
        let ended = instance.map(|instance| either!(instance, pml => pml.finalize()));
        // Only now, because unfinished operations may have needed what the tables hold.
        // SAFETY: it is gone.
        unsafe { state::clear() };
        errhandler::forget_communicators();
        pml::bootstrap::disconnect();
        Ok(ended.transpose().map(drop)?)
    }
}

/// Gives its thread level.
pub(crate) fn open_session(level: c_int) -> Result<c_int> {
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn stop_at_exit(status: c_int, _: usize) {
        // A rank that fails must not wait for the others, and a child of a fork has no part in the job.
        if status == 0 && started().is_some_and(|started| started.process == std::process::id()) {
            let mut users = users();
            users.is_kept = false;
            errhandler::code("exit", COMM_NULL, users.stop_if_unused());
        }
    }
    let mut users = users();
    let level = users.add(level)?;
    if !std::mem::replace(&mut users.is_kept, true) {
        on_exit(stop_at_exit, 0);
    }
    Ok(level)
}

/// Follows the end of the world or of a session.
pub(crate) fn close() -> Result<()> {
    let mut users = users();
    users.open -= 1;
    users.stop_if_unused()
}

fn init(level: c_int) -> Result<c_int> {
    let mut users = users();
    ensure!(WORLD.get().is_none(), ERR_OTHER, "MPI has been initialized already");
    let level = users.add(level)?;
    Ok(WORLD.get_or_init(|| World { level, main_thread: this_thread() }).level)
}

fn finalize() -> Result<()> {
    world()?;
    let types = datatype::constants()
        .map(|(_, handle)| Handle(handle))
        .chain(state::state(|state| state.freed_types.clone()));
    let types = types.map(|handle| (Kind::Datatype, handle));
    let objects = [COMM_SELF, COMM_WORLD].map(|comm| (Kind::Communicator, comm)).into_iter().chain(types);
    // A callback that fails is reported at once, while its communicator has a handler, and the rest go on.
    let codes: Vec<c_int> = objects
        .map(|(kind, object)| {
            errhandler::code("MPI_Finalize", COMM_NULL, attribute::delete_all(kind, object))
        })
        .collect();
    // Stopping would do this too, and put up with more.
    let is_last = users().is_last();
    let closed = if is_last { Ok(()) } else { comm::quiesce(SESSION_NULL) }.and(close());
    FINALIZED.store(true, Ordering::Release);
    match codes.into_iter().find(|&code| code != SUCCESS) {
        Some(code) => Err(failure!(code, "an attribute's delete function failed")
            .handled_by(errhandler::HandlerOwner::Nobody)),
        None => closed,
    }
}

export! {
    fn Init(_argc: *mut c_int, _argv: *mut *mut *mut c_char) {
        init(THREAD_SINGLE).map(drop)
    }

    fn Init_thread(_argc: *mut c_int, _argv: *mut *mut *mut c_char, required: c_int, provided: Ref<c_int>) {
        provided.set(init(required)?)
    }

    fn Finalize() {
        finalize()
    }

    fn Abort(_comm: MPI_Comm, code: c_int) {
        pml::bootstrap::abort(code)
    }

    fn Initialized(flag: Ref<c_int>) {
        flag.set(WORLD.get().is_some())
    }

    fn Finalized(flag: Ref<c_int>) {
        flag.set(FINALIZED.load(Ordering::Acquire))
    }

    fn Query_thread(provided: Ref<c_int>) {
        provided.set(world()?.level)
    }

    fn Is_thread_main(flag: Ref<c_int>) {
        flag.set(world()?.main_thread == this_thread())
    }
}
