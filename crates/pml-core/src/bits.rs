//! The 64 bits that a fabric matches on.
//!
//! ```text
//!  63   62 61       60       44 43        24 23          0
//! ┌───────┬────────┬───────────┬────────────┬─────────────┐
//! │backend│internal│  context  │   source   │     tag     │
//! └───────┴────────┴───────────┴────────────┴─────────────┘
//! ```
//!
//! Every context has an internal twin for the core's own traffic, which no wildcard reaches.

#![forbid(unsafe_code)]

use crate::{Context, Rank, Tag};

const SOURCE_SHIFT: u32 = 24;
const CONTEXT_SHIFT: u32 = 44;
const INTERNAL: u32 = 1 << 17;

pub(crate) const MAX_TAG: u32 = (1 << SOURCE_SHIFT) - 1;
pub(crate) const MAX_RANK: u32 = (1 << (CONTEXT_SHIFT - SOURCE_SHIFT)) - 1;
pub(crate) const MAX_CONTEXT: u32 = INTERNAL - 1;

pub(crate) const ANY_TAG: u64 = MAX_TAG as u64;
pub(crate) const ANY_SOURCE: u64 = (MAX_RANK as u64) << SOURCE_SHIFT;

impl Context {
    pub(crate) const WORLD: Self = Self(0);

    pub(crate) fn internal(self) -> Self {
        Self(self.0 | INTERNAL)
    }

    /// The context whose twin this is, or itself.
    pub(crate) fn public(self) -> Self {
        Self(self.0 & !INTERNAL)
    }

    pub(crate) fn is_internal(self) -> bool {
        self.0 & INTERNAL != 0
    }
}

/// A message's communicator, source and tag, packed. The layout is the core's own business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchBits(u64);

impl MatchBits {
    /// The bits that the core leaves zero, for a backend to use on the wire.
    pub const BACKEND: u64 = 0b11 << 62;

    /// The bits that tell one sender from another: the context and the source.
    #[doc(hidden)]
    pub const SENDER: u64 = !(Self::BACKEND | ANY_TAG);

    /// Takes bits off the wire, dropping the backend's.
    #[inline]
    pub fn from_wire(bits: u64) -> Self {
        Self(bits & !Self::BACKEND)
    }

    /// The bits to put on the wire.
    #[inline]
    pub fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn of(context: Context) -> Self {
        Self(u64::from(context.0) << CONTEXT_SHIFT)
    }

    #[inline]
    pub(crate) fn with_source(self, source: Rank) -> Self {
        Self(self.0 | u64::from(source.0) << SOURCE_SHIFT)
    }

    #[inline]
    pub(crate) fn with_tag(self, tag: Tag) -> Self {
        Self(self.0 | u64::from(tag.0))
    }

    #[inline]
    #[doc(hidden)]
    pub fn context(self) -> Context {
        Context((self.0 >> CONTEXT_SHIFT) as u32)
    }

    #[inline]
    pub(crate) fn source(self) -> Rank {
        Rank((self.0 >> SOURCE_SHIFT) as u32 & MAX_RANK)
    }

    #[inline]
    pub(crate) fn tag(self) -> Tag {
        Tag(self.0 as u32 & MAX_TAG)
    }
}

/// The messages that a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub(crate) bits: MatchBits,
    pub(crate) ignore: u64,
}

impl Pattern {
    pub(crate) const EVERYTHING: Self = Self { bits: MatchBits(0), ignore: !MatchBits::BACKEND };

    #[inline]
    #[doc(hidden)]
    pub fn all_of(context: Context) -> Self {
        Self { bits: MatchBits::of(context), ignore: ANY_SOURCE | ANY_TAG }
    }

    #[inline(always)]
    pub(crate) fn for_source(self, source: Rank) -> Self {
        Self { bits: self.bits.with_source(source), ..self }
    }

    #[inline(always)]
    pub(crate) fn for_any_source(self) -> Self {
        Self { ignore: self.ignore | ANY_SOURCE, ..self }
    }

    /// With no wildcard.
    #[inline]
    #[doc(hidden)]
    pub fn exactly(bits: MatchBits) -> Self {
        Self { bits, ignore: 0 }
    }

    /// Its one context, unless it accepts them all.
    #[inline]
    #[doc(hidden)]
    pub fn context(self) -> Option<Context> {
        (self != Self::EVERYTHING).then(|| self.bits.context())
    }

    #[inline]
    #[doc(hidden)]
    pub fn is_for_any_source(self) -> bool {
        self.ignore & ANY_SOURCE != 0
    }

    /// Whether a message with `bits` is accepted.
    #[inline]
    pub fn accepts(self, bits: MatchBits) -> bool {
        (self.bits.0 ^ bits.0) & !self.ignore == 0
    }

    /// What a message must carry, outside the ignored bits.
    #[inline]
    pub fn bits(self) -> MatchBits {
        self.bits
    }

    /// The bits that may differ. Zero for a receive without wildcards.
    #[inline]
    pub fn ignore(self) -> u64 {
        self.ignore
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_fields_fill_all_but_the_backends_bits() {
        let context = Context(MAX_CONTEXT).internal();
        let bits = MatchBits::of(context).with_source(Rank(MAX_RANK)).with_tag(Tag(MAX_TAG));
        assert_eq!(bits.get(), !MatchBits::BACKEND);
        assert_eq!((bits.context(), bits.source(), bits.tag()), (context, Rank(MAX_RANK), Tag(MAX_TAG)));
    }
}
