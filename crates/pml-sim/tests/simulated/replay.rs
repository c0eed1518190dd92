//! The simulation itself: a seed replays, and a failure names it.

use std::panic::catch_unwind;

use pml_core::{Source, Tuning};
use pml_sim::for_seeds;

use crate::job;

/// The order in which rank 0 hears from the others, and when each rank ends.
fn history(seed: u64) -> Vec<(Vec<u32>, std::time::Duration)> {
    job(seed, 4, |process| {
        let pml = process.start(|config| config)?;
        let (world, mut order) = (pml.world(), Vec::new());
        match world.rank().0 {
            0 => (1..4).try_for_each(|_| {
                world.recv_vec::<u32>(1, Source::Any, 0).map(|(_, rank)| order.extend(rank))
            })?,
            rank => world.send(&[rank], 0, 0)?,
        }
        pml.finalize().map(|_| (order, pml_sim::now()))
    })
}

#[test]
fn a_seed_replays_exactly_and_the_seeds_reach_every_order() {
    let mut orders = std::collections::BTreeSet::new();
    for seed in 0..100 {
        let first = history(seed);
        assert_eq!(first, history(seed));
        orders.insert(first[0].0.clone());
    }
    assert_eq!(orders.len(), 6);
}

#[test]
fn a_hang_fails_with_its_seed() {
    let hang_on_seed_two = |seed| {
        job(seed, 2, move |process| {
            let pml = process.start(Tuning::without_timeouts)?;
            (seed == 2).then(|| pml.world().recv(&mut [0_u8], Source::Any, 0)).transpose()?;
            pml.finalize()
        });
    };
    let failure = catch_unwind(|| for_seeds(5, hang_on_seed_two)).unwrap_err();
    assert_eq!(failure.downcast_ref::<String>().unwrap(), "replay it with PML_SIM_SEED=2");
}
