//! The hand-offs between threads, under every interleaving that loom finds: the engine's lock, the sleepers, the
//! waker thread and the shared-memory doorbell, all as they are. No timeout ever fires there, so a wake-up that is
//! lost shows as a deadlock.

#[path = "../../../../shmem/tests/doorbell/loom_futex.rs"]
mod loom_futex;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, Ordering};
use loom::thread;
use shmem::Doorbell;

use self::loom_futex::LoomFutex;
use super::parking::Parker;
use super::sleepers::Sleepers;
use crate::backend::{Armed, Clock, Sleeper, VirtualTime};
use crate::safe::sharing::lock::EngineLock;

fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// A second passes between any two looks, so that no sleep counts as disturbed and becomes a nap.
struct Hurried(std::sync::atomic::AtomicU64);

impl VirtualTime for Hurried {
    fn now(&self) -> Duration {
        Duration::from_secs(self.0.fetch_add(1, Ordering::Relaxed))
    }

    fn sleep(&self, _: Duration) {}
}

static TIME: Hurried = Hurried(std::sync::atomic::AtomicU64::new(0));

/// A ring that holds a count of messages.
#[derive(Default)]
struct Fabric {
    doorbell: Doorbell<LoomFutex>,
    arrived: AtomicU64,
}

struct OnDoorbell(Arc<Fabric>, shmem::Armed);

impl Sleeper for OnDoorbell {
    fn sleep(&self, timeout: Duration) {
        self.0.doorbell.sleep(self.1, timeout);
    }

    fn wake(&self) {
        self.0.doorbell.ring();
    }
}

/// An engine in which waiter `n` waits for `finished > n`.
struct Engine {
    finished: u64,
    sleepers: Sleepers<u64>,
    armed_since: Duration,
}

#[derive(Clone)]
struct Instance(Arc<EngineLock<Engine>>, Arc<Fabric>);

impl Instance {
    fn new() -> Self {
        let sleepers = Sleepers::new(Clock(Some(&TIME)), Duration::MAX);
        Self(
            Arc::new(EngineLock::new(Engine { finished: 0, sleepers, armed_since: Duration::ZERO })),
            Arc::default(),
        )
    }

    fn enter<R>(&self, action: impl FnOnce(&mut Engine) -> R) -> R {
        self.0.enter(|engine| {
            engine.sleepers.interrupt();
            action(engine)
        })
    }

    fn spawn_waiter(&self, awaited: u64) -> thread::JoinHandle<()> {
        let instance = self.clone();
        thread::spawn(move || instance.wait(awaited))
    }

    fn wait(&self, awaited: u64) {
        let mut entry = None;
        loop {
            let parker = Arc::new(Parker::default());
            let (ready, is_over) = self.enter(|Engine { finished, sleepers, armed_since }| {
                *finished = self.1.arrived.load(Ordering::Acquire).max(*finished);
                let mut ready = sleepers.take_ready(None, |awaited| *finished > *awaited);
                if *finished <= awaited {
                    let sleeper = Arc::new(OnDoorbell(self.1.clone(), self.1.doorbell.arm(armed_since)));
                    let has_input = self.1.arrived.load(Ordering::Acquire) > *finished;
                    let armed = if has_input { Armed::Busy } else { Armed::Ready(sleeper) };
                    ready.extend(
                        sleepers
                            .park(
                                &mut entry,
                                super::parked::Waiter { awaited, key: None, waker: parker.clone().into() },
                                armed,
                            )
                            .err(),
                    );
                }
                (ready, *finished > awaited)
            });
            ready.into_iter().for_each(Waker::wake);
            if is_over {
                return;
            }
            parker.sleep(Duration::MAX);
        }
    }
}

#[test]
fn a_request_that_is_dropped_is_freed_once_and_before_the_next_entry() {
    model(2, || {
        let lock = Arc::new(EngineLock::new(Vec::new()));
        let threads = [1, 2].map(|request| {
            let lock = lock.clone();
            thread::spawn(move || {
                lock.enter_or_defer(move |freed| freed.push(request));
                lock.enter(|freed| assert!(freed.contains(&request)));
            })
        });
        lock.enter(|freed| freed.push(0));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(lock.enter(|freed| freed.len()), 3);
        assert!(!lock.is_contended());
    });
}

#[test]
fn a_sleeper_is_woken_by_a_peers_message() {
    model(2, || {
        let instance = Instance::new();
        let waiter = instance.spawn_waiter(0);
        instance.1.arrived.store(1, Ordering::Release);
        instance.1.doorbell.ring_if_armed();
        waiter.join().unwrap();
    });
}

#[test]
fn a_sleeper_is_woken_when_another_thread_finishes_its_request() {
    model(2, || {
        let instance = Instance::new();
        let waiter = instance.spawn_waiter(0);
        instance.enter(|engine| engine.finished = 1);
        waiter.join().unwrap();
    });
}

#[test]
fn a_poller_that_leaves_hands_over_to_the_next_sleeper() {
    model(1, || {
        let instance = Instance::new();
        let [first, second] = [0, 1].map(|awaited| instance.spawn_waiter(awaited));
        instance.enter(|engine| engine.finished = 1);
        first.join().unwrap();
        instance.1.arrived.store(2, Ordering::Release);
        instance.1.doorbell.ring_if_armed();
        second.join().unwrap();
    });
}
