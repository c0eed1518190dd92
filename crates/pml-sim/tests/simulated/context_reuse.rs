//! Context ids come back, and only when no message of their last communicator is left.

use std::time::Duration;

use pml_core::{Error, Mode, Result, Source, TagFilter, Tuning};
use pml_sim::{Process, for_seeds};

use crate::{Comm, Pml, job, ranks};

const IDS: u32 = 3;

fn start_with_few_ids(process: Process) -> Result<Pml> {
    let highest = pml_core::Limits::default().max_context.0;
    process.start(|config| config.with_reserved_contexts(highest - IDS).without_timeouts())
}

#[test]
fn no_message_crosses_into_the_next_communicator_on_its_id() {
    for_seeds(300, |seed| {
        let rounds = if ranks(seed, 1) > 5 { 4 } else { 8 };
        let unreceived = job(seed, ranks(seed, 1), move |process| {
            let pml = start_with_few_ids(process)?;
            let (world, mut random, mut unreceived) = (pml.world(), pml_sim::random(), 0);
            let mut last: Option<Comm> = None;
            for round in 0..rounds {
                let comm = if round % 3 == 1 {
                    world.split(Some(world.rank().0 % 2), 0)?.unwrap()
                } else {
                    world.dup()?
                };
                for _ in 0..random.u8(..4) {
                    let mode = if random.bool() { Mode::Standard } else { Mode::Synchronous };
                    drop(comm.isend_as(
                        mode,
                        vec![round; random.usize(1..200)],
                        random.u32(..comm.size()),
                        0,
                    )?);
                    unreceived += 1;
                }
                while let Some(message) = comm.improbe(Source::Any, TagFilter::Any)? {
                    assert_eq!(message.recv_vec::<u8>(200)?.1[0], round);
                    unreceived -= 1;
                }
                // Some ranks close it at once, and others a round later.
                let (earlier, mut current) = (last.take(), Some(comm));
                last = current.take_if(|_| random.bool());
                for comm in earlier.into_iter().chain(current) {
                    unreceived -= comm.close()?.total() as i64;
                }
            }
            drop(last);
            Ok(unreceived - pml.finalize()?.total() as i64)
        });
        assert_eq!(unreceived.iter().sum::<i64>(), 0, "each message is received or reported");
    });
}

#[test]
fn a_dup_waits_for_an_id_that_is_slow_to_come_back() {
    for_seeds(40, |seed| {
        job(seed, ranks(seed, 2), |process| {
            let pml = start_with_few_ids(process)?;
            let (world, is_first) = (pml.world(), pml.world().rank().0 == 0);
            let alone = world.split(Some(world.rank().0), 0)?.unwrap();
            let (kept, slow) = (world.dup()?, world.dup()?);
            let id = slow.context();
            pml.clock().sleep(Duration::from_millis(if is_first { 0 } else { 20 }));
            drop(slow);
            assert!(!is_first || alone.dup()?.context() == id);
            kept.barrier().and(pml.finalize())
        });
    });
}

#[test]
fn a_dup_gives_up_on_an_id_that_the_others_never_close() {
    for_seeds(1, |seed| {
        job(seed, 2, |process| {
            let pml = start_with_few_ids(process)?;
            let mut comms = (0..IDS).map(|_| pml.world().dup()).collect::<Result<Vec<_>>>()?;
            comms.pop_if(|_| pml.world().rank().0 == 0);
            assert_eq!(pml.world().dup().err(), Some(Error::OutOfContexts));
            assert!(pml_sim::now() > Duration::from_secs(5));
            pml.finalize()
        });
    });
}

#[test]
fn the_tallies_of_a_rank_that_closes_early_do_not_stay_in_the_way_of_wildcards() {
    for_seeds(10, |seed| {
        job(seed, 2, |process| {
            let pml = process.start(|config| config)?;
            let mut comms = (0..50).map(|_| pml.world().dup()).collect::<Result<Vec<_>>>()?;
            let is_late = pml.world().rank().0 == 0;
            comms.retain(|_| is_late);
            pml.world().barrier()?;
            if is_late {
                assert!(pml.counters()["unexpected.messages"] >= 50);
                comms.pop();
                // The other rank may have begun the next barrier.
                assert!(pml.counters()["unexpected.messages"] <= 1);
            }
            pml.world().barrier().and(pml.finalize())
        });
    });
}
