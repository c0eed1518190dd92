//! The second trait: active messages and remote memory.

use super::{Peer, Posted, Token};
use crate::data::{AtomicKind, Value};
use crate::{Access, Error, Result};

/// What a fabric needs for [active messages, put and get](crate::one_sided). A backend that has it
/// returns it from [`Backend::one_sided`](super::Backend::one_sided), and sets `max_active` and
/// `max_regions` in its limits. Operations finish as those of [`Backend`](super::Backend) do.
///
/// The core has checked every range and access right before it calls.
///
/// # Safety
///
/// As for `Backend`. A get that finishes without an error must have filled its memory.
pub unsafe trait OneSided {
    /// Has the peer's `progress` pass `bytes` to [`Events::active`](super::Events::active), whole and
    /// once, in any order. There are at least one, and at most `max_active` plus
    /// [`ACTIVE_PREFIX`](super::ACTIVE_PREFIX).
    /// Without resources, it waits its turn.
    ///
    /// # Safety
    ///
    /// The bytes must stay readable and unchanged until the send finishes.
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted>;

    /// Opens `len` bytes to peers: those at `start`, or new ones that last until they are
    /// deregistered. Peers may use the key as soon as this returns.
    ///
    /// # Safety
    ///
    /// The memory must allow `access` until it has been deregistered, or the backend closed.
    unsafe fn register(&mut self, start: Option<*mut u8>, len: usize, access: Access)
    -> Result<Registration>;

    /// Closes a region. When this finishes, the fabric is done with its memory.
    ///
    /// # Safety
    ///
    /// As for [`Backend::disconnect`](super::Backend::disconnect).
    unsafe fn deregister(&mut self, region: Key, token: Token) -> Result<Posted>;

    /// Prepares to reach a region of `peer`.
    ///
    /// # Safety
    ///
    /// Unless the limits say `guards_regions`, `key` must be that of a live [`Registration`] there.
    unsafe fn open_key(&mut self, peer: Peer, key: &[u8]) -> Result<Key>;

    /// The same, with the part of the key that is for the owner's neighbours.
    ///
    /// # Safety
    ///
    /// As for [`open_key`](Self::open_key).
    #[doc(hidden)]
    unsafe fn open_either_key(&mut self, peer: Peer, key: &[u8], _nearby: &[u8]) -> Result<Key> {
        // SAFETY: the caller's promise.
        unsafe { self.open_key(peer, key) }
    }

    /// Forgets a key. Unless its peer is dead, that is still connected, and a flush has finished since the
    /// last use.
    fn close_key(&mut self, key: Key);

    /// Starts a put. It finishes when the local memory may be reused.
    ///
    /// # Safety
    ///
    /// The local memory must stay readable and unchanged until then.
    unsafe fn put(&mut self, op: TransferOp) -> Result<Posted>;

    /// Starts a get. It finishes when the data is here.
    ///
    /// # Safety
    ///
    /// The local memory must stay writable, and otherwise unused, until then.
    unsafe fn get(&mut self, op: TransferOp) -> Result<Posted>;

    /// Whether it does the atomics on our regions, whoever starts them. If not, the core does.
    #[doc(hidden)]
    fn has_atomics(&self) -> bool {
        false
    }

    /// Starts an atomic on a region whose owner's fabric has them. It finishes when it has taken effect.
    ///
    /// # Safety
    ///
    /// Its words must stay, and be otherwise unused, until then.
    #[doc(hidden)]
    unsafe fn atomic(&mut self, _op: AtomicOp) -> Result<Posted> {
        Err(Error::Unsupported("do atomics by itself"))
    }

    /// Lets the processor see what the adapter's atomics have done to our regions.
    #[doc(hidden)]
    fn sync_atomics(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where a peer's region is mapped here for reading and writing, while it lasts. It stays mapped until its key is closed.
    #[doc(hidden)]
    fn mapped(&self, _key: Key) -> Option<*mut [u8]> {
        None
    }

    /// Finishes when every earlier put and get with `peer` has ended, on both sides.
    ///
    /// # Safety
    ///
    /// As for [`Backend::disconnect`](super::Backend::disconnect).
    unsafe fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted>;

    /// Names what carries messages to `peer`, or says why nothing does. It may connect.
    fn transport(&mut self, peer: Peer) -> Result<String>;
}

/// The `max_active` of the built-in fabrics: 64 KiB of payload behind the longest header.
pub const MAX_ACTIVE: usize = (64 << 10) + crate::data::MAX_HEADER;

/// A backend's own name for a region, here or on a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

/// A region that has been opened to peers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Registration {
    #[doc(hidden)]
    pub region: Key,
    #[doc(hidden)]
    pub start: *mut u8,
    #[doc(hidden)]
    pub key: Vec<u8>,
    /// The key for neighbours, if they have one of their own. It has at most 255 bytes.
    #[doc(hidden)]
    pub nearby_key: Vec<u8>,
    /// Whether peers may have it [mapped](OneSided::mapped).
    #[doc(hidden)]
    pub is_mappable: bool,
}

impl Registration {
    /// The memory at `start`, which we call `region`. A peer's `open_key` is given `key`.
    pub fn new(region: Key, start: *mut u8, key: Vec<u8>) -> Self {
        Self { region, start, key, nearby_key: Vec::new(), is_mappable: false }
    }
}

/// A put or a get, of one byte or more.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TransferOp {
    /// The memory here.
    pub local: *mut [u8],
    /// Whose region it is.
    pub peer: Peer,
    /// What `open_key` gave for it.
    pub key: Key,
    /// Where in the region to start.
    pub offset: usize,
    /// The operation's name.
    pub token: Token,
}

/// An atomic on an aligned word of 4 or 8 bytes.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct AtomicOp {
    pub kind: AtomicKind,
    pub size: usize,
    pub words: *mut Words,
    /// Whether the word as it was is wanted.
    pub fetches: bool,
    pub peer: Peer,
    pub key: Key,
    pub offset: usize,
    pub token: Token,
}

/// An atomic's memory here.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
#[doc(hidden)]
pub struct Words {
    pub fetched: Value,
    pub operand: Value,
    pub expected: Value,
}
