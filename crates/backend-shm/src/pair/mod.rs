//! Two fabrics in one job: shared memory to the neighbours, and any other backend to the rest.
//!
//! That backend, the *network*, does not know that it is paired. It is told of every peer, under the core's own numbers, and
//! is never asked to send to a neighbour. Its address and its keys go out unchanged, so a peer that has only the network can
//! talk to a pair.
//!
//! A send, and a receive that names its source, go to one half and cost the other nothing. Only [wildcards] need both.

mod backend;
mod one_sided;
mod pace;
mod sleep;
mod wildcards;

use std::hash::BuildHasher;

use pml_core::backend::{Backend, Clock, Events, Key, Outcome, Peer, Posted, Token};
use pml_core::bootstrap::Placement;
use pml_core::{Activity, CoreConfig, Result};
use rustc_hash::FxBuildHasher;
use slab::Slab;

use self::pace::Pace;
use self::sleep::Relay;
use self::wildcards::Wildcards;
use crate::Shm;

/// A [`Backend`] that reaches the job's ranks on this host through shared memory, and all other peers through another
/// backend.
pub struct Paired {
    /// First, so that it has stopped before the memory of our regions is freed.
    network: Box<dyn Backend>,
    near: Shm,
    /// Peers that have the same are our neighbours.
    neighbourhood: u64,
    /// By peer. It ends at the last neighbour.
    is_near: Vec<bool>,
    /// By token.
    places: Vec<Place>,
    wildcards: Wildcards,
    pace: Pace,
    relay: Relay,
    /// Each waits for its frames to leave, and then becomes the network's.
    disconnects: Vec<(Token, Vec<Peer>)>,
    /// Each region's names in the two halves.
    regions: Slab<(Key, Key)>,
    /// Those that the network is still closing. Their memory may be the near half's.
    closing: Vec<(Token, Key)>,
    /// The network's names for the regions of remote peers.
    remote_keys: Slab<Key>,
}

/// Where an unfinished operation is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Near,
    Network,
    /// A receive from any source, in the near half's matcher.
    Wildcard,
    /// A receive from a remote peer, held there behind wildcards.
    Held,
    /// A receive of a message that has been claimed from the network.
    Claimed,
}

impl Paired {
    /// Puts the halves together. `near` must have room for the ranks of this host.
    #[doc(hidden)]
    pub fn new(near: Shm, network: Box<dyn Backend>, core: &CoreConfig, placement: Placement) -> Self {
        let part = core.ranks_per_host().map(|most| placement.local_rank / most);
        Self {
            neighbourhood: FxBuildHasher.hash_one((placement.neighbourhood, part, near.description().wire)),
            pace: Pace::new(network.simulation().map_or(Clock::SYSTEM, |simulation| simulation.clock)),
            network,
            near,
            is_near: Vec::new(),
            places: Vec::new(),
            wildcards: Wildcards::default(),
            relay: Relay::default(),
            disconnects: Vec::new(),
            regions: Slab::new(),
            closing: Vec::new(),
            remote_keys: Slab::new(),
        }
    }

    #[inline(always)]
    fn is_near(&self, peer: Peer) -> bool {
        self.is_near.get(peer.index()) == Some(&true)
    }

    #[inline(always)]
    fn set_place(&mut self, token: Token, place: Place) {
        match self.places.get_mut(token.index()) {
            Some(known) => *known = place,
            None => self.add_place(token, place),
        }
    }

    #[cold]
    fn add_place(&mut self, token: Token, place: Place) {
        self.places.resize(token.index() + 1, place);
    }

    /// Follows an operation that has been given to the network.
    fn on_network(&mut self, token: Token, posted: Posted) -> Posted {
        self.pace.note_traffic();
        if posted == Posted::Pending {
            self.set_place(token, Place::Network);
            self.pace.pending += 1;
        }
        posted
    }

    /// Whether `poll_network` has more to do than a glance at the network would.
    #[inline]
    fn has_own_work(&self) -> bool {
        !(self.wildcards.is_idle() && self.disconnects.is_empty() && self.closing.is_empty())
    }

    #[inline(never)]
    fn poll_network(&mut self, mut events: Events<'_>) -> Result<Activity> {
        let (before, poll) = (events.finished(), self.pace.begin_poll());
        let mut is_busy = !self.disconnects.is_empty() && self.pass_on_disconnects(&mut events)?;
        is_busy |= self.network.progress(&mut events)? == Activity::Busy;
        for (_, region) in self.closing.extract_if(.., |&mut (token, _)| !events.is_pending(token)) {
            self.near.close_region(region);
        }
        // A fabric need not count as busy for a message that has found no receive.
        if !self.wildcards.is_idle() && (is_busy || poll.is_thorough) {
            is_busy |= self.pull_all()?;
        }
        self.pace.end_poll(poll, events.finished().wrapping_sub(before), is_busy);
        Ok(Activity::when(is_busy))
    }

    #[cold]
    fn pass_on_disconnects(&mut self, events: &mut Events<'_>) -> Result<bool> {
        let is_flushed =
            |&peer: &Peer| !self.is_near(peer) || self.near.links[self.near.links.of(peer)].queue.is_empty();
        let Some(index) = self.disconnects.iter().position(|(_, peers)| peers.iter().all(is_flushed)) else {
            return Ok(false);
        };
        let (token, peers) = self.disconnects.remove(index);
        // SAFETY: the token is that of our own caller's disconnect.
        if unsafe { self.network.disconnect(&peers, token)? } == Posted::Done {
            events.finish(token, Outcome::Done);
        }
        Ok(true)
    }
}

impl std::fmt::Debug for Paired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Paired({})", self.description().name)
    }
}
