//! What a rank's engine runs on: its port, alone or paired with real shared memory to the ranks of its simulated host.

use std::ptr::NonNull;

use backend_shm::{Paired, Shm, ShmConfig};
use pml_core::backend::*;
use pml_core::bootstrap::Placement;
use pml_core::{Activity, CoreConfig, Limits, Result};

use crate::port::Port;
use crate::scheduler::world;

/// One rank's end of the simulated fabric.
#[derive(Debug)]
pub struct Fabric(NonNull<dyn Backend>);

/// Frees a fabric once its job is over. Its rank cannot, if that is killed, and a host has only so many segments.
pub(crate) struct Owner(NonNull<dyn Backend>);

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and no rank runs any more.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Fabric {
    pub(crate) fn open(rank: usize, placement: Placement) -> Self {
        let mut backend: Box<dyn Backend> = Box::new(Port(rank));
        if world(|world| world.network.conditions.is_paired) {
            let near = Shm::open(&ShmConfig::default(), placement.local_size as usize)
                .expect("there is shared memory");
            backend = Box::new(Paired::new(near, backend, &CoreConfig::default(), placement));
        }
        let backend = NonNull::from(Box::leak(backend));
        world(|world| world.fabrics.push(Owner(backend)));
        Self(backend)
    }
}

// SAFETY: it stands for a box of something that is `Send`.
unsafe impl Send for Fabric {}

macro_rules! forward {
    ($get:ident, $($(@$safety:tt)? $name:ident($this:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        $($safety)? fn $name(self: $this $(, $argument: $type)*) -> $output {
            // SAFETY: the backend lives as long as its rank, and only that uses it. The rest is the caller's promise.
            unsafe { self.0.$get().$name($($argument),*) }
        }
    )*};
}

// SAFETY: every call goes unchanged to a backend.
unsafe impl Backend for Fabric {
    forward! { as_ref,
        description(&Self) -> Description;
        limits(&Self) -> Limits;
        simulation(&Self) -> Option<Simulation>;
        address(&Self) -> Vec<u8>;
        nearby_address(&Self) -> Vec<u8>;
        has_contacted(&Self, peer: Peer) -> bool;
    }
    forward! { as_mut,
        connect_nearby(&mut Self, peers: &[(Peer, &[u8])]) -> Result<()>;
        @unsafe connect(&mut Self, peers: &[(Peer, &[u8])]) -> Result<()>;
        @unsafe disconnect(&mut Self, peers: &[Peer], token: Token) -> Result<Posted>;
        watch(&mut Self, peer: Peer) -> ();
        abandon(&mut Self, peer: Peer) -> Result<()>;
        @unsafe send(&mut Self, op: SendOp) -> Result<Posted>;
        @unsafe recv(&mut Self, pattern: Pattern, op: RecvOp) -> Result<()>;
        probe(&mut Self, pattern: Pattern) -> Result<Option<Envelope>>;
        claim(&mut Self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>>;
        @unsafe recv_claimed(&mut Self, claim: Claim, op: RecvOp) -> Result<()>;
        cancel_recv(&mut Self, token: Token) -> Result<()>;
        cancel_send(&mut Self, token: Token) -> Result<()>;
        progress(&mut Self, events: &mut Events<'_>) -> Result<Activity>;
        glance(&mut Self) -> Glance;
        arm(&mut Self) -> Armed;
        inspect(&mut Self) -> Result<Inspection>;
        one_sided(&mut Self) -> Option<&mut dyn OneSided>;
        @unsafe close(&mut Self) -> ();
    }
}
