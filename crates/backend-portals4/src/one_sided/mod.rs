//! The `OneSided` trait: active messages on a portal of their own, and regions on the data portal.

mod active;
mod regions;
mod transfers;

use pml_core::Result;
use pml_core::backend::{AtomicKind, AtomicOp, Key, OneSided, Peer, Posted, Registration, Token, TransferOp};
use pml_core::one_sided::Access;
use portals4::{Operation, Provider};

pub(crate) use self::active::Arrivals;
pub(crate) use self::regions::Regions;
pub(crate) use self::transfers::Transfers;
use self::transfers::Work;
use crate::wire::RegionId;
use crate::{Portals4, core_error};

// SAFETY: as for `Backend`. A get fails unless its replies add up to its length.
unsafe impl<P: Provider> OneSided for Portals4<P> {
    #[inline]
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.start_active(self.processes[peer.index()], bytes, token) }
    }

    unsafe fn register(
        &mut self,
        start: Option<*mut u8>,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.link_region(start, len, access) }
    }

    unsafe fn deregister(&mut self, region: Key, token: Token) -> Result<Posted> {
        self.close_region(region, token)
    }

    unsafe fn open_key(&mut self, _: Peer, key: &[u8]) -> Result<Key> {
        RegionId::parse(key).map(|RegionId(bits)| Key(bits))
    }

    fn close_key(&mut self, _: Key) {}

    unsafe fn put(
        &mut self,
        TransferOp { local, peer, key, offset, token, .. }: TransferOp,
    ) -> Result<Posted> {
        Ok(self.enqueue_transfer(
            self.processes[peer.index()],
            Work::Put(RegionId(key.0), offset),
            local,
            token,
        ))
    }

    unsafe fn get(
        &mut self,
        TransferOp { local, peer, key, offset, token, .. }: TransferOp,
    ) -> Result<Posted> {
        Ok(self.enqueue_transfer(
            self.processes[peer.index()],
            Work::Get(RegionId(key.0), offset),
            local,
            token,
        ))
    }

    fn has_atomics(&self) -> bool {
        true
    }

    unsafe fn atomic(
        &mut self,
        AtomicOp { kind, size, words, fetches, peer, key, offset, token }: AtomicOp,
    ) -> Result<Posted> {
        let operation = match kind {
            AtomicKind::Add => Operation::Sum,
            AtomicKind::And => Operation::And,
            AtomicKind::Or => Operation::Or,
            AtomicKind::Xor => Operation::Xor,
            AtomicKind::Swap => Operation::Swap,
            AtomicKind::CompareSwap => Operation::CompareSwap,
        };
        let work = Work::Atomic { region: RegionId(key.0), offset, operation, fetches };
        Ok(self.enqueue_transfer(
            self.processes[peer.index()],
            work,
            std::ptr::slice_from_raw_parts_mut(words.cast(), size),
            token,
        ))
    }

    fn sync_atomics(&mut self) -> Result<()> {
        self.provider.sync_atomics().map_err(core_error)
    }

    unsafe fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        let target = self.processes[peer.index()];
        let link = &self.links[target.index()];
        if link.transfers.is_empty() && link.unconfirmed == 0 {
            return Ok(Posted::Done);
        }
        Ok(self.enqueue_transfer(target, Work::Flush, &mut [], token))
    }

    fn transport(&mut self, _: Peer) -> Result<String> {
        Ok(self.provider.info().transport)
    }
}
