//! Communicators that the embedder makes itself, and jobs that start from a communicator.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::backend::Backend;
use crate::bootstrap::Bootstrap;
use crate::engine::{Awaited, Driver, Engine};
use crate::raw::Address;
use crate::safe::{Collective, Comm, Pml, Shared, Sharing};
use crate::{Context, Error, Peer, Rank, Report, Result};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// What another instance needs to reach this one. Carry it there by any means.
    pub fn address(&self) -> Address {
        self.world.handle.engine(|engine| engine.address())
    }

    /// Opens a communicator whose rank `i` is the instance at `members[i]`, on a context id of the
    /// caller's own: one from 1 to `reserved_contexts`. Each member makes the same call, and none
    /// waits for the others.
    ///
    /// The members may belong to separately started jobs, where
    /// [`Limits::adds_peers_later`](crate::Limits::adds_peers_later). End such a communicator with
    /// [`Comm::disconnect`], since a job's finalize waits only for its own ranks.
    #[doc(alias = "MPI_Comm_join")]
    pub fn connect(&self, context: Context, members: &[Address]) -> Result<Comm<B, S>> {
        let ours = self.address();
        let rank = members.iter().position(|member| *member == ours);
        let rank = rank.ok_or_else(not_a_member)?;
        let peers = self.world.handle.engine(|engine| match engine.contexts.is_embedders(context) {
            true => engine.add_peers(members),
            false => Err(Error::ContextNotReserved(context)),
        })?;
        Comm::open(self.world.handle.clone(), context, Rank(rank as u32), peers.into())
    }

    /// Opens a communicator whose rank `i` is `members[i]`, with no part for any other rank to play
    /// (as in `MPI_Comm_create_group` and `MPI_Intercomm_create`). Each member makes the same call.
    ///
    /// They agree on a context id through `all_max`, which is called equally often on each, and must
    /// replace every value with its maximum over the members.
    #[doc(alias("MPI_Comm_create_group", "MPI_Intercomm_create"))]
    pub fn assemble(
        &self,
        members: &[Peer],
        mut all_max: impl FnMut(&mut [i64]) -> Result<()>,
    ) -> Result<Comm<B, S>> {
        let ours = self.world.peers()[self.world.rank().0 as usize];
        let rank = members.iter().position(|&member| member == ours).ok_or_else(not_a_member)?;
        let handle = &self.world.handle;
        let mut agreement = handle.engine(Engine::begin_agreement);
        while !agreement.is_reached {
            all_max(&mut agreement.ballot)
                .inspect_err(|_| handle.engine(|engine| engine.contexts.release(agreement.proposal())))?;
            handle.engine(|engine| engine.next_round(&mut agreement))?;
        }
        Comm::open(handle.clone(), agreement.proposal(), Rank::at(rank), members.into())
    }
}

fn not_a_member() -> Error {
    Error::Address("this instance is not among the members".into())
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Closes the communicator, and waits until every rank has and its last request is gone
    /// (`MPI_Comm_disconnect`). Its context id is then free, and the peers that are in no other
    /// communicator are forgotten. Disconnect those made from it, and drop its members' regions, first.
    ///
    /// Our active messages to the members, and their replies, are handled before it closes.
    #[doc(alias = "MPI_Comm_disconnect")]
    pub fn disconnect(self) -> Result<Report> {
        let (handle, context, peers) = (self.handle.clone(), self.context(), self.peers().to_vec());
        // While we are open no member forgets us, so each still handles what we have sent.
        let members: HashSet<Peer> = peers.iter().copied().collect();
        let confirmed = |engine: &mut Engine<B>| engine.request_acks(|peer| members.contains(&peer));
        handle
            .driver()
            .block(|| Awaited::Acks, |engine| confirmed(engine).map(|all| all.then_some(())).transpose())?;
        let report = self.close()?;
        if context != Context::WORLD {
            handle.driver().block_until(Awaited::ContextFreed(context));
            handle.driver().block_until(Awaited::Flushes);

            let request = handle
                .engine(|engine| engine.alive().and_then(|()| engine.disconnect(&engine.unused(&peers))))?;
            handle.wait(request)?;
        }
        Ok(report)
    }
}

impl<B: Backend> Comm<B, Shared> {
    /// Makes this communicator the launcher of another job, of the same ranks. That is how each
    /// thread gets an instance of its own: give it a [`dup`](Self::dup). The new instance uses this
    /// one only to start and to finalize.
    pub fn into_bootstrap(self) -> Box<dyn Bootstrap> {
        Box::new(CommBootstrap { comm: self, unsent: Vec::new(), published: HashMap::new() })
    }
}

struct CommBootstrap<B: Backend> {
    comm: Comm<B, Shared>,
    /// Each key, a NUL, the value's length and the value.
    unsent: Vec<u8>,
    published: HashMap<(Rank, Vec<u8>), Vec<u8>>,
}

impl<B: Backend> Bootstrap for CommBootstrap<B> {
    fn rank(&self) -> Rank {
        self.comm.rank()
    }

    fn size(&self) -> u32 {
        self.comm.size()
    }

    fn host(&self) -> String {
        self.comm.handle.enter(|instance| instance.job.bootstrap.host())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.unsent.extend([key.as_bytes(), &[0], &value.len().to_ne_bytes(), value].concat());
        Ok(())
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let value = self.published.get(&(rank, key.into())).cloned();
        value.ok_or_else(|| Error::Bootstrap(format!("rank {rank} published nothing under {key}")))
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        // Once all have entered, none needs the other fabric to move.
        let mut barrier = self.comm.start(Collective::barrier())?;
        loop {
            match barrier.wait_timeout(Duration::from_micros(200)) {
                Ok(passed) => break passed.map(drop)?,
                Err(pending) => barrier = pending,
            }
            progress();
        }
        for (rank, bytes) in
            (0..).map(Rank).zip(self.comm.allgather_lists(&std::mem::take(&mut self.unsent))?)
        {
            let mut rest = &bytes[..];
            while let Some((key, value)) = next_entry(&mut rest) {
                self.published.insert((rank, key.into()), value.into());
            }
        }
        Ok(())
    }

    fn abort(&mut self, code: i32) -> ! {
        self.comm.handle.enter(|instance| instance.job.bootstrap.abort(code))
    }

    fn abort_function(&self) -> Option<fn(i32) -> !> {
        self.comm.handle.enter(|instance| instance.job.bootstrap.abort_function())
    }
}

fn next_entry<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let key = rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?;
    let (len, tail) = rest[1..].split_first_chunk()?;
    *rest = tail;
    Some((key, rest.split_off(..usize::from_ne_bytes(*len))?))
}
