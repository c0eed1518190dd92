//! Moving an announced message once it has matched.
//!
//! The receiver reads it from the sender's memory, so it needs nothing more of the sender. But a sender that is in the
//! library with nothing of its own to receive may as well copy half.
//!
//! ```text
//!  sender                     receiver               sender          receiver
//!    ├── ANNOUNCE ──────────────▶│ matched             ├── ANNOUNCE ───▶│ matched
//!    │◀─ OFFER ──────────────────┤                     │◀─ ASK ─────────┤
//!  accepts, and writes      reads the first half,      ├── DATA ───────▶│
//!  the second half          and the second if it       ├── DATA ───────▶│
//!    ├── WRITTEN ──────────────▶ can retract its offer
//!    │◀─ DONE ───────────────────┤
//! ```
//!
//! The data goes through the ring, as on the right, if either side has gaps or the kernel refuses a read.

use pml_core::backend::{Envelope, Outcome, Token};
use shmem::Frame;

use crate::Shm;
use crate::link::{LinkId, Outgoing, push_whole};
use crate::operations::{Operation, Rendezvous, Role};
use crate::recv::Receive;

use crate::wire::{self, Id};

/// Half of a shorter copy is over before a sender could begin.
pub(crate) const WORTH_SHARING: usize = 32 << 10;

/// Where the sender's half of `len` bytes starts.
fn half(len: usize) -> usize {
    len / 2 / 64 * 64
}

impl Shm {
    /// Follows a match. The copy waits for the next progress, so that the receiver's own sends start first.
    ///
    /// # Safety
    ///
    /// The receive's buffer must stay writable until it finishes.
    #[inline(never)]
    pub(crate) unsafe fn start_rendezvous(
        &mut self,
        envelope: Envelope,
        (link, send): (LinkId, Id),
        address: u64,
        Receive { buffer, token }: Receive,
    ) {
        if link == LinkId::LOOPBACK {
            let data = self.operations.get(send.token()).expect("a send waits for its message").buffer;
            // SAFETY: the caller's promise, and the send is unfinished.
            unsafe { data.copy_to(buffer) };
        } else if !buffer.is_empty() {
            let role = Role::Receive(Rendezvous { envelope, send, address, filled: 0 });
            self.track(token, Operation { link, buffer, role });
            return self.deferred.due().matched.push_back(token);
        }
        self.finish_receive(token, envelope, (link, send));
    }

    /// A receive's link and state, its buffer if that is contiguous, and how many bytes it wants.
    fn rendezvous(&mut self, token: Token) -> Option<(LinkId, &mut Rendezvous, Option<*mut u8>, usize)> {
        let Operation { link, buffer, role: Role::Receive(state) } = self.operations.get(token)? else {
            return None;
        };
        let wanted = buffer.len().min(state.envelope.bytes());
        Some((*link, state, buffer.contiguous(), wanted))
    }

    /// The receiver's first step.
    pub(crate) fn fetch(&mut self, token: Token) {
        let Some((_, _, _, wanted)) = self.rendezvous(token) else { return };
        if let Some(ticket) = self.make_offer(token) {
            self.read_up_to(token, half(wanted));
            let link = self.operations.get(token).expect("it has not finished").link;
            if self.links[link].connection.as_ref().is_some_and(|ring| !ring.retract_offer(ticket)) {
                return;
            }
        }
        self.finish_fetching(token);
    }

    /// Gives the ticket, unless the sender is unlikely to help.
    fn make_offer(&mut self, token: Token) -> Option<u64> {
        let (link, &mut Rendezvous { send, address, .. }, start, len) = self.rendezvous(token)?;
        // A sender that has our own long messages to read is busy enough.
        let is_worth_it = len >= WORTH_SHARING
            && address != 0
            && self.config.direct_copies
            && self.links[link].announced == 0;
        let (start, ring) = (start.filter(|_| is_worth_it)?, self.links[link].clear_connection()?);
        self.counters.offers_made += 1;
        let ticket = self.counters.offers_made << 32 | u64::from(Id::of(token).0);
        ring.offer(ticket);
        let frame = Frame { key: ticket, offset: start.expose_provenance(), len, ..send.frame(wire::OFFER) };
        // Nobody learns a ticket whose frame finds no room.
        Outgoing::bare(frame).push(ring).then_some(ticket)
    }

    /// Reads what a receive lacks of its first `end` bytes from the sender's memory, if that can be done.
    fn read_up_to(&mut self, token: Token, end: usize) {
        let Some((link, &mut Rendezvous { address, filled, .. }, Some(start), _)) = self.rendezvous(token)
        else {
            return;
        };
        let is_read = address != 0
            && self.config.direct_copies
            && self.connection(link).ok().flatten().is_some_and(|ring| {
                // SAFETY: the stretch is within the buffer of an unfinished receive.
                unsafe {
                    ring.read_from_peer(start.add(filled), address.wrapping_add(filled as u64), end - filled)
                }
            });
        if let Some((_, state, ..)) = self.rendezvous(token).filter(|_| is_read) {
            state.filled = end;
        }
    }

    /// The receiver's last step, once the sender is not writing: it reads what is missing, or asks for it all.
    fn finish_fetching(&mut self, token: Token) {
        let Some((_, &mut Rendezvous { filled, .. }, _, wanted)) = self.rendezvous(token) else { return };
        if filled < wanted {
            self.read_up_to(token, wanted);
        }
        let Some((link, state, ..)) = self.rendezvous(token) else { return };
        let Rendezvous { envelope, send, filled, .. } = *state;
        if filled == wanted {
            self.counters.single_copies += 1;
            self.untrack(token);
            self.finish_receive(token, envelope, (link, send));
        } else {
            state.filled = 0;
            self.answer(
                link,
                Outgoing::bare(Frame { key: Id::of(token).0.into(), len: wanted, ..send.frame(wire::ASK) }),
            );
        }
    }

    /// The sender's part in a single copy, if the offer that came on this `ring` still stands.
    pub(crate) fn accept_offer(&mut self, ring: usize, offer: Frame) {
        let ring = &self.rings.polled()[ring];
        let link = &mut self.links[ring.state.link];
        let Some(&mut Operation { buffer, role: Role::Send { .. }, .. }) =
            self.operations.named(ring.state.link, Id::in_word(offer.word))
        else {
            return;
        };
        let Some(start) = buffer.contiguous().filter(|_| offer.len <= buffer.len() && !link.is_unwritable)
        else {
            return;
        };
        // The receiver will wait for our word, so there must be room for that.
        let Some(connection) = link.clear_connection() else { return };
        if !(connection.producer.has_cell() && ring.consumer.accept_offer(offer.key)) {
            return;
        }
        self.counters.offers_accepted += 1;
        let half = half(offer.len);
        // SAFETY: the stretch is within the buffer of an unfinished send, and the frame has no data.
        link.is_unwritable = unsafe {
            let is_written = connection.write_to_peer(
                start.add(half),
                offer.offset.wrapping_add(half) as u64,
                offer.len - half,
            );
            push_whole(
                connection,
                Frame { key: is_written.into(), ..Id::in_word(offer.key).frame(wire::WRITTEN) },
                start,
            );
            !is_written
        };
    }

    /// `None` if the frame names no receive of ours.
    pub(crate) fn on_written(&mut self, link: LinkId, written: Frame) -> Option<()> {
        let receive = Id::in_word(written.word);
        self.operations.named(link, receive)?;
        let (_, state, _, wanted) = self.rendezvous(receive.token())?;
        if written.key == 1 && state.filled == half(wanted) {
            state.filled = wanted;
        }
        self.finish_fetching(receive.token());
        Some(())
    }

    /// `None` if the frame names no send of ours.
    pub(crate) fn on_ask(&mut self, link: LinkId, ask: Frame) -> Option<()> {
        let send = Id::in_word(ask.word);
        let &mut Operation { buffer, role: Role::Send { .. }, .. } = self.operations.named(link, send)?
        else {
            return None;
        };
        let (frame, len) =
            (Id::in_word(ask.key).frame(wire::DATA), Some(ask.len).filter(|&len| len <= buffer.len())?);
        // SAFETY: the send finishes only after its data has left.
        if self.answer(link, unsafe { Outgoing::new(frame, buffer, len, Some(send.token())) }) {
            self.finish(send.token(), Outcome::Done);
        }
        Some(())
    }
}
