//! What a host with many more ranks than cores costs: a hop round a ring, a whole job, and an unused peer.
//!
//! ```sh
//! cargo bench --bench crowds                      # the default fabric
//! PML_BACKEND=ucx cargo bench --bench crowds
//! ```

use std::process::Command;
use std::time::{Duration, Instant};

use pml::Comm;
use pml_bootstrap::launch::Stage;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const RUNS: usize = 7;
const LAPS: u32 = 5000;

fn pass_token(world: &Comm, laps: u32) -> pml::Result<()> {
    let (rank, size, mut token) = (world.rank().0, world.size(), [0_u64]);
    for _ in 0..laps {
        if rank == 0 {
            world.send(&token, 1, 0)?;
        }
        world.recv(&mut token, (rank + size - 1) % size, 0)?;
        if rank > 0 {
            world.send(&token, (rank + 1) % size, 0)?;
        }
    }
    Ok(())
}

fn all_to_all(world: &Comm) -> pml::Result<()> {
    let sends: Vec<_> = (0..world.size()).map(|to| world.isend(vec![0_u8; 1024], to, 0)).collect();
    (0..world.size()).try_for_each(|from| world.recv(&mut [0_u8; 1024], from, 0).map(drop))?;
    sends.into_iter().try_for_each(|send| Ok(send?.wait().map(drop)?))
}

/// Rank 0 prints the microseconds of a hop, the KiB of heap and of resident memory, and the
/// milliseconds of processor time so far.
fn play(role: &str) -> Outcome<()> {
    let pml = pml::init()?;
    let (world, laps) = (pml.world(), if role == "laps" { LAPS } else { 1 });
    if role == "all" { all_to_all(&world) } else { pass_token(&world, 1) }?;
    let start = Instant::now();
    pass_token(&world, laps)?;
    let hop = start.elapsed().as_secs_f64() * 1e6 / f64::from(laps * world.size());
    // SAFETY: it only gives numbers.
    let heap = unsafe { libc::mallinfo2() };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let resident = resident("RssAnon:")
        .zip(resident("RssShmem:"))
        .map(|(own, shared)| own + shared)
        .ok_or("no figures")?;
    pml.finalize()?;
    let used: Duration = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into()?;
    if world.rank().0 == 0 {
        println!("{hop} {} {resident} {}", heap.uordblks as f64 / 1024.0, used.as_secs_f64() * 1e3);
    }
    Ok(())
}

/// The medians of what `play` prints, and of the job's seconds.
fn measure(ranks: usize, role: &str) -> Outcome<[f64; 5]> {
    let (program, mut samples) = (std::env::current_exe()?, <[Vec<f64>; 5]>::default());
    for _ in 0..RUNS {
        let start = Instant::now();
        let (outcome, text) = Stage::Here(ranks).capture(Duration::from_secs(120), || {
            let mut rank = Command::new(&program);
            // What is in malloc's thread cache has been freed, and would count as used.
            rank.env("PML_BENCH_PLAY", role).env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
            rank
        })?;
        outcome.map_err(|failure| format!("{failure}: {text}"))?;
        samples[4].push(start.elapsed().as_secs_f64());
        for (sample, word) in samples.iter_mut().zip(text.split(' ')) {
            sample.push(word.parse()?);
        }
    }
    Ok(samples.map(|mut sample| *sample.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1))
}

fn main() -> Outcome<()> {
    if let Ok(role) = std::env::var("PML_BENCH_PLAY") {
        return play(&role);
    }
    println!("8 ranks pass a token in {:.1} µs a hop", measure(8, "laps")?[0]);
    println!("64 ranks start, exchange all to all and finish in {:.2} s", measure(64, "all")?[4]);
    for (role, pattern) in [("ring", "in a ring"), ("all", "all to all")] {
        let jobs = [measure(6, role)?, measure(60, role)?];
        for (ranks, [_, _, resident, used, seconds]) in [6.0, 60.0].into_iter().zip(jobs) {
            let each = seconds * 1e3 / ranks;
            println!(
                "{ranks} ranks {pattern}, for each: {each:.1} ms of the job, {used:.1} ms of processor, {resident} KiB resident"
            );
        }
        if role == "ring" {
            println!("an unused peer costs {:.0} bytes of heap", (jobs[1][1] - jobs[0][1]) * 1024.0 / 54.0);
        }
    }
    Ok(())
}
