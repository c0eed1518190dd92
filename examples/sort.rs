//! Sample sort, checked against a serial sort. Each rank ends with a run of the sorted keys.
//!
//! ```sh
//! cargo build --release --bins --example sort
//! target/release/pml run -n 4 -- target/release/examples/sort
//! ```

#![forbid(unsafe_code)]

use pml::collective::Sum;
use pml::{Comm, Result};

const KEYS_EACH: u64 = 50_000;

fn keys_of(rank: u32) -> impl Iterator<Item = u64> {
    (u64::from(rank) * KEYS_EACH..)
        .take(KEYS_EACH as usize)
        .map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
}

fn sort(comm: &Comm, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    let size = comm.size() as usize;
    keys.sort_unstable();

    // Evenly spaced samples from every rank decide where each rank's run ends.
    let ours: Vec<u64> = (0..size).map(|index| keys[index * keys.len() / size]).collect();
    let mut samples = vec![0; size * size];
    comm.allgather(&ours, &mut samples)?;
    samples.sort_unstable();
    let start = |rank: usize| {
        samples.get(rank * size).map_or(keys.len(), |&least| keys.partition_point(|&key| key < least))
    };
    let sent: Vec<usize> = (0..size).map(|rank| start(rank + 1) - start(rank)).collect();

    let mut received = vec![0; size];
    comm.alltoall(&sent, &mut received)?;
    let mut run = vec![0; received.iter().sum()];
    comm.alltoallv(&keys, &mut run, &sent, &received)?;
    run.sort_unstable();
    Ok(run)
}

fn main() -> Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let run = sort(&world, keys_of(world.rank().0).collect())?;
    let mut before = 0;
    world.exclusive_scan(run.len(), &mut before, Sum)?;

    let mut serial: Vec<u64> = (0..world.size()).flat_map(keys_of).collect();
    serial.sort_unstable();
    assert!(serial[before..].starts_with(&run) && world.allreduce_value(run.len(), Sum)? == serial.len());
    pml.finalize()?;
    if world.is_rank(0) {
        println!("ok");
    }
    Ok(())
}
