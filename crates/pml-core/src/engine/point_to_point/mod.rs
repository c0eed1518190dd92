//! Starting sends, receives and probes, in every mode and form.

pub(super) mod buffered;
pub(super) mod persistent;
pub(super) mod pool;
mod probe;
mod recv;
pub(super) mod self_cancel;
mod send;

pub use probe::Message;
