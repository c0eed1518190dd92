//! Which messages a receive accepts.

/// The messages that a receive or a probe accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Criteria<S> {
    /// What the match bits must be.
    pub bits: u64,
    /// The bits that may differ: the wildcards.
    pub ignore: u64,
    /// The only sender that is accepted, if there is one.
    pub source: Option<S>,
}

impl<S: Copy + PartialEq> Criteria<S> {
    /// Accepts every message.
    pub const ALL: Self = Self { bits: 0, ignore: !0, source: None };

    /// Whether a message from `sender` with `bits` is accepted.
    #[inline(always)]
    pub(crate) fn accepts(&self, sender: S, bits: u64) -> bool {
        (self.bits ^ bits) & !self.ignore == 0 && self.source.is_none_or(|source| source == sender)
    }
}
