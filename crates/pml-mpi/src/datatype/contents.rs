//! How a datatype was made. That also gives its signature: the sequence of its basic elements.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;

use super::{Datatype, Typemap};
use crate::abi::*;

/// A constructor and its arguments, as `MPI_Type_get_contents` gives them.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) combiner: c_int,
    /// The handle of a predefined type.
    pub(super) named: Option<Handle>,
    /// Whether the constructor was a `_c` form, which takes its counts and addresses as large counts.
    is_large: bool,
    pub(super) integers: Vec<c_int>,
    pub(super) addresses: Vec<Wide>,
    pub(super) large_counts: Vec<Wide>,
    /// A predefined pair has its two here, though the program is not told of them.
    pub(super) types: Vec<Arc<Datatype>>,
}

fn append<T>(to: &mut Vec<T>, values: impl ExactSizeIterator<Item = T>) {
    to.reserve_exact(values.len());
    to.extend(values);
}

impl Contents {
    pub(super) fn of<Int>(combiner: c_int, types: impl Into<Vec<Arc<Datatype>>>) -> Self {
        let mut contents = Self::default();
        (contents.combiner, contents.types) = (combiner, types.into());
        contents.is_large = size_of::<Int>() > size_of::<c_int>();
        contents
    }

    pub(super) fn integers(mut self, values: &[c_int]) -> Self {
        append(&mut self.integers, values.iter().copied());
        self
    }

    pub(super) fn counts<Int: Copy + Into<Wide>>(mut self, values: &[Int]) -> Self {
        let values = values.iter().map(|&value| value.into());
        match self.is_large {
            true => append(&mut self.large_counts, values),
            false => append(&mut self.integers, values.map(|value| value as c_int)),
        }
        self
    }

    pub(super) fn addresses(mut self, values: &[Wide]) -> Self {
        append(
            if self.is_large { &mut self.large_counts } else { &mut self.addresses },
            values.iter().copied(),
        );
        self
    }

    /// Moves out the contents that only these hold, so that dropping them does not recurse.
    fn unnest(&mut self, into: &mut Vec<Self>) {
        into.extend(self.types.drain(..).filter_map(Arc::into_inner).map(|datatype| datatype.contents));
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        super::drop_nested(self, Self::unnest);
    }
}

type Measure = fn(&Datatype) -> usize;
const BYTES: Measure = |datatype| datatype.typemap.size();
const ELEMENTS: Measure = |datatype| datatype.elements;

impl Datatype {
    pub(super) fn new(typemap: Typemap, contents: Contents) -> Self {
        let made = Self { typemap, contents, elements: 0, external_size: 0 };
        let total = |measure: Measure| made.parts().map(|(count, part)| count * measure(part)).sum();
        Self { elements: total(ELEMENTS), external_size: total(|part| part.external_size), ..made }
    }

    /// Its signature is so many of each of these. A basic element has none.
    pub(super) fn parts(&self) -> impl Iterator<Item = (usize, &Self)> + Clone {
        let Contents { combiner, is_large, integers, large_counts, types, .. } = &self.contents;
        types.iter().enumerate().map(move |(index, part)| {
            let count = match (*combiner, is_large) {
                (COMBINER_NAMED, _) => 1,
                (COMBINER_STRUCT, true) => large_counts[1 + index] as usize,
                (COMBINER_STRUCT, false) => integers[1 + index] as usize,
                _ => BYTES(self).checked_div(BYTES(part)).unwrap_or(0),
            };
            (count, &**part)
        })
    }

    /// `None` if the message ends inside an element.
    pub(crate) fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, BYTES, ELEMENTS)
    }

    pub(crate) fn bytes_in(&self, elements: usize) -> Option<usize> {
        self.convert(elements, ELEMENTS, BYTES)
    }

    /// Measures the first `amount` of endless repeats in the other way.
    fn convert(&self, mut amount: usize, from: Measure, to: Measure) -> Option<usize> {
        let (mut datatype, mut total) = (self, 0_usize);
        while amount > 0 {
            total = total.checked_add(amount.checked_div(from(datatype))?.checked_mul(to(datatype))?)?;
            amount %= from(datatype);
            let mut parts = datatype.parts();
            while amount > 0 {
                let count;
                (count, datatype) = parts.next()?;
                let Some(rest) = amount.checked_sub(count * from(datatype)) else { break };
                (amount, total) = (rest, total.checked_add(count * to(datatype))?);
            }
        }
        Some(total)
    }
}
