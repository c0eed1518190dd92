//! The doorbell: how a sender wakes a process that sleeps, at no cost if it does not.
//!
//! # States
//!
//! The doorbell is one word of shared memory, used as an event count. It is *armed* while its lowest bit is set.
//! Its owner arms it, checks its rings once more, and then sleeps until the word differs from the one that it
//! armed. Anyone rings it by adding one, which also disarms it. So a ring ends every sleep that was armed before
//! it, even if another thread has armed the doorbell again since.
//!
//! # Why no wake-up is lost
//!
//! A sender stores its message and then loads the word. The owner stores the word and then loads its rings. One of
//! them must see the other's store, which normally takes a fence on both sides. To keep the sender's out of the fast
//! path, the owner pays instead: its first sleep after arming is a short nap. By the end of that, any store that
//! raced with the arming is long visible, and the owner checks its rings again before it sleeps for good.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};
use rustix::time::{ClockId, clock_gettime};

const ARMED: u32 = 1;
const FIRST_NAP: Duration = Duration::from_micros(500);

/// What a doorbell needs of the processor and the kernel. The model checker's tests have their own.
pub trait Futex {
    /// A relaxed load that the compiler keeps behind the stores before it.
    fn load_after_stores(&self) -> u32;
    /// As [`AtomicU32::fetch_update`], sequentially consistent.
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32>;
    /// Sleeps while the word is `expected`. It may return early.
    fn wait(&self, expected: u32, timeout: Duration);
    /// Ends every [`wait`](Self::wait).
    fn wake_all(&self);
    /// A monotonic clock.
    fn now(&self) -> Duration;
}

impl Futex for AtomicU32 {
    #[inline(always)]
    fn load_after_stores(&self) -> u32 {
        compiler_fence(Ordering::SeqCst);
        self.load(Ordering::Relaxed)
    }

    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32> {
        self.fetch_update(Ordering::SeqCst, Ordering::SeqCst, change)
    }

    fn wait(&self, expected: u32, timeout: Duration) {
        // A signal, a timeout and a word that has changed already all mean the same: look again.
        let _ = futex::wait(self, Flags::empty(), expected, Timespec::try_from(timeout).ok().as_ref());
    }

    fn wake_all(&self) {
        // It fails only for a bad address.
        let _ = futex::wake(self, Flags::empty(), i32::MAX as u32);
    }

    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }
}

/// What an idle process sleeps on.
#[derive(Default)]
#[repr(transparent)]
pub struct Doorbell<F = AtomicU32>(F);

/// One arming of a doorbell.
#[derive(Clone, Copy)]
pub struct Armed {
    word: u32,
    longest_sleep: Duration,
}

impl<F: Futex> Doorbell<F> {
    /// The owner must check its rings after this, and before it sleeps. `since` keeps when the doorbell was armed,
    /// from one call to the next.
    pub fn arm(&self, since: &mut Duration) -> Armed {
        let (Ok(before) | Err(before)) = self.0.update(|word| Some(word | ARMED));
        let now = self.0.now();
        if before & ARMED == 0 {
            *since = now;
        }
        Armed {
            word: before | ARMED,
            longest_sleep: FIRST_NAP.checked_sub(now - *since).unwrap_or(Duration::MAX),
        }
    }

    /// Returns when a message may have come, on [`ring`](Self::ring), or after `timeout`.
    pub fn sleep(&self, armed: Armed, timeout: Duration) {
        self.0.wait(armed.word, timeout.min(armed.longest_sleep));
    }

    /// Follows every frame that is put into a ring.
    #[inline(always)]
    pub fn ring_if_armed(&self) {
        if self.0.load_after_stores() & ARMED != 0 {
            self.ring();
        }
    }

    /// Ends every sleep that has been armed, from any thread or process.
    #[cold]
    pub fn ring(&self) {
        if self.0.update(|word| (word & ARMED != 0).then_some(word.wrapping_add(1))).is_ok() {
            self.0.wake_all();
        }
    }
}
