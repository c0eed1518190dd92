//! Requests as futures, on an executor that knows nothing of us.

#![forbid(unsafe_code)]

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_lite::future::{block_on, or, poll_fn, poll_once, yield_now, zip};
use pml_core::backend::Backend;
use pml_core::{Mode, Result, Source, Tag, UninitVec};

use crate::scene::{Timing, complete};
use crate::trial::Trial;

pub(crate) fn requests_and_matched_probes_can_be_awaited<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let (sends, recv) = s.start(
            || Ok([t.world.isend_as(Mode::Synchronous, s.data(0), s.to, 0)?, s.isend(1, 1)?, s.isend(2, 2)?]),
            || s.irecv(0),
        )?;
        let sending = async {
            for send in sends.into_iter().flatten() {
                send.await?;
            }
            Ok(())
        };
        let receiving = async {
            let Some(recv) = recv else { return Ok(()) };
            let (status, buffer) = recv.await?;
            s.check(status, &buffer, 0, 0);
            let (status, UninitVec(buffer)) =
                t.world.mprobe_async(s.from, 1).await?.irecv_vec(s.size)?.await?;
            s.check(status, &buffer, 1, 1);
            let mut persistent = t.world.recv_init(buffer, s.from, 2)?;
            persistent.start()?;
            s.check(persistent.wait_async().await?, persistent.buffer()?, 2, 2);
            Ok(())
        };
        let (sent, received): (Result<()>, Result<()>) = block_on(zip(sending, receiving));
        sent.and(received)
    })
}

pub(crate) fn an_idle_future_sleeps_until_its_message_comes<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    if t.world.size() == 1 {
        return t.skip("it needs a second rank");
    }
    t.scenes_of(&[8], &[Timing::Expected], |s| {
        if s.from == s.to {
            return Ok(());
        }
        let pause = || std::thread::sleep(Duration::from_millis(200));
        let (send, recv) = s.start(|| (pause(), s.isend(0, 0)).1, || s.irecv(0))?;
        if let Some(mut recv) = recv {
            let (mut polls, start) = (0, std::time::Instant::now());
            let (status, buffer) =
                block_on(poll_fn(|context| (polls += 1, Pin::new(&mut recv).poll(context)).1))?;
            s.check(status, &buffer, 0, 0);
            // A fabric that cannot wake us is polled about once a millisecond.
            assert!(polls < 500 + 2 * start.elapsed().as_millis(), "it was polled {polls} times");
        }
        complete(send)
    })
}

pub(crate) fn a_sleeping_future_wakes_for_a_message_from_its_own_rank<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let me = t.rank();
    for round in 0..t.rounds(200, 5000) {
        let (recv, probe) = (t.world.irecv(vec![0], me, 0)?, t.world.mprobe_async(me, 1));
        let send = async {
            yield_now().await;
            drop(t.world.isend([round], me, 1)?);
            t.world.send(&[round], me, 0)
        };
        let ((received, probed), sent) = block_on(zip(zip(recv, probe), send));
        assert_eq!((sent?, received?.1, probed?.recv_vec(1)?.1), ((), vec![round], vec![round]));
    }
    Ok(())
}

pub(crate) fn a_future_that_is_never_polled_again_holds_up_no_other<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    let mut neglected = t.world.irecv(vec![0_u8], left, 1)?;
    assert!(Pin::new(&mut neglected).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let recv = t.world.irecv(vec![0_u8], left, 0)?;
    std::thread::sleep(Duration::from_millis(30 * u64::from(t.rank() % 2)));
    let send = t.world.isend(vec![1_u8], right, 0)?;
    assert_eq!(block_on(recv)?.1, [1]);
    neglected.cancel()?;
    assert!(block_on(neglected)?.0.is_cancelled());
    complete([send])
}

pub(crate) fn the_loser_of_a_select_is_recalled_with_its_message_or_reported<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let me = t.rank();
    let race = |loser: &mut pml_core::Request<Vec<u8>, B>, tag: u32| {
        assert!(block_on(poll_once(&mut *loser)).is_none());
        let winner = t.world.irecv(vec![0_u8], me, 0)?;
        t.world.send(&[tag as u8], me, tag).and(t.world.send(&[0_u8], me, 0))?;
        // The winner comes first, and by then both have their messages.
        t.world.barrier()?;
        let winner = winner.wait();
        assert_eq!(block_on(or(async { winner }, loser))?.0.tag(), Some(Tag(0)));
        Result::<()>::Ok(())
    };
    let (mut recalled, mut dropped) = (t.world.irecv(vec![0_u8], me, 1)?, t.world.irecv(vec![0_u8], me, 2)?);
    race(&mut recalled, 1)?;
    recalled.cancel()?;
    assert_eq!(block_on(recalled)?.1, [1]);
    race(&mut dropped, 2)?;
    drop(dropped);
    assert_eq!(t.pml().counters()["discarded.messages"], 1);

    // One that had not matched consumes nothing, and neither does a probe.
    assert!(block_on(poll_once(t.world.irecv(vec![0_u8], me, 3)?)).is_none());
    {
        let mut probe = pin!(t.world.mprobe_async(Source::Any, 3));
        assert!(block_on(poll_once(&mut probe)).is_none());
        drop(t.world.isend([3_u8], me, 3)?);
    }
    assert_eq!(t.world.recv_vec::<u8>(1, me, 3)?.1, [3]);
    assert!(t.finalize()?.unreceived().iter().map(|lost| lost.tag).eq([Tag(2)]));
    Ok(())
}
