//! How the ranks of a job find each other.

#![forbid(unsafe_code)]

mod agreement;
mod job;
mod placement;

pub(crate) use self::agreement::Records;
pub use self::job::{Job, Notes};
pub use self::placement::Placement;
use crate::{Rank, Result};

/// A launcher's key-value store.
pub trait Bootstrap: Send + 'static {
    /// This process's rank in the job.
    fn rank(&self) -> Rank;

    /// How many ranks the job has.
    fn size(&self) -> u32;

    /// The name of this machine. Ranks with the same name share memory and cores.
    fn host(&self) -> String {
        placement::host_name()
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

    /// Without one, every rank reads what every other has published.
    #[doc(hidden)]
    fn directory(&self) -> Option<Box<dyn Directory>> {
        None
    }
}

/// What a launcher must offer for a start whose cost does not grow with the job. It may be used at any time, even from
/// the `progress` of a fence.
#[doc(hidden)]
pub trait Directory: Send {
    /// By rank, a number for the node that it was started on. Ranks on different nodes never share a host.
    fn nodes(&mut self) -> Result<Vec<u32>>;

    /// As [`Bootstrap::get`].
    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>>;

    /// Whether it has the next two.
    fn has_shared_keys(&self) -> bool;

    /// Publishes `value` under no rank. If several ranks do, any one's is kept.
    fn put_shared(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Reads what some rank has so published before the last fence, if any has.
    fn get_shared(&mut self, key: &str) -> Result<Option<Vec<u8>>>;

    /// Whether a fence fails if the ranks enter it too far apart.
    fn fences_expire(&self) -> bool;
}
