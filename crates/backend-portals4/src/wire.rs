//! Every bit layout that a peer sees: on the wire, and in an address.

#![forbid(unsafe_code)]

use std::num::NonZeroU32;

use pml_core::backend::{Envelope, MatchBits, Pattern};
use pml_core::{Error, Result};
use portals4::Criteria;

/// The version of everything in this file.
pub(crate) const VERSION: u32 = 1;

/// How a message travels, in the two match bits that the core leaves us.
///
/// ```text
///  63: the payload is dropped if unexpected     62: the whole message is exposed to gets
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// One put carries it all.
    Short = 0b00,
    /// The put carries the first piece, and the receiver gets the rest.
    Rendezvous = 0b01,
    /// The put carries nothing, and the receiver asks for chunks. An empty message travels this way
    /// too, so that it holds no overflow block.
    Staged = 0b10,
    /// The put carries it all, and the receiver gets it again if it was unexpected.
    Eager = 0b11,
}

impl Protocol {
    pub(crate) const HEADER_ONLY: u64 = 1 << 63;

    /// For a message that is one put.
    #[inline(always)]
    pub(crate) fn of_short(len: usize) -> Self {
        if len == 0 { Self::Staged } else { Self::Short }
    }

    /// `of_short(len).mark(bits)`, without a comparison.
    #[inline(always)]
    pub(crate) fn mark_short(len: usize, bits: MatchBits) -> u64 {
        bits.get() | ((len as u64).wrapping_sub(1) & Self::HEADER_ONLY)
    }

    #[inline(always)]
    pub(crate) fn mark(self, bits: MatchBits) -> u64 {
        bits.get() | (self as u64) << 62
    }

    #[inline(always)]
    pub(crate) fn of(bits: u64) -> Self {
        [Self::Short, Self::Rendezvous, Self::Staged, Self::Eager][(bits >> 62) as usize]
    }

    /// How much of a payload needs overflow space if it is unexpected.
    #[inline(always)]
    pub(crate) fn stored(self, payload: usize) -> usize {
        if matches!(self, Self::Short | Self::Rendezvous) { payload } else { 0 }
    }
}

/// What a receive asks Portals for.
#[inline(always)]
pub(crate) fn criteria(pattern: Pattern) -> Criteria {
    Criteria { bits: pattern.bits().get(), ignore: pattern.ignore() | MatchBits::BACKEND, source: None }
}

/// The name of a send that waits to hear from its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SendId(NonZeroU32);

impl SendId {
    pub(crate) const MAX: u32 = (1 << 24) - 1;

    #[inline(always)]
    pub(crate) fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number & Self::MAX).map(Self)
    }

    pub(crate) fn get(self) -> u64 {
        self.0.get().into()
    }
}

/// A message's header data.
///
/// ```text
///  63            40 39                         0
/// ┌────────────────┬────────────────────────────┐
/// │ send id, or 0  │ the whole message's length │
/// └────────────────┴────────────────────────────┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) len: usize,
    pub(crate) id: Option<SendId>,
}

impl Header {
    pub(crate) const MAX_LEN: usize = (1 << 40) - 1;

    #[inline(always)]
    pub(crate) fn pack(self) -> u64 {
        self.id.map_or(0, SendId::get) << 40 | self.len as u64
    }

    #[inline(always)]
    pub(crate) fn unpack(word: u64) -> Self {
        Self { len: word as usize & Self::MAX_LEN, id: SendId::new((word >> 40) as u32) }
    }

    #[inline(always)]
    pub(crate) fn envelope(self, bits: u64) -> Envelope {
        Envelope::new(MatchBits::from_wire(bits), self.len)
    }
}

/// What a control put says, besides returning credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// Nothing else.
    Credits,
    /// "I am out of credits, having been returned this many in all."
    Starved { returned: u64 },
    /// "A receive has matched this message, and needs no more of it."
    Done(SendId),
    /// "Expose this staged message from `offset` on."
    Ask { id: SendId, offset: usize },
    /// "The next `len` bytes are exposed."
    Ready { id: SendId, len: usize },
    /// "Remove this message, which has these match bits, if it is unmatched."
    Withdraw { id: SendId, bits: u64 },
    /// "It is removed."
    Withdrawn(SendId),
}

/// A control put has no payload. Its header data is the argument, and its match bits are:
///
/// ```text
///  63   56 55             48 47            40 39               24 23        0
/// ┌───────┬─────────────────┬────────────────┬───────────────────┬───────────┐
/// │ kind  │ control credits │ active credits │  message credits  │  send id  │
/// └───────┴─────────────────┴────────────────┴───────────────────┴───────────┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ControlPut {
    pub(crate) control: Control,
    pub(crate) message_credits: u16,
    pub(crate) control_credits: u8,
    pub(crate) active_credits: u8,
}

impl ControlPut {
    /// The match bits and the header data.
    pub(crate) fn pack(self) -> (u64, u64) {
        let (kind, id, argument): (u64, u64, u64) = match self.control {
            Control::Credits => (0, 0, 0),
            Control::Starved { returned } => (1, 0, returned),
            Control::Done(id) => (2, id.get(), 0),
            Control::Ask { id, offset } => (3, id.get(), offset as u64),
            Control::Ready { id, len } => (4, id.get(), len as u64),
            Control::Withdraw { id, bits } => (5, id.get(), bits),
            Control::Withdrawn(id) => (6, id.get(), 0),
        };
        let credits = u64::from(self.control_credits) << 48
            | u64::from(self.active_credits) << 40
            | u64::from(self.message_credits) << 24;
        (kind << 56 | credits | id, argument)
    }

    pub(crate) fn unpack(bits: u64, argument: u64) -> Option<Self> {
        let id = SendId::new(bits as u32);
        let control = match bits >> 56 {
            0 => Control::Credits,
            1 => Control::Starved { returned: argument },
            2 => Control::Done(id?),
            3 => Control::Ask { id: id?, offset: argument as usize },
            4 => Control::Ready { id: id?, len: argument as usize },
            5 => Control::Withdraw { id: id?, bits: argument },
            6 => Control::Withdrawn(id?),
            _ => return None,
        };
        Some(Self {
            control,
            message_credits: (bits >> 24) as u16,
            control_credits: (bits >> 48) as u8,
            active_credits: (bits >> 40) as u8,
        })
    }
}

/// The header data of a put that carries an active message, or part of one.
///
/// ```text
///  63                      32 31                         0
/// ┌──────────────────────────┬────────────────────────────┐
/// │ where this piece belongs │ the whole message's length │
/// └──────────────────────────┴────────────────────────────┘
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) offset: usize,
    pub(crate) total: usize,
}

impl Piece {
    #[inline]
    pub(crate) fn pack(self) -> u64 {
        (self.offset as u64) << 32 | self.total as u64
    }

    #[inline]
    pub(crate) fn unpack(word: u64) -> Self {
        Self { offset: (word >> 32) as usize, total: word as u32 as usize }
    }
}

/// A region's match bits, which are also its key. Bit 62 keeps it apart from the send ids on its portal.
#[derive(Clone, Copy)]
pub(crate) struct RegionId(pub(crate) u64);

impl RegionId {
    pub(crate) fn new(number: u64) -> Self {
        Self(number | 1 << 62)
    }

    pub(crate) fn parse(key: &[u8]) -> Result<Self> {
        let bits = key.try_into().map(u64::from_le_bytes).ok().filter(|&bits| Self::new(bits).0 == bits);
        bits.map(Self).ok_or(Error::Descriptor("its key is not one of Portals'"))
    }
}

/// What a peer must know to send to us. An address is this, and then the provider's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Terms {
    pub(crate) messages_portal: u32,
    pub(crate) control_portal: u32,
    pub(crate) data_portal: u32,
    pub(crate) active_portal: u32,
    pub(crate) active_credits: u32,
    pub(crate) active_shift: u32,
    pub(crate) active_piece: u32,
    pub(crate) credits: u32,
    pub(crate) unit_shift: u32,
    pub(crate) control_credits: u32,
    pub(crate) short_limit: u32,
    pub(crate) longest_put: u32,
    pub(crate) max_transfer: u32,
}

impl Terms {
    /// Splits an address, unless no instance could have made it.
    pub(crate) fn parse(address: &[u8]) -> Option<(Self, &[u8])> {
        let (terms, rest) = address.split_at_checked(size_of::<Self>())?;
        let terms: Self = bytemuck::pod_read_unaligned(terms);
        let sane = terms.short_limit.checked_shr(terms.unit_shift)? < terms.credits
            && terms.active_piece.checked_shr(terms.active_shift)? < terms.active_credits
            && terms.active_piece > 0
            && terms.control_credits > 0
            && terms.max_transfer > 0;
        sane.then_some((terms, rest))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_is_unpacked_packs_to_the_same(bits: u64, word: u64, kind in 0..8_u32) {
            prop_assert_eq!(Header::unpack(word).pack(), word);
            if let Some(put) = ControlPut::unpack(bits.rotate_left(8 * kind), word) {
                let (bits, word) = put.pack();
                prop_assert_eq!(ControlPut::unpack(bits, word), Some(put));
            }
        }

        #[test]
        fn terms_that_parse_can_be_worked_with(words in prop::collection::vec(prop_oneof![0..70_u32, 1..=1_u32 << 20, any::<u32>()], 0..15)) {
            if let Some((terms, _)) = Terms::parse(bytemuck::cast_slice(&words)) {
                prop_assert!(terms.max_transfer > 0 && terms.active_piece > 0 && terms.control_credits > 0);
                prop_assert!(crate::credits::cost(terms.short_limit as usize, terms.unit_shift) <= terms.credits);
                prop_assert!(crate::credits::cost(terms.active_piece as usize, terms.active_shift) <= terms.active_credits);
            }
        }
    }

    #[test]
    fn the_largest_fields_survive_packing() {
        let id = SendId::new(SendId::MAX).unwrap();
        let header = Header { len: Header::MAX_LEN, id: Some(id) };
        assert_eq!(Header::unpack(header.pack()), header);

        for control in [
            Control::Credits,
            Control::Starved { returned: u64::MAX },
            Control::Done(id),
            Control::Ask { id, offset: Header::MAX_LEN },
            Control::Ready { id, len: Header::MAX_LEN },
            Control::Withdraw { id, bits: u64::MAX },
            Control::Withdrawn(id),
        ] {
            let put = ControlPut {
                control,
                message_credits: u16::MAX,
                control_credits: u8::MAX,
                active_credits: 0x81,
            };
            let (bits, argument) = put.pack();
            assert_eq!(ControlPut::unpack(bits, argument), Some(put));
        }
    }
}
