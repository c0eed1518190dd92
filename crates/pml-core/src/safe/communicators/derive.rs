//! New communicators from old: duplicating and splitting.

#![forbid(unsafe_code)]

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as Task, Poll};

use crate::backend::{Backend, Peer};
use crate::safe::buffers::Held;
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Operation;
use crate::safe::{Comm, Completed, Request, Sharing, Unshared};
use crate::{Context, Error, Rank, Result, Status};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// A new communicator of the same ranks. Every rank must call it.
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&self) -> Result<Self> {
        Self::open(self.handle.clone(), self.agree_on_context()?, self.rank, self.peers.clone())
    }

    /// Starts to [`dup`](Self::dup). That advances as [any collective](Self::start) does.
    #[doc(alias = "MPI_Comm_idup")]
    pub fn idup(&self) -> Result<Duplicating<B, S>> {
        let agreement = Operation::start(&self.handle, Held::nothing(), |engine, _| {
            engine.start_agreement(self.queue, false)
        })?;
        let members = Members { handle: self.handle.clone(), rank: self.rank, peers: self.peers.clone() };
        Ok(Duplicating { agreement: Request::new(agreement), members })
    }

    /// One new communicator for each `color`, its ranks ordered by `key` and then as they are here.
    /// Every rank must call it; one whose color is `None` joins none.
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let (color, mut wishes) = (color.map_or(-1, i64::from), vec![[0; 2]; self.peers.len()]);
        self.allgather([[color, key.into()]], &mut wishes)?;
        let mut members: Vec<usize> =
            (0..wishes.len()).filter(|&rank| color >= 0 && wishes[rank][0] == color).collect();
        members.sort_by_key(|&rank| wishes[rank][1]);
        self.open_part(&members)
    }

    /// One new communicator for each host, by its name, with its ranks in the order that they have here. Every rank must
    /// call it.
    #[doc(alias("MPI_Comm_split_type", "MPI_COMM_TYPE_SHARED"))]
    pub fn split_by_host(&self) -> Result<Self> {
        let ours = self.handle.enter(|instance| instance.job.bootstrap.host()).into_bytes();
        let hosts = self.allgather_lists(&ours)?;
        let members: Vec<usize> = (0..hosts.len()).filter(|&rank| hosts[rank] == ours).collect();
        Ok(self.open_part(&members)?.expect("this rank is on its own host"))
    }

    /// The ranks' groups are disjoint, so they can all have the same context.
    fn open_part(&self, members: &[usize]) -> Result<Option<Self>> {
        let context = self.agree_on_context()?;
        let Some(rank) = members.iter().position(|&rank| rank == self.rank.index()) else {
            self.handle.engine(|engine| engine.contexts.release(context));
            return Ok(None);
        };
        let peers = members.iter().map(|&rank| self.peers[rank]).collect();
        Self::open(self.handle.clone(), context, Rank::at(rank), peers).map(Some)
    }

    /// An id that is free on every rank, and reserved here.
    fn agree_on_context(&self) -> Result<Context> {
        let request = self.handle.engine(|engine| engine.start_agreement(self.queue, true))?;
        self.handle.guard(request).wait().map(agreed)
    }
}

fn agreed(status: Status) -> Context {
    Context(status.bytes() as u32)
}

struct Members<B: Backend, S: Sharing> {
    handle: Handle<B, S>,
    rank: Rank,
    peers: Arc<[Peer]>,
}

impl<B: Backend, S: Sharing> Members<B, S> {
    fn open(&self, agreement: Completed<()>) -> Result<Comm<B, S>> {
        let (status, ()) = agreement.map_err(Error::from)?;
        self.handle.engine(|engine| engine.unless_cut_short(status))?;
        Comm::open(self.handle.clone(), agreed(status), self.rank, self.peers.clone())
    }
}

/// A communicator that [`Comm::idup`] is making. Wait for it, or `.await` it. If it is dropped, the other ranks still get
/// theirs, and its context id is never free again.
#[must_use = "the communicator must be waited for"]
pub struct Duplicating<B: Backend, S: Sharing = Unshared> {
    agreement: Request<(), B, S>,
    members: Members<B, S>,
}

impl<B: Backend, S: Sharing> Duplicating<B, S> {
    /// Waits for the other ranks.
    pub fn wait(self) -> Result<Comm<B, S>> {
        self.members.open(self.agreement.wait())
    }

    /// Its request in the raw tier, for looking at or waiting among others. Only [`wait`](Self::wait) and
    /// [`test`](Self::test) may complete it.
    pub fn raw_request(&self) -> crate::raw::Request {
        self.agreement.raw()
    }

    /// Makes progress, and gives the communicator if the ranks have agreed. Otherwise gives this back.
    pub fn test(self) -> Result<Result<Comm<B, S>>, Self> {
        match self.agreement.test() {
            Ok(agreement) => Ok(self.members.open(agreement)),
            Err(agreement) => Err(Self { agreement, ..self }),
        }
    }
}

impl<B: Backend, S: Sharing> Unpin for Duplicating<B, S> {}

impl<B: Backend, S: Sharing> Future for Duplicating<B, S> {
    type Output = Result<Comm<B, S>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Task<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.agreement).poll(task).map(|agreement| self.members.open(agreement))
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Duplicating<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Duplicating").finish_non_exhaustive()
    }
}
