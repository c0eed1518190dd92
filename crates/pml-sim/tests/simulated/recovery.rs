//! Ranks are killed between any two steps of a recovery, and the living still agree.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use pml_core::collective::{InPlace, Sum};
use pml_core::{Error, Rank, Result, Source};
use pml_sim::for_seeds;

use crate::{Comm, Pml, job, ranks};

/// Plays `program` while up to three ranks are killed, the coordinators most often. The living must get the same.
fn among_deaths<T: PartialEq + std::fmt::Debug + 'static>(seeds: u64, program: fn(&Pml) -> Result<T>) {
    for_seeds(seeds, |seed| {
        let (size, mut random) = (ranks(seed, 2) as u32, Rng::with_seed(seed));
        let spared = random.u32(1..size);
        let victims =
            [0, 1, random.u32(..size)].map(|rank| (rank != spared && random.u8(..4) > 0).then_some(rank));
        let results = job(seed, size as usize, move |process| {
            let pml = process.start(|config| config)?;
            if victims.contains(&Some(pml.world().rank().0)) {
                pml_sim::die_within(1 << pml_sim::random().u8(..9));
            }
            let result = program(&pml)?;
            pml.finalize().map(|_| result)
        });
        assert!(results.len() + victims.iter().flatten().count() >= size as usize);
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    });
}

#[test]
fn the_living_agree_on_flags_that_have_their_own() {
    among_deaths(1500, |pml| {
        let (world, ours) = (pml.world(), 1 << (pml.world().rank().0 % 32));
        let agree = |round| {
            let known = if round % 2 == 0 { world.dead_ranks() } else { world.acknowledge_failures()? };
            let agreed = world.agree(!ours)?;
            assert!(agreed.flags & ours == 0);
            assert!(round > 0 || known.is_empty() || agreed.unacknowledged.is_some());
            assert!(agreed.unacknowledged.is_none_or(|rank| world.dead_ranks().contains(&rank)));
            Ok(agreed)
        };
        (0..5).map(agree).collect::<Result<Vec<_>>>()
    });
}

#[test]
fn a_revocation_frees_every_waiter_if_any_rank_that_has_heard_of_it_lives() {
    among_deaths(800, |pml| {
        let world = pml.world();
        // Each waits for the rank before it, and only revokes if that has died.
        let waited = match world.rank().0.checked_sub(1) {
            Some(left) => world.recv(&mut [0_u8], left, 0).map(drop),
            None => Err(Error::RankDied(Rank(0))),
        };
        if waited != Err(Error::Revoked) {
            assert!(matches!(waited, Err(Error::RankDied(_))));
            world.revoke()?;
        }
        assert!(world.is_revoked()?);
        Ok(())
    });
}

/// Counts the ranks, on a communicator that is shrunk until that works for all.
fn count(comm: &mut Comm) -> Result<u32> {
    loop {
        let mut count = [1; 100];
        let counted = comm.allreduce(InPlace, &mut count, Sum).or_else(|error| comm.revoke().and(Err(error)));
        if comm.agree(counted.is_ok().into())?.flags == 1 {
            assert_eq!(count, [comm.size(); 100]);
            return Ok(count[0]);
        }
        *comm = comm.shrink()?;
    }
}

#[test]
fn shrinking_gives_all_the_living_one_communicator() {
    among_deaths(1000, |pml| {
        let mut comm = pml.world();
        let counts = (0..3).map(|_| count(&mut comm)).collect::<Result<Vec<_>>>()?;
        Ok((counts, comm.shrink()?.peers().to_vec()))
    });
}

#[test]
fn a_death_calls_the_handler_once_and_fails_wildcards_until_it_is_acknowledged() {
    for_seeds(100, |seed| {
        let survivors = job(seed, 3, |process| {
            let (pml, told) = (process.start(|config| config)?, Arc::new(Mutex::new(Vec::new())));
            let (world, list) = (pml.world(), told.clone());
            pml.set_death_handler(move |_, peer| list.lock().unwrap().push(peer));
            assert_eq!(world.acknowledge_failures()?, []);
            let (rank, dead) = (world.rank().0, Err(Error::RankDied(Rank(2))));
            let (wildcard, named) = (world.irecv(vec![0_u8], Source::Any, 0)?, world.irecv(vec![0_u8], 2, 1));
            if rank == 2 {
                (0..2).try_for_each(|from| world.recv(&mut [0_u8], from, 2).map(drop))?;
                pml_sim::die_within(1);
                return world.barrier();
            }
            world.send(&[0_u8], 2, 2)?;
            assert_eq!(named?.wait().map(drop).map_err(Error::from), dead);
            assert_eq!(wildcard.wait().map(drop).map_err(Error::from), dead);
            assert_eq!(world.iprobe(Source::Any, 0).map(drop), dead);
            assert_eq!(world.agree(1)?.unacknowledged, Some(Rank(2)));
            assert_eq!(
                (world.acknowledge_failures()?, world.agree(1)?.unacknowledged),
                (vec![Rank(2)], None)
            );
            world.sendrecv((&[0_u8], 1 - rank, 0), (&mut [0_u8], Source::Any, 0))?;
            assert_eq!(*told.lock().unwrap(), [world.peers()[2]]);
            pml.finalize().map(drop)
        });
        assert_eq!(survivors.len(), 2);
    });
}
