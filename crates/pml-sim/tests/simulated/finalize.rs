//! Finalizing loses nothing silently, and waits for nothing in vain.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use pml_core::{Mode, Source, TagFilter, Tuning};
use pml_sim::for_seeds;

use crate::suite::run_cases;
use crate::{job, ranks};

#[test]
fn the_suites_rules_hold() {
    run_cases("lifecycle::", 30);
}

#[test]
fn every_message_is_received_or_reported_whatever_is_under_way() {
    for_seeds(600, |seed| {
        let balances = job(seed, ranks(seed, 1), |process| {
            let mut random = pml_sim::random();
            let allowance = [1 << 10, 30 << 10, 1 << 20][random.usize(..3)];
            let pml = process.start(|config| config.with_allowance(allowance).without_timeouts())?;
            let (world, mut balance, mut recvs, mut claimed) = (pml.world(), 0, Vec::new(), Vec::new());
            pml.attach_growing()?;
            for _ in 0..random.u8(..30) {
                let (to, tag) = (random.u32(..world.size()), random.u32(..2));
                match random.u8(..8) {
                    0..4 => {
                        let mode = [Mode::Standard, Mode::Synchronous, Mode::Buffered][random.usize(..3)];
                        drop(world.isend_as(mode, vec![7_u8; [1, 50, 5000][random.usize(..3)]], to, tag)?);
                        balance += 1;
                    }
                    4 => recvs.push(world.irecv(vec![0_u8; 5000], to, tag)?),
                    5 => recvs.push(world.irecv(vec![0_u8; 5000], Source::Any, TagFilter::Any)?),
                    6 => drop(world.irecv(vec![0_u8; 5000], Source::Any, tag)?),
                    _ => claimed.extend(world.improbe(Source::Any, tag)?),
                }
            }
            balance -= pml.finalize()?.total() as i64;
            for recv in recvs {
                let (status, data) = recv.wait()?;
                assert!(data[..status.bytes()].iter().all(|&byte| byte == 7));
                balance -= i64::from(!status.is_cancelled());
            }
            Ok(balance)
        });
        assert_eq!(balances.iter().sum::<i64>(), 0);
    });
}

#[test]
fn it_waits_for_active_messages_that_handlers_keep_passing_on() {
    for_seeds(400, |seed| {
        let balances = job(seed, ranks(seed, 1), |process| {
            let pml = process.start(Tuning::without_timeouts)?;
            let (peers, mut random, balance) =
                (pml.world().peers().to_vec(), pml_sim::random(), Arc::new(AtomicI64::new(0)));
            if random.bool() {
                pml.send_active(peers[random.usize(..peers.len())], 0, &[random.u8(..8)], &[0_u8; 0])?;
                balance.fetch_add(1, Ordering::Relaxed);
            }
            let counted = balance.clone();
            pml.set_handler(0, move |handling, message| {
                let children = if message.header[0] == 0 { 0 } else { random.i64(0..3) };
                for _ in 0..children {
                    let peer = peers[random.usize(..peers.len())];
                    handling.send_active(peer, 0, &[message.header[0] - 1], &[0_u8; 0]).unwrap();
                }
                counted.fetch_add(children - 1, Ordering::Relaxed);
            });
            assert_eq!(pml.finalize()?.total(), 0);
            Ok(balance.load(Ordering::Relaxed))
        });
        assert_eq!(balances.iter().sum::<i64>(), 0, "each message that was sent has been handled");
    });
}
