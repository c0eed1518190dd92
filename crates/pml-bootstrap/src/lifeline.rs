//! Ending a rank whose launcher has died, even if it is only computing.

use std::ffi::c_void;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// A rank that is talking to the launcher gets an error, and has this long to act on it.
const GRACE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// A thread that sleeps until a descriptor hangs up, or this is dropped.
pub(crate) struct Lifeline {
    thread: libc::pthread_t,
    watched: Box<Watched>,
}

struct Watched {
    launcher: BorrowedFd<'static>,
    stop: OwnedFd,
}

impl Lifeline {
    /// It is a bare thread: Rust's would allocate, for which glibc reserves 64 MiB.
    pub(crate) fn watch(launcher: BorrowedFd<'static>) -> io::Result<Self> {
        let watched = Box::new(Watched { launcher, stop: eventfd(0, EventfdFlags::CLOEXEC)? });
        // SAFETY: each struct is initialised before it is read, and the box outlives the thread.
        unsafe {
            let (mut thread, mut all, mut ours) = std::mem::zeroed();
            // The thread inherits the mask, and so takes none of the program's signals.
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut ours);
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
    let Watched { launcher, stop } = unsafe { &*watched.cast::<Watched>() };
    let mut both = [PollFd::new(stop, PollFlags::IN), PollFd::new(launcher, PollFlags::RDHUP)];
    let mut wait = |count: usize, timeout| rustix::io::retry_on_intr(|| poll(&mut both[..count], timeout));
    if wait(2, None).is_ok() && wait(1, Some(&GRACE)) == Ok(0) {
        let _ =
            rustix::io::write(rustix::stdio::stderr(), b"pml: the launcher has gone, so this rank ends\n");
        crate::abort::exit_at_once(1);
    }
    std::ptr::null_mut()
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // It fails only if the counter is full.
        let _ = rustix::io::write(&self.watched.stop, &1_u64.to_ne_bytes());
        // SAFETY: the thread is ours, and is joined once.
        unsafe { libc::pthread_join(self.thread, std::ptr::null_mut()) };
    }
}
