//! Buffers that are not contiguous: as iovecs or a packer where the provider takes them, and otherwise
//! through pooled bounce buffers.

use std::ops::Range;
use std::slice;

use pml_core::backend::{Buffer, Token};
use portals4::{IoVec, Options, Packer, Provider};
use rustc_hash::FxHashMap;

use crate::Portals4;

/// The largest bounce buffer. A longer message is packed and fetched in chunks of this size: large
/// enough to hide a round trip, and small enough that transfers take turns with the entries.
pub(crate) const CHUNK: usize = 1 << 20;
/// How much memory the pool keeps for later.
const KEPT: usize = 4 * CHUNK;

const _: () = assert!(size_of::<Buffer>() == size_of::<IoVec>());

#[derive(Default)]
pub(crate) struct Bounces {
    /// An operation has one at most.
    lent: FxHashMap<Token, Vec<u8>>,
    /// By the logarithm of their size.
    spare: [Vec<Vec<u8>>; CHUNK.ilog2() as usize + 1],
    spare_bytes: usize,
    /// Boxed, because the provider points to them.
    packers: FxHashMap<Token, Box<Packer>>,
}

impl Bounces {
    /// `len` bytes, at most a [`CHUNK`], that stay in place until they are given back or replaced.
    pub(crate) fn lend(&mut self, token: Token, len: usize) -> &mut [u8] {
        self.give_back(token);
        let size = len.next_power_of_two();
        let spare = self.spare[size.ilog2() as usize].pop().inspect(|_| self.spare_bytes -= size);
        &mut self.lent.entry(token).or_insert(spare.unwrap_or_else(|| vec![0; size]))[..len]
    }

    pub(crate) fn get(&mut self, token: Token) -> Option<&mut [u8]> {
        self.lent.get_mut(&token).map(Vec::as_mut_slice)
    }

    #[inline]
    pub(crate) fn give_back(&mut self, token: Token) {
        if !self.lent.is_empty()
            && let Some(memory) =
                self.lent.remove(&token).filter(|memory| self.spare_bytes + memory.len() <= KEPT)
        {
            self.spare_bytes += memory.len();
            self.spare[memory.len().ilog2() as usize].push(memory);
        }
    }

    /// Lets go of all that a finished operation had.
    #[inline]
    pub(crate) fn release(&mut self, token: Token) {
        self.give_back(token);
        if !self.packers.is_empty() {
            self.packers.remove(&token);
        }
    }

    fn packer(
        &mut self,
        token: Token,
        copy: impl Fn(usize, *mut u8, usize) + Send + 'static,
    ) -> *const Packer {
        &raw const **self.packers.entry(token).or_insert_with(|| Box::new(Packer(Box::new(copy))))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.spare_bytes + self.lent.values().map(Vec::len).sum::<usize>()
    }
}

/// An entry's `start`, `len` and the option that says what they are.
pub(crate) type Memory = (*mut u8, usize, Options);

impl<P: Provider> Portals4<P> {
    /// An unfinished operation's buffer as an entry's memory, if it can be that without a copy.
    #[inline(always)]
    pub(crate) fn in_place(&self, buffer: Buffer) -> Option<Memory> {
        if let Some(start) = buffer.contiguous() {
            return Some((start, buffer.len(), Options::empty()));
        }
        // SAFETY: the layout lives until the operation finishes. Its pieces are laid out as iovecs.
        let pieces = unsafe { buffer.pieces() }.filter(|pieces| pieces.len() <= self.sizing.iovecs)?;
        Some((pieces.as_ptr().cast_mut().cast(), pieces.len(), Options::IOVEC))
    }

    /// All of an unfinished send, for gets to read, if that takes no bounce buffer.
    pub(crate) fn exposable(&mut self, token: Token, buffer: Buffer) -> Option<Memory> {
        let pack = move |offset, to, len| {
            // SAFETY: the provider calls it only while the send is unfinished, and with its own memory.
            unsafe { buffer.pack(offset, slice::from_raw_parts_mut(to, len)) };
        };
        let in_place = self.in_place(buffer);
        let packed = || (self.bounces.packer(token, pack).cast_mut().cast(), buffer.len(), Options::PACKER);
        in_place.or_else(|| self.sizing.packs.then(packed))
    }

    /// What stores a get's data in an unfinished receive, if the provider takes such a thing.
    pub(crate) fn unpacker(&mut self, token: Token, buffer: Buffer) -> Option<*const Packer> {
        let unpack = move |offset, from: *mut u8, len| {
            // SAFETY: the provider calls it only while the receive is unfinished, and with its own memory.
            unsafe { buffer.unpack(offset, slice::from_raw_parts(from, len)) };
        };
        self.sizing.packs.then(|| self.bounces.packer(token, unpack))
    }

    /// Where `part` of an unfinished send can be read as one stretch: in place, or packed into the
    /// send's bounce buffer.
    pub(crate) fn flatten(&mut self, token: Token, buffer: Buffer, part: Range<usize>) -> *mut u8 {
        // SAFETY: the send is unfinished.
        unsafe {
            match buffer.run_at(part.start).filter(|run| run.len() >= part.len()).and_then(Buffer::contiguous)
            {
                Some(start) => start,
                None => {
                    let packed = self.bounces.lend(token, part.len());
                    buffer.pack(part.start, packed);
                    packed.as_mut_ptr()
                }
            }
        }
    }

    /// Unpacks `part` of a message from an unfinished receive's bounce buffer, if it has one.
    pub(crate) fn unpack_bounce(&mut self, token: Token, buffer: Buffer, part: Range<usize>) {
        if let Some(packed) = self.bounces.get(token) {
            // SAFETY: the receive is unfinished.
            unsafe { buffer.unpack(part.start, &packed[..part.len()]) };
            self.bounces.give_back(token);
        }
    }
}
