//! What a turn of progress reports.

#![forbid(unsafe_code)]

/// Whether a turn of progress got anything done, or expects to soon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Nothing happened. A waiter may sleep.
    Idle,
    /// Something happened. A waiter stays awake.
    Busy,
}

impl Activity {
    /// `Busy` if `busy`.
    #[inline]
    pub fn when(busy: bool) -> Self {
        if busy { Self::Busy } else { Self::Idle }
    }

    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        Self::when(self == Self::Busy || other == Self::Busy)
    }
}
