//! The messaging layer's backend on one host's shared memory. `docs/shm.md` describes its protocols.
//!
//! Each process reads [rings](shmem) that its neighbours write, and does its own [matching] inside its own calls. A
//! frame is matched where it lies, and its data is copied once: into its receive, or into the unexpected queue. A full
//! ring is the only back-pressure, and every call that makes progress empties the rings, so none stays full.
//!
//! [`Paired`] puts it beside a network's backend.

mod backend;
mod config;
mod link;
mod one_sided;
mod operations;
mod pair;
mod progress;
mod recv;
mod rendezvous;
mod send;
mod unexpected;
mod wire;

use std::time::Duration;

use matching::{Posted, Unexpected};
use pml_core::backend::{Envelope, Token};
use pml_core::{Error, Result};
use shmem::{PollSet, Segment};

pub use self::config::ShmConfig;
use self::link::Links;
use self::one_sided::Memory;
use self::operations::Operations;
pub use self::pair::Paired;
use self::progress::{Deferred, Source};
use self::recv::Receive;
use self::unexpected::{Copies, Message};

/// A [`Backend`](pml_core::backend::Backend) among the processes of one host.
pub struct Shm {
    /// A receive's node has its token's number.
    posted: Posted<(), Receive>,
    /// A claimed message keeps its node.
    unexpected: Unexpected<(), Message>,
    copies: Copies,
    /// A receive that has finished, and has yet to be reported. Any later ones are deferred work.
    received: Option<(Token, Envelope)>,
    operations: Operations,
    deferred: Deferred,
    rings: PollSet<Source>,
    links: Links,
    memory: Memory,
    config: ShmConfig,
    counters: Counters,
    armed_since: Duration,
}

#[derive(Default)]
struct Counters {
    /// Messages that we have read from their senders' memory.
    single_copies: u64,
    /// Offers that we have made to senders, and those of receivers that we have accepted.
    offers_made: u64,
    offers_accepted: u64,
}

// SAFETY: the pointers inside are to shared memory that it owns, and to memory that the callers of its unsafe methods
// have lent it. Neither belongs to a thread.
unsafe impl Send for Shm {}

impl Shm {
    /// Creates this process's segment, with room for a job of `ranks`.
    pub fn open(config: &ShmConfig, ranks: usize) -> Result<Self> {
        let neighbours = (ranks + config.spare_peers).max(1);
        let segment = Segment::create(neighbours)
            .map_err(|error| Error::Unavailable(format!("cannot create shared memory: {error}")))?;
        if config.direct_copies {
            shmem::allow_single_copies();
        }
        Ok(Self {
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            copies: Copies::default(),
            received: None,
            operations: Operations::default(),
            deferred: Deferred::default(),
            links: Links::new(segment.address(), neighbours),
            memory: Memory::new(segment.address().nonce()),
            config: ShmConfig { eager_limit: config.eager_limit.min(segment.largest_chunk()), ..*config },
            rings: PollSet::new(segment),
            counters: Counters::default(),
            armed_since: Duration::ZERO,
        })
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.rings.close();
    }
}
