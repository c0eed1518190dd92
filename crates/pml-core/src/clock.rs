//! The one clock that the core reads and sleeps on. A simulated fabric replaces it.

#![forbid(unsafe_code)]

use std::fmt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The longest nap on a fabric that cannot wake us.
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// A clock that a test owns.
pub trait VirtualTime: Sync {
    /// The time since any fixed moment.
    fn now(&self) -> Duration;
    /// Lets `time` pass for the caller. Zero only lets others run.
    fn sleep(&self, time: Duration);
}

/// The system's monotonic clock, or a test's.
#[derive(Clone, Copy)]
pub struct Clock(pub Option<&'static dyn VirtualTime>);

impl Clock {
    /// The system's.
    pub const SYSTEM: Self = Self(None);

    #[inline]
    fn read(self, id: ClockId) -> Duration {
        self.0.map_or_else(|| clock_gettime(id).try_into().unwrap_or_default(), VirtualTime::now)
    }

    /// The time since some fixed moment.
    pub fn now(self) -> Duration {
        self.read(ClockId::Monotonic)
    }

    /// The kernel's last tick, which costs a few nanoseconds to read.
    #[inline]
    pub(crate) fn coarse(self) -> Duration {
        self.read(ClockId::MonotonicCoarse)
    }

    /// The time since a reading of [`now`](Self::now).
    pub fn since(self, start: Duration) -> Duration {
        self.now().saturating_sub(start)
    }

    /// Sleeps for `time`.
    pub fn sleep(self, time: Duration) {
        self.0.map_or_else(|| std::thread::sleep(time), |virtual_time| virtual_time.sleep(time));
    }

    pub(crate) fn yield_now(self) {
        self.0.map_or_else(std::thread::yield_now, |virtual_time| virtual_time.sleep(Duration::ZERO));
    }
}

/// How long to nap on a fabric that cannot wake us, when nothing has happened for `idle`.
pub(crate) fn nap_after(idle: Duration) -> Duration {
    (idle / 16).min(LONGEST_NAP)
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Clock(virtual)" } else { "Clock(system)" })
    }
}
