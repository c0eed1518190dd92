//! A futex for loom, under which the real doorbell runs.
//!
//! A long timeout never fires, so a lost wake-up shows as a deadlock. The doorbell relies on a nap to make a racing
//! store visible, which is modelled as a fence in the nap that pairs with one in the sender.

use std::time::Duration;

use loom::sync::atomic::{AtomicU32, Ordering, fence};
use loom::sync::{Condvar, Mutex};
use shmem::Futex;

const LONGEST_NAP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct LoomFutex {
    word: AtomicU32,
    queue: Mutex<()>,
    woken: Condvar,
    /// Only naps move it. It is not loom's, so it orders nothing.
    now: std::sync::Mutex<Duration>,
}

impl Futex for LoomFutex {
    fn load_after_stores(&self) -> u32 {
        fence(Ordering::SeqCst);
        self.word.load(Ordering::Relaxed)
    }

    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32> {
        self.word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, change)
    }

    fn wait(&self, expected: u32, timeout: Duration) {
        if timeout <= LONGEST_NAP {
            *self.now.lock().unwrap() += LONGEST_NAP;
            return fence(Ordering::SeqCst);
        }
        let queue = self.queue.lock().unwrap();
        if self.word.load(Ordering::Relaxed) == expected {
            drop(self.woken.wait(queue));
        }
    }

    fn wake_all(&self) {
        let _queue = self.queue.lock().unwrap();
        self.woken.notify_all();
    }

    fn now(&self) -> Duration {
        *self.now.lock().unwrap()
    }
}
