//! A sender that is over its allowance is slowed, and nothing else is.

#![forbid(unsafe_code)]

use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Limits, Mode, Result};

use crate::scene::{Timing, complete};
use crate::trial::Trial;

pub(crate) const ALLOWANCE: usize = 64 << 10;
const LEN: usize = 8;
const FITS: usize = ALLOWANCE / Limits::charge(LEN);

fn throttled<B: Backend>(t: &Trial<B>) -> u64 {
    t.pml().counters()["throttled.sends"]
}

fn buffers<B: Backend>(t: &Trial<B>) -> bool {
    t.pml().description().thresholds.iter().all(|&threshold| threshold >= LEN)
}

pub(crate) fn a_standard_send_waits_only_once_the_allowance_is_spent<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    assert_eq!(t.pml().limits().allowance, ALLOWANCE);
    let (left, right) = t.neighbours();
    if !buffers(t) {
        return t.skip("this fabric buffers nothing");
    }
    let mut sent = 0_usize;
    let over = loop {
        match t.world.isend(vec![sent], right, 0)? {
            send if throttled(t) > 0 || sent > FITS => break send,
            send => send.wait().map(|_| sent += 1)?,
        }
    };
    // Making the trial's communicator has taken a few messages.
    assert!((FITS - 8..=FITS).contains(&sent), "{sent} messages fitted, of {FITS}");
    let over = over.wait_timeout(Duration::from_millis(20)).expect_err("nothing slowed the sender");

    // A message to any other rank is not slowed, and a collective still gets through.
    if t.world.size() > 1 {
        t.world.send(&[0_u8], t.rank(), 1)?;
        t.world.recv(&mut [0_u8], t.rank(), 1)?;
    }
    assert_eq!(throttled(t), 1);
    let mut counts = vec![0; t.world.size() as usize];
    t.world.allgather(sent, &mut counts)?;
    t.world.barrier()?;

    // It is released when there is room, though it has yet to be matched.
    let mut word = [0_usize];
    let mut expect = |n: usize| t.world.recv(&mut word, left, 0).map(|_| assert_eq!(word, [n]));
    (0..FITS / 2).try_for_each(&mut expect)?;
    over.wait()?;
    t.world.barrier()?;
    (FITS / 2..=counts[left.index()]).try_for_each(expect)
}

pub(crate) fn buffering_within_half_the_allowance_never_deadlocks<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    if !buffers(t) {
        return t.skip("this fabric buffers nothing");
    }
    t.scenes_of(&[LEN], &[Timing::Unexpected], |s| {
        let mut random = fastrand::Rng::with_seed(t.effort.seed);
        // The receiver takes each batch last first, however far behind the sender it is.
        for round in 0..t.rounds(30, 5000) {
            let batch = random.usize(1..=FITS / 2) as u32;
            s.sender(|| (0..batch).try_for_each(|tag| t.world.send(&s.data(round), s.to, tag)))?;
            s.receiver(|| {
                (0..batch).rev().try_for_each(|tag| match round % 3 {
                    0 => s.expect(Some(s.irecv(tag)?), round, tag),
                    1 => t.world.recv(&mut [0_u8; LEN], pml_core::Source::Any, tag).map(drop),
                    _ => t.world.mprobe(s.from, tag).map(drop),
                })
            })?;
        }
        Ok(())
    })
}

pub(crate) fn sends_behind_a_flood_are_released_once_it_has_been_received<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    if !buffers(t) {
        return t.skip("this fabric buffers nothing");
    }
    t.pml().attach_growing()?;
    let flood = (0..3 * FITS).map(|n| Ok(t.world.isend(vec![n], right, 0)?)).collect::<Result<Vec<_>>>()?;
    let standard = t.world.isend(vec![0_usize], right, 1)?;
    t.world.send_as(Mode::Buffered, &[1_usize], right, 1)?;
    t.world.barrier()?;

    let mut word = [0_usize];
    let mut expect = |n: usize, tag: u32| t.world.recv(&mut word, left, tag).map(|_| assert_eq!(word, [n]));
    (0..3 * FITS).try_for_each(|n| expect(n, 0))?;
    standard.wait()?;
    t.pml().detach();
    t.world.barrier()?;
    (0..2).try_for_each(|n| expect(n, 1))?;
    flood.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
}

pub(crate) fn sends_over_the_allowance_keep_their_order_in_every_mode_and_form<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.pml().attach_growing()?;
    t.late_scenes(|s| {
        let (modes, count) =
            ([Mode::Standard, Mode::Buffered, Mode::Synchronous], 3 * ALLOWANCE / Limits::charge(s.size) + 6);
        let sends = s.sender(|| {
            let sends = (0..count).map(|n| Ok(t.world.isend_as(modes[n % 3], s.data(n), s.to, 0)?));
            let sends = sends.collect::<Result<Vec<_>>>()?;
            let mut last = t.world.send_init(s.data(count), s.to, 1)?;
            last.start().map(|()| (sends, last))
        })?;
        s.expect(s.receiver(|| s.irecv(1))?, count, 1)?;
        (0..count).try_for_each(|n| s.expect(s.receiver(|| s.irecv(0))?, n, 0))?;
        sends.map_or(Ok(()), |(sends, mut last)| last.wait().and(complete(sends)))
    })?;
    assert!(throttled(t) > 0);
    Ok(())
}
