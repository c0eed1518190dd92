//! A built-in fabric behind the trait's required methods, with other limits.

use pml::backend::*;
use pml::{Activity, Fabric, Limits, Peer, Result};

pub(crate) struct Narrowed(pub(crate) Fabric, pub(crate) Limits);

macro_rules! forward {
    ($($($keyword:ident)+ [$name:ident]($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[allow(unused_unsafe)]
        $($keyword)+ $name(&mut self, $($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe { self.0.$name($($argument),*) }
        }
    )*};
}

// SAFETY: every operation goes unchanged to a backend.
unsafe impl Backend for Narrowed {
    fn description(&self) -> Description {
        self.0.description()
    }

    fn limits(&self) -> Limits {
        self.1
    }

    fn address(&self) -> Vec<u8> {
        self.0.address()
    }

    forward! {
        unsafe fn [connect](peers: &[(Peer, &[u8])]) -> Result<()>;
        unsafe fn [disconnect](peers: &[Peer], token: Token) -> Result<Posted>;
        unsafe fn [send](op: SendOp) -> Result<Posted>;
        unsafe fn [recv](pattern: Pattern, op: RecvOp) -> Result<()>;
        fn [probe](pattern: Pattern) -> Result<Option<Envelope>>;
        fn [claim](pattern: Pattern) -> Result<Option<(Envelope, Claim)>>;
        unsafe fn [recv_claimed](claim: Claim, op: RecvOp) -> Result<()>;
        fn [cancel_recv](token: Token) -> Result<()>;
        fn [progress](events: &mut Events<'_>) -> Result<Activity>;
        unsafe fn [close]() -> ();
    }
}
