//! One rank's instance of the messaging layer.

pub(super) mod handle;
mod hooks;
mod raw_tier;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::backend::{Backend, Description};
use crate::bootstrap::Job;
use crate::engine::{Awaited, Driver, Hooks};
use crate::raw::Engine;
use crate::safe::instance::handle::{Handle, Instance};
use crate::safe::progress::background::ProgressThread;
use crate::safe::progress::sleepers::Sleepers;
use crate::safe::{Comm, Failed, Sharing, Unshared};
use crate::{Activity, Context, CoreConfig, Dump, Limits, Peer, Report, Result};

/// One rank's instance: an engine, and the world of ranks that it was started with.
///
/// End it with [`finalize`](Self::finalize). Dropping it instead, as an early return or a panic
/// does, abandons what is on its way once its last handle is gone. Its peers take that for its death,
/// and the launcher for a failure.
#[must_use = "an instance must be finalized"]
pub struct Pml<B: Backend, S: Sharing = Unshared> {
    pub(super) world: Comm<B, S>,
    abort: Option<fn(i32) -> !>,
    progress_thread: Option<ProgressThread>,
}

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Connects the ranks of `job` over `backend`. Every rank must call it.
    pub fn start(backend: B, mut job: Job, config: &CoreConfig) -> Result<Self> {
        let first = job.share(config.terms().as_bytes())?.first;
        let opened = config.check_terms(job.rank(), &first).map(|()| backend);
        Self::on(Engine::wire_up(opened, &mut job, config)??, job)
    }

    /// The rest of [`start`](Self::start), for an engine that has been wired up in `job`.
    #[doc(hidden)]
    pub fn on(engine: Engine<B>, job: Job) -> Result<Self> {
        let peers: Arc<[Peer]> = (0..job.size()).map(Peer).collect();
        let (rank, abort) = (job.rank(), job.bootstrap.abort_function());
        let (clock, longest_sleep, has_thread) =
            (engine.policy.clock, engine.policy.longest_sleep, engine.has_progress_thread);
        let handle = Handle::new(Instance {
            engine,
            job,
            hooks: Hooks::NONE,
            sleepers: Sleepers::new(clock, longest_sleep),
        });
        let world = Comm::open(handle, Context::WORLD, rank, peers)?;
        // SAFETY: dropping the `Pml` ends it first.
        let progress_thread =
            has_thread.then(|| unsafe { ProgressThread::start(&world.handle) }).transpose()?;
        Ok(Self { world, abort, progress_thread })
    }

    /// For a use of the instance that no other thread may come between.
    pub(super) fn end_progress_thread(&self, because: &str) {
        if self.progress_thread.as_ref().is_some_and(ProgressThread::end) {
            tracing::warn!("the progress thread has ended, because {because}");
        }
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
    /// instance's calls, so a long computation should call this now and then, or have a progress thread.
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
    /// can still be waited for; other handles give [`Error::Finalized`](crate::Error::Finalized).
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
        self.progress_thread.as_ref().map(ProgressThread::end);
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
