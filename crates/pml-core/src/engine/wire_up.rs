//! The wire-up, or modex: how the engines of a job get each other's addresses.

#![forbid(unsafe_code)]

use crate::backend::{Backend, WireUp};
use crate::bootstrap::{Directory, Job, Records};
use crate::engine::communicators::peers::JobNames;
use crate::engine::{Address, Engine};
use crate::{CoreConfig, Error, Peer, Rank, Result};

/// Where the addresses are that we have yet to need.
pub(super) struct Launcher {
    directory: Box<dyn Directory>,
    addresses: Records,
}

impl Launcher {
    pub(super) fn fences_expire(&self) -> bool {
        self.directory.fences_expire()
    }
}

impl<B: Backend> Engine<B> {
    /// An engine whose peers are the ranks of `job`, in order, if every rank has `opened` a backend. Every rank must call
    /// it. The inner error is some rank's, and all get it.
    #[doc(hidden)]
    pub fn wire_up(opened: Result<B>, job: &mut Job, config: &CoreConfig) -> Result<Result<Self>> {
        let (Rank(rank), size) = (job.rank(), job.size());
        let (config, name) = (config.clone().with_senders(size), JobNames::of_rank(job.name, rank));
        let mut engine = opened.map(|backend| Self::named(backend, &config, name));
        let address = engine.as_ref().map(Self::address);
        let records = job.publish(address.as_ref().map(Address::as_bytes).map_err(|error| *error))?;
        let is_lazy = |engine: &Self| engine.description().wire_up == WireUp::OnFirstUse;
        let is_lazy = engine.as_ref().is_ok_and(is_lazy) && job.bootstrap.directory().is_some();
        let lacks_a_reduction = job.lacks_a_reduction();
        let votes = is_lazy && lacks_a_reduction;

        if let Some(voter) = engine.as_mut().ok().filter(|_| votes) {
            voter.connect_job(job, &config, &records, is_lazy)?;
            if voter.vote()? {
                return Ok(engine);
            }
        }
        if let Some(failure) = records.failure(job)? {
            if lacks_a_reduction {
                // Some may still be voting.
                job.bootstrap.fence(&mut || engine.iter_mut().for_each(|engine| _ = engine.poll()))?;
            }
            return Ok(Err(failure));
        }
        if let Some(engine) = engine.as_mut().ok().filter(|_| !votes) {
            engine.connect_job(job, &config, &records, is_lazy)?;
        }
        Ok(engine)
    }

    /// Makes peers of the job's ranks. It connects those of them that have an address: all, or if it `is_lazy`, this host's.
    fn connect_job(
        &mut self,
        job: &mut Job,
        config: &CoreConfig,
        records: &Records,
        is_lazy: bool,
    ) -> Result<()> {
        self.suit(job, config);
        self.add_job(JobNames::around(self.identity.name, job.rank().0, job.size()));
        let (ranks, addresses) = match is_lazy {
            true => (job.local.clone(), records.local(job)?),
            false => ((0..job.size()).map(Rank).collect(), records.all(job)?),
        };
        self.failures.relies_on_fabric = ranks.len() < job.size() as usize;
        let known = ranks
            .into_iter()
            .zip(addresses)
            .filter_map(|(rank, address)| Some((Peer(rank.0), Address::from_bytes(address?))));
        self.connect_ranks(&Vec::from_iter(known))?;
        self.launcher =
            job.bootstrap.directory().map(|directory| Launcher { directory, addresses: records.clone() });
        if self.description().wire_up == WireUp::Together {
            job.bootstrap.fence(&mut || drop(self.progress()))?;
        }
        Ok(())
    }

    /// Has waits and collectives suit where the ranks run.
    fn suit(&mut self, job: &Job, config: &CoreConfig) {
        let simulation = self.backend.simulation();
        let is_crowded = match simulation {
            Some(simulation) => simulation.is_crowded,
            None => job.is_crowded(1 + u32::from(self.description().spins_a_thread)),
        };
        self.failures.are_survived = job.placement().keeps_going;
        self.set_crowded(is_crowded);
        // Only on one host do all ranks know alike whether it is crowded.
        let is_on_one_host = simulation.is_some() || job.local_size() == job.size();
        self.collectives.suit(job.hosts(config.ranks_per_host()), is_crowded && is_on_one_host);
    }

    /// Comes before any call that names `peer` to the backend.
    #[inline(always)]
    pub(super) fn connect_if_new(&mut self, peer: Peer) -> Result<()> {
        if self.peers.is_new(peer) { Ok(self.fetch_address(peer)?) } else { Ok(()) }
    }

    #[cold]
    fn fetch_address(&mut self, peer: Peer) -> Result<(), Box<Error>> {
        if self.try_to_connect(peer)? {
            return Ok(());
        }
        self.slots.dead_peers.push(peer);
        Err(Error::PeerDied(peer).into())
    }

    /// Connects a rank of our job, unless it has failed or died before it had an address.
    pub(super) fn try_to_connect(&mut self, peer: Peer) -> Result<bool> {
        self.alive()?;
        let Some(Launcher { directory, addresses }) =
            self.launcher.as_mut().filter(|_| self.peers.is_new(peer))
        else {
            return Ok(self.peers.is_connected(peer));
        };
        match addresses.of(Rank(peer.0), &mut **directory) {
            Ok(Some(address)) => self.connect_ranks(&[(peer, Address::from_bytes(address))]).map(|()| true),
            Ok(None) | Err(Error::RankDied(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
