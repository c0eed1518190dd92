//! Where a datatype's bytes lie, in the order in which they are sent.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use crate::abi::Wide;

/// A tree, in which whatever is adjacent has been merged. So a contiguous type is one run however it
/// was built, and finding a byte takes a division or a binary search at each level.
#[derive(Clone, Default)]
pub(super) struct Map {
    /// The displacement of its first byte. Those of its parts count from there.
    pub(super) start: Wide,
    pub(super) size: usize,
    pub(super) form: Form,
}

#[derive(Clone, Default)]
pub(super) enum Form {
    #[default]
    Run,
    /// Two or more of a map that starts at zero, this far apart.
    Repeat(Wide, Arc<Map>),
    List(Arc<List>),
}

/// Two or more blocks. Each is one run, or some repeats of an element. A block takes 16 bytes, or 20 if any is no run.
#[derive(Default)]
pub(super) struct List {
    pub(super) blocks: Vec<Block>,
    /// For each block, 0 if it is a run, and otherwise one more than its element's index. It is empty if all are runs.
    kinds: Vec<u32>,
    /// Each starts at zero, and has its stride.
    elements: Vec<(Map, Wide)>,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) start: Wide,
    /// The offset in the message at which it ends.
    pub(super) end: usize,
}

impl List {
    /// What a block repeats, and how far apart. `None` if it is a run.
    #[inline(always)]
    pub(super) fn element(&self, block: usize) -> Option<&(Map, Wide)> {
        self.elements.get((*self.kinds.get(block)? as usize).checked_sub(1)?)
    }
}

/// The type map has checked that no size or displacement overflows.
impl Map {
    pub(super) fn run(size: usize) -> Self {
        Self { size, ..Self::default() }
    }

    pub(super) fn repeat(&self, count: usize, stride: Wide) -> Self {
        let form = match &self.form {
            _ if count == 0 || self.size == 0 => return Self::default(),
            _ if count == 1 => return self.clone(),
            Form::Run if stride == self.size as Wide => Form::Run,
            Form::Repeat(step, inner)
                if step.checked_mul((self.size / inner.size) as Wide) == Some(stride) =>
            {
                self.form.clone()
            }
            _ => Form::Repeat(stride, Arc::new(Self { start: 0, ..self.clone() })),
        };
        Self { start: self.start, size: self.size * count, form }
    }
}

/// Makes a map of blocks, one after another.
pub(super) struct Listing {
    list: List,
    /// The displacement of the first.
    start: Wide,
    /// Each element's kind, by the address and stride of its form, its size and its own stride.
    known: HashMap<(usize, Wide, usize, Wide), u32>,
}

impl Listing {
    pub(super) fn with_room_for(blocks: usize) -> Self {
        Self {
            list: List { blocks: Vec::with_capacity(blocks), ..List::default() },
            start: 0,
            known: HashMap::new(),
        }
    }

    /// Adds `count` of `element` at `displacement`, each `stride` after the last.
    pub(super) fn push(&mut self, displacement: Wide, count: usize, element: &Map, stride: Wide) {
        let size = count * element.size;
        if size == 0 {
            return;
        }
        if self.list.blocks.is_empty() {
            self.start = displacement + element.start;
        }
        let is_run = matches!(element.form, Form::Run) && (count == 1 || stride == element.size as Wide);
        let kind = if is_run { 0 } else { self.kind_of(element, stride) };
        let List { blocks, kinds, .. } = &mut self.list;
        let start = displacement + element.start - self.start;
        let end_of = |back: usize| blocks.len().checked_sub(back).map_or(0, |index| blocks[index].end);
        let (end, last_size) = (end_of(1) + size, end_of(1) - end_of(2));
        let follows_run = is_run && kinds.last().is_none_or(|&kind| kind == 0);
        match blocks.last_mut() {
            Some(last) if follows_run && last.start + last_size as Wide == start => last.end = end,
            _ => {
                if kind != 0 || !kinds.is_empty() {
                    kinds.reserve_exact(blocks.capacity() - kinds.len());
                    kinds.resize(blocks.len(), 0);
                    kinds.push(kind);
                }
                blocks.push(Block { start, end });
            }
        }
    }

    fn kind_of(&mut self, element: &Map, stride: Wide) -> u32 {
        let (address, step) = match &element.form {
            Form::Run => (0, 0),
            Form::Repeat(step, inner) => (Arc::as_ptr(inner).addr(), *step),
            Form::List(list) => (Arc::as_ptr(list).addr(), 0),
        };
        *self.known.entry((address, step, element.size, stride)).or_insert_with(|| {
            self.list.elements.push((Map { start: 0, ..element.clone() }, stride));
            self.list.elements.len() as u32
        })
    }

    pub(super) fn finish(self) -> Map {
        let Self { mut list, start, .. } = self;
        match (&list.blocks[..], list.element(0)) {
            ([], _) => Map::default(),
            ([only], None) => Map { start, ..Map::run(only.end) },
            ([only], Some((element, stride))) => {
                Map { start, ..element.repeat(only.end / element.size, *stride) }
            }
            (&[.., Block { end: size, .. }], _) => {
                list.blocks.shrink_to_fit();
                list.kinds.shrink_to_fit();
                Map { start, size, form: Form::List(list.into()) }
            }
        }
    }
}

impl Form {
    /// Moves out the forms that only this one holds, so that dropping it does not recurse.
    fn unnest(&mut self, into: &mut Vec<Self>) {
        let mut take = |map: &mut Map| {
            if !matches!(map.form, Self::Run) {
                into.push(std::mem::take(&mut map.form));
            }
        };
        match self {
            Self::Run => {}
            Self::Repeat(_, inner) => Arc::get_mut(inner).into_iter().for_each(take),
            Self::List(list) => Arc::get_mut(list)
                .into_iter()
                .flat_map(|list| &mut list.elements)
                .for_each(|(map, _)| take(map)),
        }
    }
}

impl Drop for Form {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self, Self::Run) {
            super::drop_nested(self, Self::unnest);
        }
    }
}
