//! The doorbell under loom, and on the kernel's futex.

mod loom_futex;

use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU32, Ordering};
use loom::thread;
use loom_futex::LoomFutex;
use shmem::{Connection, Doorbell, Segment};

fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(body);
}

#[test]
fn a_sleeper_wakes_for_every_message() {
    model(|| {
        let shared = Arc::new((Doorbell::<LoomFutex>::default(), AtomicU32::new(0)));
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            for message in 1..=2 {
                theirs.1.store(message, Ordering::Release);
                theirs.0.ring_if_armed();
            }
        });
        let mut since = Duration::ZERO;
        while let (armed, ..2) = (shared.0.arm(&mut since), shared.1.load(Ordering::Acquire)) {
            shared.0.sleep(armed, Duration::MAX);
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_ring_ends_a_sleep_though_another_thread_arms_again() {
    model(|| {
        let (doorbell, mut since) = (Arc::new(Doorbell::<LoomFutex>::default()), Duration::ZERO);
        doorbell.sleep(doorbell.arm(&mut since), Duration::MAX);
        let (armed, theirs) = (doorbell.arm(&mut since), doorbell.clone());
        let sleeper = thread::spawn(move || theirs.sleep(armed, Duration::MAX));
        doorbell.ring();
        doorbell.arm(&mut since);
        sleeper.join().unwrap();
    });
}

#[test]
fn a_connection_wakes_the_segments_owner() {
    let (segment, (woken, wakes)) = (Segment::create(1).unwrap(), std::sync::mpsc::channel());
    let connection = Connection::open(segment.address(), segment.address()).unwrap().unwrap();
    let mut since = Duration::ZERO;
    segment.doorbell().arm(&mut since);
    std::thread::sleep(Duration::from_millis(1));
    let armed = segment.doorbell().arm(&mut since);
    std::thread::spawn(move || {
        segment.doorbell().sleep(armed, Duration::MAX);
        woken.send(())
    });
    assert!(wakes.recv_timeout(Duration::from_millis(20)).is_err(), "it has not slept");
    connection.ring_doorbell();
    wakes.recv_timeout(Duration::from_secs(60)).expect("the wake-up has been lost");
}
