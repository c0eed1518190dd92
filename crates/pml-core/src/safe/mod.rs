//! The safe tier: blocking calls borrow their buffers, requests own theirs, and scopes lend them.

mod active;
mod blocking;
mod buffers;
mod collective;
mod comm;
mod contexts;
mod handle;
mod hook;
mod instance;
mod join;
mod message;
mod nonblocking;
mod operation;
mod parking;
mod persistent;
mod raw_tier;
mod region;
mod remote;
mod request;
mod retire;
mod scope;
mod set;
mod sharing;
#[cfg(doctest)]
mod soundness;
mod wait;

pub use active::Handling;
pub use buffers::{Packed, Pieces, RecvBuffer, SendBuffer, Strided, Uninit, UninitVec};
pub use comm::Comm;
pub use instance::Pml;
pub use message::Message;
pub use persistent::Persistent;
pub use region::Region;
pub use remote::Remote;
pub use request::{Completed, Failed, Request};
pub use scope::{Scope, Scoped};
pub use set::{AnyRequest, RequestSet};
pub use sharing::{Shared, Sharing, Unshared};
