//! Tallies: the numbers that the members of a closed communicator send each other, to learn when it is empty.
//!
//! A member that closes early sends a tally for each communicator, long before the others look for it. Left
//! among the unexpected messages, those would lengthen every wildcard's search on a fabric that keeps a list, as
//! UCX does. So they all have the same match bits, and whoever looks for one takes in all that have come.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::backend::{Backend, MatchBits, Pattern};
use crate::bits::{MAX_RANK, MAX_TAG};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Queue};
use crate::slots::{Account, NO_QUEUE};
use crate::{Context, Mode, Rank, Result, Tag};

/// The tallies that have come, in order, by their queue's context and their sender's rank in it.
pub(super) type Tallies = HashMap<u64, VecDeque<i64>>;

fn tally_bits() -> MatchBits {
    MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(MAX_TAG - 2))
}

impl<B: Backend> Engine<B> {
    /// Fails once a member has died.
    pub(crate) fn send_tally(&mut self, queue: Queue, rank: Rank, tally: i64) -> Result<()> {
        self.alive()?;
        let state = self.queue(queue)?;
        let (peer, message) = (state.peer(rank)?, vec![state.outgoing.get(), tally as u64]);
        let route = Route { peer, bits: tally_bits(), account: Account::new(peer, true) };
        self.check_destination(queue.index, route)?;
        let data = message[..].into();
        // SAFETY: the request keeps the message.
        unsafe {
            self.send_internal(route, data, Mode::Standard, Owner::FreedWithData { _data: Box::new(message) })
        }
        .map(drop)
    }

    /// The next tally from a member, if it has come. Fails if a death means that it may never.
    pub(crate) fn take_tally(&mut self, queue: Queue, rank: Rank) -> Result<Option<i64>> {
        self.receive_tallies()?;
        let bits = self.queue(queue)?.incoming.with_source(rank);
        let pattern = Pattern { bits, ignore: 0 };
        self.check_source(queue.index, pattern)?;
        let Entry::Occupied(mut waiting) = self.queues.tallies.entry(bits.get()) else {
            self.note_miss(queue.index, pattern);
            return Ok(None);
        };
        Ok(if waiting.get().len() == 1 {
            waiting.remove().pop_front()
        } else {
            waiting.get_mut().pop_front()
        })
    }

    fn receive_tallies(&mut self) -> Result<()> {
        self.alive()?;
        while let Some(claimed) = self.backend.claim(Pattern { bits: tally_bits(), ignore: 0 })? {
            let (message, _) = self.make_message(NO_QUEUE, NO_QUEUE, claimed);
            let mut words = [0_u64; 2];
            // SAFETY: the receive has finished when this returns.
            unsafe { self.mrecv(message, (&mut words[..]).into())? };
            self.queues.tallies.entry(words[0]).or_default().push_back(words[1] as i64);
        }
        Ok(())
    }
}
