//! What may cross threads, and what a panic or a drop order cannot break. The lifetimes are pinned
//! by the compile-fail examples in the core's `safe/soundness.rs`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use libtest_mimic::Trial;
use pml::raw::{Engine, Layout};
use pml::{
    Comm, Error, Fabric, FabricKind, Message, Mode, Persistent, Pml, Request, Result, Scope, Scoped,
    SendBuffer, Shared,
};
use static_assertions::{assert_impl_all, assert_not_impl_any};

use crate::{loopback, on_every_fabric};

assert_not_impl_any!(Pml: Send, Sync);
assert_not_impl_any!(Comm: Send, Sync);
assert_not_impl_any!(Request<Vec<u8>>: Send, Sync);
assert_not_impl_any!(Persistent<Vec<u8>>: Send, Sync);
assert_not_impl_any!(Message: Send, Sync);

assert_impl_all!(Pml<Fabric, Shared>: Send, Sync);
assert_impl_all!(Comm<Fabric, Shared>: Send, Sync);
assert_impl_all!(Request<Vec<u8>, Fabric, Shared>: Send, Sync, Unpin, Future);
assert_impl_all!(Persistent<Vec<u8>, Fabric, Shared>: Send, Sync);
assert_impl_all!(Message<Fabric, Shared>: Send, Sync);
assert_not_impl_any!(Persistent<Cell<u8>, Fabric, Shared>: Sync);
assert_not_impl_any!(Scope<'static, Fabric, Shared>: Send, Sync);
assert_not_impl_any!(Scoped<'static, Vec<u8>, Fabric, Shared>: Send, Sync);

assert_impl_all!(Engine<Fabric>: Send);
assert_not_impl_any!(Engine<Fabric>: Sync);

struct PanicsWhenDropped(Vec<u8>);

// SAFETY: it is the vector's layout.
unsafe impl SendBuffer for PanicsWhenDropped {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = true;

    fn layout(&self) -> Result<Layout> {
        self.0.layout()
    }
}

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        resume_unwind(Box::new(()));
    }
}

fn a_panic_inside_the_engine_ends_the_instance(kind: FabricKind) {
    let pml = pml::open(&loopback().with_fabric(kind)).unwrap();
    let (world, mut borrowed) = (pml.world(), [0_u8]);
    let bystander = world.irecv(vec![3_u8], 0, 2).unwrap();
    drop(world.isend_as(Mode::Synchronous, PanicsWhenDropped(vec![1]), 0, 0).unwrap());

    let receive_twice = || world.recv(&mut borrowed, 0, 0).and_then(|_| world.recv(&mut borrowed, 0, 0));
    assert!(catch_unwind(AssertUnwindSafe(receive_twice)).is_err());
    assert_eq!(world.send(&[2_u8], 0, 0), Err(Error::Panicked));
    let failed = bystander.wait().unwrap_err();
    assert_eq!((failed.error, failed.buffer), (Error::Panicked, vec![3]));
}

fn handles_are_dropped_in_any_order_and_the_buffer_outlives_its_send(kind: FabricKind) {
    for first in 0..5 {
        let pml = pml::open(&loopback().with_fabric(kind)).unwrap();
        let (comm, data) = (pml.world().dup().unwrap(), Arc::<[u8]>::from([7; 100_000]));
        let send = comm.isend(data.clone(), 0, 0).unwrap();
        comm.send(&[0_u8], 0, 1).unwrap();
        let (message, recv) = (comm.mprobe(0, 1).unwrap(), comm.irecv([0_u8; 8], 0, 2).unwrap());

        let mut handles: Vec<Box<dyn std::any::Any>> =
            vec![Box::new(pml), Box::new(send), Box::new(comm), Box::new(message), Box::new(recv)];
        handles.rotate_left(first);
        drop(handles.remove(0));
        // Closing the communicator discards the message, which finishes the send, but we still hold it.
        assert_eq!(Arc::strong_count(&data), 2);
        handles.clear();
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    on_every_fabric![
        a_panic_inside_the_engine_ends_the_instance,
        handles_are_dropped_in_any_order_and_the_buffer_outlives_its_send,
    ]
    .collect()
}
