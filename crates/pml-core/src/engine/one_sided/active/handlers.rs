//! Putting active messages in order, and running their handlers.

#![forbid(unsafe_code)]

use super::{ACK_REQUEST, MESSAGE, ORDER, RECEIPT, RECOVERY};
use crate::backend::{ACTIVE_PREFIX, Backend};
use crate::data::{ActiveMessage, Fragment};
use crate::engine::Engine;
use crate::slots::Deferred;
use crate::{Error, Peer, Unhandled};

pub(crate) type Handler<B> = Box<dyn FnMut(&mut Engine<B>, ActiveMessage<'_>) + Send>;

pub(crate) type DeathHandler<B> = Box<dyn FnMut(&mut Engine<B>, Peer) + Send>;

/// What keeping a message costs besides its header and payload.
const OVERHEAD: usize = 64;

/// The engine's own are always kept.
fn cost(fragment: &Fragment) -> usize {
    if fragment.prefix().kind == MESSAGE { content(fragment) + OVERHEAD } else { 0 }
}

fn content(fragment: &Fragment) -> usize {
    fragment.bytes().len() - ACTIVE_PREFIX
}

impl<B: Backend> Engine<B> {
    /// Has `handler` run, during progress, for each active message with `id`: first for those that
    /// were kept for it. It replaces any earlier one.
    ///
    /// Handlers run one at a time, and not inside each other's calls. They may use the engine, but
    /// during `finalize` only to send active messages. A panic ends the engine.
    pub fn set_handler(
        &mut self,
        id: u8,
        handler: impl FnMut(&mut Self, ActiveMessage<'_>) + Send + 'static,
    ) {
        self.replace_handler(id, Box::new(handler));
    }

    pub(crate) fn replace_handler(&mut self, id: u8, handler: Handler<B>) -> Option<Handler<B>> {
        let handlers = &mut self.active.handlers;
        handlers.resize_with(handlers.len().max(usize::from(id) + 1), || None);
        self.retry_kept();
        self.active.handlers[usize::from(id)].replace(handler)
    }

    /// Has `handler` run once for each peer that dies, as an active message's does: first for those that have died already. It replaces any
    /// earlier one, and does not run during `finalize`. A death on another host is noticed only by ranks that send to that peer or wait for it.
    pub fn set_death_handler(&mut self, handler: impl FnMut(&mut Self, Peer) + Send + 'static) {
        self.replace_death_handler(Box::new(handler));
    }

    pub(crate) fn replace_death_handler(&mut self, handler: DeathHandler<B>) -> Option<DeathHandler<B>> {
        self.slots.deferred.push(Deferred::ActiveMessages);
        self.active.death_handler.replace(handler)
    }

    #[inline(always)]
    fn has_untold_death(&self) -> bool {
        self.active.death_handler.is_some()
            && self.active.deaths_told < self.failures.dead.len()
            && !self.failures.is_finalizing
    }

    #[cold]
    fn tell_of_death(&mut self) {
        let Some(mut handler) = self.active.death_handler.take() else { return };
        (self.active.deaths_told, self.active.handled) =
            (self.active.deaths_told + 1, self.active.handled + 1);
        handler(self, self.failures.dead[self.active.deaths_told - 1]);
        self.active.death_handler.get_or_insert(handler);
    }

    pub(crate) fn take_handlers(&mut self) -> impl Sized + use<B> {
        (std::mem::take(&mut self.active.handlers), self.active.death_handler.take())
    }

    /// Gives the messages that were kept another chance, ahead of all newer ones.
    pub(in crate::engine) fn retry_kept(&mut self) {
        while let Some(fragment) = self.active.kept.pop_back() {
            self.active.room_to_keep += cost(&fragment);
            self.active.ready.push_front(fragment);
        }
        self.schedule_handlers();
    }

    /// Has the next progress run the handlers, if any message waits for that.
    pub(in crate::engine) fn schedule_handlers(&mut self) {
        if !(self.active.handlers_blocked
            || self.active.ready.is_empty()
                && self.slots.inbox.arrivals.is_empty()
                && !self.has_untold_death())
        {
            self.slots.deferred.push(Deferred::ActiveMessages);
        }
    }

    /// Follows the backend's progress, if that brought active messages.
    pub(in crate::engine) fn run_handlers(&mut self) {
        if std::mem::replace(&mut self.active.handlers_blocked, true) {
            return;
        }
        while self.ended.is_none() {
            if !self.active.ready.is_empty() {
                self.handle_ready();
            } else if let Some(fragment) = self.slots.inbox.arrivals.pop_front() {
                self.sequence(fragment);
            } else if self.has_untold_death() {
                self.tell_of_death();
            } else {
                break;
            }
        }
        self.active.handlers_blocked = false;
    }

    /// Handles an arrival if its turn has come, and makes ready those that it had held up.
    #[inline(always)]
    fn sequence(&mut self, fragment: Fragment) {
        let prefix = fragment.prefix();
        if !fragment.is_whole() {
            return self.fail_on_malformed();
        }
        let channel = self.active.channels.named(prefix.sender);
        if prefix.sequence != channel.expected {
            return drop(channel.early.insert(prefix.sequence, fragment));
        }
        channel.expected = channel.expected.wrapping_add(1);
        while !channel.early.is_empty()
            && let Some(next) = channel.early.remove(&channel.expected)
        {
            channel.expected = channel.expected.wrapping_add(1);
            self.active.ready.push_back(next);
        }
        let source = channel.peer(&self.peers);
        self.handle(source, fragment);
    }

    #[cold]
    pub(in crate::engine) fn fail_on_malformed(&mut self) {
        self.fail(Error::Fabric("a peer sent a malformed active message".into()));
    }

    #[inline(never)]
    fn handle_ready(&mut self) {
        if let Some(fragment) = self.active.ready.pop_front() {
            self.handle(self.peers.named(fragment.prefix().sender), fragment);
        }
    }

    #[inline(always)]
    fn handle(&mut self, source: Option<Peer>, fragment: Fragment) {
        let prefix = fragment.prefix();
        let id = usize::from(prefix.id);
        match (source, prefix.kind) {
            (None, _) => self.keep(&fragment),
            (Some(peer), MESSAGE) => match self.active.handlers.get_mut(id).and_then(Option::take) {
                Some(mut handler) => {
                    self.active.handled += 1;
                    handler(self, fragment.as_message(peer));
                    // It may have installed its successor.
                    self.active.handlers.get_mut(id).map(|place| place.get_or_insert(handler));
                }
                None => self.keep(&fragment),
            },
            (Some(peer), ORDER) => self.on_order(peer, fragment.as_message(peer).payload),
            (Some(peer), RECEIPT) => self.on_receipt(peer, fragment.as_message(peer).payload),
            (Some(peer), RECOVERY) => self.on_recovery_message(peer, fragment.as_message(peer).payload),
            (Some(peer), ACK_REQUEST) => self.on_ack_request(peer),
            (Some(_), _) => self.on_ack(prefix.sender),
        }
        self.slots.inbox.fragments.give_back(fragment);
    }

    #[cold]
    fn keep(&mut self, fragment: &Fragment) {
        match self.active.room_to_keep.checked_sub(cost(fragment)) {
            Some(room) => {
                self.active.room_to_keep = room;
                self.active.kept.push_back(fragment.compact());
            }
            None => {
                if self.discarded.unhandled().is_empty() {
                    let id = fragment.prefix().id;
                    tracing::warn!(target: "pml::unreceived", "active messages for id {id} have no handler, and no more can be kept: see active_kept in [core]");
                }
                self.discard_unhandled(fragment);
            }
        }
    }

    fn discard_unhandled(&mut self, fragment: &Fragment) {
        let prefix = fragment.prefix();
        let source = self.peers.named(prefix.sender);
        self.discarded.add_unhandled(Unhandled { source, id: prefix.id, bytes: content(fragment) });
        self.discards += 1;
    }

    /// No handler is going to be set any more.
    pub(in crate::engine) fn discard_kept(&mut self) {
        for fragment in std::mem::take(&mut self.active.kept) {
            if fragment.prefix().kind == MESSAGE {
                self.discard_unhandled(&fragment);
            }
        }
    }
}
