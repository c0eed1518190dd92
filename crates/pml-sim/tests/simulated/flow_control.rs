//! Allowances: they bound a receiver's memory, and deadlock no correct program.

use std::sync::Arc;
use std::time::Duration;

use pml_core::{Limits, Mode, RequestSet, Source, Tag, TagFilter, Tuning};
use pml_sim::for_seeds;

use crate::suite::run_cases;
use crate::{job, ranks};

/// Room for three messages of the longest length here, or for over a hundred of the shortest.
const ALLOWANCE: usize = 30 << 10;
const LENS: [usize; 3] = [8, 8, 100];

#[test]
fn the_suites_rules_hold() {
    run_cases("allowances::", 25);
}

#[test]
fn a_flood_in_every_mode_arrives_in_order_and_stays_within_the_allowances() {
    for_seeds(300, |seed| {
        let throttled = job(seed, ranks(seed, 2), |process| {
            let pml = process.start(|config| config.with_allowance(ALLOWANCE).without_timeouts())?;
            let (world, mut random, count) = (pml.world(), pml_sim::random(), 30);
            let senders = world.size() as usize - 1;
            if world.rank().0 == 0 {
                let mut next = vec![0; senders + 1];
                for received in 0..count * senders {
                    if received % 25 == 0 {
                        // It is busy elsewhere, and only takes in what comes.
                        pml.clock().sleep(Duration::from_millis(1));
                        pml.progress()?;
                        let buffered = pml.counters()["simulated.buffered_charge"] as usize;
                        assert!(buffered <= senders * (ALLOWANCE + Limits::charge(0)), "{buffered}");
                    }
                    let (status, data) = world.recv_vec::<u8>(100, Source::Any, 0)?;
                    let next = &mut next[status.source().unwrap().0 as usize];
                    assert!(data.iter().all(|byte| byte == next));
                    *next += 1;
                }
            } else {
                pml.attach_growing()?;
                let mut sends = Vec::new();
                for n in 0..count {
                    let data = vec![n as u8; LENS[random.usize(..3)]];
                    match random.u8(..8) {
                        0 => world.send(&data, 0, 0)?,
                        1 => world.send_as(Mode::Buffered, &data, 0, 0)?,
                        2 => sends.push(world.isend_as(Mode::Synchronous, data, 0, 0)?),
                        3 => world.send_init(data, 0, 0).map(|mut send| send.start())??,
                        _ => sends.push(world.isend(data, 0, 0)?),
                    }
                }
                sends.wait_all().into_iter().try_for_each(|sent| sent.map(drop))?;
            }
            let throttled = pml.counters()["throttled.sends"];
            assert_eq!(pml.finalize()?.total(), 0);
            Ok(throttled)
        });
        assert!(throttled.len() < 4 || throttled.iter().sum::<u64>() > 0, "the flood was no flood");
    });
}

#[test]
fn buffering_within_half_the_allowance_never_deadlocks_however_late_credits_return() {
    for_seeds(200, |seed| {
        job(seed, ranks(seed, 1).min(8), move |process| {
            let pml =
                process.start(|config| config.with_allowance(16 * Limits::charge(8)).without_timeouts())?;
            let (world, mut random) = (pml.world(), fastrand::Rng::with_seed(seed));
            let (rank, size) = (world.rank().0, world.size());
            // Rank 0 does not wait for the last, so that senders get far ahead. Each batch is received last first.
            for round in 0..20_u32 {
                let batch = random.u32(1..=8);
                for tag in (0..batch).filter(|_| rank + 1 < size) {
                    world.send(&[round, tag], rank + 1, tag)?;
                }
                for tag in (0..batch).rev().filter(|_| rank > 0) {
                    assert_eq!(world.recv_vec::<u32>(2, rank - 1, tag)?.1, [round, tag]);
                }
            }
            pml.finalize()
        });
    });
}

#[test]
fn a_throttled_send_is_cancelled_and_never_received_or_else_is_received() {
    for_seeds(200, |seed| {
        let results = job(seed, 2, |process| {
            let pml =
                process.start(|config| config.with_allowance(4 * Limits::charge(8)).without_timeouts())?;
            let (world, mut random, mut numbers) = (pml.world(), pml_sim::random(), Vec::new());
            if world.rank().0 == 0 {
                let sends = (0..20_u64).map(|n| world.isend([n], 1, 0)).collect::<Result<Vec<_>, _>>()?;
                sends.iter().filter(|_| random.bool()).try_for_each(|send| send.cancel())?;
                world.send(&[20_u64], 1, 0)?;
                for send in sends {
                    let (status, [n]) = send.wait()?;
                    numbers.extend((!status.is_cancelled()).then_some(n));
                }
            } else {
                while let [n @ ..20] = world.recv_vec::<u64>(1, 0, 0)?.1[..] {
                    numbers.push(n);
                }
            }
            pml.finalize().map(|_| numbers)
        });
        assert_eq!(results[0], results[1]);
    });
}

#[test]
fn a_bounced_send_ends_at_its_match_or_its_cancel_and_the_copies_stay_within_an_allowance() {
    for_seeds(80, |seed| {
        job(seed, 2, |process| {
            let pml =
                process.start(|config| config.with_allowance(4 * Limits::charge(8)).without_timeouts())?;
            let (world, a_while) = (pml.world(), Duration::from_millis(5));
            // The second round needs the room that the first round's copies had.
            for _ in 0..2 {
                if world.rank().0 == 1 {
                    world.recv(&mut [0_u64], 0, 10)?;
                    world.barrier()?;
                    while world.recv(&mut [0_u64], 0, TagFilter::Any)?.tag() != Some(Tag(100)) {}
                    continue;
                }
                let mut sends =
                    (0..100).map(|tag| world.isend([0_u64], 1, tag)).collect::<Result<Vec<_>, _>>()?;
                let [matched, waiting, cancelled] = [(); 3].map(|()| sends.remove(10));
                matched.wait()?;
                cancelled.cancel()?;
                assert!(!cancelled.wait()?.0.is_cancelled(), "its copy has left");
                let waiting = waiting.wait_timeout(a_while).expect_err("nothing has released it");

                // Only a send that has a copy can succeed now.
                sends.iter().try_for_each(|send| send.cancel())?;
                let copied = sends
                    .test_some()
                    .into_iter()
                    .flat_map(|(_, sent)| sent)
                    .filter(|(status, _)| !status.is_cancelled());
                assert!((10..60).contains(&copied.count()));
                world.barrier()?;
                world.send_as(Mode::Synchronous, &[0_u64], 1, 100)?;
                sends.wait_all();
                waiting.wait()?;
            }
            pml.finalize()
        });
    });
}

#[test]
fn an_instance_that_is_dropped_frees_the_buffers_of_its_bounced_sends() {
    for_seeds(20, |seed| {
        job(seed, 1, |process| {
            let (pml, data) =
                (process.start(|config| config.with_allowance(Limits::charge(8)))?, Arc::new([0_u64]));
            (0..4).try_for_each(|_| pml.world().isend(data.clone(), 0, 0).map(drop))?;
            assert!(Arc::strong_count(&data) > 1);
            drop(pml);
            assert_eq!(Arc::strong_count(&data), 1);
            Ok(())
        });
    });
}
