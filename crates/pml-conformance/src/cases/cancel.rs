//! An operation is cancelled or it delivers, never both and never neither.

#![forbid(unsafe_code)]

use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Mode, Result, Source, TagFilter};

use crate::scene::{Timing, assert_message, complete, pattern};
use crate::trial::Trial;

pub(crate) fn a_cancelled_receive_consumes_no_message<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        s.receiver(|| {
            let (exact, wild) =
                (s.irecv(0)?, t.world.irecv(vec![0_u8; s.size], Source::Any, TagFilter::Any)?);
            let mut persistent = t.world.recv_init(vec![0_u8; s.size], s.from, 0)?;
            persistent.start()?;
            drop(s.irecv(0)?);
            wild.cancel().and(exact.cancel()).and(exact.cancel()).and(persistent.cancel())?;
            assert!(
                exact.wait()?.0.is_cancelled()
                    && wild.wait()?.0.is_cancelled()
                    && persistent.wait()?.is_cancelled()
            );
            Ok(())
        })?;
        s.meet()?;
        let (send, recv) = s.start(|| s.isend(0, 0), || s.irecv(0))?;
        s.expect(recv, 0, 0).and(complete(send))
    })
}

pub(crate) fn cancelling_one_receive_leaves_its_twins_in_order<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&t.sizes(), &[Timing::Expected], |s| {
        let post = || {
            let [first, second, third] = [s.irecv(0)?, s.irecv(0)?, s.irecv(0)?];
            second.cancel()?;
            assert!(second.wait()?.0.is_cancelled());
            Ok([first, third])
        };
        let (sends, recvs) = s.start(|| Ok([s.isend(0, 0)?, s.isend(1, 0)?]), post)?;
        recvs.into_iter().flatten().enumerate().try_for_each(|(seed, recv)| s.expect(Some(recv), seed, 0))?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_receive_that_has_matched_is_delivered_and_cancels_no_other<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes(|s| {
        let (first_send, first) = s.start(|| s.isend(0, 0), || s.irecv(0))?;
        if s.timing == Timing::Expected {
            s.meet()?;
        }
        // The second may get whatever the fabric knew the first by.
        let second = s.receiver(|| s.irecv(1))?;
        first.iter().try_for_each(|first| first.cancel())?;
        s.expect(first, 0, 0)?;
        let second_send = s.sender(|| s.isend(1, 1))?;
        s.expect(second, 1, 1)?;
        complete(first_send.into_iter().chain(second_send))
    })
}

pub(crate) fn a_receive_whose_message_is_half_here_cancels_no_other<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes_of(&[60_000, 900_000], &[Timing::Expected], |s| {
        // More than a fabric takes at once. The receiver looks while the sender is away, and so finds
        // the flow broken off.
        let seeds = 0..3_600_000 / s.size;
        let (sends, recvs) = s.start(
            || seeds.clone().map(|seed| s.isend(seed, 0)).collect::<Result<Vec<_>>>(),
            || seeds.clone().map(|_| s.irecv(0)).collect::<Result<Vec<_>>>(),
        )?;
        s.sender(|| t.pml().progress())?;
        t.pause(Duration::from_millis(if recvs.is_some() { 10 } else { 30 }));
        t.pml().progress()?;
        let bystander = s.receiver(|| s.irecv(1))?;
        // The last first, so that those which are delivered are the first few.
        recvs.iter().flatten().rev().try_for_each(|recv| recv.cancel())?;
        for (seed, recv) in recvs.into_iter().flatten().enumerate() {
            match recv.wait()? {
                (status, _) if status.is_cancelled() => s.expect(Some(s.irecv(0)?), seed, 0)?,
                (status, buffer) => s.check(status, &buffer, seed, 0),
            }
        }
        let last = s.sender(|| s.isend(1, 1))?;
        s.expect(bystander, 1, 1)?;
        complete(sends.into_iter().flatten().chain(last))
    })
}

pub(crate) fn a_receive_behind_many_others_has_matched_what_had_arrived<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes_of(&[8], &[Timing::Unexpected], |s| {
        let (send, recv) = s.start(
            || s.isend(0, 0),
            || {
                // Enough to use up a small fabric's entries.
                let _others = (0..300).map(|_| s.irecv(1)).collect::<Result<Vec<_>>>()?;
                let recv = s.irecv(0)?;
                recv.cancel().map(|()| recv)
            },
        )?;
        s.expect(recv, 0, 0).and(complete(send))
    })
}

pub(crate) fn a_cancel_that_races_a_message_loses_nothing<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let ((left, right), sizes) = (t.neighbours(), t.sizes());
    let mut random = fastrand::Rng::with_seed(t.effort.seed + u64::from(t.rank()));
    for round in 0..t.rounds(2000, 100_000) {
        let len = sizes[if round % 16 == 0 { round / 16 % sizes.len() } else { round % 4 }];
        let recv = t.world.irecv(vec![0_u8; len], left, 0)?;
        let send = t.world.isend(pattern(round, len), right, 0)?;
        (0..random.u8(..4)).try_for_each(|_| t.pml().progress().map(drop))?;
        recv.cancel()?;
        let (mut status, mut buffer) = recv.wait()?;
        if status.is_cancelled() {
            assert!(buffer.iter().all(|&byte| byte == 0), "a cancelled receive wrote to its buffer");
            status = t.world.recv(&mut buffer, left, 0)?;
        }
        assert_message((status, &buffer), left, 0, (round, len));
        complete([send])?;
    }
    Ok(())
}

pub(crate) fn a_send_is_cancelled_and_never_received_or_else_completes<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes(|s| {
        for mode in [Mode::Standard, Mode::Synchronous] {
            let send = || {
                let send = t.world.isend_as(mode, s.data(0), s.to, 0)?;
                send.cancel().map(|()| [send, s.isend(1, 0).expect("the second send starts")])
            };
            let (sends, recv) = s.start(send, || s.irecv(0))?;
            let first = recv.map(|recv| recv.wait()).transpose()?;
            let (send, second) = sends.map(|[send, second]| (send, second)).unzip();
            let cancelled = send
                .map(|send| send.wait())
                .transpose()?
                .map(|(status, _)| [u8::from(status.is_cancelled())]);
            let mut verdict = [0_u8];
            let told = s.sender(|| Ok(t.side.isend(cancelled.unwrap_or_default().to_vec(), s.to, 2)?))?;
            s.receiver(|| t.side.recv(&mut verdict, s.from, 2))?;
            if let Some((status, buffer)) = first {
                s.check(status, &buffer, verdict[0].into(), 0);
                s.expect((verdict == [0]).then(|| s.irecv(0)).transpose()?, 1, 0)?;
            }
            complete(second.into_iter().chain(told))?;
        }
        Ok(())
    })
}

pub(crate) fn withdrawing_a_send_removes_that_message_and_no_twin<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    if !t.pml().limits().withdraws_sends {
        return t.skip("this fabric cannot withdraw a send that has left");
    }
    t.late_scenes(|s| {
        for withdrawn in 0..3 {
            let issend = |seed: usize| Ok(t.world.isend_as(Mode::Synchronous, s.data(seed), s.to, 0)?);
            let mut sends = s.sender(|| (0..3).map(issend).collect::<Result<Vec<_>>>())?;
            s.meet()?;
            if let Some(send) = sends.as_mut().map(|sends| sends.remove(withdrawn)) {
                send.cancel()?;
                assert!(send.wait()?.0.is_cancelled(), "nothing had received it");
            }
            s.meet()?;
            for seed in (0..3).filter(|&seed| seed != withdrawn) {
                s.expect(s.receiver(|| s.irecv(0))?, seed, 0)?;
            }
            assert_eq!(s.receiver(|| t.world.iprobe(s.from, 0))?.flatten(), None);
            complete(sends.into_iter().flatten())?;
            s.meet()?;
        }
        Ok(())
    })
}

pub(crate) fn a_send_to_self_is_cancelled_within_the_call_and_its_twins_keep_their_order<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (me, mut random) = (t.world.rank(), fastrand::Rng::with_seed(t.effort.seed));
    for len in t.sizes().into_iter().cycle().take(t.rounds(60, 2000)) {
        // The sends whose messages wait, oldest first.
        let mut waiting = Vec::new();
        for seed in 0..8 {
            let (mode, tag) =
                (*random.choice(&[Mode::Standard, Mode::Synchronous]).unwrap(), random.u32(..2));
            waiting.push((seed, tag, mode, t.world.isend_as(mode, pattern(seed, len), me, tag)?));
        }
        while !waiting.is_empty() {
            let chosen = random.usize(..waiting.len());
            let (_, tag, mode, _) = waiting[chosen];
            if mode == Mode::Synchronous && random.bool() {
                let (.., send) = waiting.remove(chosen);
                send.cancel()?;
                assert!(send.test().expect("it has finished")?.0.is_cancelled());
                continue;
            }
            let filter = if random.bool() { TagFilter::Any } else { tag.into() };
            let oldest =
                waiting.iter().position(|&(_, theirs, ..)| filter == TagFilter::Any || theirs == tag);
            let (seed, tag, _, send) = waiting.remove(oldest.expect("the chosen one matches"));
            let (status, message) = match random.u8(..3) {
                0 => t.world.recv_vec(len, me, filter)?,
                1 => t
                    .world
                    .probe(me, filter)
                    .and_then(|_| Ok(t.world.irecv(vec![0; len], me, filter)?.wait()?))?,
                _ => {
                    let mut recv = t.world.recv_init(vec![0; len], me, filter)?;
                    recv.start()?;
                    (recv.wait()?, recv.buffer()?.clone())
                }
            };
            assert_message((status, &message), me, tag, (seed, len));
            send.cancel()?;
            complete([send])?;
        }
        assert_eq!(t.world.iprobe(me, TagFilter::Any)?, None);
    }
    Ok(())
}

pub(crate) fn a_send_that_a_matched_probe_holds_finishes_when_it_is_received<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let issend = |seed: usize| t.world.isend_as(Mode::Synchronous, s.data(seed), s.to, 0);
        let (sends, message) = s.start(|| Ok([issend(0)?, issend(1)?]), || t.world.mprobe(s.from, 0))?;
        s.meet()?;
        sends.as_ref().map(|[first, _]| first.cancel()).transpose()?;
        s.meet()?;
        s.expect(message.map(|message| message.irecv(vec![0; s.size])).transpose()?, 0, 0)?;
        s.expect(s.receiver(|| s.irecv(0))?, 1, 0)?;
        complete(sends.into_iter().flatten())
    })
}
