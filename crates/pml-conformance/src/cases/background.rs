//! The progress thread. Between starting an operation and seeing its end, no rank makes a call that makes progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::one_sided::{Access, Atomic};
use pml_core::{Mode, Result, Sharing, Tag, raw};

use super::regions::exchange;
use crate::scene::pattern;
use crate::trial::Trial;

fn sleep_until<B: Backend, S: Sharing>(t: &Trial<B, S>, mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        t.pause(Duration::from_millis(2));
    }
}

fn sleep_through<B: Backend, S: Sharing>(t: &Trial<B, S>, requests: &[raw::Request]) -> Result<()> {
    sleep_until(t, || t.raw(|engine, _| requests.iter().all(|&request| engine.peek(request).is_some())));
    requests.iter().try_for_each(|&request| t.raw(|engine, _| engine.wait(request).map(drop)))
}

pub(crate) fn sixteen_mebibytes_arrive_while_the_program_sleeps<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let ((left, right), mut buffer) = (t.neighbours(), vec![0_u8; 16 << 20]);
    let data = pattern(t.rank() as usize, buffer.len());
    // SAFETY: the buffers outlive the requests.
    let (send, recv) = t.raw(|engine, queue| unsafe {
        let send = engine.isend(queue, data[..].into(), right.into(), Tag(0), Mode::Standard);
        (send, engine.irecv(queue, (&mut buffer[..]).into(), left.into(), Tag(0).into()))
    });
    sleep_through(t, &[send?, recv?])?;
    assert!(buffer == pattern(left.0 as usize, buffer.len()));
    Ok(())
}

pub(crate) fn an_allreduce_on_a_shared_instance_ends_while_the_program_sleeps<B: Backend>(
    t: &mut Trial<B, pml_core::Shared>,
) -> Result<()> {
    let what = raw::Collective::Allreduce { with: raw::Reduction::new(u32::wrapping_add) };
    for len in [1, 100_000] {
        let mut sums = vec![t.rank(); len];
        // SAFETY: the buffer outlives the request.
        let request =
            t.raw(|engine, queue| unsafe { engine.icollective(queue, &what, None, (&mut sums[..]).into()) })?;
        sleep_through(t, &[request])?;
        assert!(sums == vec![(0..t.world.size()).sum(); len]);
    }
    Ok(())
}

pub(crate) fn a_sleeping_rank_handles_messages_and_serves_its_regions<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (visits, (_, right)) = (Arc::new(AtomicU32::new(0)), t.neighbouring_peers());
    let counted = visits.clone();
    t.pml().set_handler(0, move |_, _| _ = counted.fetch_add(1, Ordering::Relaxed));
    let region = t.pml().allocate(64, Access::ACCUMULATE)?;
    let remote = exchange(t, region.descriptor())?;
    // Each sleeps until the rank on its left has done with it.
    if t.rank() > 0 {
        sleep_until(t, || visits.load(Ordering::Relaxed) == 1);
    }
    remote.put(8, [40_u64])?.wait()?;
    remote.flush()?.wait()?;
    assert_eq!(remote.fetch_atomic(8, Atomic::Add(2_u64))?.wait()?.1, [40]);
    assert_eq!(remote.get(8, [0_u64])?.wait()?.1, [42]);
    t.pml().send_active(right, 0, &[], &[0_u8])?;
    sleep_until(t, || visits.load(Ordering::Relaxed) == 1);
    t.side.barrier()
}
