//! A communicator's sends, receives and probes.

mod blocking;
mod nonblocking;
mod probe;
#[cfg(feature = "serde")]
mod serialized;

pub use probe::Message;
