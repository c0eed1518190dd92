//! A datatype's map and its bounds. Every constructor comes down to two operations: repeating one, and listing several.

#![forbid(unsafe_code)]

use super::Basic;
use super::map::{Listing, Map};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

#[derive(Clone, Default)]
pub(crate) struct Typemap {
    pub(super) map: Map,
    /// `None` if it is empty and has not been resized.
    pub(super) bounds: Option<Span>,
    /// Whether its bounds come from a resize, and so outrank the others in a list.
    resized: bool,
    /// The bounds of its data alone.
    pub(super) true_bounds: Option<Span>,
    pub(super) alignment: Wide,
    /// What its elements are to a reduction, if they are all the same.
    pub(crate) basic: Option<Basic>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) lower: Wide,
    pub(super) upper: Wide,
}

pub(super) fn too_large() -> Box<Failure> {
    failure!(ERR_COUNT, "the data's size or extent does not fit an address")
}

pub(crate) fn product(one: impl TryInto<Wide>, other: Wide) -> Result<Wide> {
    one.try_into().ok().and_then(|one| one.checked_mul(other)).ok_or_else(too_large)
}

impl Span {
    /// Moves each end, and checks that the extent still fits.
    fn moved(self, lower: Wide, upper: Wide) -> Result<Self> {
        let moved = self.lower.checked_add(lower).zip(self.upper.checked_add(upper));
        let fits = |&(lower, upper): &(Wide, Wide)| upper.checked_sub(lower).is_some();
        moved.filter(fits).map(|(lower, upper)| Self { lower, upper }).ok_or_else(too_large)
    }

    /// Around repeats of `span`, of which the last is `reach` from the first.
    fn stretched(span: Option<Self>, reach: Wide) -> Result<Option<Self>> {
        span.map(|span| span.moved(reach.min(0), reach.max(0))).transpose()
    }

    /// Widens `all` to take in `span` at `displacement`.
    fn include(all: &mut Option<Self>, span: Option<Self>, displacement: Wide) -> Result<()> {
        let Some(span) = span.map(|span| span.moved(displacement, displacement)).transpose()? else {
            return Ok(());
        };
        let Self { lower, upper } = all.unwrap_or(span);
        *all = Some(Self { lower: lower.min(span.lower), upper: upper.max(span.upper) }.moved(0, 0)?);
        Ok(())
    }
}

impl Typemap {
    pub(super) fn element(size: usize, alignment: usize) -> Self {
        let bounds = Some(Span { lower: 0, upper: size as Wide });
        Self {
            map: Map::run(size),
            bounds,
            true_bounds: bounds,
            alignment: alignment as Wide,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.map.size
    }

    pub(crate) fn extent(&self) -> Wide {
        self.bounds.map_or(0, |bounds| bounds.upper - bounds.lower)
    }

    pub(super) fn repeat(&self, count: usize, stride: Wide) -> Result<Self> {
        let Some(last) = count.checked_sub(1) else {
            return Ok(Self { basic: self.basic, ..Self::default() });
        };
        let (reach, _) = (product(last, stride)?, product(count, self.size() as Wide)?);
        Ok(Self {
            bounds: Span::stretched(self.bounds, reach)?,
            true_bounds: Span::stretched(self.true_bounds, reach)?,
            map: self.map.repeat(count, stride),
            ..*self
        })
    }

    pub(super) fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// The blocks in order: each one's displacement, and so many of its type.
    pub(super) fn list<'a>(
        blocks: impl ExactSizeIterator<Item = Result<(Wide, usize, &'a Self)>>,
    ) -> Result<Self> {
        let (mut listing, mut all, mut size) =
            (Listing::with_room_for(blocks.len()), Self::default(), 0 as Wide);
        for block in blocks {
            let (displacement, count @ 1.., of) = block? else { continue };
            let reach = product(count - 1, of.extent())?;
            if of.resized && !all.resized {
                (all.resized, all.bounds) = (true, None);
            }
            if of.resized == all.resized {
                Span::include(&mut all.bounds, Span::stretched(of.bounds, reach)?, displacement)?;
            }
            Span::include(&mut all.true_bounds, Span::stretched(of.true_bounds, reach)?, displacement)?;
            if of.size() > 0 {
                all.basic = of.basic.filter(|_| size == 0 || all.basic == of.basic);
            }
            size = size.checked_add(product(count, of.size() as Wide)?).ok_or_else(too_large)?;
            all.alignment = all.alignment.max(of.alignment);
            listing.push(displacement, count, &of.map, of.extent());
        }
        Ok(Self { map: listing.finish(), ..all })
    }

    /// One of each part, at its displacement.
    pub(super) fn joined(parts: &[(Wide, Self)]) -> Result<Self> {
        Self::list(parts.iter().map(|(displacement, part)| Ok((*displacement, 1, part))))
    }

    /// Rounds the extent up to the strictest alignment inside, as C does a struct's.
    pub(super) fn padded(self) -> Result<Self> {
        let padding = if self.resized { 0 } else { (-self.extent()).rem_euclid(self.alignment.max(1)) };
        Ok(Self { bounds: self.bounds.map(|bounds| bounds.moved(0, padding)).transpose()?, ..self })
    }

    pub(super) fn resized(self, lower: Wide, extent: Wide) -> Result<Self> {
        Ok(Self { bounds: Some(Span { lower, upper: lower }.moved(0, extent)?), resized: true, ..self })
    }
}
