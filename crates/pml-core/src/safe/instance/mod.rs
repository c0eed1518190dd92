//! One rank's instance of the messaging layer.

pub(super) mod handle;
mod hooks;
mod raw_tier;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use crate::backend::{Backend, Description};
use crate::bootstrap::Job;
use crate::engine::{Awaited, Driver, Hooks};
use crate::raw::{Address, Engine};
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::progress::sleepers::Sleepers;
use crate::safe::{Comm, Failed, Sharing, Unshared};
use crate::{Activity, Context, CoreConfig, Dump, Error, Limits, Report, Result};

/// One rank's instance: an engine, and the world of ranks that it was started with.
///
/// End it with [`finalize`](Self::finalize). Dropping it instead, as an early return or a panic
/// does, abandons what is on its way once its last handle is gone. Its peers take that for its death,
/// and the launcher for a failure.
#[must_use = "an instance must be finalized"]
pub struct Pml<B: Backend, S: Sharing = Unshared> {
    pub(super) world: Comm<B, S>,
    abort: Option<fn(i32) -> !>,
}

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Connects the ranks of `job` over `backend`. Every rank must call it.
    pub fn start(backend: B, mut job: Job, config: &CoreConfig) -> Result<Self> {
        let is_on_one_host = backend.simulation().is_some() || job.local_size() == job.size();
        let is_crowded = match backend.simulation() {
            Some(simulation) => simulation.is_crowded,
            None => job.is_crowded(1 + u32::from(backend.description().spins_a_thread)),
        };
        let mut engine = Engine::new(backend, &config.clone().with_senders(job.size()));
        if job.placement().keeps_going {
            engine.expect_deaths();
        }
        engine.set_crowded(is_crowded);
        if is_crowded && is_on_one_host {
            engine.plan_for_crowding();
        }
        // The wire-up, or modex.
        let thresholds = rustc_hash::FxBuildHasher.hash_one(config.thresholds()).to_ne_bytes();
        let address = |(rank, bytes): (usize, Vec<u8>)| match bytes.strip_suffix(&thresholds) {
            Some(address) => Ok(Address::from_bytes(address.to_vec())),
            None => Err(Error::Disagreement(format!(
                "rank {rank} has other thresholds for collectives in [core] than this one"
            ))),
        };
        let published = job.exchange(&[engine.address().as_bytes(), &thresholds].concat())?;
        let addresses = published.into_iter().enumerate().map(address).collect::<Result<Vec<Address>>>()?;
        let peers: Arc<[_]> = engine.add_peers(&addresses)?.into();
        // Nobody may send to a rank that does not know it yet.
        job.bootstrap.fence(&mut || drop(engine.progress()))?;

        let (rank, abort) = (job.rank(), job.bootstrap.abort_function());
        let (clock, longest_sleep) = (engine.policy.clock, engine.policy.longest_sleep);
        let handle = Handle::new(Instance {
            engine,
            job,
            hooks: Hooks::NONE,
            sleepers: Sleepers::new(clock, longest_sleep),
        });
        Ok(Self { world: Comm::open(handle, Context::WORLD, rank, peers)?, abort })
    }

    /// The communicator of all the job's ranks.
    #[doc(alias = "MPI_COMM_WORLD")]
    pub fn world(&self) -> Comm<B, S> {
        self.world.clone()
    }

    /// What the fabric says of itself.
    pub fn description(&self) -> Description {
        self.world.handle.engine(|engine| engine.description())
    }

    /// The largest values that this instance accepts.
    pub fn limits(&self) -> Limits {
        self.world.handle.engine(|engine| engine.limits())
    }

    /// Moves messages and runs the hook, without blocking. Messages move only inside the
    /// instance's calls, so a long computation should call this now and then.
    pub fn progress(&self) -> Result<Activity> {
        let (activity, _) = self.world.handle.driver().step(|_| Some(()));
        let policy = self.world.handle.engine(|engine| engine.alive().map(|()| engine.policy))?;
        if activity == Activity::Idle {
            policy.yield_if_crowded();
        }
        Ok(activity)
    }

    /// The clock that its waits run on.
    #[doc(hidden)]
    pub fn clock(&self) -> crate::backend::Clock {
        self.world.handle.engine(|engine| engine.policy.clock)
    }

    /// Counts since the start, and levels now, by name. `docs/embedding.md` lists them.
    pub fn counters(&self) -> BTreeMap<&'static str, u64> {
        self.world.handle.engine(Engine::counters)
    }

    /// What waits on each communicator: receives, sends and unexpected messages. It consumes nothing.
    pub fn dump(&self) -> Dump {
        self.world.handle.engine(Engine::dump)
    }

    /// Gives buffered sends `buffer` to copy into. A message takes exactly its length.
    #[doc(alias = "MPI_Buffer_attach")]
    pub fn attach(&self, buffer: Vec<u8>) -> Result<(), Failed<Vec<u8>>> {
        let attached = self.world.handle.engine(|engine| engine.attach_owned(buffer));
        attached.map_err(|(error, buffer)| Failed { error, buffer })
    }

    /// Lets buffered sends allocate what they need.
    #[doc(alias = "MPI_BUFFER_AUTOMATIC")]
    pub fn attach_growing(&self) -> Result<()> {
        self.world.handle.engine(Engine::attach_growing)
    }

    /// Waits until every buffered message has left, and returns the buffer if one was attached. If the
    /// instance has ended under a message that its receiver may yet read, the buffer has been leaked.
    #[doc(alias = "MPI_Buffer_detach")]
    pub fn detach(&self) -> Option<Vec<u8>> {
        let handle = &self.world.handle;
        loop {
            handle.driver().block_until(Awaited::Detach);
            // Another thread may have sent meanwhile.
            if let Some(buffer) = handle.engine(Engine::try_detach_owned) {
                return buffer;
            }
        }
    }

    /// Ends the instance, together with every other rank. Whatever was sent is delivered to the
    /// receives that are still posted, and the rest is reported. Requests that outlive the instance
    /// can still be waited for; other handles give [`Error::Finalized`].
    ///
    /// Puts, gets and active messages all finish first. The hook does not run meanwhile.
    /// If other ranks rely on it, pass a barrier first.
    #[doc(alias = "MPI_Finalize")]
    pub fn finalize(self) -> Result<Report> {
        self.world.handle.enter(|Instance { engine, job, .. }| {
            let report = engine.finalize(|progress| job.bootstrap.fence(progress))?;
            job.bootstrap.finish().map(|()| report)
        })
    }

    /// Ends every rank of the job at once, with exit code `code`. Under a launcher, or none, it runs no exit
    /// handler, and may be called whatever other threads are doing, and from a handler.
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: i32) -> ! {
        self.abort.inspect(|abort| abort(code));
        self.world.handle.enter(|instance| instance.job.bootstrap.abort(code))
    }
}

impl<B: Backend, S: Sharing> Drop for Pml<B, S> {
    fn drop(&mut self) {
        // Their handles would keep the instance alive for ever.
        self.world
            .handle
            .enter_or_defer(|instance| (instance.hooks.remove_all(), instance.engine.take_handlers()));
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Pml<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pml").field(&self.world).finish()
    }
}
