//! More ranks than cores, and ranks with nothing to do.

use std::time::Duration;

use libtest_mimic::Trial;
use pml::{Comm, RequestSet, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::fabrics::{Fabric, each_of};
use crate::{expect, job_with};

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Rank 1 keeps rank 0 waiting for a second in a receive, and for another in finalize.
fn play_idle() -> Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    world.barrier()?;
    if world.rank().0 == 1 {
        std::thread::sleep(Duration::from_secs(1));
        world.send(&[0_u8], 0, 0)?;
        world.barrier()?;
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_secs(1) {
            pml.progress()?;
            std::thread::sleep(Duration::from_millis(20));
        }
        return pml.finalize().map(drop);
    }
    let start = processor_time();
    world.recv(&mut [0_u8], 1, 0)?;
    let received = processor_time();
    world.barrier()?;
    pml.finalize()?;
    let used = [received - start, processor_time() - received];
    println!("used {used:.0?}");
    assert!(used.iter().all(|&used| used < Duration::from_millis(50)));
    Ok(())
}

fn play_asleep() -> Result<()> {
    let config = pml::Config::from_env()?;
    let pml = pml::open(&config.clone().with_core(config.core().clone().with_progress_thread(true)))?;
    pml.world().barrier()?;
    let start = processor_time();
    std::thread::sleep(Duration::from_secs(2));
    let used = processor_time() - start;
    println!("used {used:.0?}");
    assert!(used < Duration::from_millis(20));
    pml.finalize().map(drop)
}

pub(crate) fn all_to_all(world: &Comm) -> Result<()> {
    for len in [1, 20_000] {
        let sends = (0..world.size()).map(|to| world.isend(vec![world.rank().0; len], to, 0));
        let mut sends = sends.collect::<Result<Vec<_>, _>>()?;
        let mut buffer = vec![0_u32; len];
        for from in 0..world.size() {
            world.recv(&mut buffer, from, 0)?;
            assert!(buffer == vec![from; len]);
        }
        for sent in sends.wait_all() {
            sent?;
        }
    }
    println!("done");
    Ok(())
}

pub(crate) fn play(role: &str) -> Result<()> {
    match role {
        "idle" => return play_idle(),
        "asleep" => return play_asleep(),
        _ => {}
    }
    let pml = pml::init()?;
    all_to_all(&pml.world())?;
    pml.finalize().map(drop)
}

/// This counts the processor's time and not the clock's, so a noisy machine does not move it.
fn a_rank_that_waits_uses_under_a_twentieth_of_a_core(fabric: &Fabric) {
    print!(
        "{}",
        expect(&mut job_with(&["-n", "2", "--config", &fabric.config], "crowds idle"), 0, &["used"])
    );
}

fn an_idle_progress_thread_uses_under_a_hundredth_of_a_core(fabric: &Fabric) {
    print!(
        "{}",
        expect(&mut job_with(&["-n", "2", "--config", &fabric.config], "crowds asleep"), 0, &["used"])
    );
}

fn sixty_four_ranks_exchange_all_to_all(fabric: &Fabric) {
    let text = expect(&mut job_with(&["-n", "64", "--config", &fabric.config], "crowds all"), 0, &[]);
    assert_eq!(text, "done\n".repeat(64));
}

pub(crate) fn trials() -> Vec<Trial> {
    each_of!(
        ["shm", "portals4", "ucx", "ucx-latest"],
        a_rank_that_waits_uses_under_a_twentieth_of_a_core,
        an_idle_progress_thread_uses_under_a_hundredth_of_a_core,
        sixty_four_ranks_exchange_all_to_all
    )
    .collect()
}
