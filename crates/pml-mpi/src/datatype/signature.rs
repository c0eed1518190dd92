//! A datatype's sequence of basic elements, as far as counting them needs it.

use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Signature {
    bytes: usize,
    elements: usize,
    /// What it is a whole number of repeats of. `None` if its elements are all of one size.
    parts: Option<Arc<[Signature]>>,
}

type Measure = fn(&Signature) -> usize;
const BYTES: Measure = |signature| signature.bytes;
const ELEMENTS: Measure = |signature| signature.elements;

impl Signature {
    pub(super) fn element(bytes: usize) -> Self {
        Self { bytes, elements: 1, parts: None }
    }

    pub(super) fn repeat(&self, count: usize) -> Self {
        Self { bytes: self.bytes * count, elements: self.elements * count, parts: self.parts.clone() }
    }

    pub(super) fn list(parts: impl Iterator<Item = Self>) -> Self {
        let parts: Vec<Self> = parts.filter(|part| part.bytes > 0).collect();
        let (bytes, elements) = (parts.iter().map(BYTES).sum(), parts.iter().map(ELEMENTS).sum());
        let is_even = parts.iter().all(|part| {
            part.parts.is_none() && part.bytes / part.elements == parts[0].bytes / parts[0].elements
        });
        Self { bytes, elements, parts: (!is_even).then(|| parts.into()) }
    }

    /// `None` if the message ends inside an element.
    pub(crate) fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, BYTES, ELEMENTS)
    }

    pub(crate) fn bytes_in(&self, elements: usize) -> Option<usize> {
        self.convert(elements, ELEMENTS, BYTES)
    }

    /// Measures the first `amount` of endless repeats in the other way.
    fn convert(&self, amount: usize, from: Measure, to: Measure) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let Some(parts) = &self.parts else {
            let element = Self::element(self.bytes.checked_div(self.elements)?);
            return (amount / from(&element))
                .checked_mul(to(&element))
                .filter(|_| amount.is_multiple_of(from(&element)));
        };
        let unit: usize = parts.iter().map(from).sum();
        let (whole, mut rest) = ((amount / unit).checked_mul(parts.iter().map(to).sum())?, amount % unit);
        parts.iter().try_fold(whole, |total, part| {
            let taken = rest.min(from(part));
            rest -= taken;
            total.checked_add(part.convert(taken, from, to)?)
        })
    }
}
