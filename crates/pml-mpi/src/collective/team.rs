//! Some of a communicator's ranks, as they make collectives of their own and talk to others outside them.

use pml::raw::{Buffer, Collective, Queue};
use pml::{Mode, Rank, Result, Tag};

use crate::instance::Instance;

/// Its members call collectives in the same order, so one tag serves them all.
#[derive(Clone)]
pub(crate) struct Team {
    /// The communicator's queue, and the one for its collectives.
    pub(crate) queue: Queue,
    pub(crate) internal: Queue,
    pub(crate) tag: Tag,
    /// Each member's rank in the queue. Roots are places in this list.
    pub(crate) ranks: Vec<Rank>,
    pub(crate) me: usize,
}

pub(crate) const FIRST: Rank = Rank(0);

fn instance() -> Result<&'static Instance> {
    crate::instance::instance().map_err(|_| pml::Error::Finalized)
}

impl Team {
    /// With no `data` it is in place.
    pub(crate) fn run(&self, what: &Collective, data: Option<&[u8]>, buffer: &mut [u8]) -> Result<()> {
        let among = (self.queue, &self.ranks[..], self.tag);
        // SAFETY: it is waited for at once.
        let request = instance()?.engine(|engine| unsafe {
            engine.icollective_among(among, what, data.map(Buffer::from), buffer.into())
        })?;
        instance()?.wait(request).map(drop)
    }

    pub(crate) fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        self.run(&Collective::Broadcast { root: FIRST }, None, bytes)
    }

    /// The first member's result is every member's bytes, in order.
    pub(super) fn gather(&self, ours: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; if self.me == 0 { ours.len() * self.ranks.len() } else { 0 }];
        self.run(&Collective::Gather { root: FIRST, blocks: None }, Some(ours), &mut all).map(|()| all)
    }

    /// Sends to a rank of the queue, and receives from it, or does one of the two.
    pub(crate) fn exchange(&self, rank: u32, ours: Option<&[u8]>, theirs: Option<&mut [u8]>) -> Result<()> {
        let (instance, queue) = (instance()?, self.internal);
        // SAFETY: both are waited for here.
        let (send, recv) = instance.engine(|engine| unsafe {
            let send = ours
                .map(|ours| engine.isend(queue, ours.into(), rank.into(), self.tag, Mode::Standard))
                .transpose()?;
            Ok::<_, pml::Error>((
                send,
                theirs.map(|theirs| engine.irecv(queue, theirs.into(), rank.into(), self.tag.into())),
            ))
        })?;
        let received = recv.map(|recv| instance.wait(recv?)).transpose();
        received.and(send.map(|send| instance.wait(send)).transpose()).map(drop)
    }

    /// The same as the first member's part. The others do nothing.
    pub(super) fn relay(&self, rank: u32, ours: Option<&[u8]>, theirs: Option<&mut [u8]>) -> Result<()> {
        if self.me == 0 { self.exchange(rank, ours, theirs) } else { Ok(()) }
    }
}
