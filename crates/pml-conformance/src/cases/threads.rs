//! The shared instance.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Dest, Error, Mode, RequestSet, Result, Shared, Source, TagFilter};

use crate::scene::{assert_message, pattern};
use crate::trial::Trial;

const THREADS: u32 = 4;

/// Runs `body` on each thread, with its number.
fn on_threads<T: Send>(body: impl Fn(u32) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..THREADS).map(|number| scope.spawn(move || body(number))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no thread panics")).collect()
    })
}

pub(crate) fn every_thread_sends_and_receives_at_once<B: Backend>(t: &mut Trial<B, Shared>) -> Result<()> {
    let ((left, right), sizes, world) = (t.neighbours(), t.sizes(), &t.world);
    let rounds = t.rounds(60, 2000);
    on_threads(|tag| {
        sizes.iter().cycle().skip(tag as usize).take(rounds).enumerate().try_for_each(|(seed, &len)| {
            let mode = [Mode::Standard, Mode::Synchronous][seed % 2];
            let (send, mut buffer) = (world.isend_as(mode, pattern(seed, len), right, tag)?, vec![0; len]);
            assert_message((world.recv(&mut buffer, left, tag)?, &buffer), left, tag, (seed, len));
            Ok(send.wait().map(drop)?)
        })
    })
    .map(drop)
}

pub(crate) fn threads_that_probe_for_anything_get_each_message_once<B: Backend>(
    t: &mut Trial<B, Shared>,
) -> Result<()> {
    let ((_, right), world, each) = (t.neighbours(), &t.world, t.rounds(500, 20_000));
    let mut received = on_threads(|thread| {
        let numbers = thread as usize * each..(thread as usize + 1) * each;
        let mut sends = Vec::new();
        let received = numbers.map(|number| {
            sends.push(world.isend(vec![number; 1 + number % 300], right, thread)?);
            let (_, message) = world.recv_vec::<usize>(300, Source::Any, TagFilter::Any)?;
            assert!(message == vec![message[0]; 1 + message[0] % 300]);
            Ok(message[0])
        });
        let received = received.collect::<Result<Vec<usize>>>()?;
        sends.wait_all().into_iter().try_for_each(|sent| sent.map(drop))?;
        Ok(received)
    })?
    .concat();
    received.sort_unstable();
    assert!(received.into_iter().eq(0..THREADS as usize * each));
    Ok(())
}

pub(crate) fn a_sleeping_thread_wakes_for_another_threads_send<B: Backend>(
    t: &mut Trial<B, Shared>,
) -> Result<()> {
    let (world, me) = (&t.world, t.rank());
    // A token goes round the threads, and rests for long enough that the others fall asleep.
    on_threads(|thread| {
        (0..4).try_for_each(|lap| {
            let take = || match (thread + lap) % 3 {
                0 => world.recv(&mut [0_u8], me, thread),
                1 => world.mprobe(me, thread)?.recv(&mut [0_u8]),
                _ => Ok(vec![world.irecv(vec![0_u8], me, thread)?].wait_any().expect("it is active").1?.0),
            };
            (thread != 0).then(take).transpose()?;
            thread::sleep(Duration::from_millis(8));
            world.send_as(Mode::Synchronous, &[0_u8], me, (thread + 1) % THREADS)?;
            (thread == 0).then(take).transpose().map(drop)
        })
    })
    .map(drop)
}

pub(crate) fn threads_that_never_rest_starve_no_other<B: Backend>(t: &mut Trial<B, Shared>) -> Result<()> {
    let ((left, right), world, me, done) = (t.neighbours(), &t.world, t.rank(), AtomicBool::new(false));
    let rounds = t.rounds(25, 500);
    on_threads(|thread| {
        while thread != 0 && !done.load(Ordering::Relaxed) {
            match thread {
                1 => drop(world.iprobe(me, 9)?),
                _ => drop(world.sendrecv((&[0_u8], me, thread), (&mut [0_u8], me, thread))?),
            }
        }
        if thread == 0 {
            (0..rounds)
                .try_for_each(|_| world.sendrecv((&[0_u8], right, 0), (&mut [0_u8], left, 0)).map(drop))?;
            done.store(true, Ordering::Relaxed);
        }
        Ok(())
    })
    .map(drop)
}

pub(crate) fn requests_are_finished_or_dropped_by_any_thread<B: Backend>(
    t: &mut Trial<B, Shared>,
) -> Result<()> {
    let (world, me, rounds) = (&t.world, t.rank(), t.rounds(2000, 50_000));
    let before = t.pml().counters()["freelist.in_use"];
    let sends = on_threads(|thread| {
        for _ in 0..rounds {
            drop(world.irecv(vec![0_u8; 8], me, thread)?);
        }
        // No dropped receive may match this send.
        Ok(world.isend(vec![thread], me, thread)?)
    })?;
    for (thread, send) in (0..).zip(sends) {
        assert_eq!((world.recv_vec::<u32>(1, me, thread)?.1, send.wait()?.1), (vec![thread], vec![thread]));
    }
    assert_eq!(t.pml().counters()["freelist.in_use"], before);
    Ok(())
}

pub(crate) fn threads_duplicate_different_communicators_at_once<B: Backend>(
    t: &mut Trial<B, Shared>,
) -> Result<()> {
    let parents = (0..THREADS).map(|_| t.world.dup()).collect::<Result<Vec<_>>>()?;
    let ((left, right), rounds) = (t.neighbours(), t.rounds(15, 300));
    on_threads(|thread| {
        (0..rounds).try_for_each(|_| {
            let (comm, mut theirs) = (parents[thread as usize].dup()?, [0]);
            comm.sendrecv((&[thread], right, 0), (&mut theirs, left, 0))?;
            assert_eq!(theirs, [thread]);
            Ok(())
        })
    })
    .map(drop)
}

pub(crate) fn finalizing_ends_the_waits_of_other_threads<B: Backend>(t: &mut Trial<B, Shared>) -> Result<()> {
    let (world, me, waiting) = (t.pml().world(), t.rank(), AtomicUsize::new(0));
    thread::scope(|scope| {
        let recv = scope.spawn(|| {
            let request = world.irecv(vec![0_u8], me, 0)?;
            waiting.fetch_add(1, Ordering::Relaxed);
            Result::<bool>::Ok(request.wait()?.0.is_cancelled())
        });
        let blocking = [
            scope.spawn(|| world.probe(me, 0).map(drop)),
            scope.spawn(|| world.recv(&mut [0_u8], me, 0).map(drop)),
            scope.spawn(|| world.sendrecv((&[0_u8], Dest::Null, 0), (&mut [0_u8], me, 0)).map(drop)),
            scope.spawn(|| world.scope(|scope| Ok(scope.irecv([0_u8], me, 0).map(drop)?))),
            scope.spawn(|| world.scope(|scope| Ok(scope.irecv([0_u8], me, 0).map(std::mem::forget)?))),
            // The other ranks do not enter the barrier.
            scope.spawn(|| if me == 0 && world.size() > 1 { world.barrier() } else { Err(Error::Finalized) }),
        ];
        while waiting.load(Ordering::Relaxed) == 0 {
            thread::yield_now();
        }
        thread::sleep(Duration::from_millis(20));
        t.finalize()?;
        assert_eq!(recv.join().expect("it does not panic"), Ok(true));
        assert_eq!(
            blocking.map(|call| call.join().expect("it does not panic")),
            [const { Err(Error::Finalized) }; 6]
        );
        Ok(())
    })
}

pub(crate) fn each_thread_fills_its_own_partitions<B: Backend>(t: &mut Trial<B, Shared>) -> Result<()> {
    let (left, right) = t.neighbours();
    for len in [16, 20_000] {
        let mut send = t.world.psend_init(vec![0; 16 * len], 16, right, 0)?;
        let mut recv = t.world.precv_init(vec![0; 16 * len], THREADS as usize, left, 0)?;
        for round in 0..t.rounds(20, 2000) {
            recv.start().and(send.start())?;
            let partitions = std::sync::Mutex::new(Vec::from_iter(send.partitions()));
            on_threads(|thread| {
                for mut partition in std::iter::from_fn(|| partitions.lock().unwrap().pop()) {
                    let value = 16 * round + partition.index();
                    partition.fill(value);
                    partition.ready();
                }
                let arrived =
                    std::iter::repeat_with(|| recv.arrived(thread as usize)).find_map(Result::transpose);
                let values = (0..4).map(|nth| 16 * round + 4 * thread as usize + nth);
                assert!(
                    arrived.unwrap()? == values.map(|value| vec![value; len]).collect::<Vec<_>>().concat()
                );
                Ok(())
            })?;
            drop(partitions);
            send.wait().and(recv.wait())?;
        }
    }
    Ok(())
}
