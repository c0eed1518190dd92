//! The hand-offs between threads, under every interleaving that loom finds. No timeout ever fires
//! there, so a wake-up that is lost shows as a deadlock.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::{Gate, Order, Watch};
use crate::backend::Sleeper;

fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(body);
}

/// Stays rung until a sleep has ended. It plays both the fabric's bell and a thread's parker.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Sleeper for Bell {
    fn sleep(&self, _: Duration) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }

    fn wake(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        Sleeper::wake(&*self);
    }
}

#[test]
fn a_request_that_is_dropped_is_freed_once_and_before_the_next_entry() {
    model(|| {
        let gate = Arc::new(Gate::new(Vec::new()));
        let threads = [1, 2].map(|request| {
            let gate = gate.clone();
            thread::spawn(move || {
                gate.leave(move |freed| freed.push(request));
                gate.enter(|freed| assert!(freed.contains(&request)));
            })
        });
        gate.enter(|freed| freed.push(0));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(gate.enter(|freed| freed.len()), 3);
        assert!(!gate.is_wanted());
    });
}

/// An engine in which waiter `n` waits for `sent > n`, entered and parked on as `Handle` does it.
struct Instance {
    gate: Gate<(u64, Option<Arc<Bell>>)>,
    watch: Watch<u64>,
    bell: Arc<Bell>,
}

impl Instance {
    fn enter<R>(&self, action: impl FnOnce(&mut u64, &mut Option<Arc<Bell>>) -> R) -> R {
        self.gate.enter(|(sent, ordered)| {
            ordered.take().inspect(|bell| self.watch.stir(&**bell));
            action(sent, ordered)
        })
    }

    fn wait(&self, ticket: u64) {
        let parker = Arc::new(Bell::default());
        while let Some(due) = self.enter(|&mut sent, ordered| {
            (sent <= ticket).then(|| {
                let due = self.watch.take_due(|&awaited| sent > awaited);
                let bell = ordered.insert(self.bell.clone()).clone();
                self.watch.park(ticket, ticket, parker.clone().into(), Order::Sleep(bell));
                due
            })
        }) {
            due.into_iter().for_each(Waker::wake);
            parker.sleep(Duration::MAX);
        }
        self.watch.unpark(ticket);
    }

    fn run(scene: impl FnOnce(&Arc<Self>)) {
        let instance =
            Arc::new(Self { gate: Gate::new((0, None)), watch: Watch::new(), bell: Arc::default() });
        let served = instance.clone();
        let helper = thread::spawn(move || served.watch.serve());
        scene(&instance);
        instance.watch.close();
        instance.enter(|_, _| ());
        helper.join().unwrap();
    }
}

#[test]
fn a_sleeper_is_woken_when_another_thread_finishes_its_request() {
    model(|| {
        Instance::run(|instance| {
            let waiting = instance.clone();
            let waiter = thread::spawn(move || waiting.wait(0));
            instance.enter(|sent, _| *sent = 1);
            waiter.join().unwrap();
        });
    });
}

#[test]
fn a_driver_that_leaves_hands_over_to_the_next_sleeper() {
    model(|| {
        Instance::run(|instance| {
            let waiters = [0, 1].map(|ticket| {
                let instance = instance.clone();
                thread::spawn(move || instance.wait(ticket))
            });
            instance.enter(|sent, _| *sent = 2);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        });
    });
}
