//! A job, and how its ranks find their neighbours.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::placement::{digest, memory_domain};
use super::{Bootstrap, Directory, Placement};
use crate::{Error, Rank, Result};

/// A job whose ranks know where the others run.
pub struct Job {
    pub(crate) bootstrap: Box<dyn Bootstrap>,
    pub(super) directory: Option<Box<dyn Directory>>,
    exchanges: u32,
    /// Random, and the same on every rank.
    pub(crate) name: u64,
    /// The ranks that have our host's name, with this one.
    pub(crate) local: Vec<Rank>,
    /// By rank, a number for its host. Every rank has the same list.
    hosts: Arc<[u32]>,
    neighbourhood: u64,
    cores: u32,
}

/// What a rank says of itself as it joins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Place {
    /// Rank 0's becomes the job's.
    name: u64,
    /// A digest of the host's name.
    host: u64,
    memory_domain: u64,
    cores: [u8; CpuSet::MAX_CPU / 8],
}

/// What rank 0 has shared, and what each rank on this host has.
#[doc(hidden)]
#[derive(Debug)]
pub struct Notes {
    pub first: Vec<u8>,
    pub local: Vec<Vec<u8>>,
}

impl Place {
    fn ours(host: &str) -> Self {
        let (allowed, mut cores) = (sched_getaffinity(None).unwrap_or_default(), [0; CpuSet::MAX_CPU / 8]);
        (0..CpuSet::MAX_CPU).for_each(|core| cores[core / 8] |= u8::from(allowed.is_set(core)) << (core % 8));
        let name = RandomState::new().hash_one(std::process::id());
        Self { name, host: digest(host), memory_domain: memory_domain(), cores }
    }

    /// Parts it from the note that follows.
    fn parse(mut record: Vec<u8>) -> Result<(Self, Vec<u8>)> {
        let place = record.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned);
        let place = place.ok_or_else(|| Error::Bootstrap("a rank has published no host".into()))?;
        Ok((place, record.split_off(size_of::<Self>())))
    }
}

/// Numbers the distinct `values`, in the order in which they first come.
fn numbered<T: Eq + Hash>(values: impl Iterator<Item = T>) -> Arc<[u32]> {
    let mut numbers = FxHashMap::default();
    let number = |value| {
        let next = numbers.len() as u32;
        *numbers.entry(value).or_insert(next)
    };
    values.map(number).collect()
}

impl Job {
    /// Meets the other ranks. Every rank must call it.
    pub fn join(bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        Self::join_sharing(bootstrap, &[]).map(|(job, _)| job)
    }

    /// [`join`](Self::join) and [`share`](Self::share), in one fence.
    #[doc(hidden)]
    pub fn join_sharing(bootstrap: Box<dyn Bootstrap>, note: &[u8]) -> Result<(Self, Notes)> {
        let (ours, mut directory) = (Place::ours(&bootstrap.host()), bootstrap.directory());
        let one_node = vec![0; bootstrap.size() as usize];
        let mut nodes = directory.as_mut().map_or(Ok(one_node), |directory| directory.nodes())?;
        let (local, hosts, exchanges) = (Vec::new(), Arc::default(), 0);
        let mut job =
            Self { bootstrap, directory, exchanges, name: 0, local, hosts, neighbourhood: 0, cores: 0 };
        let key = job.put(&[bytemuck::bytes_of(&ours), note].concat())?;
        job.bootstrap.fence(&mut || ())?;
        let (origin, first) = Place::parse(job.bootstrap.get(Rank(0), &key)?)?;

        // A list of hosts may name one twice. If its second node is its first, every rank sees that, and sets the list aside.
        if let Some(rank) = nodes.iter().position(|&node| node != nodes[0]) {
            let (second, _) = Place::parse(job.bootstrap.get(Rank(rank as u32), &key)?)?;
            if (second.host, second.memory_domain) == (origin.host, origin.memory_domain) {
                nodes.fill(0);
            }
        }
        let our_node = nodes[job.rank().index()];
        job.local = (0..job.size()).map(Rank).filter(|rank| nodes[rank.index()] == our_node).collect();

        // The launcher's node may hold several hosts, such as containers. Only its own ranks find that out.
        let local = job.get_local(&key)?;
        let mut on_node = local.into_iter().map(Place::parse).collect::<Result<Vec<_>>>()?;
        job.hosts = match on_node.len() == nodes.len() {
            true => numbered(on_node.iter().map(|(place, _)| (place.host, place.memory_domain))),
            false => numbered(nodes.into_iter()),
        };
        let mut places = on_node.iter();
        job.local.retain(|_| places.next().is_some_and(|(place, _)| place.host == ours.host));
        on_node.retain(|(place, _)| place.host == ours.host);

        // A bound rank sees one core, so only the union over a host tells whether it is crowded.
        let union = |byte: usize| on_node.iter().fold(0, |all, (place, _)| all | place.cores[byte]);
        job.cores = (0..ours.cores.len()).map(union).map(u8::count_ones).sum();
        // It holds the node, so that a rank which is connected only on first use is never a neighbour.
        job.neighbourhood = digest((origin.name, our_node, ours.host, ours.memory_domain));
        job.name = origin.name;
        Ok((job, Notes { first, local: on_node.into_iter().map(|(_, note)| note).collect() }))
    }

    /// Gives `value` to every rank, and returns every rank's, in rank order.
    pub fn exchange(&mut self, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.exchange_while(value, &mut || ())
    }

    /// The same, and it calls `progress` as a fence does.
    #[doc(hidden)]
    pub fn exchange_while(&mut self, value: &[u8], progress: &mut dyn FnMut()) -> Result<Vec<Vec<u8>>> {
        let key = self.put(value)?;
        self.bootstrap.fence(progress)?;
        self.bootstrap.get_all(&key)
    }

    /// An [`exchange`](Self::exchange) whose cost does not grow with the job.
    #[doc(hidden)]
    pub fn share(&mut self, note: &[u8]) -> Result<Notes> {
        let key = self.put(note)?;
        self.bootstrap.fence(&mut || ())?;
        let local = self.get_local(&key)?;
        let first =
            if self.local[0] == Rank(0) { local[0].clone() } else { self.bootstrap.get(Rank(0), &key)? };
        Ok(Notes { first, local })
    }

    /// Publishes `value` under a new key, and gives that.
    pub(super) fn put(&mut self, value: &[u8]) -> Result<String> {
        let key = format!("x{}", self.exchanges);
        self.exchanges += 1;
        self.bootstrap.put(&key, value).map(|()| key)
    }

    pub(super) fn get_local(&mut self, key: &str) -> Result<Vec<Vec<u8>>> {
        match self.local_size() == self.size() {
            true => self.bootstrap.get_all(key),
            false => self.local.iter().map(|&rank| self.bootstrap.get(rank, key)).collect(),
        }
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
            local_rank: self.local.partition_point(|&rank| rank < self.rank()) as u32,
            local_size: self.local_size(),
            hosts: self.hosts.iter().max().map_or(0, |last| last + 1),
            keeps_going: self.bootstrap.keeps_going(),
            neighbourhood: self.neighbourhood,
        }
    }

    /// How many ranks run on this host.
    pub fn local_size(&self) -> u32 {
        self.local.len() as u32
    }

    /// By rank, a number for its host, if a host counts as a new one after each `ranks_per_host` of its ranks.
    pub(crate) fn hosts(&self, ranks_per_host: Option<u32>) -> Arc<[u32]> {
        let Some(most) = ranks_per_host else { return self.hosts.clone() };
        let mut seen = FxHashMap::default();
        numbered(
            self.hosts
                .iter()
                .map(|&host| (host, *seen.entry(host).and_modify(|count| *count += 1).or_insert(0) / most)),
        )
    }

    pub(crate) fn is_crowded(&self, threads_each: u32) -> bool {
        self.local_size() * threads_each > self.cores
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank(), self.size())
    }
}
