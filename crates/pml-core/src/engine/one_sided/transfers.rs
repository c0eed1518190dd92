//! Starting operations on a peer's region. Every check is here, since a fabric need make none.

use std::sync::atomic::{Ordering, fence};

use super::effect::Effect;
use super::remotes::Target;
use crate::backend::{Backend, Buffer, Posted, TransferOp};
use crate::data::{Atomic, RemoteLayout, Served, Update, Word};
use crate::engine::{Engine, Remote, Request};
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Error, Peer, Result, Status};

/// An operation that has been checked. Each buffer is empty, or as long as its place in the region.
pub(super) struct Operation {
    pub(super) target: Target,
    pub(super) effect: Effect,
    pub(super) at: RemoteLayout,
    pub(super) data: Buffer,
    pub(super) fetched: Buffer,
    /// In bytes.
    pub(super) element: usize,
}

impl Operation {
    #[inline(always)]
    fn copy(target: Target, at: RemoteLayout, data: Buffer, fetched: Buffer) -> Self {
        Self { target, effect: Effect::Copy, at, data, fetched, element: 1 }
    }

    /// A put's data, or a get's buffer.
    #[inline(always)]
    pub(super) fn local(&self) -> Buffer {
        if self.data.is_empty() { self.fetched } else { self.data }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        if let Effect::Atomic(update) = self.effect { update.size } else { self.local().len() }
    }

    #[inline(always)]
    pub(super) fn writes(&self) -> bool {
        !self.data.is_empty() || matches!(self.effect, Effect::Atomic(_))
    }

    /// Adapters have atomics on 32 and 64 bits only.
    #[inline(always)]
    pub(super) fn is_for_adapter(&self) -> bool {
        matches!(self.effect, Effect::Atomic(Update { size: 4.., .. }))
            && self.target.terms.is(Served::ByAdapter)
    }

    #[inline(always)]
    fn check(&mut self, writes: bool, alignment: usize) -> Result<()> {
        let terms = self.target.terms;
        self.effect.check(terms.access(), writes)?;
        self.at.fit(self.len(), terms.len)?;
        // SAFETY: whoever starts it has lent the layouts.
        if !unsafe { self.data.directions().0 && self.fetched.directions().1 } {
            return Err(Error::Layout("it only packs where it must unpack, or the reverse"));
        }
        match self.at.strides().find(|stride| !stride.is_aligned(terms.base.into(), alignment)) {
            Some(stride) => Err(Error::Misaligned { offset: stride.start, alignment }),
            None => Ok(()),
        }
    }
}

impl<B: Backend> Engine<B> {
    /// Starts to write `data` from byte `offset` of a region on. The request finishes when
    /// `data` may be reused; only a [`flush`](Self::flush) says that it has arrived.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend).
    #[doc(alias = "MPI_Put")]
    pub unsafe fn put(&mut self, remote: Remote, offset: usize, data: Buffer) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.put_at(remote, offset.into(), data) }
    }

    /// A [`put`](Self::put) to any places of a region.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn put_at(&mut self, remote: Remote, at: RemoteLayout, data: Buffer) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.start_copy(Operation::copy(self.target(remote)?, at, data, Buffer::EMPTY), true) }
    }

    /// Starts to fill `buffer` from byte `offset` of a region on.
    ///
    /// # Safety
    ///
    /// As for [`irecv`](Self::irecv).
    #[doc(alias = "MPI_Get")]
    pub unsafe fn get(&mut self, remote: Remote, offset: usize, buffer: Buffer) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.get_at(remote, offset.into(), buffer) }
    }

    /// A [`get`](Self::get) from any places of a region.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn get_at(&mut self, remote: Remote, at: RemoteLayout, buffer: Buffer) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.start_copy(Operation::copy(self.target(remote)?, at, Buffer::EMPTY, buffer), false) }
    }

    #[inline(always)]
    unsafe fn start_copy(&mut self, mut op: Operation, writes: bool) -> Result<Request> {
        op.check(writes, 1)?;
        let (Target { peer, key, .. }, len) = (op.target, op.len());
        // SAFETY: the caller's promise.
        unsafe {
            let (Some(key), Some(offset), Some(start), 1..) =
                (key, op.at.offset(), op.local().contiguous(), len)
            else {
                return Ok(self.start_in_core(op));
            };
            let local = std::ptr::slice_from_raw_parts_mut(start, len);
            let whole = TransferOp { local, peer, key, offset, token: self.slots.requests.next() };
            let posted = if writes { self.one_sided()?.put(whole)? } else { self.one_sided()?.get(whole)? };
            Ok(self.transfer_request(posted, Some(peer), len))
        }
    }

    /// Starts an atomic on the aligned word at byte `offset` of a region. When the request finishes it has taken effect, and
    /// `fetched`, unless that is empty, has the word as it was.
    ///
    /// # Safety
    ///
    /// As for [`irecv`](Self::irecv).
    #[inline]
    #[doc(alias("MPI_Fetch_and_op", "MPI_Compare_and_swap"))]
    pub unsafe fn atomic<T: Word>(
        &mut self,
        remote: Remote,
        offset: usize,
        what: Atomic<T>,
        fetched: Buffer,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.start_atomic(remote, offset, what.into(), fetched) }
    }

    #[inline(never)]
    unsafe fn start_atomic(
        &mut self,
        remote: Remote,
        offset: usize,
        update: Update,
        fetched: Buffer,
    ) -> Result<Request> {
        let (target, effect) = (self.target(remote)?, Effect::Atomic(update));
        let mut op = Operation {
            target,
            effect,
            at: offset.into(),
            data: Buffer::EMPTY,
            fetched,
            element: update.size,
        };
        if !fetched.is_empty() && fetched.len() != update.size {
            return Err(Error::Layout("an atomic fetches one word"));
        }
        // SAFETY: the caller's promise.
        op.check(true, update.size).map(|()| unsafe { self.start_in_core(op) })
    }

    /// Starts to combine `data` into the elements `at` some places of a region, each atomically, with the
    /// [accumulator](Self::set_accumulator) `id`. When the request finishes it has taken effect, and `fetched` has the elements as they
    /// were. Either buffer may be empty, so without `data` it reads them atomically.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend) on `data`, and for [`irecv`](Self::irecv) on `fetched`, which may be the same. Neither may
    /// overlap the elements.
    #[doc(alias("MPI_Accumulate", "MPI_Get_accumulate"))]
    pub unsafe fn accumulate(
        &mut self,
        remote: Remote,
        at: RemoteLayout,
        id: u16,
        data: Buffer,
        fetched: Buffer,
    ) -> Result<Request> {
        let (target, accumulator) =
            (self.target(remote)?, self.regions.accumulators.get(&id).ok_or(Error::UnknownAccumulator(id))?);
        let mut op = Operation {
            target,
            effect: Effect::Accumulate(id),
            at,
            data,
            fetched,
            element: accumulator.with.elements.size,
        };
        if !op.len().is_multiple_of(op.element) || !(fetched.is_empty() || fetched.len() == op.len()) {
            return Err(Error::Layout("an accumulate's buffers must have the same whole number of elements"));
        }
        // SAFETY: the caller's promise.
        op.check(true, accumulator.alignment).map(|()| unsafe { self.start_in_core(op) })
    }

    #[inline(always)]
    unsafe fn start_in_core(&mut self, op: Operation) -> Request {
        // SAFETY: the caller's promise.
        unsafe {
            match op.len() == 0 || self.try_directly(&op) {
                true => self.transfer_request(Posted::Done, None, op.len()),
                false => self.enqueue(op),
            }
        }
    }

    /// A request that finishes when every earlier operation on any region of this one's owner has taken effect, there and here.
    #[doc(alias = "MPI_Win_flush")]
    pub fn flush(&mut self, remote: Remote) -> Result<Request> {
        let (target, token) = (self.target(remote)?, self.slots.requests.next());
        // For what went through a mapping.
        fence(Ordering::SeqCst);
        // SAFETY: the token is ours, and free, and a flush has no buffer.
        unsafe {
            if self.pipelines.is_busy(target.peer) {
                return Ok(self.enqueue(Operation::copy(
                    target,
                    RemoteLayout::default(),
                    Buffer::EMPTY,
                    Buffer::EMPTY,
                )));
            }
            let posted = self.one_sided()?.flush(target.peer, token)?;
            Ok(self.transfer_request(posted, Some(target.peer), 0))
        }
    }

    /// Takes the slot whose token a one-sided operation of `len` bytes was given.
    #[inline]
    pub(super) fn transfer_request(&mut self, posted: Posted, peer: Option<Peer>, len: usize) -> Request {
        let state = if posted == Posted::Done { State::Done } else { State::Pending };
        self.slots.requests.take_with(Kind::Transfer, state, NO_QUEUE, |slot| {
            (slot.status, slot.capacity) = (Status::moved(len), len);
            slot.account = peer.map_or(Account::NONE, |peer| Account::new(peer, true));
            // The fabric does not report the length, so it is restored by completion handling.
            slot.has_extra = posted == Posted::Pending;
        })
    }
}
