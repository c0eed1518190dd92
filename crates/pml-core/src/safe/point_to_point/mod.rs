//! A communicator's sends, receives and probes.

mod blocking;
mod nonblocking;
mod probe;

pub use probe::Message;
