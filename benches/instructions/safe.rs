//! The rows of the safe tiers. They reuse their buffers, so that no allocation of the program's own is counted.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pml::{Activity, Comm, Fabric, Pml, RequestSet, Sharing};

use crate::{Result, count, count_parts};

const DATA: [u8; 8] = *b"8 bytes!";
const TAG: u32 = 7;

fn owned<S: Sharing>(row: &str, world: &Comm<Fabric, S>) {
    let mut buffer = vec![0_u8; 8];
    count(row, || {
        let receive = world.irecv(std::mem::take(&mut buffer), 0, TAG)?;
        world.send(&DATA, 0, TAG)?;
        buffer = receive.wait()?.1;
        Ok(())
    });
    assert_eq!(buffer, DATA);
}

fn nonblocking(world: &Comm) {
    let (mut data, mut buffer) = (DATA.to_vec(), vec![0_u8; 8]);
    count("safe: irecv, isend, two waits", || {
        let receive = world.irecv(std::mem::take(&mut buffer), 0, TAG)?;
        data = world.isend(std::mem::take(&mut data), 0, TAG)?.wait()?.1;
        buffer = receive.wait()?.1;
        Ok(())
    });
    assert_eq!(buffer, DATA);
}

fn persistent(world: &Comm) -> Result {
    let (mut receive, mut send) =
        (world.recv_init(vec![0_u8; 8], 0, TAG)?, world.send_init(DATA.to_vec(), 0, TAG)?);
    count("safe: the same, persistent", || {
        receive.start()?;
        send.start()?;
        send.wait()?;
        Ok(receive.wait().map(drop)?)
    });
    assert_eq!(receive.buffer()?, &DATA);
    Ok(())
}

/// The request that finishes is the last, so each call looks at them all.
fn wait_any(world: &Comm) -> Result {
    const PENDING: u32 = 2000;
    let mut receives =
        (0..PENDING).map(|tag| Ok(world.irecv(vec![0_u8; 8], 0, tag)?)).collect::<Result<Vec<_>>>()?;
    count_parts("safe: wait_any on a Vec, for each pending request", 100, PENDING, || {
        world.send(&DATA, 0, PENDING - 1)?;
        let (_, completed) = receives.wait_any().ok_or("none is pending")?;
        receives.push(world.irecv(completed?.1, 0, PENDING - 1)?);
        Ok(())
    });
    Ok(())
}

/// A waker that holds the waker thread until it is released.
struct Hold {
    is_held: AtomicBool,
    release: Barrier,
}

impl Wake for Hold {
    fn wake(self: Arc<Self>) {
        // A future that cannot park wakes itself.
        if std::thread::current().name() != Some("main") {
            self.is_held.store(true, Ordering::Relaxed);
            self.release.wait();
        }
    }
}

/// Keeps the waker thread out of `rows`. Whenever it runs it unparks a future, and one that then finds no other
/// parked spins for its message. So their counts would depend on the scheduler.
fn without_waker_thread(pml: &Pml, rows: impl FnOnce() -> Result) -> Result {
    let hold = Arc::new(Hold { is_held: false.into(), release: Barrier::new(2) });
    let (mut idle, waker) = (pml.world().irecv(vec![0_u8; 8], 0, TAG)?, hold.clone().into());
    while !hold.is_held.load(Ordering::Relaxed) {
        assert!(Pin::new(&mut idle).poll(&mut Context::from_waker(&waker)).is_pending());
        // Longer than the waker thread sleeps.
        std::thread::sleep(Duration::from_millis(200));
    }
    drop(idle);
    let played = rows();
    hold.release.wait();
    played
}

/// The oldest of `pending` futures is woken and completed, and another takes its place.
fn futures(row: &str, pml: &Pml, pending: u32) -> Result {
    let (world, mut context) = (pml.world(), Context::from_waker(Waker::noop()));
    let mut receives =
        (0..pending).map(|tag| Ok(world.irecv(vec![0_u8; 8], 0, tag)?)).collect::<Result<Vec<_>>>()?;
    receives.iter_mut().for_each(|receive| assert!(Pin::new(receive).poll(&mut context).is_pending()));
    let mut tag = 0;
    count_parts(row, 2000, 1, || {
        let receive = &mut receives[tag as usize];
        world.send(&DATA, 0, tag)?;
        pml.progress()?;
        let Poll::Ready(completed) = Pin::new(&mut *receive).poll(&mut context) else {
            return Err("it is pending".into());
        };
        *receive = world.irecv(completed?.1, 0, tag)?;
        tag = (tag + 1) % pending;
        Pin::new(receive).poll(&mut context).is_pending().then_some(()).ok_or("it has no message".into())
    });
    Ok(())
}

pub(crate) fn play() -> Result {
    let pml = pml::init()?;
    owned("safe: irecv, send, wait", &pml.world());
    nonblocking(&pml.world());
    persistent(&pml.world())?;
    wait_any(&pml.world())?;
    without_waker_thread(&pml, || {
        futures("safe: one future of 2", &pml, 2)?;
        futures("safe: one future of 2,000", &pml, 2000)
    })?;
    pml.finalize()?;

    let hooked = pml::init()?;
    hooked.set_hook(|| Activity::Idle);
    owned("safe: the same with an idle hook", &hooked.world());
    hooked.finalize()?;

    let shared = pml::init_shared()?;
    owned("safe: the same on a shared instance", &shared.world());
    shared.finalize()?;
    Ok(())
}
