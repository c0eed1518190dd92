//! Borrowed buffers, sets that mix buffers, and what safe code cannot break.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use pml_core::backend::Backend;
use pml_core::{AnyRequest, Error, Mode, RequestSet, Result, Strided, Tag};

use crate::scene::{assert_message, pattern};
use crate::trial::Trial;

pub(crate) fn a_scope_waits_for_requests_that_were_dropped_or_forgotten<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    t.sizes().into_iter().try_for_each(|len| {
        let (data, mut buffers) = (pattern(len, len), [(); 4].map(|()| vec![0_u8; len]));
        t.world.scope(|scope| {
            let [dropped, forgotten, waited, claimed] = &mut buffers;
            scope.irecv(dropped, left, 0)?;
            std::mem::forget(scope.irecv(forgotten, left, 1)?);
            for tag in [3, 2, 1] {
                scope.isend(&data, right, tag)?;
            }
            let (status, buffer) = scope.irecv(&mut waited[..], left, 2)?.wait()?;
            assert_message((status, buffer), left, 2, (len, len));
            scope.imrecv(t.world.mprobe(left, 3)?, claimed)?;
            std::mem::forget(scope.isend_as(Mode::Synchronous, &data[..], right, 0)?);
            Ok(())
        })?;
        assert!(buffers.iter().all(|buffer| *buffer == data));
        Ok(())
    })
}

pub(crate) fn a_scope_fails_with_an_error_that_nobody_waited_for<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (me, mut short) = (t.rank(), [0_u8; 2]);
    for forgets in [false, true] {
        let outcome = t.world.scope(|scope| {
            let request = scope.irecv(&mut short, me, 0)?;
            if forgets {
                std::mem::forget(request)
            } else {
                drop(request)
            }
            t.world.send(&[1_u8; 3], me, 0)?;
            // A long loop keeps only what is unfinished, and loses no error by that.
            let data: Arc<[u8]> = Arc::new([0]);
            for _ in 0..300 {
                scope.isend(data.clone(), me, 1)?;
                t.world.recv(&mut [0_u8], me, 1)?;
            }
            assert!(Arc::strong_count(&data) < 100);
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::Truncated { capacity: 2, .. })), "{outcome:?}");
    }
    Ok(())
}

pub(crate) fn a_scope_that_fails_or_panics_leaves_nothing_on_its_buffers<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (me, withdraws) = (t.rank(), t.pml().limits().withdraws_sends);
    for panics in [false, true] {
        let (mut dropped, mut forgotten, data) = ([0_u8], [0_u8], vec![5_u8; 100_000]);
        // Where a send cannot be withdrawn, the scope has to see it through.
        let taker = (!withdraws).then(|| t.world.irecv(vec![0_u8; data.len()], me, 1)).transpose()?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            t.world.scope(|scope| {
                scope.irecv(&mut dropped, me, 0)?;
                std::mem::forget(scope.irecv(&mut forgotten, me, 0)?);
                scope.isend_as(Mode::Synchronous, &data, me, 1)?;
                if panics { resume_unwind(Box::new(())) } else { Err::<(), _>(Error::Closed) }
            })
        }));
        assert_eq!(outcome.ok(), (!panics).then_some(Err(Error::Closed)));
        assert!(t.pml().dump().queues.iter().all(|queue| queue.sends.is_empty() || queue.internal));
        assert!(taker.map(|taker| taker.wait()).transpose()?.is_none_or(|(_, buffer)| buffer == data));

        let mut other = [0_u8];
        t.world.sendrecv((&[9_u8], me, 0), (&mut other, me, 0))?;
        assert_eq!((dropped, forgotten, other), ([0], [0], [9]));
    }
    Ok(())
}

pub(crate) fn a_set_mixes_kinds_of_request_and_types_of_buffer<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (me, mut matrix) = (t.rank(), [0_u16; 6]);
    let mut owned = t.world.irecv(vec![0.0_f64], me, 0)?;
    let mut persistent = t.world.recv_init([0_u8; 2], me, 1)?;
    persistent.start()?;
    t.world.scope(|scope| {
        let mut column =
            scope.irecv(Strided { data: &mut matrix, first: 1, count: 2, block: 1, stride: 3 }, me, 2)?;
        let mut set: [&mut dyn AnyRequest; 3] = [&mut owned, &mut persistent, &mut column];
        let tag_of = |found: Option<(usize, Result<pml_core::Status>)>| {
            found.map(|(index, status)| (index, status.map(|status| status.tag())))
        };
        assert!(set.test_any().is_none());
        t.world.send(&[4_u16, 5], me, 2)?;
        assert_eq!(tag_of(set.wait_any()), Some((2, Ok(Some(Tag(2))))));
        t.world.send(&[1.5_f64], me, 0)?;
        assert_eq!(tag_of(set.wait_any()), Some((0, Ok(Some(Tag(0))))));
        assert!(set.test_all().is_none());
        t.world.send(b"hi", me, 1)?;
        assert_eq!(tag_of(set.wait_some().pop()), Some((1, Ok(Some(Tag(1))))));
        assert!(set.wait_any().is_none());
        Ok(())
    })?;
    assert_eq!((owned.wait()?.1, persistent.buffer()?, matrix), (vec![1.5], b"hi", [0, 4, 0, 0, 5, 0]));
    Ok(())
}

pub(crate) fn a_forgotten_request_keeps_its_buffer_alive<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (left, right) = t.neighbours();
    std::mem::forget(t.world.isend(pattern(1, 300_000), right, 0)?);
    std::mem::forget(t.world.irecv([0_u8; 64], left, 1)?);
    // Whatever had been freed would now be written over.
    let litter = std::hint::black_box([vec![0_u8; 300_000], vec![0_u8; 64]]);
    t.world.send_as(Mode::Synchronous, &[1_u8; 64], right, 1)?;
    let (status, message) = t.world.recv_vec(usize::MAX, left, 0)?;
    assert_message((status, &message), left, 0, (1, 300_000));
    t.world.barrier()?;
    assert!(litter.concat().iter().all(|&byte| byte == 0));
    Ok(())
}
