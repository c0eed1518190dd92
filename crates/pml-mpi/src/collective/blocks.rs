//! A buffer with a block for each rank, in a collective's plain, `v` and `w` forms.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;

use crate::abi::*;
use crate::arguments::{List, Memory};
use crate::datatype::{Payload, Triple, product};
use crate::failure::Result;
use crate::state::State;

/// As [the layer](pml::raw::Collective) takes them.
pub(super) type Places = Option<Vec<Range<usize>>>;

#[derive(Clone, Copy)]
pub(super) enum Blocks {
    /// The count is that of one block.
    Even(Triple),
    /// The displacements are in extents of the datatype.
    Varying(Memory, Numbers, Numbers, Handle),
    /// They are in bytes.
    Typed(Memory, Numbers, Numbers, List<Handle>),
}

/// Counts or displacements, of a small or of a large form.
#[derive(Clone, Copy)]
pub(super) enum Numbers {
    Small(List<c_int>),
    Large(List<Wide>),
}

impl From<List<c_int>> for Numbers {
    fn from(list: List<c_int>) -> Self {
        Self::Small(list)
    }
}

impl From<List<Wide>> for Numbers {
    fn from(list: List<Wide>) -> Self {
        Self::Large(list)
    }
}

impl Numbers {
    pub(super) fn at(self, index: usize) -> Result<Wide> {
        match self {
            Self::Small(list) => Ok(list.read(index as Wide + 1)?[index].into()),
            Self::Large(list) => Ok(list.read(index as Wide + 1)?[index]),
        }
    }
}

impl Blocks {
    #[inline(always)]
    pub(super) fn base(self) -> Memory {
        let (Self::Even((base, ..)) | Self::Varying(base, ..) | Self::Typed(base, ..)) = self;
        base
    }

    /// The places for a rank whose list does not count.
    #[inline(always)]
    pub(super) fn unknown(self) -> Places {
        (!matches!(self, Self::Even(_))).then(Vec::new)
    }

    #[inline(always)]
    pub(super) fn describe(self, state: &State, count: usize) -> Result<(Payload, Places)> {
        match self {
            Self::Even((base, each, of)) => {
                Ok((Payload::either_way(state, (base, each.saturating_mul(count as Wide), of))?, None))
            }
            _ => self.list(state, count).map(|(payload, places)| (payload, Some(places))),
        }
    }

    /// The same, with a list even of equal blocks.
    #[inline(never)]
    pub(super) fn list(self, state: &State, count: usize) -> Result<(Payload, Vec<Range<usize>>)> {
        let scaled = |base: Memory, count: Wide, place: Wide, of: Handle| match count {
            0 => Ok((base, 0, of)),
            _ => Ok((base.moved(product(place, state.types.get(of)?.datatype.typemap.extent())?), count, of)),
        };
        Payload::blocks(state, count, |index| match self {
            Self::Even((base, each, of)) => scaled(base, each, product(index, each)?, of),
            Self::Varying(base, counts, places, of) => scaled(base, counts.at(index)?, places.at(index)?, of),
            Self::Typed(base, counts, places, types) => {
                Ok((base.moved(places.at(index)?), counts.at(index)?, types.read(count as Wide)?[index]))
            }
        })
    }
}
