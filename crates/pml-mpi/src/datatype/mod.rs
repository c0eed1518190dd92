//! Datatypes. Every constructor comes down to two operations: repeating one, and listing several.

mod constructors;
mod data;
mod map;
mod pack;
mod payload;
mod predefined;
mod queries;
mod signature;

pub(crate) use self::data::{Data, Described, Triple};
use self::map::{Form, Map};
pub(crate) use self::payload::{Payload, Run};
pub(crate) use self::predefined::{Basic, Number, predefine};
use self::signature::Signature;
use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::state::state;

#[derive(Clone, Default)]
pub(crate) struct Datatype {
    map: Map,
    pub(crate) signature: Signature,
    /// `None` if it is empty and has not been resized.
    bounds: Option<Span>,
    /// Whether its bounds come from a resize, and so outrank the others in a list.
    resized: bool,
    /// The bounds of its data alone.
    true_bounds: Option<Span>,
    alignment: Wide,
    /// What its elements are to a reduction, if they are all the same.
    pub(crate) basic: Option<Basic>,
}

#[derive(Clone, Copy, Default)]
struct Span {
    lower: Wide,
    upper: Wide,
}

pub(crate) struct Entry {
    datatype: Datatype,
    committed: bool,
    name: String,
    envelope: Envelope,
}

/// The constructor, and how many integers, addresses, large counts and datatypes it took.
#[derive(Clone, Copy)]
struct Envelope(std::ffi::c_int, [usize; 4]);

fn too_large() -> Box<Failure> {
    failure!(ERR_COUNT, "the data's size or extent does not fit an address")
}

fn product(one: impl TryInto<Wide>, other: Wide) -> Result<Wide> {
    one.try_into().ok().and_then(|one| one.checked_mul(other)).ok_or_else(too_large)
}

/// Drops what is nested in `outer` one at a time, since a program can nest types deeper than any stack.
#[inline(never)]
fn drop_nested<T>(outer: &mut T, unnest: fn(&mut T, &mut Vec<T>)) {
    let mut nested = Vec::new();
    unnest(outer, &mut nested);
    while let Some(mut next) = nested.pop() {
        unnest(&mut next, &mut nested);
    }
}

impl Span {
    /// Moves each end, and checks that the extent still fits.
    fn moved(self, lower: Wide, upper: Wide) -> Result<Self> {
        let moved = self.lower.checked_add(lower).zip(self.upper.checked_add(upper));
        let fits = |&(lower, upper): &(Wide, Wide)| upper.checked_sub(lower).is_some();
        moved.filter(fits).map(|(lower, upper)| Self { lower, upper }).ok_or_else(too_large)
    }

    fn around(spans: impl Iterator<Item = (Wide, Option<Self>)>) -> Result<Option<Self>> {
        let mut spans =
            spans.filter_map(|(displacement, span)| Some(span?.moved(displacement, displacement)));
        spans.try_fold(None, |all: Option<Self>, span| {
            let (span, all) = span.map(|span| (span, all.unwrap_or(span)))?;
            Self { lower: all.lower.min(span.lower), upper: all.upper.max(span.upper) }.moved(0, 0).map(Some)
        })
    }
}

/// The datatype that a handle names, committed or not.
pub(crate) fn datatype(handle: Handle) -> Result<Datatype> {
    inspect(handle, Datatype::clone)
}

/// Asks something of it, without a copy: programs do that in their inner loops.
#[inline]
pub(crate) fn inspect<R>(handle: Handle, question: impl FnOnce(&Datatype) -> R) -> Result<R> {
    state(|state| state.types.get(handle).map(|entry| question(&entry.datatype)))
}

impl Datatype {
    pub(crate) fn size(&self) -> usize {
        self.map.size
    }

    fn extent(&self) -> Wide {
        self.bounds.map_or(0, |bounds| bounds.upper - bounds.lower)
    }

    fn repeat(&self, count: usize, stride: Wide) -> Result<Self> {
        let Some(last) = count.checked_sub(1) else {
            return Ok(Self { basic: self.basic, ..Self::default() });
        };
        let (reach, _) = (product(last, stride)?, product(count, self.size() as Wide)?);
        let stretch =
            |span: Option<Span>| span.map(|span| span.moved(reach.min(0), reach.max(0))).transpose();
        Ok(Self {
            bounds: stretch(self.bounds)?,
            true_bounds: stretch(self.true_bounds)?,
            map: self.map.repeat(count, stride),
            signature: self.signature.repeat(count),
            ..*self
        })
    }

    fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// The parts in order, each at its displacement.
    fn list(parts: &[(Wide, Self)]) -> Result<Self> {
        parts
            .iter()
            .try_fold(0, |size: Wide, (_, part)| size.checked_add(part.size() as Wide))
            .ok_or_else(too_large)?;
        let resized = parts.iter().any(|(_, part)| part.resized);
        let ranking = parts.iter().filter(|(_, part)| part.resized == resized);
        let mut basics = parts.iter().filter(|(_, part)| part.size() > 0).map(|(_, part)| part.basic);
        Ok(Self {
            bounds: Span::around(ranking.map(|(at, part)| (*at, part.bounds)))?,
            true_bounds: Span::around(parts.iter().map(|(at, part)| (*at, part.true_bounds)))?,
            map: Map::list(parts.iter().map(|(at, part)| (*at, part.map.clone()))),
            signature: Signature::list(parts.iter().map(|(_, part)| part.signature.clone())),
            resized,
            alignment: parts.iter().map(|(_, part)| part.alignment).max().unwrap_or(0),
            basic: basics.next().flatten().filter(|&first| basics.all(|basic| basic == Some(first))),
        })
    }

    /// Rounds the extent up to the strictest alignment inside, as C does a struct's.
    fn padded(self) -> Result<Self> {
        let padding = if self.resized { 0 } else { (-self.extent()).rem_euclid(self.alignment.max(1)) };
        Ok(Self { bounds: self.bounds.map(|bounds| bounds.moved(0, padding)).transpose()?, ..self })
    }

    fn resized(self, lower: Wide, extent: Wide) -> Result<Self> {
        Ok(Self { bounds: Some(Span { lower, upper: lower }.moved(0, extent)?), resized: true, ..self })
    }
}
