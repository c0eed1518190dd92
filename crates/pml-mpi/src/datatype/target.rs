//! A datatype in another rank's window, and how the messaging layer is told of it.

#![forbid(unsafe_code)]

use std::ops::Range;

use pml::one_sided::RemoteLayout;

use super::map::{Form, Map};
use super::walk::Visitor;
use crate::abi::*;
use crate::failure::Result;
use crate::state::State;

pub(crate) struct TargetData {
    map: Map,
    /// From the lowest displacement to the end of the highest.
    pub(crate) bounds: Range<Wide>,
}

struct Lister<'a>(&'a mut RemoteLayout, Wide);

impl Visitor for Lister<'_> {
    #[inline(always)]
    fn visit(&mut self, start: Wide, len: usize) {
        let start = (self.1 + start) as usize;
        self.0.extend(std::iter::once(start..start + len));
    }

    fn expect(&self, _: Wide) {}
}

impl TargetData {
    pub(crate) fn of(state: &State, count: Wide, datatype: Handle) -> Result<Self> {
        if let Some((start, len)) = state.runs.get(datatype.0).and_then(|run| run.span(count)) {
            return Ok(Self {
                map: Map { start, ..Map::run(len) },
                bounds: start..start.saturating_add(len as Wide),
            });
        }
        let all = state.committed(count, datatype)?;
        Ok(Self { bounds: all.true_bounds.map_or(0..0, |bounds| bounds.lower..bounds.upper), map: all.map })
    }

    pub(crate) fn len(&self) -> usize {
        self.map.size
    }

    /// Its first `len` bytes, with displacements counting from `offset`. None may come to less than zero.
    pub(crate) fn layout(&self, offset: Wide, len: usize) -> RemoteLayout {
        let start = (offset + self.map.start) as usize;
        match &self.map.form {
            Form::Run => start.into(),
            Form::Repeat(stride, block)
                if matches!(block.form, Form::Run) && len.is_multiple_of(block.size) =>
            {
                RemoteLayout::strided(start, len / block.size, block.size, *stride as isize)
            }
            _ => {
                let mut layout = RemoteLayout::default();
                self.map.walk(0, len, Lister(&mut layout, offset));
                layout
            }
        }
    }
}
