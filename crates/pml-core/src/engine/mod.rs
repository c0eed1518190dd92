//! The engine: all of an instance's state, behind `&mut self`.

mod active;
mod awaited;
mod blocking;
mod buffered;
mod deaths;
mod ending;
mod finalize;
mod follow_up;
mod inspect;
mod ledger;
mod peers;
mod persistent;
mod probe;
mod progress;
mod queues;
mod recv;
mod regions;
mod requests;
mod self_sends;
mod send;
mod sets;
mod throttle;
mod transfers;
mod wait;

use std::collections::VecDeque;
use std::fmt;

pub(crate) use awaited::Awaited;
pub use probe::Message;
pub use progress::Completion;
pub use queues::Queue;
pub use regions::Region;
pub use requests::Request;
pub(crate) use requests::Requests;
pub use send::Mode;
pub use transfers::Remote;

use crate::address::Identity;
use crate::backend::{Backend, Description};
use crate::idle::Pace;
use crate::presence::Presence;
use crate::{Activity, CoreConfig, Error, Limits, Report, Result};

type Hook<B> = Box<dyn FnMut(&mut Engine<B>) -> Activity + Send>;

/// MPI's point-to-point semantics on one fabric.
///
/// An engine has no locks and no globals, so a process can run several. To drive one:
///
/// 1. exchange [`address`](Self::address)es and [`add_peers`](Self::add_peers);
/// 2. [`open_queue`](Self::open_queue) for each communicator;
/// 3. start operations, and finish them with [`wait`](Self::wait), [`test`](Self::test) or
///    [`completion`](Self::completion). Messages move only inside the engine's calls;
/// 4. [`finalize`](Self::finalize).
pub struct Engine<B: Backend> {
    backend: B,
    limits: Limits,
    requests: Requests,
    queues: queues::Queues,
    peers: peers::Peers,
    pool: buffered::Pool,
    self_sends: self_sends::SelfSends,
    throttle: throttle::Throttle,
    deaths: deaths::Deaths,
    identity: Identity,
    host: Vec<u8>,
    active: active::Active<B>,
    regions: regions::Regions,
    remotes: transfers::Remotes,
    /// Finished requests that asked for the completion queue, and their words.
    completions: VecDeque<(Request, u64)>,
    hook: Option<Hook<B>>,
    /// Messages discarded where no caller could be told. `finalize` reports them.
    pub(crate) discarded: Report,
    /// How many have been discarded in all, and how many waits have stalled.
    discards: u64,
    stalls: u64,
    pub(crate) pace: Pace,
    /// Why the backend has been closed, once it has.
    ended: Option<Error>,
}

impl<B: Backend> Engine<B> {
    /// An engine on `backend`, with no peers yet.
    pub fn new(backend: B, config: &CoreConfig) -> Self {
        let limits = backend.limits().for_engine(config.allowance());
        let (max_active, mut identity) = (limits.max_active, Identity::new(config.allowance()));
        let presence = Presence::announce(identity.name);
        identity.present_in = presence.as_ref().map_or(0, |presence| presence.namespace);
        Self {
            backend,
            limits,
            requests: Requests::new(config, max_active),
            identity,
            host: rustix::system::uname().nodename().to_bytes().to_vec(),
            self_sends: self_sends::SelfSends::default(),
            throttle: throttle::Throttle::default(),
            deaths: deaths::Deaths::new(presence),
            active: active::Active::new(config, max_active),
            regions: regions::Regions::default(),
            remotes: transfers::Remotes::default(),
            queues: queues::Queues::default(),
            peers: peers::Peers::default(),
            pool: buffered::Pool::default(),
            completions: VecDeque::new(),
            hook: None,
            discarded: Report::default(),
            discards: 0,
            stalls: 0,
            pace: Pace::new(config),
            ended: None,
        }
    }

    /// What the fabric says of itself.
    pub fn description(&self) -> Description {
        self.backend.description()
    }

    /// The largest values that this engine accepts.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Says whether this host has more busy threads than cores. If so, waits yield at once.
    pub fn set_crowded(&mut self, crowded: bool) {
        self.pace.set_crowded(crowded);
    }

    #[inline]
    pub(crate) fn alive(&self) -> Result<()> {
        self.ended.as_ref().map_or(Ok(()), |reason| Err(*crate::error::boxed(|| reason.clone())))
    }
}

impl<B: Backend> Drop for Engine<B> {
    fn drop(&mut self) {
        // Before the buffers that the requests keep are dropped.
        self.end(Error::Finalized);
    }
}

impl<B: Backend> fmt::Debug for Engine<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({})", self.description().name)
    }
}
