//! Reading the rings, and the work that is left for the next progress.

use std::collections::VecDeque;

use pml_core::backend::{Claim, Envelope, Events, Glance, MatchBits, Outcome, Token};
use pml_core::{Activity, Error, Result};
use shmem::{Frame, Received, copy_any};

use crate::Shm;
use crate::link::{LinkId, Outgoing};
use crate::operations::{Operation, Role};
use crate::recv::{Receive, deliver_expected, store};
use crate::unexpected::{Body, Message};
use crate::wire::{self, Id};

/// How many frames of one ring are read before the others, and the caller, get a turn.
const BATCH: usize = 64;

/// Who writes to a ring.
#[derive(Default)]
pub(crate) struct Source {
    pub(crate) link: LinkId,
    /// The first chunks of an active message.
    active: Vec<u8>,
}

/// All that progress has to do besides reading the rings and reporting receives.
#[derive(Default)]
pub(crate) struct Deferred {
    /// Whether there may be any. The fast path tests only this.
    is_due: bool,
    pub(crate) finished: Vec<(Token, Outcome)>,
    /// The receives that have matched announcements, and have yet to fetch their data.
    pub(crate) matched: VecDeque<Token>,
    /// The last offer, and the place of its ring among the polled ones.
    offer: Option<(usize, Frame)>,
    /// The links that have frames waiting for room.
    pub(crate) congested: Vec<LinkId>,
    /// Those whose operations are to be failed.
    lost: Vec<LinkId>,
    /// Each disconnect, and the links whose frames it waits for.
    pub(crate) disconnects: Vec<(Token, Vec<LinkId>)>,
    /// Our active messages to ourselves.
    pub(crate) loopback: Vec<(Token, *const [u8])>,
    pub(crate) failure: Option<Error>,
    /// The receives that have matched the network's messages. The [pair](crate::Paired) takes them before it polls us.
    pub(crate) for_network: Vec<(Claim, Receive)>,
}

impl Deferred {
    /// For adding work.
    #[inline(always)]
    pub(crate) fn due(&mut self) -> &mut Self {
        self.is_due = true;
        self
    }
}

#[inline(always)]
fn envelope(frame: Frame) -> Envelope {
    Envelope::new(MatchBits::from_wire(frame.key), frame.len)
}

/// Whether a frame is a whole message whose sender waits for nothing.
#[inline(always)]
fn is_plain(&Received { frame, len, .. }: &Received) -> bool {
    frame.channel == wire::MESSAGE && frame.word == 0 && len == frame.len
}

impl Shm {
    /// See [`Backend::glance`](pml_core::backend::Backend::glance). It looks at every polled ring, so none is starved.
    #[inline(always)]
    pub(crate) fn glance_at_rings(&mut self) -> Glance {
        if self.deferred.is_due {
            return Glance::Unsure;
        }
        if let Some((token, envelope)) = self.received {
            self.received = None;
            return Glance::Received(token, envelope);
        }
        if self.rings.is_stale() {
            return Glance::Unsure;
        }
        let mut rings = self.rings.polled().iter_mut().map(|ring| &mut ring.consumer);
        let ring = loop {
            match rings.next() {
                Some(ring) if ring.has_input() => break ring,
                Some(ring) => ring.prefetch_chunk(),
                None => return Glance::Nothing,
            }
        };
        // SAFETY: it has input, and holds the data until we consume it.
        unsafe {
            let received = ring.peek();
            if is_plain(&received)
                && !rings.any(|other| other.has_input())
                && let Some(token) =
                    deliver_expected(&mut self.posted, envelope(received.frame), received.data)
            {
                ring.consume(received);
                return Glance::Received(token, envelope(received.frame));
            }
        }
        Glance::Unsure
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        let mut is_busy = false;
        if self.rings.is_stale() {
            self.rings.update(&mut |address| Source { link: self.links.at(address), ..Source::default() });
        }
        let mut next = 0;
        while let Some(ring) = self.rings.polled().get(next) {
            if ring.consumer.has_input() {
                self.read_ring(next, events.reborrow());
                is_busy = true;
            }
            next += 1;
        }
        if let Some((token, envelope)) = self.received {
            self.received = None;
            events.finish(token, Outcome::Received(envelope));
            is_busy = true;
        }
        if self.deferred.is_due {
            is_busy |= self.run_deferred(events.reborrow())?;
        }
        Ok(Activity::when(is_busy))
    }

    /// Has the next glance or poll report a receive, behind those that have finished before it.
    #[inline(always)]
    pub(crate) fn report_receive(&mut self, token: Token, envelope: Envelope) {
        if self.received.is_none() && !self.deferred.is_due {
            self.received = Some((token, envelope));
        } else {
            self.defer_receive(token, envelope);
        }
    }

    #[cold]
    #[inline(never)]
    fn defer_receive(&mut self, token: Token, envelope: Envelope) {
        self.deferred.due().finished.push((token, Outcome::Received(envelope)));
    }

    /// Whether `poll` would find work, on the way to sleep.
    pub(crate) fn has_work(&mut self) -> bool {
        self.deferred.is_due || self.received.is_some() || self.rings.has_input()
    }

    #[inline(never)]
    fn read_ring(&mut self, place: usize, mut events: Events<'_>) {
        for _ in 0..BATCH {
            let ring = &mut self.rings.polled()[place];
            if !ring.consumer.has_input() {
                break;
            }
            // SAFETY: it has input.
            let (received, link) = (unsafe { ring.consumer.peek() }, ring.state.link);
            if is_plain(&received)
                // SAFETY: the ring holds the data until we consume it.
                && let Some(token) = unsafe { deliver_expected(&mut self.posted, envelope(received.frame), received.data) }
            {
                ring.consumer.consume(received);
                events.finish(token, Outcome::Received(envelope(received.frame)));
                continue;
            }
            // SAFETY: as above.
            if unsafe { self.on_frame(place, link, &received, &mut events) }.is_none() {
                let problem =
                    format!("a neighbour sent a malformed frame of kind {}", received.frame.channel);
                self.deferred.due().failure.get_or_insert(Error::Fabric(problem));
            }
            self.rings.polled()[place].consumer.consume(received);
        }
    }

    /// `None` if the frame makes no sense.
    ///
    /// # Safety
    ///
    /// The ring must hold the frame's data.
    #[inline(always)]
    unsafe fn on_frame(
        &mut self,
        place: usize,
        link: LinkId,
        received: &Received,
        events: &mut Events<'_>,
    ) -> Option<()> {
        let (&Received { frame, data, len, .. }, id) = (received, Id::in_word(received.frame.word));
        // SAFETY: the caller's promise, and those of whoever started the operations that the frame meets.
        unsafe {
            match frame.channel {
                wire::MESSAGE if len == frame.len => match self.match_arrival(envelope(frame)) {
                    Some(receive) => {
                        store(receive.buffer, 0, data, len);
                        events.finish(receive.token, Outcome::Received(envelope(frame)));
                        self.release_sender(link, id);
                    }
                    None => self.keep(envelope(frame), link, id, |room| copy_any(data, room, len)),
                },
                wire::DONE => self.finish_named(link, id, Outcome::Done, events)?,
                _ => self.on_other_frame(place, link, received, events)?,
            }
        }
        Some(())
    }

    #[inline(never)]
    unsafe fn on_other_frame(
        &mut self,
        place: usize,
        link: LinkId,
        received: &Received,
        events: &mut Events<'_>,
    ) -> Option<()> {
        let (frame, id) = (received.frame, Id::in_word(received.frame.word));
        // SAFETY: as for `on_frame`.
        unsafe {
            let chunk = std::slice::from_raw_parts(received.data, received.len);
            match frame.channel {
                wire::ANNOUNCE => {
                    let (envelope, address) = (envelope(frame), frame.offset as u64);
                    match self.match_arrival(envelope) {
                        Some(receive) => self.start_rendezvous(envelope, (link, id), address, receive),
                        None => {
                            let message = Message { envelope, link, send: id, body: Body::AtSender(address) };
                            self.unexpected.push((), envelope.bits().get(), message);
                        }
                    }
                }
                wire::WITHDRAW => {
                    if self.forget_message(frame.key, link, id) {
                        self.answer(link, Outgoing::bare(id.frame(wire::WITHDRAWN)));
                    }
                }
                wire::WITHDRAWN => self.finish_named(link, id, Outcome::Cancelled, events)?,
                wire::ASK => self.on_ask(link, frame)?,
                wire::OFFER => self.deferred.due().offer = Some((place, frame)),
                wire::WRITTEN => self.on_written(link, frame)?,
                wire::DATA => self.on_data(link, frame, chunk, events)?,
                wire::ACTIVE => self.on_active(place, frame, chunk, events)?,
                wire::PUT => self.on_put(link, frame, chunk),
                wire::GET => self.on_get(link, frame)?,
                wire::FLUSH => _ = self.answer(link, Outgoing::bare(id.frame(wire::DONE))),
                wire::REFUSED => {
                    self.finish_named(link, id, Outcome::Failed(Error::Refused.into()), events)?
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// Ends an operation on its neighbour's word. Only data ends one well that has a buffer to fill.
    #[inline(always)]
    fn finish_named(
        &mut self,
        link: LinkId,
        id: Id,
        outcome: Outcome,
        events: &mut Events<'_>,
    ) -> Option<()> {
        match (self.operations.named(link, id)?.role, &outcome) {
            (Role::Receive(_), _) | (Role::Get { .. }, Outcome::Done) => return None,
            _ => self.untrack(id.token()),
        }
        events.finish(id.token(), outcome);
        Some(())
    }

    /// A chunk for a receive or a get.
    unsafe fn on_data(
        &mut self,
        link: LinkId,
        frame: Frame,
        chunk: &[u8],
        events: &mut Events<'_>,
    ) -> Option<()> {
        let id = Id::in_word(frame.word);
        let Operation { buffer, role, .. } = self.operations.named(link, id)?;
        let (filled, wanted, outcome) = match role {
            Role::Receive(state) => (
                &mut state.filled,
                buffer.len().min(state.envelope.bytes()),
                Outcome::Received(state.envelope),
            ),
            Role::Get { filled } => (filled, buffer.len(), Outcome::Done),
            _ => return None,
        };
        *filled = (frame.offset == *filled).then(|| frame.offset + chunk.len())?;
        // SAFETY: the operation is unfinished.
        unsafe { store(*buffer, frame.offset, chunk.as_ptr(), chunk.len()) };
        if *filled >= wanted {
            self.untrack(id.token());
            events.finish(id.token(), outcome);
        }
        Some(())
    }

    fn on_active(&mut self, place: usize, frame: Frame, chunk: &[u8], events: &mut Events<'_>) -> Option<()> {
        let gathered = &mut self.rings.polled()[place].state.active;
        (frame.offset == gathered.len()).then_some(())?;
        if chunk.len() == frame.len {
            events.active(chunk);
        } else {
            gathered.extend_from_slice(chunk);
            if gathered.len() >= frame.len {
                events.active(gathered);
                gathered.clear();
            }
        }
        Some(())
    }

    /// Sends a neighbour nothing more, and has the next progress fail what waits for it.
    pub(crate) fn lose(&mut self, link: LinkId) {
        let lost = &mut self.links[link];
        (lost.is_lost, lost.connection) = (true, None);
        lost.queue.clear();
        if !self.deferred.lost.contains(&link) {
            self.deferred.due().lost.push(link);
        }
    }

    /// A frame is published by one store, so what a dead neighbour's ring shows is whole.
    #[cold]
    fn hear_out_and_sever(&mut self, link: LinkId, mut events: Events<'_>) {
        self.rings.poll_all(&mut |address| Source { link: self.links.at(address), ..Source::default() });
        if let Some(place) = self.rings.polled().iter().position(|ring| ring.state.link == link) {
            while self.rings.polled()[place].consumer.has_input() {
                self.read_ring(place, events.reborrow());
            }
        }
        self.deferred.matched.retain(|&token| self.operations.named(link, Id::of(token)).is_none());
        self.deferred.lost.retain(|&lost| lost != link);
        self.sever(link);
    }

    /// Says whether anything moved.
    #[inline(never)]
    fn run_deferred(&mut self, mut events: Events<'_>) -> Result<bool, Box<Error>> {
        let mut is_busy = !(self.deferred.matched.is_empty() && self.deferred.loopback.is_empty());
        is_busy |= !self.deferred.congested.is_empty() && self.flush_congested();
        // One at a time, since this may be a poll between two of our sends, which the neighbour is waiting for.
        if let Some(token) = self.deferred.matched.pop_front() {
            self.fetch(token);
        }
        while let Some(&link) = self.deferred.lost.last() {
            self.hear_out_and_sever(link, events.reborrow());
        }
        // We help only if we have nothing of our own to receive.
        if let Some((ring, offer)) = self.deferred.offer.take().filter(|_| self.deferred.matched.is_empty()) {
            self.accept_offer(ring, offer);
        }
        let Deferred { is_due, matched, finished, congested, disconnects, loopback, failure, .. } =
            &mut self.deferred;
        for (token, bytes) in loopback.drain(..) {
            // SAFETY: the send is unfinished.
            events.active(unsafe { &*bytes });
            events.finish(token, Outcome::Done);
        }
        let flushed = disconnects
            .extract_if(.., |(_, links)| links.iter().all(|&link| self.links[link].queue.is_empty()));
        for (token, outcome) in finished.drain(..).chain(flushed.map(|(token, _)| (token, Outcome::Done))) {
            events.finish(token, outcome);
            is_busy = true;
        }
        *is_due = !(congested.is_empty() && matched.is_empty());
        failure.take().map_or(Ok(is_busy), |error| Err(error.into()))
    }
}
