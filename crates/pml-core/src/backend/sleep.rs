//! Sleeping until a fabric has work.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The answer to [`Backend::arm`](super::Backend::arm).
#[non_exhaustive]
pub enum Armed {
    /// Sleep on this. Anything that arrives from now on ends the sleep.
    Ready(Arc<dyn Sleeper>),
    /// Sleep on this, but no longer than between two polls: only some of what may arrive ends the sleep.
    #[doc(hidden)]
    Partly(Arc<dyn Sleeper>),
    /// There is work already: call `progress`.
    Busy,
    /// The fabric cannot wake us at the moment: poll it, with back-off.
    Unable,
}

/// Something to sleep on while not holding the backend. It may outlive the backend.
#[doc(alias = "doorbell")]
pub trait Sleeper: Send + Sync {
    /// Returns when the fabric may have work, on [`wake`](Self::wake), or after `timeout`.
    fn sleep(&self, timeout: Duration);

    /// Ends the current sleep, or the coming one, from any thread.
    fn wake(&self);
}

impl fmt::Debug for Armed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready(_) => "Ready(..)",
            Self::Partly(_) => "Partly(..)",
            Self::Busy => "Busy",
            Self::Unable => "Unable",
        })
    }
}
