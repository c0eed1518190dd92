//! Mixed traffic for a long time: nothing is lost or wrong, and memory stays flat.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use pml::{Comm, Mode, Result, Source};

use crate::fabrics::{Fabric, each_of};
use crate::payload::{memory, payload};
use crate::{expect, job_with, long};

const BATCH: u64 = 50;
/// What pools and the allocator may still add from the second quarter to the last.
const SLACK: usize = 4 << 20;
/// Long enough that every page of the blocks for active messages is soon touched.
const ACTIVE_LEN: usize = 12_000;

/// Message `n` from `source`, as its sender and its receiver both work it out.
fn message(source: u32, n: u64) -> (Mode, Vec<u8>) {
    let seed = n << 8 | u64::from(source);
    let mut random = fastrand::Rng::with_seed(seed);
    let longest = if random.u8(..100) == 0 { 1 << 20 } else { 1 << random.u32(..15) };
    (
        [Mode::Standard, Mode::Synchronous, Mode::Buffered][random.usize(..3)],
        payload(seed, random.usize(..longest)),
    )
}

/// A batch from every rank to every rank, received in every way.
fn round(world: &Comm, first: u64) -> Result<()> {
    let everything = || (first..first + BATCH).flat_map(|n| (0..world.size()).map(move |rank| (n, rank)));
    let mut sends = Vec::new();
    for (n, to) in everything() {
        let (mode, data) = message(world.rank().0, n);
        sends.push(world.isend_as(mode, data, to, (n % BATCH) as u32)?);
    }
    let mut buffer = vec![0_u8; 1 << 20];
    for (n, from) in everything().collect::<Vec<_>>().into_iter().rev() {
        let tag = (n % BATCH) as u32;
        let status = match n % 3 {
            0 => world.recv(&mut buffer, from, tag)?,
            1 => world.mprobe(from, tag)?.recv(&mut buffer)?,
            _ => world.recv(&mut buffer, Source::Any, tag)?,
        };
        assert!(buffer[..status.bytes()] == message(status.source().unwrap().0, n).1, "message {n} is wrong");
    }
    sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
}

pub(crate) fn play(seconds: &str) -> Result<()> {
    let (pml, length) = (pml::init()?, Duration::from_secs(seconds.parse().unwrap()));
    let (world, handled) = (pml.world(), Arc::new(AtomicU64::new(0)));
    pml.attach_growing()?;
    let count = handled.clone();
    pml.set_handler(0, move |_, message| {
        assert!(message.payload == payload(count.fetch_add(1, Ordering::Relaxed), ACTIVE_LEN))
    });

    // The peak is the luck of the largest batch. A leak raises the least, which is kept by quarter.
    let (start, mut least, mut rounds) = (Instant::now(), [usize::MAX; 4], 0);
    // Rank 0 has the clock. A split is a barrier, and keeps context ids coming and going.
    while let Some(comm) = world.split((world.rank().0 > 0 || start.elapsed() < length).then_some(0), 0)? {
        if comm.size() < world.size() {
            break;
        }
        round(&comm, rounds * BATCH)?;
        pml.send_active(
            world.peers()[(world.rank().0 as usize + 1) % world.peers().len()],
            0,
            &[],
            &payload(rounds, ACTIVE_LEN),
        )?;
        rounds += 1;
        let quarter = ((4.0 * start.elapsed().div_duration_f64(length)) as usize).min(3);
        least[quarter] = least[quarter].min(memory("VmRSS"));
    }
    assert_eq!((pml.finalize()?.total(), handled.load(Ordering::Relaxed)), (0, rounds));
    let messages = rounds * BATCH * u64::from(world.size());
    println!("{messages} messages; least memory by quarter {:?} KiB", least.map(|bytes| bytes >> 10));
    // A short run has yet to fill its pools.
    assert!(length.as_secs() < 60 || least[3].saturating_sub(least[1]) <= SLACK);
    Ok(())
}

fn soak(config: &str, seconds: u32) {
    let text = expect(&mut job_with(&["-n", "3", "--config", config], &format!("soak {seconds}")), 0, &[]);
    assert_eq!(
        text.lines().map(|line| line.contains("least memory")).collect::<Vec<_>>(),
        [true; 3],
        "{text}"
    );
    print!("{config}:\n{text}");
}

/// The fabrics take their ten minutes side by side.
fn mixed_traffic_loses_nothing_and_memory_stays_flat(ucx: &Fabric) {
    let seconds = if long() { 600 } else { 2 };
    std::thread::scope(|scope| {
        scope.spawn(|| soak("config/shm.toml", seconds));
        scope.spawn(|| soak("config/portals4.toml", seconds));
        soak(&ucx.config, seconds);
    });
}

pub(crate) fn trials() -> Vec<Trial> {
    each_of!(["ucx"], mixed_traffic_loses_nothing_and_memory_stays_flat).collect()
}
