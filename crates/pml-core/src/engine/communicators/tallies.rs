//! Tallies: the notices that the members of a closed communicator send each other, to learn when it is empty.
//!
//! A member that closes early sends one for each communicator, long before the others look for it.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use crate::backend::{Backend, MatchBits, Pattern};
use crate::engine::notices::{Notice, Subject};
use crate::engine::{Engine, Queue};
use crate::{Dest, Rank, Result, Tag};

/// The tallies that have come, by [`key`]. A member sends its next only once this one has had an answer.
pub(super) type Tallies = HashMap<u64, i64>;

/// A tally's context and sender, and whether it goes up the tree. So a subtotal of the context's next communicator,
/// whose ranks may be others, is not taken for this one's total.
fn key(sender: MatchBits, receiver: Rank) -> u64 {
    sender.with_tag(Tag((receiver < sender.source()).into())).get()
}

impl<B: Backend> Engine<B> {
    /// Fails once a member has died.
    pub(super) fn send_tally(&mut self, queue: Queue, rank: Rank, tally: i64) -> Result<()> {
        let route = self.queue(queue)?.route(Dest::Rank(rank), Tag(0))?.expect("a rank has a route");
        self.check_destination(queue.index, route)?;
        self.send_notice(route.peer, Subject::Tally, [key(route.bits, rank), tally as u64])
    }

    /// A member's tally, if it has come. Fails once a member has died.
    pub(super) fn take_tally(&mut self, queue: Queue, rank: Rank) -> Result<Option<i64>> {
        if self.receive_notices(Subject::Tally) {
            self.poll();
        }
        let state = self.queue(queue)?;
        let (pattern, ours) =
            (Pattern { bits: state.incoming.with_source(rank), ignore: 0 }, state.outgoing.source());
        self.check_source(queue.index, pattern)?;
        let tally = self.queues.tallies.remove(&key(pattern.bits, ours));
        if tally.is_none() {
            self.note_miss(queue.index, pattern);
        }
        Ok(tally)
    }

    pub(in crate::engine) fn on_tally(&mut self, [key, tally]: Notice) {
        self.queues.tallies.insert(key, tally as i64);
    }
}
