//! Static dispatch to whichever built-in backend is open.

use enum_dispatch::enum_dispatch;
use pml_core::backend::{
    Armed, Backend, Claim, Description, Envelope, Events, Exposed, Glance, Inspection, OneSided, Pattern,
    Peer, Posted, RecvOp, SendOp, Token,
};
use pml_core::{Activity, Limits, Result};

use super::Fabric;

/// enum_dispatch cannot see into another crate, so it is shown this copy of the signatures. What it
/// generates implements the real trait, which is how the compiler keeps the copy true.
#[expect(dead_code, clippy::missing_safety_doc)]
mod signatures {
    use super::*;

    #[enum_dispatch]
    unsafe trait Backend {
        fn description(&self) -> Description;
        fn limits(&self) -> Limits;
        fn address(&self) -> Vec<u8>;
        unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()>;
        fn nearby_address(&self) -> Vec<u8>;
        fn connect_nearby(&mut self, peers: &[(Peer, &[u8])]) -> Result<()>;
        fn has_contacted(&self, peer: Peer) -> bool;
        unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted>;
        fn watch(&mut self, peer: Peer);
        fn abandon(&mut self, peer: Peer) -> Result<()>;
        unsafe fn send(&mut self, op: SendOp) -> Result<Posted>;
        unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()>;
        fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>>;
        fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>>;
        unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()>;
        fn cancel_recv(&mut self, token: Token) -> Result<()>;
        fn cancel_send(&mut self, token: Token) -> Result<()>;
        fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity>;
        fn arm(&mut self) -> Armed;
        fn doze(&mut self) -> bool;
        fn inspect(&mut self) -> Result<Inspection>;
        fn one_sided(&mut self) -> Option<&mut dyn OneSided>;
        unsafe fn stop(&mut self) -> Exposed;
        unsafe fn close(&mut self);
    }
}

/// The provider is part of the variant, so a call is dispatched once and not again in the backend.
#[enum_dispatch(Backend)]
#[allow(clippy::large_enum_variant, reason = "an instance has one, and a box would cost every call a load")]
#[repr(u8)]
pub(super) enum Builtin {
    #[cfg(feature = "shm")]
    Shm(backend_shm::Shm),
    #[cfg(feature = "shm")]
    Paired(backend_shm::Paired),
    #[cfg(feature = "portals4")]
    EmbeddedPortals(backend_portals4::Portals4<backend_portals4::Embedded>),
    #[cfg(feature = "portals4-system")]
    SystemPortals(backend_portals4::Portals4<backend_portals4::System>),
    #[cfg(feature = "ucx")]
    Ucx(backend_ucx::Ucx),
    #[cfg(not(any(feature = "shm", feature = "portals4", feature = "ucx")))]
    Never(super::absent::never::Never),
}

/// enum_dispatch only hints at inlining, and the calls that then remain cost a short message over a
/// hundred instructions. So the fast path's methods take the first step here, where it can be forced.
///
/// A fourth tag to compare would turn the match into a jump through a table, so a pair is known by a flag.
macro_rules! inlined {
    ($fabric:expr, $backend:ident => $call:expr) => {
        match &mut $fabric.0 {
            #[cfg(feature = "shm")]
            Builtin::Shm($backend) => $call,
            #[cfg(feature = "shm")]
            pair if $fabric.1 => {
                // SAFETY: only a pair has the flag.
                let Builtin::Paired($backend) = pair else { unsafe { std::hint::unreachable_unchecked() } };
                $call
            }
            // SAFETY: it has the flag.
            #[cfg(feature = "shm")]
            Builtin::Paired(_) => unsafe { std::hint::unreachable_unchecked() },
            #[cfg(feature = "portals4")]
            Builtin::EmbeddedPortals($backend) => $call,
            #[cfg(feature = "portals4-system")]
            Builtin::SystemPortals($backend) => $call,
            #[cfg(feature = "ucx")]
            Builtin::Ucx($backend) => $call,
            #[cfg(not(any(feature = "shm", feature = "portals4", feature = "ucx")))]
            Builtin::Never($backend) => $call,
        }
    };
}

impl Fabric {
    #[cfg(any(feature = "shm", feature = "portals4", feature = "ucx"))]
    pub(super) fn of(backend: impl Into<Builtin>) -> Self {
        let backend = backend.into();
        #[cfg(feature = "shm")]
        let is_paired = matches!(backend, Builtin::Paired(_));
        #[cfg(not(feature = "shm"))]
        let is_paired = false;
        Self(backend, is_paired)
    }
}

// SAFETY: every call goes unchanged to a backend.
#[allow(unused_unsafe, reason = "the match has its own, and some calls need one around it")]
unsafe impl Backend for Fabric {
    #[inline(always)]
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { inlined!(self, backend => backend.send(op)) }
    }

    #[inline(always)]
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { inlined!(self, backend => backend.recv(pattern, op)) }
    }

    #[inline(always)]
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        inlined!(self, backend => backend.progress(events))
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        inlined!(self, backend => backend.glance())
    }

    fn description(&self) -> Description {
        self.0.description()
    }

    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn address(&self) -> Vec<u8> {
        self.0.address()
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.connect(peers) }
    }

    fn nearby_address(&self) -> Vec<u8> {
        self.0.nearby_address()
    }

    fn connect_nearby(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        self.0.connect_nearby(peers)
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        self.0.has_contacted(peer)
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.0.disconnect(peers, token) }
    }

    fn watch(&mut self, peer: Peer) {
        self.0.watch(peer);
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        self.0.abandon(peer)
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        self.0.probe(pattern)
    }

    #[inline(always)]
    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        inlined!(self, backend => backend.claim(pattern))
    }

    #[inline(always)]
    unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { inlined!(self, backend => backend.recv_claimed(claim, op)) }
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        self.0.cancel_recv(token)
    }

    fn cancel_send(&mut self, token: Token) -> Result<()> {
        self.0.cancel_send(token)
    }

    fn arm(&mut self) -> Armed {
        self.0.arm()
    }

    fn doze(&mut self) -> bool {
        self.0.doze()
    }

    fn inspect(&mut self) -> Result<Inspection> {
        self.0.inspect()
    }

    #[inline]
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        self.0.one_sided()
    }

    unsafe fn stop(&mut self) -> Exposed {
        // SAFETY: the caller's promise.
        unsafe { self.0.stop() }
    }

    unsafe fn close(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.close() }
    }
}
