//! Matching a partitioned send with its receive: the nth that a rank makes for a peer and a tag, with that peer's nth.
//!
//! The sender picks the channel, and *offers* it in a message. It does not wait for an answer. A receiver listens for a peer's offers
//! only while a receive that has started lacks its own.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::{Role, Step};
use crate::backend::{Backend, Token};
use crate::engine::collectives::PARTITIONED_TAGS;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Queue, Request};
use crate::{Mode, Rank, Result, Status, Tag};

const OFFERS: Tag = Tag(PARTITIONED_TAGS.start);
const CHANNELS: u64 = (PARTITIONED_TAGS.end - PARTITIONED_TAGS.start) as u64 / 2 - 1;

/// Its headers have one tag, and its long pieces the next.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Channel(u32);

impl Channel {
    pub(super) fn headers(self) -> Tag {
        Tag(OFFERS.0 + 2 + 2 * self.0)
    }

    pub(super) fn data(self) -> Tag {
        Tag(self.headers().0 + 1)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::engine) struct Offer {
    nth: u64,
    /// Of the whole message.
    pub(super) len: usize,
    tag: u32,
    pub(super) channel: Channel,
}

/// An internal queue's index, and a rank in it.
type Partner = (u32, Rank);

/// What matches: a partner, a tag, and how many came before.
pub(super) type Key = (Partner, Tag, u64);

#[derive(Default)]
pub(super) struct Matching {
    /// How many sends, and how many receives, have been made.
    made: BTreeMap<(Partner, Tag), [u64; 2]>,
    channels: u64,
    offers: BTreeMap<Key, Offer>,
    waiting: BTreeMap<Key, Token>,
    listeners: BTreeMap<Partner, Request>,
}

impl Matching {
    #[inline]
    pub(super) fn forget(&mut self, queue: u32) {
        if !self.made.is_empty() {
            self.forget_slow(queue);
        }
    }

    #[cold]
    fn forget_slow(&mut self, queue: u32) {
        self.made.retain(|&((index, _), _), _| index != queue);
        self.offers.retain(|&((index, _), ..), _| index != queue);
    }

    pub(super) fn next_receive(&mut self, internal: Queue, source: Rank, tag: Tag) -> Key {
        let [_, receives] = self.made.entry(((internal.index, source), tag)).or_default();
        *receives += 1;
        ((internal.index, source), tag, *receives - 1)
    }

    fn waiting_for(&self, partner: Partner) -> impl Iterator<Item = (Key, Token)> {
        self.waiting
            .range((partner, Tag(0), 0)..)
            .map(|(&key, &token)| (key, token))
            .take_while(move |(key, _)| key.0 == partner)
    }
}

impl<B: Backend> Engine<B> {
    /// Offers a new channel for a message of `len` bytes.
    pub(super) fn offer_channel(
        &mut self,
        internal: Queue,
        dest: Rank,
        tag: Tag,
        len: usize,
    ) -> Result<Channel> {
        let (matching, transfers) = (&mut self.partitioned.matching, &self.partitioned.transfers);
        let channel = loop {
            let (channel, has_wrapped) =
                (Channel((matching.channels % CHANNELS) as u32), matching.channels >= CHANNELS);
            matching.channels += 1;
            if !(has_wrapped
                && transfers
                    .values()
                    .any(|it| matches!(&it.role, Role::Send(sender) if sender.channel == channel)))
            {
                break channel;
            }
        };
        let partner = (internal.index, dest);
        let offer = Box::new([Offer {
            nth: matching.made.entry((partner, tag)).or_default()[0],
            len,
            tag: tag.0,
            channel,
        }]);
        // SAFETY: the request keeps the offer.
        if let Some(send) = unsafe {
            self.start_send::<false>(internal, offer[..].into(), dest.into(), OFFERS, Mode::Standard)
        }? {
            self.set_owner(send, Owner::Dropped { _buffer: offer })?;
        }
        self.partitioned.matching.made.entry((partner, tag)).or_default()[0] += 1;
        Ok(channel)
    }

    /// A receive's offer, if that has come. If not, the receive goes on when it does.
    pub(super) fn take_offer(&mut self, internal: Queue, key: Key, token: Token) -> Result<Option<Offer>> {
        let offer = self.partitioned.matching.offers.remove(&key);
        if offer.is_none() {
            self.partitioned.matching.waiting.insert(key, token);
            self.listen(internal, key.0.1)?;
        }
        Ok(offer)
    }

    fn listen(&mut self, internal: Queue, source: Rank) -> Result<()> {
        if !self.partitioned.matching.listeners.contains_key(&(internal.index, source)) {
            let mut offer = Box::new(Offer::zeroed());
            // SAFETY: the request keeps the offer.
            let request = unsafe {
                self.irecv(internal, std::slice::from_mut(&mut *offer).into(), source.into(), OFFERS.into())
            }?;
            self.own_step(request, Step::Offer { internal, source, offer });
            self.partitioned.matching.listeners.insert((internal.index, source), request);
        }
        Ok(())
    }

    pub(super) fn on_offer(&mut self, internal: Queue, source: Rank, offer: Offer, result: Result<Status>) {
        let (partner, matching) = ((internal.index, source), &mut self.partitioned.matching);
        matching.listeners.remove(&partner);
        if result.as_ref().is_ok_and(|status| !status.is_cancelled()) {
            let key = (partner, Tag(offer.tag), offer.nth);
            matching.offers.insert(key, offer);
            if let Some(token) = matching.waiting.remove(&key) {
                let started = self.start_receiving(token);
                self.advance_partitioned(token, started);
            }
        }
        if self.partitioned.matching.waiting_for(partner).next().is_some()
            && let Err(error) = result.and_then(|_| self.listen(internal, source))
        {
            for (_, token) in Vec::from_iter(self.partitioned.matching.waiting_for(partner)) {
                self.advance_partitioned(token, Err(error.clone()));
            }
        }
    }

    pub(super) fn stop_awaiting_offer(&mut self, token: Token) {
        let matching = &mut self.partitioned.matching;
        let Some((&key, _)) = matching.waiting.iter().find(|&(_, &waiting)| waiting == token) else { return };
        matching.waiting.remove(&key);
        if let (None, Some(&listener)) = (matching.waiting_for(key.0).next(), matching.listeners.get(&key.0))
            && self.slots.requests.is_pending(listener)
        {
            // If this fails the receive finishes as usual, or with the fabric.
            let _ = self.backend.cancel_recv(listener.token());
        }
    }
}
