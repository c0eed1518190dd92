//! Undoing what loading UCX does to the application's signal handling.

use std::mem::zeroed;
use std::ptr::{null, null_mut};

use ucx_sys::Ucp;

/// The handlers of the standard signals, and this thread's signal stack.
pub(crate) struct Dispositions {
    handlers: Vec<(libc::c_int, libc::sighandler_t)>,
    stack: libc::stack_t,
}

fn handler(signal: libc::c_int) -> libc::sighandler_t {
    // SAFETY: zero is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action.sa_sigaction
    }
}

impl Dispositions {
    pub(crate) fn save() -> Self {
        // SAFETY: zero is a valid `stack_t`, and the call only fills it in.
        let stack = unsafe {
            let mut stack = zeroed();
            libc::sigaltstack(null(), &mut stack);
            stack
        };
        Self { handlers: (1..32).map(|signal| (signal, handler(signal))).collect(), stack }
    }

    /// Puts them back, unless the site has asked for UCX's handlers by name.
    pub(crate) fn restore(self, ucp: &Ucp) {
        if ["UCX_HANDLE_ERRORS", "UCX_DEBUG_SIGNO"].iter().any(|name| std::env::var_os(name).is_some()) {
            return;
        }
        for (signal, _) in self.handlers.into_iter().filter(|&(signal, before)| handler(signal) != before) {
            // SAFETY: UCX restores what it replaced, and then will not do so again at exit.
            unsafe { ucp.ucs_debug_disable_signal(signal) };
        }
        // SAFETY: this is the stack that the thread had a moment ago.
        unsafe { libc::sigaltstack(&self.stack, null_mut()) };
    }
}
