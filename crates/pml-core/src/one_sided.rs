//! Active messages, registered memory, puts, gets and atomics: what an MPI's one-sided calls and control traffic
//! are made of. They pass between [`Peer`](crate::Peer)s, outside every communicator.
//!
//! Start at [`Pml::set_handler`](crate::Pml::set_handler) and [`Pml::allocate`](crate::Pml::allocate).

#![forbid(unsafe_code)]

pub use crate::data::{Access, ActiveMessage, Atomic, Descriptor, Fragment, Mapping, RemoteLayout, Word};
pub use crate::engine::Reach;
pub use crate::safe::{Accumulator, Handling, Region, Remote};
