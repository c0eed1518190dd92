//! Posting a receive, what follows its match, and cancelling it.

mod eager_fast_path;
mod rendezvous;

use matching::NodeId;
use pml_core::Result;
use pml_core::backend::{Buffer, MatchBits, Outcome, Pattern, Token};
use portals4::{Entry, EntryHandle, Event, EventKind, List, Options, Process, Provider, Unlinked};
use rustc_hash::FxHashMap;

pub(crate) use self::eager_fast_path::ShortMessage;
use self::rendezvous::Fetch;
use crate::packing::CHUNK;
use crate::sizing::Sizing;
use crate::user_ptr::UserPtr;
use crate::wire::{Control, Header, Protocol, SendId, criteria};
use crate::{Portals4, core_error, violation};

/// Where an unfinished receive is.
#[derive(Clone, Copy)]
enum Place {
    Portals(EntryHandle, Buffer),
    Backlog(NodeId, Buffer),
    /// It has its message, or has been cancelled.
    Decided,
}

pub(crate) struct Receives {
    /// By token. The fast path leaves a finished receive's place as it was.
    places: Vec<Place>,
    free_entries: usize,
    fetches: FxHashMap<Token, Fetch>,
    /// The fetches that wait for a staged chunk.
    asking: FxHashMap<(Process, SendId), Token>,
}

impl Receives {
    pub(crate) fn new(sizing: &Sizing) -> Self {
        Self {
            places: Vec::new(),
            free_entries: sizing.receive_entries,
            fetches: FxHashMap::default(),
            asking: FxHashMap::default(),
        }
    }

    #[inline(always)]
    fn put(&mut self, token: Token, place: Place) {
        let slot = match self.places.get_mut(token.index()) {
            Some(slot) => slot,
            None => self.grow(token),
        };
        *slot = place;
    }

    /// The buffer of a receive that waits in the backlog.
    pub(crate) fn waiting(&self, token: Token) -> Buffer {
        let Place::Backlog(_, buffer) = self.places[token.index()] else {
            unreachable!("{token:?} is not in the backlog")
        };
        buffer
    }

    #[cold]
    fn grow(&mut self, token: Token) -> &mut Place {
        self.places.resize(token.index() + 1, Place::Decided);
        &mut self.places[token.index()]
    }
}

/// A message that has met its receive.
pub(crate) struct Matched {
    pub(crate) from: Process,
    pub(crate) bits: u64,
    pub(crate) header: Header,
    /// How much of it is in the receive's buffer.
    pub(crate) landed: usize,
    /// Whether the ack has told the sender all that it needs.
    pub(crate) sender_knows: bool,
}

impl<P: Provider> Portals4<P> {
    /// # Safety
    ///
    /// As for [`Backend::recv`](pml_core::backend::Backend::recv).
    #[inline(always)]
    pub(crate) unsafe fn post_recv(&mut self, pattern: Pattern, token: Token, buffer: Buffer) {
        // SAFETY: the caller's promise.
        unsafe {
            if !(self.backlog.is_empty() && self.append_receive(pattern, token, buffer)) {
                self.post_through_backlog(pattern, token, buffer);
            }
        }
    }

    /// Says whether there was an entry for it. Any other failure is the fabric's, and so `progress`'s to report.
    #[inline(always)]
    unsafe fn append_receive(&mut self, pattern: Pattern, token: Token, buffer: Buffer) -> bool {
        if self.receives.free_entries == 0 {
            return false;
        }
        let ((start, len, kind), user_ptr) = match self.in_place(buffer) {
            Some(memory) => (memory, UserPtr::Receive(token)),
            None => match buffer.len().min(self.sizing.longest_put()) {
                // In the backlog, it will fetch all but a short message's worth in chunks.
                len if len > CHUNK => return false,
                len => (
                    (self.bounces.lend(token, len).as_mut_ptr(), len, Options::empty()),
                    UserPtr::BouncedReceive(token),
                ),
            },
        };
        let entry = Entry {
            start,
            len,
            criteria: criteria(pattern),
            options: Options::PUT | Options::USE_ONCE | Options::REPORT_PUTS | kind,
            min_free: 0,
            user: user_ptr.pack(),
        };
        // SAFETY: the receive finishes only after the entry's event, or its unlinking.
        match unsafe { self.provider.append(self.portals.messages, List::Priority, entry) } {
            Ok(handle) => {
                self.receives.free_entries -= 1;
                self.receives.put(token, Place::Portals(handle, buffer));
                true
            }
            Err(portals4::Error::NoSpace) => false,
            Err(error) => {
                self.note_failure(Err(core_error(error)));
                false
            }
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn post_through_backlog(&mut self, pattern: Pattern, token: Token, buffer: Buffer) {
        // SAFETY: the buffer is ours until the receive finishes.
        unsafe {
            if let Some(key) = self.backlog.take(&criteria(pattern)) {
                let delivered = self.deliver_stored(key, token, buffer);
                return self.note_failure(delivered);
            }
            if self.backlog.receives.is_empty() && self.append_receive(pattern, token, buffer) {
                return;
            }
        }
        let node = self.backlog.receives.push(criteria(pattern), token.index());
        self.receives.put(token, Place::Backlog(node, buffer));
        self.deferred.due = true;
    }

    #[inline]
    pub(crate) fn on_message(&mut self, token: Token, event: &Event) -> Result<()> {
        let Place::Portals(_, buffer) = self.receives.places[token.index()] else {
            return Err(violation(event.initiator, "a message that landed in an unlinked entry"));
        };
        self.receives.free_entries += 1;
        if event.kind == EventKind::PutOverflow {
            // SAFETY: the buffer is ours until the receive finishes.
            return unsafe { self.deliver_unexpected(event, token, buffer) };
        }
        self.unpack_bounce(token, buffer, 0..event.kept);
        self.owe(event.initiator, Protocol::of(event.bits).stored(event.sent));
        let header = Header::unpack(event.header);
        let matched = Matched {
            from: event.initiator,
            bits: event.bits,
            header,
            landed: event.kept,
            sender_knows: self.sizing.acks && event.sent == header.len,
        };
        self.on_matched(token, buffer, matched)
    }

    /// The sender died while its put was landing.
    pub(crate) fn on_torn_message(&mut self, token: Token, event: &Event) {
        self.receives.free_entries += 1;
        self.receives.put(token, Place::Decided);
        self.finish(token, Outcome::Severed(Some(MatchBits::from_wire(event.bits))));
    }

    /// Gives a receive a message that is in the overflow list. The event itself copies nothing.
    ///
    /// # Safety
    ///
    /// `buffer` must be ours until the receive finishes.
    #[inline]
    pub(crate) unsafe fn deliver_unexpected(
        &mut self,
        event: &Event,
        token: Token,
        buffer: Buffer,
    ) -> Result<()> {
        let mut landed = 0;
        // SAFETY: the caller's promise.
        self.copy_out(event, |payload| landed = unsafe { buffer.unpack(0, payload) })?;
        let header = Header::unpack(event.header);
        self.on_matched(
            token,
            buffer,
            Matched { from: event.initiator, bits: event.bits, header, landed, sender_knows: false },
        )
    }

    #[inline]
    pub(crate) fn on_matched(&mut self, token: Token, buffer: Buffer, matched: Matched) -> Result<()> {
        self.receives.put(token, Place::Decided);
        let Matched { from, bits, header, landed, sender_knows } = matched;
        // The content of a truncated receive is unspecified, so nothing more is fetched for it.
        if landed < header.len && header.len <= buffer.len() {
            return self.start_fetch(token, buffer, &matched);
        }
        if let Some(id) = header.id.filter(|_| !sender_knows) {
            self.queue_control(from, Control::Done(id));
        }
        self.finish(token, Outcome::Received(header.envelope(bits)));
        Ok(())
    }

    pub(crate) fn cancel_receive(&mut self, token: Token) -> Result<()> {
        // Had it been given an entry, it would have taken a message that is waiting in Portals.
        if matches!(self.receives.places[token.index()], Place::Backlog(..)) {
            self.drain()?;
        }
        // The handle of an entry that has been consumed may name another by now.
        self.handle_all()?;
        match self.receives.places[token.index()] {
            Place::Portals(entry, _) if self.provider.unlink(entry).map_err(core_error)? == Unlinked::Yes => {
                self.receives.free_entries += 1
            }
            Place::Backlog(node, _) => drop(self.backlog.receives.remove(node)),
            Place::Portals(..) | Place::Decided => return Ok(()),
        }
        self.receives.put(token, Place::Decided);
        self.finish(token, Outcome::Cancelled);
        Ok(())
    }
}
