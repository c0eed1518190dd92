//! Active messages, registered memory, put and get: what an MPI's one-sided calls and control traffic
//! are made of. They pass between [`Peer`](crate::Peer)s, outside every communicator.
//!
//! Start at [`Pml::set_handler`](crate::Pml::set_handler) and [`Pml::allocate`](crate::Pml::allocate).

mod descriptor;
mod fragment;

pub use descriptor::{Access, Descriptor};
pub use fragment::{ActiveMessage, Fragment};
pub(crate) use fragment::{Fragments, MAX_HEADER, Prefix};

pub use crate::safe::{Handling, Region, Remote};

/// How a peer is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// Whether its host has the same name as ours.
    pub same_host: bool,
    /// What carries messages to it, in the fabric's words.
    pub transport: String,
}
