//! Active messages, puts and gets go to their peer's half. A region is open in both, on the same memory.
//!
//! An adapter's atomics are not atomic with respect to a neighbour's processor, so a pair has none on its own regions.

use pml_core::backend::{AtomicOp, Key, OneSided, Peer, Posted, Registration, Token, TransferOp};
use pml_core::one_sided::Access;
use pml_core::{Error, Result};

use super::Paired;
use crate::link::LinkId;

/// Marks the near half's keys, which are small numbers. The network's may be any, so they are kept in a table.
const NEAR: u64 = 1 << 63;

impl Paired {
    fn remote(&mut self) -> &mut dyn OneSided {
        self.network.one_sided().expect("the pair has it only if the network does")
    }

    /// Starts an operation in `peer`'s half.
    #[inline(always)]
    fn start(
        &mut self,
        peer: Peer,
        token: Token,
        start: impl FnOnce(&mut dyn OneSided) -> Result<Posted>,
    ) -> Result<Posted> {
        match self.is_near(peer) {
            true => start(&mut self.near),
            false => start(self.remote()).map(|posted| self.on_network(token, posted)),
        }
    }

    #[inline(always)]
    fn in_its_half(&self, mut op: TransferOp) -> TransferOp {
        op.key =
            if op.key.0 & NEAR != 0 { Key(op.key.0 & !NEAR) } else { self.remote_keys[op.key.0 as usize] };
        op
    }
}

// SAFETY: every call goes to a half, under that half's own key. A region's memory lasts until both have closed it.
unsafe impl OneSided for Paired {
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        self.start(peer, token, |half| unsafe { half.send_active(peer, bytes, token) })
    }

    /// New memory is the near half's, which neighbours can map.
    unsafe fn register(
        &mut self,
        start: Option<*mut u8>,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        let only = access
            .peer()
            .map(|peer| if self.is_near(peer) { self.near.links.of(peer) } else { LinkId::NOBODY });
        // SAFETY: the caller's promise, and the near half keeps its memory until the network has closed the region.
        unsafe {
            let near = self.near.open_region(start, len, access, only)?;
            let registered = self.remote().register(Some(near.start), len, access);
            let mut both = registered.inspect_err(|_| self.near.close_region(near.region))?;
            both.region = Key(self.regions.insert((near.region, both.region)) as u64);
            (both.start, both.nearby_key, both.is_mappable) = (near.start, near.key, near.is_mappable);
            Ok(both)
        }
    }

    unsafe fn deregister(&mut self, Key(region): Key, token: Token) -> Result<Posted> {
        let (near, remote) = self.regions[region as usize];
        // SAFETY: the caller's promise.
        let posted = unsafe { self.remote().deregister(remote, token)? };
        self.regions.remove(region as usize);
        match self.on_network(token, posted) {
            Posted::Done => self.near.close_region(near),
            _ => self.closing.push((token, near)),
        }
        Ok(posted)
    }

    unsafe fn open_key(&mut self, peer: Peer, key: &[u8]) -> Result<Key> {
        // SAFETY: the caller's promise.
        let key = unsafe { self.remote().open_key(peer, key)? };
        Ok(Key(self.remote_keys.insert(key) as u64))
    }

    unsafe fn open_either_key(&mut self, peer: Peer, key: &[u8], nearby: &[u8]) -> Result<Key> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_near(peer) {
                true => self.near.open_key(peer, nearby).map(|Key(key)| Key(key | NEAR)),
                false => self.open_key(peer, key),
            }
        }
    }

    fn close_key(&mut self, Key(key): Key) {
        if key & NEAR != 0 {
            self.near.close_key(Key(key & !NEAR));
        } else {
            let key = self.remote_keys.remove(key as usize);
            self.remote().close_key(key);
        }
    }

    unsafe fn put(&mut self, op: TransferOp) -> Result<Posted> {
        let op = self.in_its_half(op);
        // SAFETY: the caller's promise.
        self.start(op.peer, op.token, |half| unsafe { half.put(op) })
    }

    unsafe fn get(&mut self, op: TransferOp) -> Result<Posted> {
        let op = self.in_its_half(op);
        // SAFETY: the caller's promise.
        self.start(op.peer, op.token, |half| unsafe { half.get(op) })
    }

    /// The region's owner has only the network.
    unsafe fn atomic(&mut self, op: AtomicOp) -> Result<Posted> {
        let Some(&key) = self.remote_keys.get(op.key.0 as usize) else { return Err(Error::Refused) };
        // SAFETY: the caller's promise.
        self.start(op.peer, op.token, |half| unsafe { half.atomic(AtomicOp { key, ..op }) })
    }

    fn mapped(&self, Key(key): Key) -> Option<*mut [u8]> {
        (key & NEAR != 0).then(|| self.near.mapped(Key(key & !NEAR)))?
    }

    unsafe fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        self.start(peer, token, |half| unsafe { half.flush(peer, token) })
    }

    fn transport(&mut self, peer: Peer) -> Result<String> {
        if self.is_near(peer) { self.near.transport(peer) } else { self.remote().transport(peer) }
    }
}
