//! The ring's own code under loom, which tries the orders that a weak processor allows.
//!
//! Loom's types cannot lie in shared memory. So each atomic and each line of the ring has a shadow,
//! found by its address, and the ring's accesses go to that as well.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::{Apart, Consumer, Geometry, LINE, Producer};
use crate::embedded::frame::{Frame, kind};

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

/// Sends messages of these lengths through a ring so small that its cells and bytes are reused.
fn model(lengths: &'static [usize]) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let geometry = Geometry { cells: 2, data: 2 * LINE as u32 };
        let mut memory: Vec<Apart<[u8; 128]>> =
            (0..geometry.bytes() / 128).map(|_| Apart([0; 128])).collect();
        let start = NonNull::new(memory.as_mut_ptr()).unwrap().cast::<u8>();
        let fresh = || Rc::new(Shadow { atomic: 0.into(), line: loom::cell::UnsafeCell::new(()) });
        let lines = (0..geometry.bytes() / LINE).map(|line| (start.addr().get() / LINE + line, fresh()));
        SHADOWS.set(lines.collect());

        let sender = loom::thread::spawn(move || {
            // SAFETY: the ring is zeroed and outlives this thread, and the data is as long as is said.
            unsafe {
                let mut producer = Producer::new(start, geometry, bytemuck::Zeroable::zeroed());
                for (number, &len) in (1..).zip(lengths) {
                    let (data, inline) = (vec![number; len], len <= super::INLINE);
                    let frame = Frame {
                        kind: if inline { kind::INLINE_PUT } else { kind::PUT },
                        len,
                        ..Frame::default()
                    };
                    while !match inline {
                        true => producer.push_inline(frame, data.as_ptr()),
                        false => producer.push(frame, data.as_ptr(), len).is_some(),
                    } {
                        loom::thread::yield_now();
                    }
                }
            }
        });
        // SAFETY: as above.
        let (mut consumer, _) = spin(|| unsafe { Consumer::new(start, geometry) });
        for (number, &len) in (1..).zip(lengths) {
            // SAFETY: it has input.
            let received = spin(|| consumer.has_input().then(|| unsafe { consumer.peek() }));
            note_read(received.data, received.len);
            // SAFETY: the ring holds the data until we pass it.
            assert_eq!(unsafe { std::slice::from_raw_parts(received.data, received.len) }, vec![number; len]);
            consumer.pass(received);
        }
        sender.join().unwrap();
        SHADOWS.take();
    });
}

fn spin<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    loop {
        match ready() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}

#[test]
fn a_cell_is_read_only_when_written_and_reused_only_when_read() {
    model(&[8, 40, 1]);
}

#[test]
fn a_chunk_is_read_only_when_written_and_reused_only_when_read() {
    model(&[64, 41, 64]);
}
