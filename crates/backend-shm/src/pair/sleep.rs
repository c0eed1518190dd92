//! Sleeping until either half has work. A futex and a descriptor cannot be waited on together, so a *relay* thread sleeps on
//! the network, and rings our doorbell.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use pml_core::backend::{Armed, Backend, Sleeper};
use pml_core::thread::Joined;

use super::Paired;

/// Its thread starts with the first sleep, and ends when the last sleeper has gone.
#[derive(Default)]
pub(super) struct Relay(Option<Arc<RelayThread>>);

/// The fields are dropped in this order, which ends the thread's loop and then waits for it.
struct RelayThread {
    sleeps: Sender<Arc<Sleep>>,
    _thread: Joined,
}

#[derive(Clone)]
struct Both {
    doorbell: Arc<dyn Sleeper>,
    network: Arc<dyn Sleeper>,
}

/// Whichever of the two threads wakes first wakes the other.
struct Sleep {
    on: Both,
    timeout: Duration,
    is_over: AtomicBool,
}

impl Sleep {
    fn take(&self, ours: &dyn Sleeper, theirs: &dyn Sleeper) {
        // A relay that has fallen behind must skip what is over: the wakes for several sleeps may have merged into one.
        if self.is_over.load(Ordering::Acquire) {
            return;
        }
        ours.sleep(self.timeout);
        if !self.is_over.swap(true, Ordering::AcqRel) {
            theirs.wake();
        }
    }
}

impl Relay {
    /// `None` if no thread is to be had.
    fn thread(&mut self) -> Option<Arc<RelayThread>> {
        if self.0.is_none() {
            let (sender, sleeps) = channel::<Arc<Sleep>>();
            let relay =
                move || sleeps.iter().for_each(|sleep| sleep.take(&*sleep.on.network, &*sleep.on.doorbell));
            let _thread = Joined::spawn("pml-relay", relay).ok()?;
            self.0 = Some(Arc::new(RelayThread { sleeps: sender, _thread }));
        }
        self.0.clone()
    }
}

struct Relayed(Both, Arc<RelayThread>);

impl Sleeper for Relayed {
    fn sleep(&self, timeout: Duration) {
        let sleep = Arc::new(Sleep { on: self.0.clone(), timeout, is_over: AtomicBool::new(false) });
        if self.1.sleeps.send(sleep.clone()).is_ok() {
            sleep.take(&*self.0.doorbell, &*self.0.network);
        }
    }

    fn wake(&self) {
        self.0.doorbell.wake();
    }
}

impl Paired {
    pub(super) fn arm_both(&mut self) -> Armed {
        self.pace.hurry();
        let network = self.network.arm();
        // After arming, so that no message slips in between. The next turn meets any error again.
        if matches!(network, Armed::Busy) || !matches!(self.pull_all(), Ok(false)) {
            return Armed::Busy;
        }
        match (self.near.arm(), network) {
            (Armed::Busy, _) => Armed::Busy,
            // No real doorbell can end a sleep in simulated time.
            _ if !self.disconnects.is_empty() || self.network.simulation().is_some() => Armed::Unable,
            (Armed::Ready(doorbell), Armed::Ready(network)) => match self.relay.thread() {
                Some(relay) => Armed::Ready(Arc::new(Relayed(Both { doorbell, network }, relay))),
                None => Armed::Partly(doorbell),
            },
            (Armed::Ready(doorbell), _) => Armed::Partly(doorbell),
            _ => Armed::Unable,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As with an eventfd, one sleep takes every wake that has come.
    #[derive(Default)]
    struct Event(AtomicBool);

    impl Sleeper for Event {
        fn sleep(&self, _: Duration) {
            assert!(self.0.swap(false, Ordering::Relaxed), "nothing would end this sleep");
        }

        fn wake(&self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_relay_that_is_two_sleeps_behind_catches_up() {
        let on = Both { doorbell: Arc::<Event>::default(), network: Arc::<Event>::default() };
        let sleeps =
            [(); 2].map(|()| Sleep { on: on.clone(), timeout: Duration::MAX, is_over: false.into() });
        for sleep in &sleeps {
            on.doorbell.wake();
            sleep.take(&*on.doorbell, &*on.network);
        }
        for sleep in &sleeps {
            sleep.take(&*on.network, &*on.doorbell);
        }
    }
}
