//! What is particular to two fabrics in one job. The first two of three ranks are neighbours.

use std::time::Duration;

use libtest_mimic::Trial;
use pml::backend::Backend;
use pml::bootstrap::{Job, detect};
use pml::{Config, Fabric, FabricKind, Mode, Pml, Result, Source};
use pml_core::Tuning;

use crate::fabrics::{Fabric as Tested, each_of};
use crate::harness::{needing, tests};
use crate::{HAS_UCX, config_file, expect, job_with, pml};

/// Rank 0 receives from the remote rank 2, by name and otherwise.
fn play_wildcards(pml: &Pml) -> Result<()> {
    let world = pml.world();
    let exchange = |source: Source, count: usize| {
        let before = pml.counters()["pair.pulled_messages"];
        for _ in 0..count {
            match world.rank().0 {
                0 => world.send(&[0_u8], 2, 0).and_then(|()| world.recv(&mut [0_u8], source, 1).map(drop))?,
                2 => world.recv(&mut [0_u8], 0, 0).and_then(|_| world.send(&[0_u8], 0, 1))?,
                _ => {}
            }
        }
        Ok::<_, pml::Error>(pml.counters()["pair.pulled_messages"] > before)
    };
    if world.rank().0 == 1 {
        let send = world.isend_as(Mode::Synchronous, vec![0_u8], 0, 2)?;
        send.cancel()?;
        assert!(send.wait()?.0.is_cancelled(), "a neighbour gives a send back");
    }
    let named = Source::Rank(2.into());
    let pulled =
        [exchange(named, 10)?, exchange(Source::Any, 1)?, exchange(named, 100).and(exchange(named, 10))?];
    if world.rank().0 == 0 {
        println!("pulled: {pulled:?}");
    }
    Ok(())
}

/// Rank 0 has no timeout, so it hangs unless each half can wake it.
fn play_sleeper(pml: &Pml) -> Result<()> {
    let world = pml.world();
    for sender in [1, 2, 2, 1] {
        if world.rank().0 == sender {
            world.recv(&mut [0_u8], 0, 0)?;
            std::thread::sleep(Duration::from_millis(50));
            world.send(&[0_u8], 0, 0)?;
        } else if world.rank().0 == 0 {
            world.send(&[0_u8], sender, 0)?;
            assert_eq!(world.recv(&mut [0_u8], Source::Any, 0)?.source(), Some(sender.into()));
        }
    }
    Ok(())
}

pub(crate) fn play(role: &str) -> Result<()> {
    let config = Config::from_env()?;
    let pml = match role {
        "sleeper" => pml::open(&config.clone().with_core(config.core().clone().without_timeouts()))?,
        "own backend" => {
            let job = Job::join(detect()?)?;
            let network = Fabric::open(FabricKind::EmbeddedPortals, &Config::default(), job.placement())?;
            assert_eq!(network.description().name, "portals4 (embedded)");
            Pml::start(pml::backend::paired(network, &config, job.placement())?, job, config.core())?
        }
        _ => pml::open(&config)?,
    };
    if role == "sleeper" { play_sleeper(&pml) } else { play_wildcards(&pml) }?;
    pml.world().barrier()?;
    pml.finalize().map(drop)
}

/// Before the wildcard, for it, and a while after.
const PULLED: &str = "pulled: [false, true, false]";

fn the_network_matches_but_while_there_are_wildcards(fabric: &Tested) {
    expect(&mut job_with(&["-n", "3", "--config", &fabric.config], "pairs wildcards"), 0, &[PULLED]);
}

fn an_embedder_pairs_a_backend_of_its_own() {
    let split = config_file("split", "core.ranks_per_host = 2");
    expect(&mut job_with(&["-n", "3", "--config", &split], "pairs own backend"), 0, &[PULLED]);
}

fn either_half_wakes_a_sleeper(fabric: &Tested) {
    expect(&mut job_with(&["-n", "3", "--config", &fabric.config], "pairs sleeper"), 0, &[]);
}

fn the_suite_uses_both_halves_on_one_host() {
    let text = expect(
        &mut pml(&["check", "--config", "config/shm-ucx.toml", "lifecycle"]),
        0,
        &["shm + ucx", "4 ranks"],
    );
    let pairs: Vec<bool> = text
        .lines()
        .filter(|line| line.contains(" to rank "))
        .map(|line| line.ends_with("shared memory"))
        .collect();
    assert_eq!(pairs, [true, false], "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    let on_ucx = tests![the_suite_uses_both_halves_on_one_host]
        .into_iter()
        .map(|trial| needing("ucx", *HAS_UCX, trial));
    each_of!(
        ["shm-embedded", "shm-ucx-tcp"],
        the_network_matches_but_while_there_are_wildcards,
        either_half_wakes_a_sleeper
    )
    .chain(tests![an_embedder_pairs_a_backend_of_its_own])
    .chain(on_ucx)
    .collect()
}
