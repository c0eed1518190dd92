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

fn instance() -> Result<&'static Instance> {
    crate::instance::instance().map_err(|_| pml::Error::Finalized)
}

impl Team {
    /// With no `data` it is in place.
    pub(crate) fn run(&self, what: &Collective, data: Option<&[u8]>, buffer: &mut [u8]) -> Result<()> {
        let among = (self.queue, &self.ranks[..], self.tag);
        // SAFETY: it is waited for at once.
        let request = instance()?.engine(|engine| unsafe {
            engine.icollective_among(among.0, among.1, among.2, what, data.map(Buffer::from), buffer.into())
        })?;
        instance()?.wait(request).map(drop)
    }

    pub(crate) fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        self.run(&Collective::Broadcast { root: Rank(0) }, None, bytes)
    }

    /// Sends to a rank of the queue, and receives from it.
    pub(crate) fn exchange(&self, rank: u32, ours: &[u8], theirs: &mut [u8]) -> Result<()> {
        let (instance, queue) = (instance()?, self.internal);
        // SAFETY: both are waited for here.
        let (send, recv) = instance.engine(|engine| unsafe {
            let send = engine.isend(queue, ours.into(), rank.into(), self.tag, Mode::Standard)?;
            Ok::<_, pml::Error>((send, engine.irecv(queue, theirs.into(), rank.into(), self.tag.into())))
        })?;
        recv.and_then(|recv| instance.wait(recv)).and(instance.wait(send)).map(drop)
    }
}
