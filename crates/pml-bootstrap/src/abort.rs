//! Ending the job, or this process, from any state.
//!
//! The caller may be a signal handler, and other threads may hold any lock. So nothing here waits for a lock of
//! ours or runs an exit handler, and an alarm ends whatever does get stuck.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

/// How long writing out the program's buffers, and telling the launcher, may take.
const PATIENCE_SECONDS: u32 = 2;

/// Tells the launcher to end the job with a code. It must take no lock of ours.
pub(crate) type Messenger = Box<dyn Fn(i32) + Send + Sync>;

static MESSENGER: OnceLock<Messenger> = OnceLock::new();
/// Whether the launcher is listening.
static IS_CONNECTED: AtomicBool = AtomicBool::new(false);
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static CODE: AtomicI32 = AtomicI32::new(0);

pub(crate) fn set_messenger(messenger: Messenger) {
    // Its first use allocates.
    let _ = (std::io::stdout(), MESSENGER.set(messenger));
}

pub(crate) fn set_connected(is_connected: bool) {
    IS_CONNECTED.store(is_connected, Ordering::SeqCst);
}

/// Ends every rank of the launcher's job at once, with exit code `code`. With no job under way, it ends this
/// process alone.
///
/// It may be called from a signal handler, and whatever other threads are doing. What the program has
/// printed is written out, and none of its exit handlers runs.
pub fn abort(code: i32) -> ! {
    end(code, tell_launcher)
}

/// The same, without a word to the launcher.
pub(crate) fn exit_at_once(code: i32) -> ! {
    set_connected(false);
    end(code, || ())
}

fn tell_launcher() {
    if let Some(messenger) = MESSENGER.get().filter(|_| IS_CONNECTED.swap(false, Ordering::SeqCst)) {
        messenger(CODE.load(Ordering::SeqCst));
    }
}

fn end(code: i32, last_step: fn()) -> ! {
    // The first caller's code counts.
    while IS_ENDING.swap(true, Ordering::SeqCst) {
        // SAFETY: it only waits.
        unsafe { libc::pause() };
    }
    CODE.store(code, Ordering::SeqCst);
    set_alarm();
    c_streams::flush();
    flush_rusts_output();

    last_step();
    // Our exit ends the job too, should the launcher not have heard.
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(code) }
}

/// Rust keeps back only an unfinished line. Another thread may hold its lock for ever, and flushing panics if this
/// is a signal handler that has interrupted a print.
fn flush_rusts_output() {
    if !std::thread::panicking() {
        std::panic::set_hook(Box::new(|_| on_alarm(0)));
    }
    let soon = libc::timeval { tv_sec: 0, tv_usec: 200_000 };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_usec: 0, ..soon }, it_value: soon };
    // SAFETY: it only brings the alarm forward, and then puts it back.
    unsafe {
        libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut());
        // There is nobody to tell of a failure.
        let _ = std::io::stdout().flush();
        libc::alarm(PATIENCE_SECONDS);
    }
}

extern "C" fn on_alarm(_: libc::c_int) {
    // If this gets stuck too, the next alarm finds the launcher told.
    // SAFETY: both calls are safe in a signal handler.
    unsafe {
        libc::alarm(PATIENCE_SECONDS);
        tell_launcher();
        libc::_exit(CODE.load(Ordering::SeqCst));
    }
}

fn set_alarm() {
    // SAFETY: zero is a valid `sigaction`, with an empty set of signals.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_alarm as *const () as usize, libc::SA_NODEFER);
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        libc::sigaddset(&mut action.sa_mask, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, std::ptr::null_mut());
        // A stream that cannot be written must not change the exit code.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::alarm(PATIENCE_SECONDS);
    }
}

/// `fflush(NULL)` waits for every stream's lock, which a thread holds for as long as it waits for input.
mod c_streams {
    use std::ffi::c_int;
    use std::time::Duration;

    use libc::FILE;

    unsafe extern "C" {
        fn _IO_iter_begin() -> *mut FILE;
        fn _IO_iter_next(stream: *mut FILE) -> *mut FILE;
        fn __fpending(stream: *mut FILE) -> usize;
        fn ftrylockfile(stream: *mut FILE) -> c_int;
        fn fflush_unlocked(stream: *mut FILE) -> c_int;
    }

    pub(super) fn flush() {
        // SAFETY: this is how glibc itself goes through its streams as a process exits.
        unsafe {
            let mut stream = _IO_iter_begin();
            while !stream.is_null() {
                if __fpending(stream) > 0 {
                    // A thread that is only printing lets go soon.
                    for _ in (0..100).take_while(|_| ftrylockfile(stream) != 0) {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    fflush_unlocked(stream);
                }
                stream = _IO_iter_next(stream);
            }
        }
    }
}
