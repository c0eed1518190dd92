//! The `OneSided` trait: UCP's own active messages and remote memory.

use std::ptr::null;

use pml_core::Result;
use pml_core::backend::{AtomicKind, AtomicOp, Key, OneSided, Peer, Posted, Registration, Token, TransferOp};
use pml_core::one_sided::Access;
use ucx_sys::*;

use crate::memory::Place;
use crate::read_only::is_unregistered;
use crate::{Ucx, inbox};

impl Ucx {
    #[inline]
    fn endpoint(&mut self, peer: Peer) -> Result<ucp_ep_h> {
        self.endpoints.get(self.ucp, self.handle, peer)
    }
}

/// A transfer through shared memory, which leaves a flush nothing to do.
///
/// # Safety
///
/// Both sides must have `len` bytes.
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> Posted {
    // SAFETY: the caller's promise.
    unsafe { from.copy_to(to, len) };
    Posted::Done
}

// SAFETY: as for `Backend`.
unsafe impl OneSided for Ucx {
    #[inline]
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted> {
        let (endpoint, parameters) = (self.endpoint(peer)?, self.requests.prepare_active(token));
        // SAFETY: the caller's promise, and the request's memory is this token's.
        let result = unsafe {
            self.ucp.ucp_am_send_nbx(endpoint, inbox::ID, null(), 0, bytes.cast(), bytes.len(), parameters)
        };
        self.posted("send an active message", peer, result)
    }

    /// UCP checks no access, so it is not told of any.
    unsafe fn register(&mut self, start: Option<*mut u8>, len: usize, _: Access) -> Result<Registration> {
        let context = self.worker.as_ref().expect("the backend is open").context();
        // SAFETY: the caller's promise.
        unsafe { self.memory.map(self.ucp, context, start, len) }
    }

    unsafe fn deregister(&mut self, region: Key, _: Token) -> Result<Posted> {
        self.memory.unmap(region);
        Ok(Posted::Done)
    }

    unsafe fn open_key(&mut self, peer: Peer, key: &[u8]) -> Result<Key> {
        let endpoint = self.endpoint(peer)?;
        // SAFETY: the caller's promise.
        unsafe { self.memory.unpack(self.ucp, endpoint, key) }
    }

    fn close_key(&mut self, key: Key) {
        self.memory.forget(key);
    }

    unsafe fn put(&mut self, op: TransferOp) -> Result<Posted> {
        let TransferOp { local, peer, key, offset, token, .. } = op;
        // SAFETY: the caller's promise, and the core has checked the range.
        unsafe {
            match self.memory.locate(key, offset) {
                Place::Mapped(there) => Ok(copy(local.cast(), there, local.len())),
                Place::Keyed(address, key) => {
                    let (endpoint, parameters) = (self.endpoint(peer)?, self.requests.prepare_plain(token));
                    match self.ucp.ucp_put_nbx(endpoint, local.cast(), local.len(), address, key, parameters)
                    {
                        result if is_unregistered(result) => self.put_copy(op, endpoint, (address, key)),
                        result => self.posted("put", peer, result),
                    }
                }
            }
        }
    }

    unsafe fn get(
        &mut self,
        TransferOp { local, peer, key, offset, token, .. }: TransferOp,
    ) -> Result<Posted> {
        // SAFETY: as for `put`.
        unsafe {
            match self.memory.locate(key, offset) {
                Place::Mapped(there) => Ok(copy(there, local.cast(), local.len())),
                Place::Keyed(address, key) => {
                    let (endpoint, parameters) = (self.endpoint(peer)?, self.requests.prepare_plain(token));
                    self.posted(
                        "get",
                        peer,
                        self.ucp.ucp_get_nbx(endpoint, local.cast(), local.len(), address, key, parameters),
                    )
                }
            }
        }
    }

    fn has_atomics(&self) -> bool {
        self.has_atomics
    }

    /// Even to mapped memory, since UCP alone knows whether other peers use an adapter's. Each fetches, because one that does not
    /// finishes before it has taken effect.
    unsafe fn atomic(
        &mut self,
        AtomicOp { kind, size, words, peer, key, offset, token, .. }: AtomicOp,
    ) -> Result<Posted> {
        // SAFETY: the caller's promise.
        let words = unsafe { &mut *words };
        // A compare-and-swap takes its new value from where the old one goes.
        words.fetched = words.operand;
        let (what, operand) = match kind {
            AtomicKind::Add => (UCP_ATOMIC_OP_ADD, &raw const words.operand),
            AtomicKind::And => (UCP_ATOMIC_OP_AND, &raw const words.operand),
            AtomicKind::Or => (UCP_ATOMIC_OP_OR, &raw const words.operand),
            AtomicKind::Xor => (UCP_ATOMIC_OP_XOR, &raw const words.operand),
            AtomicKind::Swap => (UCP_ATOMIC_OP_SWAP, &raw const words.operand),
            AtomicKind::CompareSwap => (UCP_ATOMIC_OP_CSWAP, &raw const words.expected),
        };
        let (endpoint, (address, key)) = (self.endpoint(peer)?, self.memory.keyed(key, offset));
        let parameters = self.requests.prepare_atomic(token, size, (&raw mut words.fetched).cast());
        // SAFETY: as for `put`.
        let result = unsafe {
            self.ucp.ucp_atomic_op_nbx(endpoint, what, operand.cast(), 1, address, key, parameters)
        };
        self.posted("start an atomic", peer, result)
    }

    #[inline]
    fn mapped(&self, key: Key) -> Option<*mut [u8]> {
        self.memory.mapped(key)
    }

    unsafe fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        let (endpoint, parameters) = (self.endpoint(peer)?, self.requests.prepare_plain(token));
        // SAFETY: the endpoint is live, and the request's memory is this token's.
        let result = unsafe { self.ucp.ucp_ep_flush_nbx(endpoint, parameters) };
        self.posted("flush", peer, result)
    }

    fn transport(&mut self, peer: Peer) -> Result<String> {
        Ok(self.endpoints.transports(self.ucp, self.handle, peer)?.join(", "))
    }
}
