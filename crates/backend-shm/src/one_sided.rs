//! Active messages, regions, put and get.
//!
//! A region that we allocate is mapped into the neighbours that open it, and their puts and gets are plain copies. The
//! program's own memory cannot be mapped, and a mapping cannot be restricted to one peer. Transfers with such regions
//! go through the rings, and so do all that a seal turns away: only the owner refuses.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};
use pml_core::backend::{Buffer, Key, OneSided, Outcome, Peer, Posted, Registration, Token, TransferOp};
use pml_core::one_sided::Access;
use pml_core::{Error, Result};
use rustc_hash::FxHashMap;
use shmem::{Arenas, Frame, MappedRegion, OwnRegion, Place, Seal};
use slab::Slab;

use crate::Shm;
use crate::link::{LinkId, Outgoing};
use crate::operations::{Operation, Role};
use crate::wire::{self, Id};

pub(crate) const TRANSPORT: &str = "shared memory";

/// A seal's rights.
const READ: u64 = 1;
const WRITE: u64 = 2;

/// A region's key, in its descriptor.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackedKey {
    seal: Seal,
    place: Place,
}

struct Region {
    start: *mut u8,
    seal: Seal,
    /// The one neighbour that may use it, if it is restricted.
    only: Option<LinkId>,
    /// Its memory, if we have allocated that.
    _shared: Option<OwnRegion>,
    _private: Vec<MaybeUninit<u128>>,
}

/// A neighbour's region that is open here.
struct Remote {
    seal: Seal,
    mapped: Option<MappedRegion>,
}

pub(crate) struct Memory {
    arenas: Arenas,
    /// By name.
    regions: FxHashMap<u64, Region>,
    /// Starts at random, so that no other instance's key names a region here.
    last_name: u64,
    remotes: Slab<Remote>,
}

impl Memory {
    pub(crate) fn new(nonce: u64) -> Self {
        Self {
            arenas: Arenas::default(),
            regions: FxHashMap::default(),
            last_name: nonce >> 1,
            remotes: Slab::new(),
        }
    }

    /// The address of `len` bytes at `offset` of a region of ours, if they are there and `link` has this right to them.
    fn admit(&self, link: LinkId, name: u64, right: u64, offset: usize, len: usize) -> Option<*mut u8> {
        let Region { start, seal, only, .. } = self.regions.get(&name)?;
        let is_allowed = seal.rights & right != 0 && only.is_none_or(|only| only == link);
        (is_allowed && offset.checked_add(len)? as u64 <= seal.len).then(|| start.wrapping_add(offset))
    }
}

impl Shm {
    /// Opens a region to all neighbours, or `only` to one.
    ///
    /// # Safety
    ///
    /// As for [`OneSided::register`].
    pub(crate) unsafe fn open_region(
        &mut self,
        start: Option<*mut u8>,
        len: usize,
        access: Access,
        only: Option<LinkId>,
    ) -> Result<Registration> {
        let memory = &mut self.memory;
        memory.last_name += 1;
        let rights = if access.reads() { READ } else { 0 } | if access.writes() { WRITE } else { 0 };
        let (seal, mut private) = (Seal { name: memory.last_name, len: len as u64, rights }, Vec::new());
        // A host that is out of segments still has private memory.
        let shared = (start.is_none() && only.is_none()).then(|| memory.arenas.allocate(seal).ok()).flatten();
        let start = match start.or(shared.as_ref().map(OwnRegion::start)) {
            Some(start) => start,
            None => {
                private
                    .try_reserve_exact(len.div_ceil(size_of::<u128>()))
                    .map_err(|_| Error::OutOfMemory(len))?;
                private.as_mut_ptr() as *mut u8
            }
        };
        let key = PackedKey { seal, place: shared.as_ref().map_or(Place::NOWHERE, OwnRegion::place) };
        let mut registration = Registration::new(Key(seal.name), start, bytemuck::bytes_of(&key).into());
        registration.is_mappable = shared.is_some();
        memory.regions.insert(seal.name, Region { start, seal, only, _shared: shared, _private: private });
        Ok(registration)
    }

    pub(crate) fn close_region(&mut self, Key(name): Key) {
        for &link in &self.deferred.congested {
            let queue = self.links[link].queue.iter_mut();
            for reply in
                queue.filter(|outgoing| (outgoing.frame.channel, outgoing.frame.key) == (wire::DATA, name))
            {
                *reply = Outgoing::bare(Id::in_word(reply.frame.word).frame(wire::REFUSED));
            }
        }
        self.memory.regions.remove(&name);
    }

    /// One chunk of a put. A name is never used again, so if any chunk is turned away, the last one is too.
    pub(crate) fn on_put(&mut self, link: LinkId, frame: Frame, chunk: &[u8]) {
        let rest = frame.len.saturating_sub(frame.offset).max(chunk.len());
        let start = self.memory.admit(link, frame.key, WRITE, frame.offset, rest);
        // SAFETY: the stretch is within a region.
        start.inspect(|start| unsafe { start.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len()) });
        if chunk.len() == rest {
            let verdict = if start.is_some() { wire::DONE } else { wire::REFUSED };
            self.answer(link, Outgoing::bare(Id::in_word(frame.word).frame(verdict)));
        }
    }

    /// `None` if the frame makes no sense.
    pub(crate) fn on_get(&mut self, link: LinkId, get: Frame) -> Option<()> {
        let (id, len) = (Id::in_word(get.word), get.len.checked_sub(get.offset)?);
        let reply = match self.memory.admit(link, get.key, READ, get.offset, len) {
            // SAFETY: the stretch is within a region, and deregistering that drops the reply.
            Some(start) => unsafe {
                Outgoing::new(
                    Frame { key: get.key, ..id.frame(wire::DATA) },
                    Buffer::new(start, len),
                    len,
                    None,
                )
            },
            None => Outgoing::bare(id.frame(wire::REFUSED)),
        };
        self.answer(link, reply);
        Some(())
    }

    /// A put or a get, by the `right` that it needs.
    ///
    /// # Safety
    ///
    /// As for [`OneSided::put`] or [`OneSided::get`].
    #[inline(always)]
    unsafe fn transfer(&mut self, op: TransferOp, right: u64) -> Result<Posted> {
        let (link, local, len) = (self.links.of(op.peer), op.local.cast::<u8>(), op.local.len());
        let Remote { seal, mapped } = &self.memory.remotes[op.key.0 as usize];
        // SAFETY: the caller's promise, and it is lent `len` bytes of a region, which may be the local memory too.
        let copy = |there: *mut u8| unsafe {
            if right == WRITE { there.copy_from(local, len) } else { there.copy_to(local, len) }
        };
        if link == LinkId::LOOPBACK {
            if self.memory.admit(link, seal.name, right, op.offset, len).map(copy).is_some() {
                return Ok(Posted::Done);
            }
            self.deferred.due().finished.push((op.token, Outcome::Failed(Error::Refused.into())));
            return Ok(Posted::Pending);
        }
        if seal.rights & right != 0
            && mapped.as_ref().is_some_and(|region| region.reach(op.offset, len, copy))
        {
            return Ok(Posted::Done);
        }
        let buffer = Buffer::new(local, len);
        let frame = |kind: u8| Frame {
            key: seal.name,
            offset: op.offset,
            len: op.offset + len,
            ..Id::of(op.token).frame(kind)
        };
        let (outgoing, role) = match right {
            // SAFETY: the put finishes only when its last chunk has been answered.
            WRITE => (unsafe { Outgoing::new(frame(wire::PUT), buffer, len, None) }, Role::Put),
            _ => (Outgoing::bare(frame(wire::GET)), Role::Get { filled: 0 }),
        };
        self.transmit(link, outgoing)?;
        Ok(self.track(op.token, Operation { link, buffer, role }))
    }
}

// SAFETY: a region is reached only through `admit` or its mapping, which keep to its bounds. A get finishes when it has
// been copied, or its chunks have filled it from the start.
unsafe impl OneSided for Shm {
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted> {
        let (link, buffer) = (self.links.of(peer), Buffer::new(bytes.cast_mut().cast(), bytes.len()));
        if link == LinkId::LOOPBACK {
            self.deferred.due().loopback.push((token, bytes));
            return Ok(Posted::Pending);
        }
        // SAFETY: the caller's promise. The send finishes only after its data has left.
        let outgoing =
            unsafe { Outgoing::new(Id::NONE.frame(wire::ACTIVE), buffer, bytes.len(), Some(token)) };
        Ok(match self.transmit(link, outgoing)? {
            true => Posted::Done,
            false => self.track(token, Operation { link, buffer, role: Role::Other }),
        })
    }

    unsafe fn register(
        &mut self,
        start: Option<*mut u8>,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.open_region(start, len, access, access.peer().map(|peer| self.links.of(peer))) }
    }

    unsafe fn deregister(&mut self, region: Key, _: Token) -> Result<Posted> {
        self.close_region(region);
        Ok(Posted::Done)
    }

    unsafe fn open_key(&mut self, peer: Peer, key: &[u8]) -> Result<Key> {
        let PackedKey { seal, place } = bytemuck::try_pod_read_unaligned(key)
            .map_err(|_| Error::Descriptor("its key is not of this fabric"))?;
        let owner = Some(self.links.of(peer)).filter(|&link| link != LinkId::LOOPBACK);
        let mapped =
            owner.and_then(|link| MappedRegion::open(self.links[link].address.process(), place, seal));
        Ok(Key(self.memory.remotes.insert(Remote { seal, mapped }) as u64))
    }

    fn close_key(&mut self, key: Key) {
        self.memory.remotes.remove(key.0 as usize);
    }

    unsafe fn put(&mut self, op: TransferOp) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(op, WRITE) }
    }

    unsafe fn get(&mut self, op: TransferOp) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(op, READ) }
    }

    #[inline]
    fn mapped(&self, key: Key) -> Option<*mut [u8]> {
        let Remote { seal, mapped } = &self.memory.remotes[key.0 as usize];
        mapped.as_ref().filter(|_| seal.rights == READ | WRITE)?.live_memory()
    }

    unsafe fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        let link = self.links.of(peer);
        if self.links[link].transfers == 0 {
            return Ok(Posted::Done);
        }
        self.transmit(link, Outgoing::bare(Id::of(token).frame(wire::FLUSH)))?;
        Ok(self.track(token, Operation { link, buffer: Buffer::EMPTY, role: Role::Other }))
    }

    fn transport(&mut self, _: Peer) -> Result<String> {
        Ok(TRANSPORT.into())
    }
}
