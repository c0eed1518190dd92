//! The part of Portals 4 that a messaging layer needs, as a Rust trait.
//!
//! [`Provider`] keeps the specification's model: a table of portals, each with a priority list, an
//! overflow list and unexpected headers; match entries; puts and gets; and an event queue. Section
//! numbers refer to version 4.3 of the specification.

mod embedded;
mod error;
mod model;
mod provider;
#[cfg(feature = "portals4-system")]
mod system;

pub use embedded::Embedded;
pub use error::{Error, Result};
pub use model::{
    Atomic, Criteria, Entry, EntryHandle, Event, EventKind, Failure, Get, IoVec, Limits, List, Operation,
    Options, Packer, Portal, Process, Put, Search, Sent, Unlinked, Unmatched,
};
pub use provider::{Armed, Glance, Info, Provider};
#[cfg(feature = "portals4-system")]
pub use system::System;
