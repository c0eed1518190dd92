//! In steady state a short message allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use libtest_mimic::Trial;
use pml::{FabricKind, Mode};

use crate::peers::Pair;
use crate::{loopback, on_every_fabric};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Enough rounds that credits, rings and overflow blocks all come round many times.
fn assert_steady(mut round: impl FnMut()) {
    let mut count = || {
        let before = ALLOCATIONS.get();
        (0..20_000).for_each(|_| round());
        ALLOCATIONS.get() - before
    };
    assert_ne!(count(), 0, "the first rounds grow tables, so the counter must see something");
    assert_eq!(count(), 0);
}

fn between_two_engines(kind: FabricKind) {
    let mut pair = Pair::new(kind);
    assert_steady(|| {
        for (mode, expected) in [
            (Mode::Standard, true),
            (Mode::Standard, false),
            (Mode::Synchronous, true),
            (Mode::Synchronous, false),
        ] {
            pair.exchange::<8>(mode, expected);
            pair.exchange::<1000>(mode, expected);
        }
    });
}

fn on_the_safe_tier(kind: FabricKind) {
    let pml = pml::open(&loopback().with_fabric(kind)).unwrap();
    let world = pml.world();
    pml.attach(vec![0; 64]).unwrap();
    let mut persistent = world.recv_init(vec![0_u64], 0, 1).unwrap();
    let mut buffers = Some((vec![0_u64], vec![1_u64]));
    assert_steady(|| {
        let (into, from) = buffers.take().unwrap();
        let (recv, send) = (world.irecv(into, 0, 0).unwrap(), world.isend(from, 0, 0).unwrap());
        buffers = Some((recv.wait().unwrap().1, send.wait().unwrap().1));

        persistent.start().unwrap();
        world.send(&[2_u64], 0, 1).unwrap();
        persistent.wait().unwrap();

        world.send_as(Mode::Buffered, &[3_u64], 0, 2).unwrap();
        world.mprobe(0, 2).unwrap().recv(&mut [0_u64]).unwrap();
    });
    pml.finalize().unwrap();
}

pub(crate) fn trials() -> Vec<Trial> {
    on_every_fabric![between_two_engines, on_the_safe_tier].collect()
}
