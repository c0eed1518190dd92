//! What a provider's calls can fail with.

#![forbid(unsafe_code)]

/// The result of a provider's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No match entry is left (`PTL_NO_SPACE`). Nothing was done.
    #[error("the interface has no match entry left")]
    NoSpace,
    /// The event queue overflowed (`PTL_EQ_DROPPED`).
    #[error("the event queue overflowed, and events were dropped")]
    EventsDropped,
    /// A process's address cannot be used.
    #[error("{0}")]
    Address(String),
    /// The provider cannot run here. The text says what would help.
    #[error("{0}")]
    Unavailable(String),
    /// The provider cannot do this.
    #[error("it cannot {0}")]
    Unsupported(&'static str),
    /// Anything else, by name.
    #[error("{0}")]
    Failed(String),
}
