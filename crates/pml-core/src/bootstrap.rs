//! How the ranks of a job find each other.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::fmt;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Error, Rank, Result};

/// A launcher's key-value store.
pub trait Bootstrap: Send + 'static {
    /// This process's rank in the job.
    fn rank(&self) -> Rank;

    /// How many ranks the job has.
    fn size(&self) -> u32;

    /// The name of this machine. Ranks with the same name share memory and cores.
    fn host(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    /// Publishes `value` under this rank and `key`, which is a few letters and digits. Others can
    /// read it after the next fence.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Reads what `rank` published under `key`.
    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>>;

    /// Reads what every rank published under `key`, in rank order.
    fn get_all(&mut self, key: &str) -> Result<Vec<Vec<u8>>> {
        (0..self.size()).map(|rank| self.get(Rank(rank), key)).collect()
    }

    /// Whether the job goes on when a rank dies. Fences must then leave out the dead.
    fn keeps_going(&self) -> bool {
        false
    }

    /// Returns once every rank has called it, and calls `progress` every 10 ms or more
    /// often until then: a peer may need our fabric to move before it can get here.
    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()>;

    /// Says that this rank is ending in good order.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the whole job with exit code `code`.
    fn abort(&mut self, code: i32) -> !;

    /// The same, for a caller that cannot wait for whoever has the bootstrap.
    #[doc(hidden)]
    fn abort_function(&self) -> Option<fn(i32) -> !> {
        None
    }
}

/// What a fabric needs to know of a job before it is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// How many ranks the job has.
    pub size: u32,
    /// This rank's position among those on its host.
    pub local_rank: u32,
    /// Whether the job goes on when a rank dies.
    pub keeps_going: bool,
}

impl Placement {
    /// The first rank on its host, in a job of `size`.
    pub fn first_of(size: u32) -> Self {
        Self { size, local_rank: 0, keeps_going: false }
    }
}

/// A job whose ranks know where the others run.
pub struct Job {
    pub(crate) bootstrap: Box<dyn Bootstrap>,
    exchanges: u32,
    local_rank: u32,
    local_size: u32,
    cores: u32,
}

impl Job {
    /// Meets the other ranks. Every rank must call it.
    pub fn join(bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        let host = bootstrap.host();
        let mut job = Self { bootstrap, exchanges: 0, local_rank: 0, local_size: 0, cores: 0 };

        // A bound rank sees one core, so only the union over a host tells whether it is crowded.
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores: Vec<String> =
            (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).map(|core| core.to_string()).collect();
        let places = job.exchange(format!("{}@{host}", cores.join(",")).as_bytes())?;

        let mut cores = BTreeSet::new();
        for (rank, place) in (0..).map(Rank).zip(&places) {
            let place = String::from_utf8_lossy(place);
            let (theirs, their_host) = place
                .split_once('@')
                .ok_or_else(|| Error::Bootstrap(format!("rank {rank} published no host")))?;
            if their_host == host {
                cores.extend(theirs.split(',').map(str::to_owned));
                job.local_rank += u32::from(rank < job.rank());
                job.local_size += 1;
            }
        }
        job.cores = cores.len() as u32;
        Ok(job)
    }

    /// Gives `value` to every rank, and returns every rank's, in rank order.
    pub fn exchange(&mut self, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = format!("x{}", self.exchanges);
        self.exchanges += 1;
        self.bootstrap.put(&key, value)?;
        self.bootstrap.fence(&mut || ())?;
        self.bootstrap.get_all(&key)
    }

    /// Ends a job that no instance took over. Every rank must call it.
    pub fn finish(mut self) -> Result<()> {
        self.bootstrap.fence(&mut || ())?;
        self.bootstrap.finish()
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.bootstrap.rank()
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.bootstrap.size()
    }

    /// The name of this rank's host.
    pub fn host(&self) -> String {
        self.bootstrap.host()
    }

    /// Where this rank is in the job.
    pub fn placement(&self) -> Placement {
        Placement {
            size: self.size(),
            local_rank: self.local_rank,
            keeps_going: self.bootstrap.keeps_going(),
        }
    }

    /// How many ranks run on this host.
    pub fn local_size(&self) -> u32 {
        self.local_size
    }

    pub(crate) fn is_crowded(&self, threads_each: u32) -> bool {
        self.local_size * threads_each > self.cores
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank(), self.size())
    }
}
