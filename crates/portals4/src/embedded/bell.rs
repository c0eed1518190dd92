//! Waking a process that sleeps, at no cost to the senders of one that does not.
//!
//! The bell is an event count: its lowest bit says that it is armed, and ringing adds one, which clears that bit.
//! A sleeper waits for the word that it armed to change. So a ring ends every sleep that was armed before it,
//! even if another thread has armed the bell again since.
//!
//! A sender stores its message and then loads the bell, with no fence between, so it can miss a
//! sleeper that armed in that instant, while the sleeper misses the message. The sleeper pays for
//! that: it only naps until it has looked at its rings a while after arming, by when any such store is
//! long visible.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::time::{Duration, Instant};

use rustix::thread::futex::{self, Flags, Timespec};

use super::segment::Segment;

const ARMED: u32 = 1;
const FIRST_NAP: Duration = Duration::from_micros(500);

/// What an idle process sleeps on.
pub struct Bell {
    segment: Arc<Segment>,
    armed: u32,
    longest: Duration,
}

impl Bell {
    /// `since` keeps when the bell was armed, from one call to the next.
    pub(super) fn arm(segment: &Arc<Segment>, since: &mut Instant) -> Self {
        let before = segment.mapping.header().bell.fetch_or(ARMED, Ordering::SeqCst);
        if before & ARMED == 0 {
            *since = Instant::now();
        }
        let longest = FIRST_NAP.checked_sub(since.elapsed()).unwrap_or(Duration::MAX);
        Self { segment: segment.clone(), armed: before | ARMED, longest }
    }

    /// Returns when a message may have come, on [`ring`](Self::ring), or after `timeout`.
    pub fn sleep(&self, timeout: Duration) {
        let timeout = Timespec::try_from(timeout.min(self.longest)).ok();
        // A signal, a timeout and a bell that has rung already all mean the same: look again.
        let _ =
            futex::wait(&self.segment.mapping.header().bell, Flags::empty(), self.armed, timeout.as_ref());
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
    if bell.load(Ordering::Relaxed) & ARMED != 0 {
        wake(bell);
    }
}

#[cold]
fn wake(bell: &AtomicU32) {
    let rung = |word: u32| (word & ARMED != 0).then_some(word.wrapping_add(1));
    if bell.fetch_update(Ordering::SeqCst, Ordering::SeqCst, rung).is_ok() {
        // It fails only for a bad address.
        let _ = futex::wake(bell, Flags::empty(), i32::MAX as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_ends_a_sleep_though_the_bell_has_been_armed_again() {
        let (segment, mut since) = (Arc::new(Segment::create(1).unwrap()), Instant::now());
        Bell::arm(&segment, &mut since);
        std::thread::sleep(2 * FIRST_NAP);
        let bell = Bell::arm(&segment, &mut since);
        assert_eq!(bell.longest, Duration::MAX);
        ring_if_armed(&segment.mapping.header().bell);
        Bell::arm(&segment, &mut since);

        let (woken, wakes) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            bell.sleep(Duration::MAX);
            woken.send(())
        });
        wakes.recv_timeout(Duration::from_secs(60)).expect("the wake-up has been lost");
    }
}
