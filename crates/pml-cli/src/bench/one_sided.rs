//! The loops for active messages, puts, gets and atomics.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pml::one_sided::{Access, Atomic, Descriptor, Remote};
use pml::{Pml, Rank, Request};

use super::loops::Buffers;
use super::rows::Timing;

/// Each handler sends the next hop. The last one on each rank checks the data, and says how that went.
pub(super) fn ping_pong(pml: &Pml, buffers: Buffers, repeats: usize) -> Result<Timing> {
    const SOUND: usize = 1;
    const CHANGED: usize = 2;
    let data = &buffers.outgoing[0][..];
    let (world, verdict) = (pml.world(), Arc::new(AtomicUsize::new(0)));
    let (starts, expected, told) = (world.rank() == Rank(0), data.to_vec(), Arc::clone(&verdict));
    let mut left = repeats;
    pml.set_handler(0, move |instance, message| {
        left -= 1;
        if left > 0 || !starts {
            instance.send_active(message.source, 0, &[], message.payload).expect("the fabric is alive");
        }
        if left == 0 {
            told.store(if message.payload == expected { SOUND } else { CHANGED }, Ordering::Relaxed);
        }
    });
    world.barrier()?;
    let start = Instant::now();
    if starts {
        pml.send_active(world.peers()[1], 0, &[], data)?;
    }
    pml.wait_until(|| verdict.load(Ordering::Relaxed) != 0)?;
    let elapsed = start.elapsed();
    ensure!(verdict.load(Ordering::Relaxed) == SOUND, "the data arrived changed");
    Ok(Timing::of(2 * repeats, elapsed))
}

fn open_others(pml: &Pml) -> Result<Remote> {
    let descriptor = Descriptor::from_bytes(&pml.world().recv_vec(usize::MAX, 1, 0)?.1)?;
    // SAFETY: rank 1 made it, and keeps the region until the next barrier.
    Ok(unsafe { pml.open_remote(&descriptor)? })
}

/// Rank 0 takes tickets from rank 1's counter, one at a time.
pub(super) fn fetch_and_add(pml: &Pml, repeats: usize) -> Result<Timing> {
    let world = pml.world();
    if world.rank() != Rank(0) {
        let region = pml.allocate(8, Access::READ_WRITE)?;
        world.send(&region.descriptor().to_bytes(), 0, 0).and_then(|()| world.barrier())?;
        return Ok(Timing::of(repeats, Duration::ZERO));
    }
    let (remote, mut start) = (open_others(pml)?, Instant::now());
    for expected in 0..=repeats {
        let (_, [ticket]) = remote.fetch_atomic(0, Atomic::Add(1_usize))?.wait()?;
        ensure!(ticket == expected, "an addition was lost");
        // The first maps the page.
        if ticket == 0 {
            start = Instant::now();
        }
    }
    let timing = Timing::of(repeats, start.elapsed());
    Ok(world.barrier().map(|()| timing)?)
}

/// Rank 0 puts to rank 1's region, or gets from it, and flushes after each window.
pub(super) fn stream(
    pml: &Pml,
    puts: bool,
    Buffers { outgoing, incoming }: Buffers,
    repeats: usize,
) -> Result<Timing> {
    let (world, window, len) = (pml.world(), outgoing.len(), outgoing[0].len());
    let mut buffers = incoming;
    let mut elapsed = Duration::ZERO;
    if world.rank() == Rank(0) {
        let remote = open_others(pml)?;
        let mut requests: Vec<Request<Vec<u8>>> = Vec::with_capacity(window);
        let mut start = Instant::now();
        // The first pass maps the pages, as the tagged stream's set-up does, and leaves only zeros.
        for pass in 0..=repeats {
            for (buffer, offset) in buffers.drain(..).zip((0..).step_by(len)) {
                requests.push(if puts { remote.put(offset, buffer)? } else { remote.get(offset, buffer)? });
            }
            for request in requests.drain(..) {
                buffers.push(request.wait()?.1);
            }
            remote.flush()?.wait()?;
            if pass == 0 {
                for (buffer, data) in buffers.iter_mut().zip(&outgoing) {
                    if puts { buffer.copy_from_slice(data) } else { buffer.fill(0) }
                }
                start = Instant::now();
            }
        }
        elapsed = start.elapsed();
        world.barrier()?;
    } else {
        let region = pml.allocate(window * len, Access::READ_WRITE)?;
        if !puts {
            region.write(0, &outgoing.concat())?;
        }
        world.send(&region.descriptor().to_bytes(), 0, 0)?;
        world.barrier()?;
        buffers.iter_mut().enumerate().try_for_each(|(index, buffer)| region.read(index * len, buffer))?;
    }
    ensure!(buffers == outgoing, "the data arrived changed");
    Ok(Timing::of(repeats * window, elapsed))
}
