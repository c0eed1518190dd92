//! A rank is killed between any two steps, and the others learn of it and go on.

use std::time::Duration;

use fastrand::Rng;
use pml_core::collective::{Collective, InPlace, Sum};
use pml_core::{Error, Mode, Rank, RequestSet, Result, Source, Tuning};
use pml_sim::for_seeds;

use crate::{Comm, Pml, job, ranks};

const DOOMED: u32 = 1;
const LIVING: u32 = 2;

/// Plays `traffic` until it fails, while the seed's victim is killed in the middle of it. That must name the victim,
/// soon, and the others must then talk and finalize.
fn kill_one(seeds: u64, traffic: fn(&Pml, Rank, &mut Rng) -> Result<()>) {
    for_seeds(seeds, |seed| {
        let size = ranks(seed, 2);
        let victim = Rank(Rng::with_seed(seed).u32(..size as u32));
        let survivors = job(seed, size, move |process| {
            let pml = process.start(|config| config.with_allowance(30 << 10))?;
            let (world, mut shared) = (pml.world(), Rng::with_seed(seed));
            pml.attach_growing()?;
            pml.set_handler(0, |_, _| ());
            if world.rank() == victim {
                pml_sim::die_within(1 << (seed % 9));
            }
            let error =
                std::iter::repeat_with(|| traffic(&pml, victim, &mut shared)).find_map(Result::err).unwrap();
            let named = [Error::RankDied(victim), Error::PeerDied(world.peers()[victim.0 as usize])];
            assert!(
                named.contains(&error) && pml_sim::now() < Duration::from_secs(2),
                "{error}, at {:?}",
                pml_sim::now()
            );
            pass_round_the_living(&world, victim)?;
            pml.detach();
            pml.finalize()
        });
        assert_eq!(survivors.len(), size - 1);
    });
}

fn pass_round_the_living(world: &Comm, victim: Rank) -> Result<()> {
    let living: Vec<u32> = (0..world.size()).filter(|&rank| rank != victim.0).collect();
    let place = living.binary_search(&world.rank().0).unwrap();
    let (left, right) =
        (living[(place + living.len() - 1) % living.len()], living[(place + 1) % living.len()]);
    let mut theirs = [0; 100];
    world.sendrecv((&[world.rank().0; 100], right, LIVING), (&mut theirs, left, LIVING))?;
    assert_eq!(theirs, [left; 100]);
    Ok(())
}

/// The victim talks to every other rank, and they only to it.
fn partners(world: &Comm, victim: Rank) -> impl Iterator<Item = Rank> + Clone + use<> {
    let is_victim = world.rank() == victim;
    (0..world.size()).map(Rank).filter(move |&rank| (rank == victim) != is_victim)
}

#[test]
fn in_an_exchange_every_message_is_whole_or_fails() {
    kill_one(500, |pml, victim, shared| {
        let (world, byte, len) = (pml.world(), shared.u8(..), [1, 50, 5000][shared.usize(..3)]);
        let (mode, form) =
            ([Mode::Standard, Mode::Synchronous, Mode::Buffered][shared.usize(..3)], shared.u8(..4));
        let sends = partners(&world, victim).map(|to| world.isend_as(mode, vec![byte; len], to, DOOMED));
        let mut sends = sends.collect::<Result<Vec<_>, _>>()?;
        for from in partners(&world, victim) {
            let data = match form {
                0 => world.recv_vec(len, from, DOOMED)?.1,
                1 if world.size() == 2 => {
                    vec![world.irecv(vec![0; len], Source::Any, DOOMED)?].wait_any().unwrap().1?.1
                }
                2 => world
                    .probe(from, DOOMED)
                    .and_then(|_| Ok(world.irecv(vec![0; len], from, DOOMED)?.wait()?.1))?,
                _ => world.irecv(vec![0; len], from, DOOMED)?.wait()?.1,
            };
            assert_eq!(data, vec![byte; len]);
        }
        sends.wait_all().into_iter().try_for_each(|sent| Ok(sent.map(drop)?))
    });
}

#[test]
fn a_partitioned_exchange_is_whole_or_fails() {
    kill_one(300, |pml, _, shared| {
        let (world, byte, len) = (pml.world(), shared.u8(..), [4, 40_000][shared.usize(..2)]);
        let neighbour = |step| (world.rank().0 + step) % world.size();
        let mut send = world.psend_init(vec![byte; len], 4, neighbour(1), DOOMED)?;
        let mut recv = world.precv_init(vec![0_u8; len], 2, neighbour(world.size() - 1), DOOMED)?;
        recv.start().and(send.start())?;
        send.partitions().step_by(2).for_each(|partition| partition.ready());
        send.wait().and(recv.wait())?;
        assert_eq!(recv.buffer_mut()?, vec![byte; len]);
        Ok(())
    });
}

#[test]
fn a_flood_to_a_rank_that_dies_ends() {
    kill_one(200, |pml, victim, shared| match pml.world() {
        world if world.rank() == victim => world.recv_vec::<u8>(50, Source::Any, DOOMED).map(drop),
        world if shared.bool() => world.send(&[0_u8; 50], victim, DOOMED),
        world => Ok(world.isend(vec![0_u8; 50], victim, DOOMED).map(drop)?),
    });
}

#[test]
fn every_collective_fails_and_none_hangs() {
    kill_one(1200, |pml, _, shared| match shared.u8(..7) {
        0 => pml.world().barrier(),
        3 => pml.world().allreduce(InPlace, &mut vec![0_u64; 1 << shared.u8(..13)], Sum),
        4 => pml.world().alltoall(InPlace, &mut vec![0_u8; (pml.world().size() as usize) << shared.u8(..11)]),
        5 => Ok(pml
            .world()
            .start(Collective::broadcast(vec![0_u8; 1 << shared.u8(..13)], 0))?
            .wait()
            .map(drop)?),
        6 => pml.world().idup()?.wait().map(drop),
        1 => pml.world().dup()?.barrier(),
        _ => pml.world().split(Some(0), 0)?.unwrap().disconnect().map(drop),
    });
}

#[test]
fn the_survivors_can_still_disconnect_a_communicator_of_their_own() {
    for_seeds(20, |seed| {
        let survivors = job(seed, 3, |process| {
            let pml = process.start(|config| config)?;
            let (world, rank) = (pml.world(), pml.world().rank().0);
            let pair = world.split((rank < 2).then_some(0), 0)?;
            world.barrier()?;
            let Some(pair) = pair else {
                world.recv(&mut [0_u8], 0, DOOMED).and(world.recv(&mut [0_u8], 1, DOOMED))?;
                pml_sim::die_within(1);
                return world.barrier();
            };
            world.send(&[0_u8], 2, DOOMED)?;
            assert_eq!(world.barrier().and_then(|()| world.barrier()), Err(Error::RankDied(Rank(2))));
            // Meanwhile the other's tally waits among the messages of the world's failed collectives.
            if rank == 0 {
                _ = pair.irecv(vec![0_u8], 1, LIVING)?.wait_timeout(Duration::from_secs(1));
            }
            pair.disconnect().and(pml.finalize().map(drop))
        });
        assert_eq!(survivors.len(), 2);
    });
}

#[test]
fn active_messages_to_a_rank_that_dies_fail() {
    kill_one(100, |pml, victim, _| {
        partners(&pml.world(), victim)
            .try_for_each(|to| pml.send_active(pml.world().peers()[to.0 as usize], 0, &[], &[0_u8]))?;
        pml.progress().map(drop)
    });
}

#[test]
fn a_death_in_finalize_holds_up_nobody() {
    for_seeds(400, |seed| {
        let size = ranks(seed, 2);
        let survivors = job(seed, size, move |process| {
            let pml = process.start(|config| config.with_allowance(30 << 10))?;
            let (world, mut random) = (pml.world(), pml_sim::random());
            pml.set_handler(0, |handling, message| {
                // Its sender may be dead by now.
                _ = (message.header == [0])
                    .then(|| handling.send_active(message.source, 0, &[1], &[0_u8; 0]));
            });
            for _ in 0..random.u8(..6) {
                let to = random.u32(..world.size());
                _ = world.isend(vec![0_u8; [1, 5000][random.usize(..2)]], to, DOOMED);
                _ = pml.send_active(world.peers()[to as usize], 0, &[0], &[0_u8; 0]);
            }
            if world.rank().0 == 1 {
                pml_sim::die_within(1 << (seed % 8));
            }
            pml.finalize()
        });
        assert!(survivors.len() >= size - 1);
    });
}
