//! Peers' regions that are open here.

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Key};
use crate::data::{Descriptor, Mapping, Served, Terms};
use crate::engine::Engine;
use crate::engine::requests::Owner;
use crate::{Error, Peer, Result, Status};

/// The name of a peer's region that is open here. Once it has been closed, it is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote(u64);

/// What an operation needs of one.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) remote: Remote,
    pub(super) peer: Peer,
    /// `None` if the fabric has no part in it.
    pub(super) key: Option<Key>,
    pub(super) terms: Terms,
}

struct Opened {
    target: Target,
    /// Our own, of a region that was allocated as shared.
    mapping: Option<Mapping>,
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
        self.opened.values().map(|opened| opened.target.peer)
    }

    pub(in crate::engine) fn are_closing(&self) -> bool {
        self.opened.values().any(|opened| opened.closing)
    }
}

impl<B: Backend> Engine<B> {
    /// Opens a peer's region for one-sided operations.
    ///
    /// # Safety
    ///
    /// With [`Limits::guards_regions`](crate::Limits::guards_regions) there is nothing to promise.
    /// Otherwise the descriptor must be one that its owner made, and the region must stay
    /// registered from now until the last operation on it has been flushed.
    pub unsafe fn open_remote(&mut self, descriptor: &Descriptor) -> Result<Remote> {
        let &Descriptor { terms, ref key, ref nearby_key } = descriptor;
        self.one_sided()?;
        let peer = self
            .peers
            .named(terms.owner)
            .ok_or(Error::Descriptor("its owner is no peer of this instance"))?;
        self.peers.name(peer)?;
        self.connect_if_new(peer)?;
        let mapping = (terms.process != 0).then(|| descriptor.map().ok()).flatten();
        let key = match terms.is(Served::Dynamically) || mapping.is_some() {
            true => None,
            // SAFETY: the caller's promise.
            false => Some(unsafe { self.one_sided()?.open_either_key(peer, key, nearby_key)? }),
        };
        self.remotes.made += 1;
        let remote = Remote(self.identity.name.wrapping_add(self.remotes.made));
        self.remotes
            .opened
            .insert(remote, Opened { target: Target { remote, peer, key, terms }, mapping, closing: false });
        Ok(remote)
    }

    /// Where a peer's region is in this process's memory, if it is, until it is closed. It may be read and written there. A
    /// neighbour's allocated region is, if the fabric reaches that neighbour through shared memory.
    #[doc(alias = "ucp_rkey_ptr")]
    pub fn mapped(&mut self, remote: Remote) -> Result<Option<*mut u8>> {
        self.target(remote).map(|_| self.mapping(remote).map(<*mut [u8]>::cast))
    }

    /// The same, while the region lasts.
    #[inline(always)]
    pub(super) fn mapping(&mut self, remote: Remote) -> Option<*mut [u8]> {
        let Opened { target: Target { key, terms, .. }, mapping, .. } = self.remotes.opened.get(&remote)?;
        let memory = match mapping {
            Some(mapping) => mapping.live_memory(),
            None if terms.is(Served::ByOwner) => None,
            None => self.backend.one_sided()?.mapped((*key)?),
        };
        // The descriptor may claim more than there is.
        memory.filter(|memory| memory.len() >= terms.len)
    }

    #[inline(always)]
    pub(super) fn target(&self, remote: Remote) -> Result<Target> {
        self.alive()?;
        let Some(&Opened { target, closing: false, .. }) = self.remotes.opened.get(&remote) else {
            return Err(Error::StaleHandle);
        };
        self.peers.name(target.peer).map(|_| target)
    }

    /// Gives up a peer's region. Its operations go on.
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
        let key = self.remotes.opened.remove(&remote).and_then(|opened| opened.target.key);
        if let (Some(key), Ok(fabric)) = (key, self.one_sided()) {
            fabric.close_key(key);
        }
    }
}
