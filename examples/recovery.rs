//! A sum that outlives its ranks. Given a seed, two of them are killed at moments that it picks. The others shrink their
//! communicator, share the work out again, and get the serial answer.
//!
//! ```sh
//! cargo build --release --bins --example recovery
//! target/release/pml run -n 5 --keep-going -- target/release/examples/recovery 7
//! ```

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use pml::collective::{InPlace, Sum};
use pml::{Comm, Error};
use rustix::process::{Signal, getpid, kill_process};

const STEPS: u64 = 60;
const TERMS: u64 = 1000;

/// A rank's part of one step. Each step depends on the last.
fn part(state: u64, rank: u32, size: u32) -> u64 {
    (rank.into()..TERMS).step_by(size as usize).map(|term| (state + term).pow(2) % 10_007).sum()
}

/// Takes one step, on as many communicators as that needs.
fn step(comm: &mut Comm, state: u64) -> pml::Result<u64> {
    loop {
        let mut sum = [part(state, comm.rank().0, comm.size())];
        let has_sum = match comm.allreduce(InPlace, &mut sum, Sum) {
            Ok(()) => true,
            // Others may be waiting for this rank, and know of no death.
            Err(Error::RankDied(_) | Error::Revoked) => comm.revoke().map(|()| false)?,
            Err(error) => return Err(error),
        };
        // A collective can succeed on some ranks and fail on others, so all decide together.
        if comm.agree(has_sum.into())?.flags == 1 {
            return Ok(sum[0]);
        }
        *comm = comm.shrink()?;
    }
}

/// From another thread, so that it can strike anywhere in the library.
fn die_after(delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        kill_process(getpid(), Signal::KILL)
    });
}

fn main() -> pml::Result<()> {
    let pml = pml::init()?;
    let (mut comm, mut state) = (pml.world(), 1);
    let seed = std::env::args().nth(1).map(|seed| seed.parse().expect("the seed is a number"));
    // When this rank is to die: in which step, and how far into it. The second death is often in the recovery from the first.
    let fate = seed.map(fastrand::Rng::with_seed).and_then(|mut random| {
        let (victims, first) = (random.choose_multiple(0..comm.size(), 2), random.u64(1..STEPS - 9));
        let moments = [(first, random.f64()), (first + [0, 1, 8][random.usize(..3)], 3.0 * random.f64())];
        victims
            .into_iter()
            .zip(moments)
            .find(|&(victim, _)| victim == comm.rank().0)
            .map(|(_, moment)| moment)
    });
    let mut took = Duration::ZERO;
    for number in 0..STEPS {
        match fate {
            Some((last, share)) if last == number => die_after(took.mul_f64(share)),
            // The others cannot finish until the blow has fallen.
            Some(_) if number == STEPS - 1 => loop {
                std::thread::park();
            },
            _ => {}
        }
        let start = Instant::now();
        state = step(&mut comm, state)?;
        took = start.elapsed();
    }
    assert_eq!(state, (0..STEPS).fold(1, |state, _| part(state, 0, 1)));
    if comm.rank().0 == 0 {
        println!("{} ranks got the serial answer", comm.size());
    }
    pml.finalize().map(drop)
}
