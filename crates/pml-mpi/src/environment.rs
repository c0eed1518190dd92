//! Starting, ending, and the queries that belong to no object.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pml::Rank;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::arguments::{Memory, Ref};
use crate::export::{export, symbols};
use crate::failure::{Result, ensure, failure};
use crate::instance::{self, Either, either, instance};

use crate::{comm, datatype, errhandler, group, state};

/// What any thread may ask at any time, and so must not be found through the instance.
pub(crate) struct Started {
    level: c_int,
    main_thread: libc::pthread_t,
    pub(crate) rank: Rank,
    fabric: String,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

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

fn init(level: c_int) -> Result<()> {
    ensure!(STARTED.get().is_none(), ERR_OTHER, "MPI has been initialized already");

    // A rank may be killed as it starts, before it knows the job's size.
    unbuffer_output(1);
    let started = match level {
        THREAD_SINGLE | THREAD_FUNNELED | THREAD_SERIALIZED => Either::Alone(pml::init()?),
        THREAD_MULTIPLE => Either::Shared(pml::init_shared()?),
        _ => return Err(failure!(ERR_ARG, "{level} is no thread level")),
    };
    let (rank, size, fabric) =
        either!(&started, pml => (pml.world().rank(), pml.world().size(), pml.description()));
    unbuffer_output(size);
    // SAFETY: this is init.
    unsafe { instance::replace(Some(started)) };
    datatype::predefine();
    group::predefine();
    comm::predefine()?;
    let fabric = format!(" on {} {}", fabric.name, fabric.version);
    STARTED.get_or_init(|| Started { level, main_thread: this_thread(), rank, fabric });
    Ok(())
}

fn finalize() -> Result<()> {
    instance()?;
    // SAFETY: this is finalize.
    let instance = unsafe { instance::replace(None) };
    let ended = instance.map(|instance| either!(instance, pml => pml.finalize()));
    // Only now, because unfinished operations may have needed what the tables hold.
    // SAFETY: it is gone.
    unsafe { state::clear() };
    errhandler::forget_communicators();
    pml::bootstrap::disconnect();

    FINALIZED.store(true, Ordering::Release);
    Ok(ended.transpose().map(drop)?)
}

pub(crate) fn started() -> Result<&'static Started> {
    STARTED.get().filter(|_| !FINALIZED.load(Ordering::Acquire)).ok_or_else(instance::not_running)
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
        pml::bootstrap::abort(code)
    }

    fn Initialized(flag: Ref<c_int>) {
        flag.set(STARTED.get().is_some())
    }

    fn Finalized(flag: Ref<c_int>) {
        flag.set(FINALIZED.load(Ordering::Acquire))
    }

    fn Query_thread(provided: Ref<c_int>) {
        provided.set(started()?.level)
    }

    fn Is_thread_main(flag: Ref<c_int>) {
        flag.set(started()?.main_thread == this_thread())
    }

    fn Get_version(version: Ref<c_int>, subversion: Ref<c_int>) {
        version.set(VERSION).and(subversion.set(SUBVERSION))
    }

    fn Abi_get_version(major: Ref<c_int>, minor: Ref<c_int>) {
        major.set(ABI_VERSION).and(minor.set(ABI_SUBVERSION))
    }

    fn Get_library_version(version: Ref<c_char>, len: Ref<c_int>) {
        let fabric = started().map_or("", |started| &started.fabric);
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
