//! MPI's four send modes.

#![forbid(unsafe_code)]

/// What a send waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Completes when the buffer may be reused.
    #[default]
    Standard,
    /// Completes when a receive has matched it.
    Synchronous,
    /// Completes at once, having copied the data into the attached buffer.
    Buffered,
    /// The caller knows that the receive is posted. Completes as a standard send does.
    Ready,
}
