//! Waking a process that sleeps, at no cost to the senders of one that does not.
//!
//! A sender stores its message and then loads the bell, with no fence between, so it can miss a
//! sleeper that armed in that instant, while the sleeper misses the message. The sleeper pays for
//! that: its first sleep is a short nap, by the end of which any such store is long visible. Only
//! if the bell is still armed when it looks again does it sleep in earnest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

use super::segment::Segment;

const QUIET: u32 = 0;
const ARMED: u32 = 1;
const FIRST_NAP: Duration = Duration::from_micros(500);

/// What an idle process sleeps on.
pub struct Bell {
    segment: Arc<Segment>,
    longest: Duration,
}

impl Bell {
    pub(super) fn arm(segment: &Arc<Segment>) -> Self {
        let still_armed = segment.mapping.header().bell.swap(ARMED, Ordering::SeqCst) == ARMED;
        Self { segment: segment.clone(), longest: if still_armed { Duration::MAX } else { FIRST_NAP } }
    }

    /// Returns when a message may have come, on [`ring`](Self::ring), or after `timeout`.
    pub fn sleep(&self, timeout: Duration) {
        let timeout = Timespec::try_from(timeout.min(self.longest)).ok();
        // A signal, a timeout and a bell that has rung already all mean the same: look again.
        let _ = futex::wait(&self.segment.mapping.header().bell, Flags::empty(), ARMED, timeout.as_ref());
    }

    /// Ends the sleep, from any thread.
    pub fn ring(&self) {
        wake(&self.segment.mapping.header().bell);
    }
}

/// Follows every message into a ring.
#[inline(always)]
pub(super) fn ring_if_armed(bell: &AtomicU32) {
    compiler_fence(Ordering::SeqCst);
    if bell.load(Ordering::Relaxed) == ARMED {
        wake(bell);
    }
}

#[cold]
fn wake(bell: &AtomicU32) {
    if bell.swap(QUIET, Ordering::SeqCst) == ARMED {
        // It fails only for a bad address.
        let _ = futex::wake(bell, Flags::empty(), i32::MAX as u32);
    }
}
