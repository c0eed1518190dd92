//! What a flood costs its receiver in resident memory.

use std::time::Duration;

use libtest_mimic::Trial;
use pml::{Limits, Result};

use crate::fabrics::{Fabric, each_of};
use crate::payload::{memory, payload};
use crate::{expect, job_with, long};

/// Rank 1 sends `count` messages of `len` bytes. Rank 0 calls in, but receives none until rank 1 is stuck.
pub(crate) fn play(role: &str) -> Result<()> {
    let [len, count] = [0, 1].map(|word| role.split(' ').nth(word).unwrap().parse::<usize>().unwrap());
    let pml = pml::init()?;
    let (world, mut buffer) = (pml.world(), payload(0, len));
    world.barrier()?;
    if world.rank().0 == 1 {
        let mut is_stuck = false;
        for n in 0..count {
            buffer[..8].copy_from_slice(&n.to_ne_bytes());
            let mut send = world.isend(buffer, 0, 0)?;
            buffer = loop {
                send = match send.wait_timeout(Duration::from_millis(100)) {
                    Ok(sent) => break sent?.1,
                    Err(send) => send,
                };
                if !is_stuck && (n == 0 || pml.counters()["throttled.sends"] > 0) {
                    world.barrier()?;
                    is_stuck = true;
                }
            };
        }
        assert!(is_stuck, "nothing slowed the sender");
    } else {
        let before = memory("VmRSS");
        world.barrier()?;
        let expected = buffer.clone();
        for n in 0..count {
            world.recv(&mut buffer, 1, 0)?;
            assert!(buffer[..8] == n.to_ne_bytes() && buffer[8..] == expected[8..]);
        }
        let (grown, allowance) = (memory("VmHWM") - before, pml.limits().allowance);
        println!("{len} bytes: the receiver grew by {} MiB of {}", grown >> 20, allowance >> 20);
        assert!(grown <= allowance);
    }
    pml.finalize().map(drop)
}

fn a_receiver_grows_by_no_more_than_the_senders_allowance(fabric: &Fabric) {
    let lens = if long() {
        &[8, 32, 33, 100, 1000, 1024, 2000, 4096, 8000, 8300, 16_000, 60_000, 250_000, 4_000_000][..]
    } else {
        &[32, 1024]
    };
    for &len in lens {
        let count = if len == 1024 && long() { 1_500_000 } else { (160 << 20) / Limits::charge(len) };
        let mut job = job_with(&["-n", "2", "--config", &fabric.config], &format!("floods {len} {count}"));
        print!("{}", expect(&mut job, 0, &["the receiver grew"]));
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    let fabrics = ["shm", "portals4", "ucx", "ucx-tcp", "ucx-latest", "ucx-latest-tcp"];
    each_of!(fabrics, a_receiver_grows_by_no_more_than_the_senders_allowance).collect()
}
