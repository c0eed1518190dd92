//! The ring's own code under loom, which tries the orders that a weak processor allows.
//!
//! Loom's types cannot lie in shared memory. So each atomic and each line of the ring has a shadow,
//! found by its address, and the ring's accesses go to that as well.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::{CachePadded, Chunking, Consumer, Frame, Geometry, INLINE_KIND, LINE, Producer};

struct Shadow {
    atomic: loom::sync::atomic::AtomicU64,
    line: loom::cell::UnsafeCell<()>,
}

// Loom's threads all run on the test's own.
thread_local!(static SHADOWS: RefCell<HashMap<usize, Rc<Shadow>>> = RefCell::default());

fn shadow(address: usize) -> Rc<Shadow> {
    SHADOWS.with_borrow(|shadows| shadows[&(address / LINE)].clone())
}

#[repr(transparent)]
pub(super) struct Atomic<T>(T);

pub(super) type AtomicU32 = Atomic<u32>;
pub(super) type AtomicU64 = Atomic<u64>;

impl<T: Into<u64> + TryFrom<u64, Error: std::fmt::Debug>> Atomic<T> {
    pub(super) fn load(&self, order: Ordering) -> T {
        shadow(std::ptr::from_ref(self).addr()).atomic.load(order).try_into().unwrap()
    }

    pub(super) fn store(&self, value: T, order: Ordering) {
        shadow(std::ptr::from_ref(self).addr()).atomic.store(value.into(), order);
    }
}

pub(super) fn note_write<T>(start: *const T, len: usize) {
    (0..len).step_by(LINE).for_each(|offset| shadow(start.addr() + offset).line.with_mut(drop));
}

pub(super) fn note_read<T>(start: *const T, len: usize) {
    (0..len).step_by(LINE).for_each(|offset| shadow(start.addr() + offset).line.with(drop));
}

/// Sends messages of these lengths through a ring whose cells and bytes are reused. The first `backlog` are sent
/// before the consumer starts, so that a larger ring fills up within what loom can explore.
fn model(geometry: Geometry, backlog: usize, lengths: Vec<usize>) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if backlog == 0 { 3 } else { 2 });
    builder.check(move || {
        let mut memory: Vec<CachePadded<[u8; 128]>> =
            (0..geometry.bytes() / 128).map(|_| CachePadded([0; 128])).collect();
        let start = NonNull::new(memory.as_mut_ptr()).unwrap().cast::<u8>();
        let fresh = || Rc::new(Shadow { atomic: 0.into(), line: loom::cell::UnsafeCell::new(()) });
        let lines = (0..geometry.bytes() / LINE).map(|line| (start.addr().get() / LINE + line, fresh()));
        SHADOWS.set(lines.collect());

        // SAFETY: the ring is zeroed, and outlives both ends.
        let claim = move || unsafe { Producer::new(start, geometry, bytemuck::Zeroable::zeroed()) };
        let (mut producer, mut messages) = ((backlog > 0).then(claim), (1..).zip(lengths.clone()));
        messages
            .by_ref()
            .take(backlog)
            .for_each(|message| assert!(push(producer.as_mut().unwrap(), message)));
        let sender = loom::thread::spawn(move || {
            let mut producer = producer.unwrap_or_else(claim);
            messages.for_each(|message| spin(|| push(&mut producer, message).then_some(())));
        });

        // SAFETY: as above.
        let (mut consumer, _) = spin(|| unsafe { Consumer::new(start, geometry) });
        for (number, &len) in (1..).zip(&lengths) {
            // SAFETY: it has input.
            let received = spin(|| consumer.has_input().then(|| unsafe { consumer.peek() }));
            note_read(received.data, received.len);
            // SAFETY: the ring holds the data until we consume it.
            assert_eq!(unsafe { std::slice::from_raw_parts(received.data, received.len) }, vec![number; len]);
            consumer.consume(received);
        }
        sender.join().unwrap();
        SHADOWS.take();
    });
}

fn push(producer: &mut Producer, (number, len): (u8, usize)) -> bool {
    let (data, frame) = (vec![number; len], Frame { len, ..Frame::default() });
    // SAFETY: the data is as long as is said.
    unsafe {
        match len <= super::INLINE {
            true => producer.push_inline(Frame { kind: INLINE_KIND, ..frame }, data.as_ptr()),
            false => producer.push(frame, Chunking::Whole, data.as_ptr(), len).is_some(),
        }
    }
}

fn spin<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    loop {
        match ready() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}

const TINY: Geometry = Geometry { cells: 2, data: 2 * LINE as u32 };

#[test]
fn a_cell_is_read_only_when_written_and_reused_only_when_read() {
    model(TINY, 0, vec![8, 40, 1]);
}

#[test]
fn a_chunk_is_read_only_when_written_and_reused_only_when_read() {
    model(TINY, 0, vec![64, 41, 64]);
}

/// Only a ring of 16 cells or more gives them back in batches.
#[test]
fn cells_that_go_back_in_batches_are_reused_only_when_read() {
    model(Geometry { cells: 16, ..TINY }, 16, vec![8; 19]);
}

#[test]
fn a_chunk_that_skips_the_end_of_the_ring_overwrites_nothing() {
    model(Geometry { cells: 16, data: 4 * LINE as u32 }, 3, vec![128, 8, 64, 128, 100]);
}
