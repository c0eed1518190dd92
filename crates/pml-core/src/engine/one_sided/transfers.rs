//! Peers' regions, and putting to and getting from them.

use rustc_hash::FxHashMap;

use super::regions::check_range;
use crate::backend::{Backend, Buffer, Key, Posted, TransferOp};
use crate::data::{Access, Descriptor};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Error, Peer, Result, Status};

/// The name of a peer's region that is open here. Once it has been closed, it is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote(u64);

#[derive(Clone, Copy)]
struct Opened {
    peer: Peer,
    key: Key,
    len: usize,
    access: Access,
    /// Closed, and kept until a flush has finished.
    closing: bool,
}

#[derive(Default)]
pub(in crate::engine) struct Remotes {
    opened: FxHashMap<Remote, Opened>,
    made: u64,
}

impl Remotes {
    pub(in crate::engine) fn owners(&self) -> impl Iterator<Item = Peer> {
        self.opened.values().map(|opened| opened.peer)
    }

    pub(in crate::engine) fn are_closing(&self) -> bool {
        self.opened.values().any(|opened| opened.closing)
    }
}

impl<B: Backend> Engine<B> {
    /// Opens a peer's region for puts and gets.
    ///
    /// # Safety
    ///
    /// With [`Limits::guards_regions`](crate::Limits::guards_regions) there is nothing to promise.
    /// Otherwise the descriptor must be one that its owner made, and the region must stay
    /// registered from now until the last put or get on it has been flushed.
    pub unsafe fn open_remote(&mut self, descriptor: &Descriptor) -> Result<Remote> {
        let &Descriptor { owner, len, access, ref key, ref nearby_key } = descriptor;
        self.one_sided()?;
        let peer =
            self.peers.named(owner).ok_or(Error::Descriptor("its owner is no peer of this instance"))?;
        self.peers.name(peer)?;
        self.connect_if_new(peer)?;
        // SAFETY: the caller's promise.
        let key = unsafe { self.one_sided()?.open_either_key(peer, key, nearby_key)? };
        self.remotes.made += 1;
        let remote = Remote(self.identity.name.wrapping_add(self.remotes.made));
        self.remotes.opened.insert(remote, Opened { peer, key, len, access, closing: false });
        Ok(remote)
    }

    /// Gives up a peer's region. Its puts and gets go on.
    pub fn close_remote(&mut self, remote: Remote) -> Result<()> {
        let request = match self.flush(remote) {
            Err(Error::PeerDied(_)) => self.slots.requests.take_done(Status::EMPTY),
            flushed => flushed?,
        };
        self.remotes.opened.entry(remote).and_modify(|opened| opened.closing = true);
        self.set_owner(request, Owner::Remote(remote))
    }

    pub(in crate::engine) fn close_all_remotes(&mut self) -> Result<()> {
        let open =
            self.remotes.opened.iter().filter_map(|(&remote, opened)| (!opened.closing).then_some(remote));
        open.collect::<Vec<Remote>>().into_iter().try_for_each(|remote| self.close_remote(remote))
    }

    /// Follows the flush of a region that was closed.
    pub(in crate::engine) fn forget_remote(&mut self, remote: Remote) {
        if let (Some(opened), Ok(fabric)) = (self.remotes.opened.remove(&remote), self.one_sided()) {
            fabric.close_key(opened.key);
        }
    }

    /// Starts to write contiguous `data` at byte `offset` of a region. The request finishes when
    /// `data` may be reused; only a [`flush`](Self::flush) says that it has arrived.
    ///
    /// # Safety
    ///
    /// As for [`isend`](Self::isend).
    #[doc(alias = "MPI_Put")]
    pub unsafe fn put(&mut self, remote: Remote, offset: usize, data: Buffer) -> Result<Request> {
        let op = self.transfer(remote, offset, data, (Access::writes, "write"))?;
        // SAFETY: the caller's promise.
        let posted = if data.is_empty() { Posted::Done } else { unsafe { self.one_sided()?.put(op)? } };
        Ok(self.transfer_request(posted, Some(op.peer), data.len()))
    }

    /// Starts to fill contiguous `buffer` from byte `offset` of a region.
    ///
    /// # Safety
    ///
    /// As for [`irecv`](Self::irecv).
    #[doc(alias = "MPI_Get")]
    pub unsafe fn get(&mut self, remote: Remote, offset: usize, buffer: Buffer) -> Result<Request> {
        let op = self.transfer(remote, offset, buffer, (Access::reads, "read"))?;
        // SAFETY: the caller's promise.
        let posted = if buffer.is_empty() { Posted::Done } else { unsafe { self.one_sided()?.get(op)? } };
        Ok(self.transfer_request(posted, Some(op.peer), buffer.len()))
    }

    /// A request that finishes when every earlier put to the region's owner is in its memory, and
    /// every earlier get from it is here.
    #[doc(alias = "MPI_Win_flush")]
    pub fn flush(&mut self, remote: Remote) -> Result<Request> {
        let (peer, token) = (self.opened(remote)?.peer, self.slots.requests.next());
        // SAFETY: the token is ours, and free.
        let posted = unsafe { self.one_sided()?.flush(peer, token)? };
        Ok(self.transfer_request(posted, Some(peer), 0))
    }

    fn opened(&self, remote: Remote) -> Result<Opened> {
        self.alive()?;
        let opened =
            self.remotes.opened.get(&remote).filter(|opened| !opened.closing).ok_or(Error::StaleHandle)?;
        self.peers.name(opened.peer).map(|_| *opened)
    }

    /// All the checks: a fabric need make none.
    fn transfer(
        &mut self,
        remote: Remote,
        offset: usize,
        local: Buffer,
        (allows, right): (fn(Access) -> bool, &'static str),
    ) -> Result<TransferOp> {
        let Opened { peer, key, len, access, .. } = self.opened(remote)?;
        if !allows(access) {
            return Err(Error::Denied(right));
        }
        check_range(offset, local.len(), len)?;
        let start = local.contiguous().ok_or(Error::Layout("a put or a get needs a contiguous buffer"))?;
        let local = std::ptr::slice_from_raw_parts_mut(start, local.len());
        Ok(TransferOp { local, peer, key, offset, token: self.slots.requests.next() })
    }

    /// Takes the slot whose token a one-sided operation of `len` bytes was given.
    pub(super) fn transfer_request(&mut self, posted: Posted, peer: Option<Peer>, len: usize) -> Request {
        let state = if posted == Posted::Done { State::Done } else { State::Pending };
        let request = self.slots.requests.take_with(Kind::Transfer, state, NO_QUEUE, |slot| {
            (slot.status, slot.capacity) = (Status::moved(len), len);
            slot.account = peer.map_or(Account::NONE, |peer| Account::new(peer, true));
        });
        // The fabric does not report the length, so it is restored by completion handling.
        self.slots.requests.slot(request.token()).has_extra = posted == Posted::Pending;
        request
    }
}
