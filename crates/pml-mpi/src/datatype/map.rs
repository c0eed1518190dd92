//! Where a datatype's bytes lie, in the order in which they are sent.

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

    /// Shows `visit` the displacement and length of each run of the `len` bytes from `offset` on.
    pub(super) fn walk(
        &self,
        base: Wide,
        mut offset: usize,
        mut len: usize,
        visit: &mut impl FnMut(Wide, usize),
    ) {
        let base = base + self.start;
        let mut enter = |part: &Self, base: Wide, offset: usize, len: usize| {
            let len = len.min(part.size - offset);
            match part.form {
                Form::Run => visit(base + part.start + offset as Wide, len),
                _ => part.walk(base, offset, len, visit),
            }
            len
        };
        match &self.form {
            Form::Run => _ = enter(self, base - self.start, offset, len),
            Form::Repeat(stride, inner) => {
                let mut index = (offset / inner.size) as Wide;
                offset %= inner.size;
                while len > 0 {
                    len -= enter(inner, base + index * stride, std::mem::take(&mut offset), len);
                    index += 1;
                }
            }
            Form::List(parts) => {
                let mut index = parts.partition_point(|&(end, _)| end <= offset);
                while len > 0 {
                    let (end, part) = &parts[index];
                    len -= enter(part, base, offset.saturating_sub(end - part.size), len);
                    index += 1;
                }
            }
        }
    }
}
