//! Ending a rank whose launcher has died, even if it is only computing.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// A rank that is talking to the launcher gets an error, and has this long to act on it.
const GRACE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// How often it checks that the program still has a thread. Exit handlers run only when the last has ended.
const ALONE_CHECK: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// A thread that sleeps until a descriptor hangs up, or this is dropped.
pub(crate) struct LauncherWatchdog {
    thread: libc::pthread_t,
    watched: Box<Watched>,
}

struct Watched {
    launcher: BorrowedFd<'static>,
    stop: OwnedFd,
    programs_mask: libc::sigset_t,
}

impl LauncherWatchdog {
    /// It is a bare thread: Rust's would allocate, for which glibc reserves 64 MiB.
    pub(crate) fn watch(launcher: BorrowedFd<'static>) -> io::Result<Self> {
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        // SAFETY: each struct is initialised before it is read, and the box outlives the thread.
        unsafe {
            let (mut thread, mut all, mut ours) = std::mem::zeroed();
            // The thread inherits the mask, and so takes none of the program's signals.
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut ours);
            let watched = Box::new(Watched { launcher, stop, programs_mask: ours });
            let code = libc::pthread_create(
                &mut thread,
                std::ptr::null(),
                serve,
                (&raw const *watched).cast_mut().cast(),
            );
            libc::pthread_sigmask(libc::SIG_SETMASK, &ours, std::ptr::null_mut());

            if code == 0 { Ok(Self { thread, watched }) } else { Err(io::Error::from_raw_os_error(code)) }
        }
    }
}

extern "C" fn serve(watched: *mut c_void) -> *mut c_void {
    // SAFETY: `watch` has passed its box, which lives until this thread has been joined.
    let Watched { launcher, stop, programs_mask } = unsafe { &*watched.cast::<Watched>() };
    let mut both = [PollFd::new(stop, PollFlags::IN), PollFd::new(launcher, PollFlags::RDHUP)];
    let mut wait = |count: usize, timeout| rustix::io::retry_on_intr(|| poll(&mut both[..count], timeout));
    while wait(2, Some(&ALONE_CHECK)) == Ok(0) {
        if is_last_thread() {
            // SAFETY: the mask is valid. The exit handlers are going to run on this thread.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, programs_mask, std::ptr::null_mut()) };
            return std::ptr::null_mut();
        }
    }
    if wait(1, Some(&GRACE)) == Ok(0) {
        let _ =
            rustix::io::write(rustix::stdio::stderr(), b"pml: the launcher has gone, so this rank ends\n");
        crate::abort::exit_at_once(1);
    }
    std::ptr::null_mut()
}

/// Whether the only other thread is a main thread that has called `pthread_exit`, and so is a zombie.
fn is_last_thread() -> bool {
    let mut text = [0; 512];
    let read = File::open("/proc/self/stat").and_then(|mut file| file.read(&mut text)).unwrap_or(0);
    let after_name = text[..read].rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = after_name.split(|&byte| byte == b' ');
    (fields.nth(1), fields.nth(16)) == (Some(b"Z"), Some(b"2"))
}

impl Drop for LauncherWatchdog {
    fn drop(&mut self) {
        // It fails only if the counter is full.
        let _ = rustix::io::write(&self.watched.stop, &1_u64.to_ne_bytes());
        // SAFETY: the thread is ours, and is joined once.
        unsafe { libc::pthread_join(self.thread, std::ptr::null_mut()) };
    }
}
