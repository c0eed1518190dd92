//! A datatype's sequence of basic elements, as far as counting them needs it.

#![forbid(unsafe_code)]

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
    fn convert(&self, mut amount: usize, from: Measure, to: Measure) -> Option<usize> {
        let (mut signature, mut total) = (self, 0_usize);
        while amount > 0 {
            let Some(parts) = &signature.parts else {
                let element = Self::element(signature.bytes.checked_div(signature.elements)?);
                let whole = amount.is_multiple_of(from(&element)).then(|| amount / from(&element))?;
                return total.checked_add(whole.checked_mul(to(&element))?);
            };
            let unit: usize = parts.iter().map(from).sum();
            total = total.checked_add((amount / unit).checked_mul(parts.iter().map(to).sum())?)?;
            amount %= unit;
            // It ends inside one of the parts.
            for part in parts.iter() {
                signature = part;
                let Some(rest) = amount.checked_sub(from(part)) else { break };
                (amount, total) = (rest, total.checked_add(to(part))?);
            }
        }
        Some(total)
    }

    /// Moves out the signatures that only this one holds, so that dropping it does not recurse.
    fn unnest(&mut self, into: &mut Vec<Self>) {
        let parts = self.parts.as_mut().and_then(Arc::get_mut).into_iter().flatten();
        into.extend(parts.filter(|part| part.parts.is_some()).map(std::mem::take));
    }
}

impl Drop for Signature {
    #[inline]
    fn drop(&mut self) {
        if self.parts.is_some() {
            super::drop_nested(self, Self::unnest);
        }
    }
}
