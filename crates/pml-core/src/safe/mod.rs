//! The safe tier: blocking calls borrow their buffers, and requests own theirs.

mod blocking;
mod buffer;
mod collective;
mod comm;
mod contexts;
mod instance;
mod message;
mod nonblocking;
mod persistent;
mod request;
mod retire;
mod set;
mod sharing;

pub use buffer::{RecvBuffer, SendBuffer};
pub use comm::Comm;
pub use instance::Pml;
pub use message::Message;
pub use persistent::Persistent;
pub use request::{Completed, Failed, Request};
pub use set::RequestSet;
pub use sharing::{Sharing, Unshared};
