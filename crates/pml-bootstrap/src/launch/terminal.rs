//! Passing a terminal's input to rank 0, which is not in its foreground group and may not read it.

use std::io;
use std::process::ChildStdin;
use std::time::Duration;

pub(super) fn relay(mut rank: ChildStdin) {
    std::thread::spawn(move || {
        // With SIGTTIN blocked, reading from the background fails instead of stopping the job.
        // SAFETY: the set is initialised before it is used, and only this thread's mask changes.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, libc::SIGTTIN);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        }
        while io::copy(&mut io::stdin(), &mut rank)
            .is_err_and(|error| error.raw_os_error() == Some(libc::EIO))
        {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}
