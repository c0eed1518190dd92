//! The engine: all of an instance's state, behind `&mut self`.

mod collectives;
mod communicators;
mod failure;
mod finalize;
mod flow_control;
mod inspect;
mod meeting;
mod notices;
mod one_sided;
mod partitioned;
mod point_to_point;
mod progress;
mod recovery;
mod requests;
mod wire_up;

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

pub use self::collectives::Collective;
use self::collectives::Collectives;
pub(crate) use self::collectives::EMBEDDERS_TAGS;
pub use self::communicators::Queue;
pub use self::communicators::address::Address;
use self::communicators::address::Identity;
use self::communicators::context_ids::Contexts;
pub use self::communicators::peers::Reach;
use self::communicators::{Queues, peers::Peers};
use self::failure::{Failures, liveness::LivenessSocket};
use self::flow_control::FlowControl;
use self::one_sided::{active::Active, pipeline::Pipelines, regions::Regions, remotes::Remotes};
pub use self::one_sided::{regions::Region, remotes::Remote};
pub use self::point_to_point::{Message, pool::Pool};
use self::point_to_point::{buffered::Pools, persistent::PersistentOp, self_cancel::SelfSends};
pub use self::progress::HookId;
pub(crate) use self::progress::{Awaited, Backoff, Driver, Hooks, Sleep};
use self::progress::{RawHook, WaitPolicy, Watched};
pub(crate) use self::recovery::Verdict;
pub use self::requests::Completion;
use self::requests::Extra;
use crate::backend::{Backend, Clock, Description, Simulation};
pub use crate::slots::Request;
use crate::slots::Slots;
use crate::{CoreConfig, Error, Limits, Report, Result};

/// MPI's point-to-point semantics on one fabric.
///
/// An engine has no locks and no globals, so a process can run several. To drive one:
///
/// 1. exchange [`address`](Self::address)es and [`add_peers`](Self::add_peers);
/// 2. [`open_queue`](Self::open_queue) for each communicator;
/// 3. start operations, and finish them with [`wait`](Self::wait), [`test`](Self::test) or
///    [`completion`](Self::completion). Messages move only inside the engine's calls;
/// 4. [`finalize`](Self::finalize).
#[doc(alias = "progress engine")]
pub struct Engine<B: Backend> {
    backend: B,
    limits: Limits,
    slots: Slots,
    /// By slot.
    extras: Vec<Extra>,
    /// By slot, for those that are persistent.
    persistent: Vec<PersistentOp>,
    watched: Watched,
    queues: Queues,
    pub(crate) contexts: Contexts,
    collectives: Collectives,
    partitioned: partitioned::Partitioned,
    recovery: recovery::Recovery,
    peers: Peers,
    /// The job that it was wired up in, if that has a directory.
    launcher: Option<wire_up::Launcher>,
    pools: Pools,
    self_sends: SelfSends,
    flow_control: FlowControl,
    #[expect(clippy::vec_box, reason = "each is lent to the fabric in turn")]
    spare_notices: Vec<Box<notices::Notice>>,
    failures: Failures,
    identity: Identity,
    host: Vec<u8>,
    active: Active<B>,
    regions: Regions,
    remotes: Remotes,
    pipelines: Pipelines,
    /// Finished requests that asked for the completion queue, and their words.
    completions: VecDeque<(Request, u64)>,
    pub(crate) hooks: Hooks<RawHook<B>>,
    /// Messages discarded where no caller could be told. `finalize` reports them.
    pub(crate) discarded: Report,
    /// How many have been discarded in all, and how many waits have stalled.
    discards: u64,
    stalls: u64,
    pub(crate) policy: WaitPolicy,
    /// Whether its instance is to have one. An engine by itself never does.
    pub(crate) has_progress_thread: bool,
    /// Why the backend has been closed, once it has.
    ended: Option<Error>,
}

impl<B: Backend> Engine<B> {
    /// An engine on `backend`, with no peers yet.
    pub fn new(backend: B, config: &CoreConfig) -> Self {
        Self::named(backend, config, RandomState::new().hash_one(std::process::id()))
    }

    fn named(backend: B, config: &CoreConfig, name: u64) -> Self {
        let limits = backend.limits().for_engine(config.allowance());
        let (max_active, simulation) = (limits.max_active, backend.simulation());
        let (clock, mut identity) = match simulation {
            Some(Simulation { clock, name, .. }) => (clock, Identity::simulated(config.allowance(), name)),
            None => (Clock::SYSTEM, Identity::new(config.allowance(), name)),
        };
        let liveness = simulation.is_none().then(|| LivenessSocket::bind(identity.name)).flatten();

        identity.liveness_namespace = liveness.as_ref().map_or(0, |liveness| liveness.namespace);
        Self {
            backend,
            limits,
            slots: Slots::new(config, max_active),
            extras: Vec::new(),
            persistent: Vec::new(),
            watched: Watched::default(),
            identity,
            host: rustix::system::uname().nodename().to_bytes().to_vec(),
            self_sends: SelfSends::default(),
            flow_control: FlowControl::default(),
            spare_notices: Vec::new(),
            failures: Failures::new(liveness),
            active: Active::new(config, max_active),
            regions: Regions::default(),
            remotes: Remotes::default(),
            pipelines: Pipelines::default(),
            queues: Queues::default(),
            contexts: Contexts::new(config),
            collectives: Collectives::new(config.thresholds()),
            partitioned: Default::default(),
            recovery: Default::default(),
            peers: Peers::default(),
            launcher: None,
            pools: Pools::default(),
            completions: VecDeque::new(),
            hooks: Hooks::NONE,
            discarded: Report::default(),
            discards: 0,
            stalls: 0,
            policy: WaitPolicy::new(config, clock),
            has_progress_thread: config.progress_thread,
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
        self.policy.set_crowded(crowded);
    }

    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        match &self.ended {
            None => Ok(()),
            Some(reason) => Err(*crate::error::boxed(|| reason.clone())),
        }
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
