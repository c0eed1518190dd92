//! Active messages: sending them. The fabric only delivers bytes; order, handlers and the end are here.

mod channels;
mod handlers;
mod termination;

use std::collections::VecDeque;

use self::channels::Channels;
pub(crate) use self::handlers::{DeathHandler, Handler};
use crate::backend::{ACTIVE_PREFIX, Backend, Buffer, OneSided, Posted};
use crate::data::{Fragment, MAX_HEADER, Prefix};
use crate::engine::requests::Owner;
use crate::engine::{Awaited, Driver, Engine};
use crate::{CoreConfig, Error, Peer, Result};

/// A prefix's kinds.
const MESSAGE: u8 = 0;
/// These are for [`termination`].
const ACK_REQUEST: u8 = 1;
const ACK: u8 = 2;
/// These are for [orders](super::orders). An origin waits for its receipts, so termination need not.
pub(super) const ORDER: u8 = 3;
pub(super) const RECEIPT: u8 = 4;
/// This is for [recovery](crate::engine::recovery).
pub(in crate::engine) const RECOVERY: u8 = 5;

pub(in crate::engine) struct Active<B: Backend> {
    channels: Channels,
    /// By id.
    handlers: Vec<Option<Handler<B>>>,
    death_handler: Option<DeathHandler<B>>,
    /// How many deaths it has been told of.
    deaths_told: usize,
    /// Whether handlers must not run now, because one is running or the engine is in mid-call.
    pub(in crate::engine) handlers_blocked: bool,
    /// Messages whose turn has come, and those that found no handler or no peer then.
    ready: VecDeque<Fragment>,
    kept: VecDeque<Fragment>,
    room_to_keep: usize,
    /// Sends that the fabric has yet to finish.
    pub(in crate::engine) in_flight: usize,
    window: usize,
    longest: usize,
    termination: termination::Termination,
    pub(in crate::engine) sent: u64,
    pub(in crate::engine) handled: u64,
}

impl<B: Backend> Active<B> {
    pub(in crate::engine) fn new(config: &CoreConfig, longest: usize) -> Self {
        Self {
            channels: Channels::default(),
            handlers: Vec::new(),
            death_handler: None,
            deaths_told: 0,
            handlers_blocked: false,
            ready: VecDeque::new(),
            kept: VecDeque::new(),
            room_to_keep: config.active_kept,
            in_flight: 0,
            window: config.active_window,
            longest,
            termination: termination::Termination::default(),
            sent: 0,
            handled: 0,
        }
    }

    pub(in crate::engine) fn kept(&self) -> usize {
        self.kept.len()
    }
}

impl<B: Backend> Engine<B> {
    /// Sends a copy of `header` and `payload` to `peer`'s handler for `id`. If `active_window`
    /// messages have yet to leave, it first waits for one, except in a handler.
    ///
    /// # Safety
    ///
    /// `payload` must be readable throughout the call.
    #[inline]
    pub unsafe fn send_active(&mut self, peer: Peer, id: u8, header: &[u8], payload: Buffer) -> Result<()> {
        let mut fragment = self.fragment(header, payload.len())?;
        // SAFETY: the caller's promise.
        unsafe { payload.pack(0, fragment.payload_mut()) };
        fragment.prefix_mut().id = id;
        self.transmit(peer, MESSAGE, fragment).map(|()| self.active.sent += 1)
    }

    /// A message with `header`, and room for a payload of `len` bytes. It waits as
    /// [`send_active`](Self::send_active) does.
    #[inline(always)]
    pub fn fragment(&mut self, header: &[u8], len: usize) -> Result<Fragment> {
        let bytes = header.len().saturating_add(len);
        if header.len() > MAX_HEADER || bytes > self.active.longest {
            return Err(self.too_long(header.len(), bytes));
        }
        if !self.may_send_active() {
            self.wait_for_window();
        }
        let mut fragment = self.slots.inbox.fragments.take(ACTIVE_PREFIX + bytes);
        *fragment.prefix_mut() = Prefix { header_len: header.len() as u16, ..Prefix::default() };
        if !header.is_empty() {
            fragment.bytes_mut()[ACTIVE_PREFIX..][..header.len()].copy_from_slice(header);
        }
        Ok(fragment)
    }

    /// Memory from the freelists, for the engine's own use.
    pub(in crate::engine) fn own_fragment(&mut self, len: usize) -> Fragment {
        let mut fragment = self.slots.inbox.fragments.take(ACTIVE_PREFIX + len);
        *fragment.prefix_mut() = Prefix::default();
        fragment
    }

    #[cold]
    fn wait_for_window(&mut self) {
        self.block(|| Awaited::Unnamed, |engine| engine.may_send_active().then_some(()));
    }

    #[cold]
    fn too_long(&mut self, header: usize, bytes: usize) -> Error {
        let (bytes, max) =
            if header > MAX_HEADER { (header, MAX_HEADER) } else { (bytes, self.active.longest) };
        self.one_sided().err().unwrap_or(Error::TooLong { bytes, max })
    }

    /// Sends a fragment to `peer`'s handler for `id`. It never waits.
    #[inline]
    pub fn send_fragment(&mut self, peer: Peer, id: u8, mut fragment: Fragment) -> Result<()> {
        // It may be another engine's.
        if fragment.bytes().len() - ACTIVE_PREFIX > self.active.longest {
            return Err(self.too_long(0, fragment.bytes().len() - ACTIVE_PREFIX));
        }
        fragment.prefix_mut().id = id;
        self.transmit(peer, MESSAGE, fragment).map(|()| self.active.sent += 1)
    }

    #[inline]
    pub(crate) fn may_send_active(&self) -> bool {
        self.active.in_flight < self.active.window || self.active.handlers_blocked || self.ended.is_some()
    }

    #[inline(always)]
    pub(in crate::engine) fn transmit(&mut self, peer: Peer, kind: u8, mut fragment: Fragment) -> Result<()> {
        self.alive()?;
        self.connect_if_new(peer)?;
        let channel = self.active.channels.to(peer, &self.peers)?;
        let prefix = fragment.prefix_mut();
        (prefix.sender, prefix.sequence, prefix.kind) = (self.identity.name, channel.sent, kind);
        let Some(fabric) = self.backend.one_sided() else { return Err(NOT_ONE_SIDED) };
        let token = self.slots.requests.next();
        // SAFETY: if the send does not finish at once, its request keeps the fragment.
        let posted = unsafe { fabric.send_active(peer, fragment.bytes(), token)? };
        channel.sent = channel.sent.wrapping_add(1);
        channel.unconfirmed |= matches!(kind, MESSAGE | RECOVERY);
        match posted {
            Posted::Done => self.slots.inbox.fragments.give_back(fragment),
            Posted::Pending => self.keep_until_sent(peer, fragment),
        }
        Ok(())
    }

    #[inline(never)]
    fn keep_until_sent(&mut self, peer: Peer, fragment: Fragment) {
        self.active.in_flight += 1;
        let request = self.transfer_request(Posted::Pending, Some(peer), 0);
        self.extra(request.token()).owner = Owner::Fragment(fragment);
    }

    pub(in crate::engine) fn one_sided(&mut self) -> Result<&mut dyn OneSided> {
        self.alive()?;
        self.backend.one_sided().ok_or(NOT_ONE_SIDED)
    }
}

const NOT_ONE_SIDED: Error = Error::Unsupported("carry active messages, puts or gets");
