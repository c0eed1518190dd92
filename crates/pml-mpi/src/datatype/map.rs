//! Where a datatype's bytes lie, in the order in which they are sent.

#![forbid(unsafe_code)]

use std::ops::Range;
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
    /// Two or more maps, each with the offset in the message at which it ends.
    List(Arc<[(usize, Map)]>),
}

/// The datatype has checked that no size or displacement overflows.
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

    /// The maps one after another, each moved by its displacement.
    pub(super) fn list(parts: impl Iterator<Item = (Wide, Self)>) -> Self {
        let (mut list, mut first): (Vec<(usize, Self)>, Option<Wide>) = (Vec::new(), None);
        for (displacement, mut part) in parts.filter(|(_, part)| part.size > 0) {
            part.start += displacement;
            part.start -= *first.get_or_insert(part.start);
            let end = list.last().map_or(0, |&(end, _)| end) + part.size;
            match (list.last_mut(), &part.form) {
                (Some((last_end, last @ Self { form: Form::Run, .. })), Form::Run)
                    if last.start + last.size as Wide == part.start =>
                {
                    (*last_end, last.size) = (end, last.size + part.size);
                }
                _ => list.push((end, part)),
            }
        }
        let start = first.unwrap_or(0);
        match &list[..] {
            [] => Self::default(),
            [(_, only)] => Self { start, ..only.clone() },
            &[.., (size, _)] => Self { start, size, form: Form::List(list.into()) },
        }
    }

    /// Shows `visit` the displacement and length of each run of the `len` bytes from `offset` on. A program can
    /// nest types deeper than any stack, so this keeps its own.
    pub(super) fn walk(&self, mut offset: usize, mut len: usize, mut visit: impl FnMut(Wide, usize)) {
        if matches!(self.form, Form::Run) {
            return visit(self.start + offset as Wide, len);
        }
        let (mut level, mut above) = (Level::enter(self, 0, &mut offset), Vec::new());
        while len > 0 {
            match level.next() {
                Some((part @ Self { form: Form::Run, .. }, base)) => {
                    let run = len.min(part.size - offset);
                    visit(base + part.start + std::mem::take(&mut offset) as Wide, run);
                    len -= run;
                }
                Some((part, base)) => {
                    above.push(std::mem::replace(&mut level, Level::enter(part, base, &mut offset)))
                }
                None => level = above.pop().expect("the bytes are within the map"),
            }
        }
    }
}

/// A walk's place among the parts of one map.
struct Level<'a> {
    form: &'a Form,
    base: Wide,
    left: Range<usize>,
}

impl<'a> Level<'a> {
    /// Starts at the part that has byte `offset`, and makes that an offset into the part.
    #[inline]
    fn enter(map: &'a Map, base: Wide, offset: &mut usize) -> Self {
        let (left, passed) = match &map.form {
            Form::Run => (0..0, 0),
            Form::Repeat(_, inner) => {
                (*offset / inner.size..map.size / inner.size, *offset - *offset % inner.size)
            }
            Form::List(parts) if *offset == 0 => (0..parts.len(), 0),
            Form::List(parts) => {
                let index = parts.partition_point(|&(end, _)| end <= *offset);
                (index..parts.len(), parts[index].0 - parts[index].1.size)
            }
        };
        *offset -= passed;
        Self { form: &map.form, base: base + map.start, left }
    }

    /// The next part, and the displacement that its own counts from.
    #[inline(always)]
    fn next(&mut self) -> Option<(&'a Map, Wide)> {
        match (self.left.next()?, self.form) {
            (index, Form::Repeat(stride, inner)) => Some((inner, self.base + index as Wide * stride)),
            (index, Form::List(parts)) => Some((&parts[index].1, self.base)),
            (_, Form::Run) => None,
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
            Self::List(parts) => Arc::get_mut(parts).into_iter().flatten().for_each(|(_, map)| take(map)),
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
