//! Starting, ending, and the queries that belong to no object.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::arguments::{Memory, Ref};
use crate::export::{export, symbols};
use crate::failure::{Result, ensure, failure};
use crate::instance::{self, Either, either, instance};
use crate::state::{CONCURRENT, State, state};
use crate::{comm, datatype, group, short};

/// The thread level, and the thread that chose it.
static STARTED: OnceLock<(c_int, ThreadId)> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

fn init(level: c_int) -> Result<()> {
    ensure!(STARTED.get().is_none(), ERR_OTHER, "MPI has been initialized already");
    let started = match level {
        THREAD_SINGLE | THREAD_FUNNELED | THREAD_SERIALIZED => Either::Alone(pml::init()?),
        THREAD_MULTIPLE => Either::Shared(pml::init_shared()?),
        _ => return Err(failure!(ERR_ARG, "{level} is no thread level")),
    };
    // SAFETY: this is init.
    unsafe {
        if let Either::Alone(pml) = &started {
            short::open(pml.engine_ptr());
        }
        instance::replace(Some(started));
    }
    CONCURRENT.store(level == THREAD_MULTIPLE, Ordering::Relaxed);
    datatype::predefine();
    group::predefine();
    comm::predefine()?;
    STARTED.get_or_init(|| (level, thread::current().id()));
    Ok(())
}

fn finalize() -> Result<()> {
    instance()?;
    // SAFETY: this is finalize.
    let instance = unsafe {
        short::close();
        instance::replace(None)
    };
    let ended = instance.map(|instance| either!(instance, pml => pml.finalize()));
    // Only now, because unfinished operations may have needed what the tables hold.
    drop(state(|state| {
        let errors = std::mem::replace(&mut state.errors, State::EMPTY.errors);
        std::mem::replace(state, State { errors, ..State::EMPTY })
    }));
    CONCURRENT.store(true, Ordering::Relaxed);
    FINALIZED.store(true, Ordering::Release);
    Ok(ended.transpose().map(drop)?)
}

fn started() -> Result<(c_int, ThreadId)> {
    instance().map(|_| *STARTED.wait())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

export! {
    fn Init(_argc: *mut c_void, _argv: *mut c_void) {
        init(THREAD_SINGLE)
    }

    fn Init_thread(_argc: *mut c_void, _argv: *mut c_void, required: c_int, provided: Ref<c_int>) {
        init(required).and_then(|()| provided.set(required))
    }

    fn Finalize() {
        finalize()
    }

    fn Abort(_comm: Handle, code: c_int) {
        instance::abort(code)
    }

    fn Initialized(flag: Ref<c_int>) {
        flag.set(STARTED.get().is_some())
    }

    fn Finalized(flag: Ref<c_int>) {
        flag.set(FINALIZED.load(Ordering::Acquire))
    }

    fn Query_thread(provided: Ref<c_int>) {
        provided.set(started()?.0)
    }

    fn Is_thread_main(flag: Ref<c_int>) {
        flag.set(started()?.1 == thread::current().id())
    }

    fn Get_version(version: Ref<c_int>, subversion: Ref<c_int>) {
        version.set(VERSION).and(subversion.set(SUBVERSION))
    }

    fn Abi_get_version(major: Ref<c_int>, minor: Ref<c_int>) {
        major.set(ABI_VERSION).and(minor.set(ABI_SUBVERSION))
    }

    fn Get_library_version(version: Ref<c_char>, len: Ref<c_int>) {
        let fabric = STARTED.get().and(instance::current()).map(|instance| either!(instance, pml => pml.description()));
        let fabric = fabric.map_or(String::new(), |fabric| format!(" on {} {}", fabric.name, fabric.version));
        let text = format!("fabric-pml {}{fabric}, which is not a whole MPI", env!("CARGO_PKG_VERSION"));
        version.set_text(&text, MAX_LIBRARY_VERSION_STRING, len)
    }

    fn Get_processor_name(name: Ref<c_char>, len: Ref<c_int>) {
        name.set_text(&rustix::system::uname().nodename().to_string_lossy(), MAX_PROCESSOR_NAME, len)
    }

    fn Alloc_mem(size: Wide, info: Handle, base: Ref<*mut c_void>) {
        ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
        ensure!(matches!(info, INFO_NULL | INFO_ENV), ERR_INFO, "that is no info object");
        // SAFETY: any size may be asked for.
        let memory = unsafe { libc::malloc(size.max(1) as usize) };
        ensure!(!memory.is_null(), ERR_NO_MEM, "cannot allocate {size} bytes");
        base.set(memory)
    }

    fn Free_mem(base: *mut c_void) {
        // SAFETY: the program had it from `MPI_Alloc_mem`.
        unsafe { libc::free(base) };
        Ok(())
    }

    fn Get_address(location: Memory, address: Ref<Wide>) {
        address.set(location.address() as Wide)
    }

    // The standard has the library do nothing here: it is for profilers to replace.
    fn Pcontrol(_level: c_int) {
        Ok(())
    }
}

symbols! {
    fn Wtime() -> f64 { seconds(clock_gettime(ClockId::Monotonic)) }
    fn Wtick() -> f64 { seconds(clock_getres(ClockId::Monotonic)) }
    fn Aint_add(base: Wide, displacement: Wide) -> Wide { base.wrapping_add(displacement) }
    fn Aint_diff(one: Wide, other: Wide) -> Wide { one.wrapping_sub(other) }
}
