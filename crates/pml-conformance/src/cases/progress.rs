//! Waits wake up, and run the embedder's hook.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::raw::Buffer;
use pml_core::{Activity, Mode, RequestSet, Result, Strided, Tag};

use crate::scene::{Timing, complete};
use crate::trial::Trial;

pub(crate) fn a_wait_that_has_gone_to_sleep_wakes_for_its_peer<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&[8, 1 << 20], &[Timing::Expected, Timing::Unexpected], |s| {
        let pause = || t.pause(Duration::from_millis(if s.from == s.to { 0 } else { 30 }));
        let late = |second: bool| second.then(pause);
        let (send, recv) = s.start(
            || {
                late(s.timing == Timing::Expected);
                Ok(t.world.isend_as(Mode::Synchronous, s.data(0), s.to, 0)?)
            },
            || {
                late(s.timing == Timing::Unexpected);
                s.irecv(0)
            },
        )?;
        s.expect(recv, 0, 0).and(complete(send))
    })
}

pub(crate) fn a_long_send_advances_while_its_sender_makes_only_short_ones<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    const LEN: usize = 300_000;
    t.scenes_of(&[LEN], &[Timing::Expected], |s| {
        for stride in [8, 16].into_iter().filter(|_| s.from != s.to) {
            let memory = Arc::<[u8]>::from(vec![7; 2 * LEN]);
            let data = Strided { data: memory.clone(), first: 0, count: LEN / 8, block: 8, stride };
            let (send, recv) = s.start(|| Ok(t.world.isend(data, s.to, 0)?), || s.irecv(0))?;
            assert!(recv.map(|recv| recv.wait()).transpose()?.is_none_or(|(_, message)| message == [7; LEN]));
            // Dropping it shows when it has finished, without a call that makes progress.
            drop(send);
            let mut steps = 0_u32;
            while s.from == t.world.rank() && Arc::strong_count(&memory) > 1 {
                assert!(steps < 200, "it has not left");
                t.pause(Duration::from_millis(1 + u64::from(steps)));
                t.world.send(&[0_u8], s.to, 1)?;
                steps += 1;
            }
            s.sender(|| t.world.send(&[1_u8], s.to, 1))?;
            while s.receiver(|| t.world.recv_vec::<u8>(1, s.from, 1))?.is_some_and(|(_, byte)| byte == [0]) {}
        }
        Ok(())
    })
}

pub(crate) fn the_hook_can_send_what_a_blocked_receive_waits_for<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let ((left, right), world, turns) = (t.neighbours(), t.pml().world(), Rc::new(Cell::new(0)));
    let counted = turns.clone();
    t.pml().set_hook(move || {
        counted.set(counted.get() + 1);
        if counted.get() == 500 {
            world.send(&[7_u8], right, 0).expect("the hook's send succeeds");
        }
        Activity::when(counted.get() < 500)
    });
    let mut byte = [0_u8];
    t.world.recv(&mut byte, left, 0)?;
    assert_eq!(byte, [7]);
    // Our own hook may not have had its 500 turns yet.
    t.world.barrier()?;
    assert!(turns.get() >= 500);
    Ok(())
}

pub(crate) fn the_raw_hook_runs_in_raw_waits<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (me, mut turns) = (t.world.rank(), 0);
    // SAFETY: the buffers are empty.
    t.raw(|engine, world| unsafe {
        engine.set_hook(move |engine| {
            turns += 1;
            if turns == 500 {
                engine
                    .send(world, Buffer::EMPTY, me.into(), Tag(1), Mode::Standard)
                    .expect("the hook's send succeeds");
            }
            Activity::when(turns < 500)
        });
        assert_eq!(engine.recv(world, Buffer::EMPTY, me.into(), 1.into())?.tag(), Some(Tag(1)));
        Ok(())
    })
}

pub(crate) fn a_hook_that_panics_stays_and_leaves_no_receive_on_a_borrowed_buffer<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (me, mut borrowed, mut other) = (t.world.rank(), [0_u8], [0_u8]);
    let runs = Rc::new(Cell::new(0));
    let counted = runs.clone();
    t.pml().set_hook(move || match counted.replace(counted.get() + 1) {
        0 => resume_unwind(Box::new(())),
        _ => Activity::Idle,
    });
    assert!(catch_unwind(AssertUnwindSafe(|| t.world.recv(&mut borrowed, me, 0))).is_err());
    t.pml().progress()?;
    assert_eq!(runs.get(), 2);
    t.world.sendrecv((&[1_u8], me, 0), (&mut other, me, 0))?;
    assert_eq!((borrowed, other), ([0], [1]));
    Ok(())
}

pub(crate) fn a_wait_sees_the_condition_that_the_hook_makes_true<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let runs = Rc::new(Cell::new(0));
    let counted = runs.clone();
    t.pml().set_hook(move || Activity::when(counted.replace(counted.get() + 1) < 5));
    t.pml().wait_until(|| runs.get() >= 10)?;
    assert_eq!(runs.get(), 10);
    Ok(())
}

pub(crate) fn a_reduction_in_the_hook_advances_while_its_rank_is_blocked<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (me, size, tree) = (t.rank(), t.world.size(), t.world.dup()?);
    let children = (2 * me + 1..size.min(2 * me + 3)).map(|child| Ok(tree.irecv(vec![0_u32], child, 0)?));
    let mut children = children.collect::<Result<Vec<_>>>()?;
    let (mut sum, world) = (Some(me + 1), t.pml().world());
    t.pml().set_hook(move || {
        if let Some((parts, own)) = children.test_all().and_then(|parts| Some((parts, sum.take()?))) {
            let total =
                parts.into_iter().map(|part| part.expect("a child's receive succeeds").1[0]).sum::<u32>()
                    + own;
            // The root's result is what every rank is blocked on.
            let sent = match me {
                0 => (0..size).try_for_each(|rank| {
                    world.isend([total], rank, 9).map(drop).map_err(|failed| failed.error)
                }),
                _ => tree.send(&[total], (me - 1) / 2, 0),
            };
            sent.expect("the hook's sends succeed");
        }
        Activity::Idle
    });
    assert_eq!(t.world.recv_vec::<u32>(1, 0, 9)?.1, [size * (size + 1) / 2]);
    Ok(())
}
