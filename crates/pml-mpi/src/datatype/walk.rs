//! Going through a map's runs, which is all that packing and unpacking do.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::map::{Form, List, Map};
use crate::abi::Wide;

/// How many strided runs ahead a walk has memory fetched. The processor's own prefetcher stops at each page.
const AHEAD: usize = 32;

/// What a walk shows the runs to, each by its displacement and its length.
pub(super) trait Visitor {
    fn visit(&mut self, start: Wide, len: usize);
    /// A run may be here soon.
    fn expect(&self, start: Wide);
}

/// A walk's place among the parts of one map.
struct Level<'a> {
    parts: Parts<'a>,
    /// The displacement that theirs count from.
    base: Wide,
    left: Range<usize>,
}

#[derive(Clone, Copy)]
enum Parts<'a> {
    Repeats(&'a Map, Wide),
    Blocks(&'a List),
}

/// The bytes that a walk has yet to visit. The offset is into the next part.
struct Stretch {
    offset: usize,
    len: usize,
}

impl Map {
    /// Shows `visitor` each run of the `len` bytes from `offset` on. A program can
    /// nest types deeper than any stack, so this keeps its own.
    #[inline(always)]
    pub(super) fn walk(&self, offset: usize, len: usize, mut visitor: impl Visitor) {
        if len == 0 {
            return;
        }
        let mut stretch = Stretch { offset, len };
        let (mut level, mut above) = (stretch.enter(self, self.start), Vec::new());
        while stretch.len > 0 {
            let deeper = match level.parts {
                Parts::Repeats(&Map { form: Form::Run, size, .. }, stride) => {
                    stretch.visit_strided(&level, size, stride, &mut visitor);
                    None
                }
                Parts::Repeats(inner, stride) => {
                    level.left.next().map(|index| stretch.enter(inner, level.base + index as Wide * stride))
                }
                Parts::Blocks(list) => stretch.visit_listed(&mut level, list, &mut visitor),
            };
            match deeper {
                Some(deeper) => above.push(std::mem::replace(&mut level, deeper)),
                None if stretch.len > 0 => level = above.pop().expect("the bytes are within the map"),
                None => {}
            }
        }
    }
}

impl Stretch {
    /// Starts at the part of `map` that has the stretch's first byte. The map's own first byte is at `base`.
    #[inline(always)]
    fn enter<'a>(&mut self, map: &'a Map, base: Wide) -> Level<'a> {
        match &map.form {
            Form::Run => self.enter_repeats(map, map.size, 0, base),
            Form::Repeat(stride, inner) => self.enter_repeats(inner, map.size, *stride, base),
            Form::List(list) => {
                let first = if self.offset == 0 {
                    0
                } else {
                    list.blocks.partition_point(|block| block.end <= self.offset)
                };
                self.offset -= first.checked_sub(1).map_or(0, |before| list.blocks[before].end);
                Level { parts: Parts::Blocks(list), base, left: first..list.blocks.len() }
            }
        }
    }

    /// The same for `size` bytes of repeats.
    #[inline(always)]
    fn enter_repeats<'a>(&mut self, inner: &'a Map, size: usize, stride: Wide, base: Wide) -> Level<'a> {
        let first = if self.offset == 0 { 0 } else { self.offset / inner.size };
        self.offset -= first * inner.size;
        Level { parts: Parts::Repeats(inner, stride), base, left: first..size / inner.size }
    }

    #[inline(always)]
    fn visit_run(&mut self, start: Wide, size: usize, visitor: &mut impl Visitor) {
        let len = self.len.min(size - self.offset);
        visitor.visit(start + std::mem::take(&mut self.offset) as Wide, len);
        self.len -= len;
    }

    /// Visits all that is left of a level whose parts are runs of `size`.
    #[inline(always)]
    fn visit_strided(&mut self, level: &Level<'_>, size: usize, stride: Wide, visitor: &mut impl Visitor) {
        let (start_of, Range { start: mut next, end }) =
            (|index: usize| level.base + index as Wide * stride, level.left.clone());
        if self.offset > 0 {
            self.visit_run(start_of(next), size, visitor);
            next += 1;
        }
        let whole = if self.len >= (end - next) * size { end - next } else { self.len / size };
        macro_rules! each {
            ($size:expr) => {
                for index in next..next + whole {
                    visitor.expect(start_of(index).wrapping_add(stride.wrapping_mul(AHEAD as Wide)));
                    visitor.visit(start_of(index), $size);
                }
            };
        }
        // A copy of a size that the compiler knows is a move or two.
        match size {
            4 => each!(4),
            8 => each!(8),
            16 => each!(16),
            32 => each!(32),
            _ => each!(size),
        }
        self.len -= whole * size;
        if next + whole < end && self.len > 0 {
            self.visit_run(start_of(next + whole), size, visitor);
        }
    }

    /// Visits a list's runs up to the next block that is none, and enters that.
    #[inline(always)]
    fn visit_listed<'a>(
        &mut self,
        level: &mut Level<'a>,
        list: &'a List,
        visitor: &mut impl Visitor,
    ) -> Option<Level<'a>> {
        let mut passed = level.left.start.checked_sub(1).map_or(0, |before| list.blocks[before].end);
        for (index, block) in level.left.clone().zip(&list.blocks[level.left.start..]) {
            let (start, size) =
                (level.base + block.start, block.end - std::mem::replace(&mut passed, block.end));
            if let Some((element, stride)) = list.element(index) {
                level.left.start = index + 1;
                return Some(self.enter_repeats(element, size, *stride, start));
            }
            self.visit_run(start, size, visitor);
            if self.len == 0 {
                break;
            }
        }
        None
    }
}
