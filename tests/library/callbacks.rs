//! The program's code, run from inside ours: handlers, hooks, wakers and destructors that drop handles or panic.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Wake, Waker};
use std::time::Duration;

use libtest_mimic::Trial;
use pml::bootstrap::Solo;
use pml::raw::{Buffer, Engine, Queue};
use pml::{
    Activity, Context, Error, Fabric, FabricKind, Mode, Packed, Pml, Rank, Shared, Sharing, Tag, Unpack,
};

use crate::{engine, loopback, on_every_fabric};

/// A test that waits this long has hung.
const LIMIT: Duration = Duration::from_secs(60);

thread_local!(static VICTIM: RefCell<Option<Box<dyn std::any::Any>>> = const { RefCell::new(None) });

fn open<S: Sharing>(kind: FabricKind) -> Pml<Fabric, S> {
    pml::open_with(&loopback().with_fabric(kind), Box::new(Solo::default())).unwrap()
}

fn panics(action: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(action)).map_err(std::mem::forget).is_err()
}

/// Drops the victim when it is unpacked into, or dropped.
struct Assassin;

impl Unpack for Assassin {
    fn capacity(&self) -> usize {
        1
    }

    fn unpack(&mut self, _: usize, _: &[u8]) {
        drop(VICTIM.take());
    }
}

impl Drop for Assassin {
    fn drop(&mut self) {
        drop(VICTIM.take());
    }
}

fn handles_are_dropped_from_inside<S: Sharing>(pml: Pml<Fabric, S>) {
    let world = pml.world();
    pml.set_handler(0, |_, _| drop(VICTIM.take()));
    let in_a_handler = || pml.send_active(world.peers()[0], 0, b"", &[0_u8; 0]).unwrap();
    let in_an_unpack = || _ = world.sendrecv((&[0_u8], 0, 1), (&mut Packed(Assassin), 0, 1)).unwrap();
    let in_a_destructor = || drop(world.irecv(Packed(Assassin), 0, 1).unwrap());
    for kill in [&in_a_handler as &dyn Fn(), &in_an_unpack, &in_a_destructor] {
        let (receive, comm) = (world.irecv(vec![0_u8; 3000], 0, 7).unwrap(), world.dup().unwrap());
        VICTIM.set(Some(Box::new((receive, comm))));
        kill();
        pml.wait_until(|| VICTIM.with_borrow(Option::is_none)).unwrap();
        let send = world.isend(vec![2_u8; 3000], 0, 7).unwrap();
        let received = world.irecv(vec![0_u8; 3000], 0, 7).unwrap().wait_timeout(LIMIT);
        assert_eq!(received.expect("the dropped receive has taken it").unwrap().1, send.wait().unwrap().1);
    }
    assert_eq!(pml.finalize().unwrap().total(), 0);
}

fn a_handler_an_unpack_or_a_destructor_may_drop_handles(kind: FabricKind) {
    handles_are_dropped_from_inside::<pml::Unshared>(open(kind));
    handles_are_dropped_from_inside::<Shared>(open(kind));
}

fn a_hook_or_a_handler_may_drop_the_instance_and_is_then_released(kind: FabricKind) {
    for in_a_handler in [false, true] {
        let pml: Pml = open(kind);
        let (world, alive) = (pml.world(), Arc::new(()));
        let kept = (pml.world(), alive.clone());
        pml.set_handler(0, |_, _| drop(VICTIM.take()));
        pml.set_hook(move || Activity::when((&kept, (!in_a_handler).then(|| VICTIM.take())).1.is_some()));
        pml.send_active(world.peers()[0], u8::from(!in_a_handler), b"", &[0_u8; 0]).unwrap();
        VICTIM.set(Some(Box::new(pml)));
        while VICTIM.with_borrow(Option::is_some) {
            world.iprobe(0, 0).unwrap();
        }
        world.iprobe(0, 0).unwrap();
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

fn alone(kind: FabricKind) -> (Engine<Fabric>, Queue) {
    let mut engine = engine(kind);
    let us = engine.add_peers(&[engine.address()]).unwrap();
    let queue = engine.open_queue(Context(1), Rank(0), us).unwrap();
    (engine, queue)
}

fn a_raw_hook_that_panics_stays_and_leaves_no_receive_behind(kind: FabricKind) {
    let ((mut engine, queue), runs) = (alone(kind), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    engine.set_hook(move |_| resume_unwind(Box::new(counted.fetch_add(1, SeqCst))));
    let (outgoing, incoming) = ((Buffer::EMPTY, 0.into(), Tag(1)), (Buffer::EMPTY, 0.into(), 0.into()));
    // SAFETY: the buffers are empty.
    unsafe {
        assert!(panics(|| _ = engine.recv(queue, Buffer::EMPTY, 0.into(), 0.into())));
        assert!(panics(|| _ = engine.sendrecv(queue, outgoing, incoming)));
    }
    assert_eq!((runs.load(SeqCst), engine.counters()["pending.receives"]), (2, 0));
}

fn a_raw_receive_that_the_hook_finalizes_fails(kind: FabricKind) {
    let (mut engine, queue) = alone(kind);
    engine.set_hook(|engine| Activity::when(engine.finalize(|_| Ok(())).is_ok()));
    // SAFETY: the buffer is empty.
    assert_eq!(unsafe { engine.recv(queue, Buffer::EMPTY, 0.into(), 0.into()) }, Err(Error::Finalized));
}

fn a_raw_handler_that_panics_ends_the_engine(kind: FabricKind) {
    let (mut engine, _) = alone(kind);
    let (us, fragment) =
        (engine.add_peers(&[engine.address()]).unwrap()[0], engine.fragment(b"", 0).unwrap());
    engine.set_handler(0, |_, _| resume_unwind(Box::new(())));
    engine.send_fragment(us, 0, fragment).unwrap();
    while !panics(|| _ = engine.progress()) {}
    assert_eq!(engine.progress(), Err(Error::Panicked));
}

struct Task<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for Task<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll(future: &mut (impl Future + Unpin), wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(Task(wake)));
    assert!(Pin::new(future).poll(&mut task::Context::from_waker(&waker)).is_pending());
}

fn is_the_waker_thread() -> bool {
    std::thread::current().name() == Some("pml-waker")
}

fn a_waker_that_panics_costs_no_other_its_wake_up(kind: FabricKind) {
    let pml: Pml = open(kind);
    let (world, (woken, wakes)) = (pml.world(), mpsc::channel());
    let mut futures = [0, 1].map(|tag| world.irecv([0_u8], 0, tag).unwrap());
    // The waker thread wakes every future that is left alone.
    for _ in 0..20 {
        panics(|| poll(&mut futures[0], || resume_unwind(Box::new(()))));
        let woken = woken.clone();
        panics(|| poll(&mut futures[1], move || _ = woken.send(())));
        wakes.recv_timeout(LIMIT).expect("the waker thread has died");
    }
}

/// As an executor might, which clears its queue of tasks under the lock that their wakers take.
fn an_instance_can_end_under_a_lock_that_a_waker_waits_for(kind: FabricKind) {
    let (pml, queue): (Pml, _) = (open(kind), Arc::new(Mutex::new(())));
    let (mut future, _locked) = (pml.world().irecv([0_u8], 0, 1).unwrap(), queue.lock().unwrap());
    let ((entered, has_entered), (left, has_left)) = (mpsc::channel(), mpsc::channel());
    let theirs = queue.clone();
    let wake = Arc::new(move || {
        _ = is_the_waker_thread().then(|| drop((entered.send(()), theirs.lock(), left.send(()))))
    });
    while has_entered.recv_timeout(Duration::from_millis(200)).is_err() {
        let wake = wake.clone();
        poll(&mut future, move || wake());
    }
    drop((future, pml));
    assert!(has_left.try_recv().is_err());
}

struct Payload;

impl Drop for Payload {
    fn drop(&mut self) {
        resume_unwind(Box::new(()));
    }
}

fn a_scope_outlasts_its_operations_though_a_panics_payload_panics(kind: FabricKind) {
    let pml: Pml = open(kind);
    let (world, armed, stall) = (pml.world(), Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(())));
    let (mut future, stalled) = (world.irecv([0_u8], 0, 1).unwrap(), stall.lock().unwrap());
    // The waker thread is held in a wake-up, so that the next falls to this thread.
    let ((entered, has_entered), held) = (mpsc::channel(), stall.clone());
    let wake = Arc::new(move || _ = is_the_waker_thread().then(|| drop((entered.send(()), held.lock()))));
    while has_entered.recv_timeout(Duration::from_millis(200)).is_err() {
        let wake = wake.clone();
        poll(&mut future, move || wake());
    }
    let trigger = armed.clone();
    poll(&mut future, move || _ = trigger.swap(false, SeqCst).then(|| panic_any(Payload)));

    let mut buffer = [0_u8];
    let failed = world.scope(|scope| {
        scope.irecv(&mut buffer, 0, 7)?;
        world.send_as(Mode::Standard, &[0_u8], 0, 1)?;
        armed.store(true, SeqCst);
        Err::<(), _>(Error::StillActive)
    });
    assert_eq!((failed, armed.load(SeqCst)), (Err(Error::StillActive), false));
    drop(stalled);
}

pub(crate) fn trials() -> Vec<Trial> {
    on_every_fabric![
        a_handler_an_unpack_or_a_destructor_may_drop_handles,
        a_hook_or_a_handler_may_drop_the_instance_and_is_then_released,
        a_raw_hook_that_panics_stays_and_leaves_no_receive_behind,
        a_raw_receive_that_the_hook_finalizes_fails,
        a_raw_handler_that_panics_ends_the_engine,
        a_waker_that_panics_costs_no_other_its_wake_up,
        an_instance_can_end_under_a_lock_that_a_waker_waits_for,
        a_scope_outlasts_its_operations_though_a_panics_payload_panics,
    ]
    .collect()
}
