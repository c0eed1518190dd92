//! The safe tier: blocking calls borrow their buffers, requests own theirs, and scopes lend them.

mod buffers;
pub(crate) mod collectives;
mod communicators;
mod instance;
mod one_sided;
mod partitioned;
mod point_to_point;
mod progress;
mod requests;
mod sharing;
#[cfg(doctest)]
mod soundness;

pub use buffers::{
    Contiguous, Packed, Pieces, RecvBuffer, SendBuffer, Strided, Subarray, SubarrayMut, Uninit, UninitVec,
};
use collectives::Collective;
pub use communicators::{Agreed, Comm, Duplicating};
pub use instance::Pml;
pub use one_sided::{Accumulator, Handling, Region, Remote};
pub use partitioned::{Partition, PartitionedRecv, PartitionedSend};
pub use point_to_point::Message;
pub use requests::{
    AnyRequest, Completed, Failed, Persistent, Request, RequestSet, Scope, Scoped, ScopedPersistent,
};
pub use sharing::{Shared, Sharing, Unshared};
