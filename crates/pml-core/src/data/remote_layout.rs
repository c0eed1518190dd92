//! Where in a region an operation's bytes are.

#![forbid(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

/// Runs of bytes in a region, in the order of an operation's data.
///
/// A `usize` converts to one run from that offset, as long as the data. Byte ranges collect into one, and those that are equally long
/// and far apart take no more memory than one of them.
#[derive(Clone, Debug, Default)]
#[doc(alias = "target datatype")]
pub struct RemoteLayout {
    /// Apart, so that one stride needs no allocation. Only the last may be empty, and only if it is the only one.
    earlier: Vec<Stride>,
    last: Stride,
    is_as_long_as_the_data: bool,
}

/// `count` runs of `block` bytes, each `step` after the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stride {
    pub(crate) start: usize,
    pub(crate) block: usize,
    pub(crate) count: usize,
    step: isize,
}

/// A place among a layout's bytes: a stride, and so many of its bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    stride: usize,
    skip: usize,
}

impl Stride {
    #[inline]
    pub(crate) fn run(start: usize, len: usize) -> Self {
        Self { start, block: len, count: 1, step: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.block.saturating_mul(self.count)
    }

    #[inline]
    fn start_of(&self, run: usize) -> usize {
        self.start.wrapping_add_signed(self.step.wrapping_mul(run as isize))
    }

    /// Each run's offset and length.
    #[inline]
    pub(crate) fn runs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |run| (self.start_of(run), self.block))
    }

    /// Checks that it lies within `len` bytes.
    #[inline]
    pub(crate) fn check(&self, len: usize) -> Result<()> {
        let reach = self.step.unsigned_abs().saturating_mul(self.count.saturating_sub(1));
        let lowest = if self.step < 0 { self.start.checked_sub(reach) } else { Some(self.start) };
        let bytes = reach.saturating_add(self.block);
        match lowest.and_then(|lowest| lowest.checked_add(bytes)) {
            Some(end) if end <= len => Ok(()),
            _ => Err(Error::OutOfRange { offset: lowest.unwrap_or(self.start), bytes, len }),
        }
    }

    /// Whether each run starts and ends at a multiple of `alignment`, a power of two, in a region at `base`.
    #[inline]
    pub(crate) fn is_aligned(&self, base: usize, alignment: usize) -> bool {
        (base.wrapping_add(self.start) | self.block | self.step as usize) & (alignment - 1) == 0
    }
}

impl RemoteLayout {
    /// `count` blocks of `block` bytes, the first at `offset` and each `stride` bytes after the last.
    pub fn strided(offset: usize, count: usize, block: usize, stride: isize) -> Self {
        let all = Stride { start: offset, block, count, step: stride };
        let is_one_run = count <= 1 || block == 0 || stride == block as isize;
        Self { last: if is_one_run { Stride::run(offset, all.len()) } else { all }, ..Self::default() }
    }

    fn push(&mut self, Range { start, end }: Range<usize>) {
        let (last, len @ 1..) = (&mut self.last, end.saturating_sub(start)) else { return };
        match last.count {
            _ if last.len() == 0 => *last = Stride::run(start, len),
            1 if last.start.checked_add(last.block) == Some(start) => last.block += len,
            1 if last.block == len => (last.count, last.step) = (2, start.wrapping_sub(last.start) as isize),
            _ if last.block == len && last.start_of(last.count) == start => last.count += 1,
            _ => self.earlier.push(std::mem::replace(last, Stride::run(start, len))),
        }
    }

    #[inline]
    pub(crate) fn strides(&self) -> impl Iterator<Item = Stride> {
        self.earlier.iter().copied().chain([self.last])
    }

    /// Where it starts, if it is one run.
    #[inline]
    pub(crate) fn offset(&self) -> Option<usize> {
        (self.earlier.is_empty() && self.last.count <= 1).then_some(self.last.start)
    }

    /// Checks that it has `bytes`, all within a region of `len`.
    #[inline]
    pub(crate) fn fit(&mut self, bytes: usize, len: usize) -> Result<()> {
        if self.is_as_long_as_the_data {
            self.last.block = bytes;
        }
        if self.strides().fold(0, |sum, stride| stride.len().saturating_add(sum)) != bytes {
            return Err(Error::Layout("the data and its place in the region have different lengths"));
        }
        self.strides().try_for_each(|stride| stride.check(len))
    }

    /// The next bytes, up to `most`, for as long as they are one stride. There must be some.
    pub(crate) fn take(&self, cursor: &mut Cursor, most: usize) -> Stride {
        let all = self.earlier.get(cursor.stride).unwrap_or(&self.last);
        let (run, within) = (cursor.skip / all.block, cursor.skip % all.block);
        let taken = match most / all.block {
            whole @ 1.. if within == 0 => {
                Stride { start: all.start_of(run), count: whole.min(all.count - run), ..*all }
            }
            _ => Stride::run(all.start_of(run) + within, most.min(all.block - within)),
        };
        cursor.skip += taken.len();
        if cursor.skip == all.len() {
            *cursor = Cursor { stride: cursor.stride + 1, skip: 0 };
        }
        taken
    }

    /// What is left of the run that the next byte is in.
    pub(crate) fn rest_of_run(&self, cursor: Cursor) -> usize {
        let block = self.earlier.get(cursor.stride).unwrap_or(&self.last).block;
        block - cursor.skip % block
    }
}

impl From<usize> for RemoteLayout {
    #[inline]
    fn from(offset: usize) -> Self {
        Self { earlier: Vec::new(), last: Stride::run(offset, 0), is_as_long_as_the_data: true }
    }
}

/// The layout of a bare offset has no run of its own, so only the new ones count.
impl Extend<Range<usize>> for RemoteLayout {
    fn extend<I: IntoIterator<Item = Range<usize>>>(&mut self, runs: I) {
        self.is_as_long_as_the_data = false;
        runs.into_iter().for_each(|run| self.push(run));
    }
}

impl FromIterator<Range<usize>> for RemoteLayout {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(runs: I) -> Self {
        let mut layout = Self::default();
        layout.extend(runs);
        layout
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn taking_any_amounts_gives_each_byte_in_order(runs in vec((0..6_usize, 0..4_usize), 0..30), most in 1..20_usize) {
            let runs = runs.into_iter().map(|(start, len)| 2 * start..2 * start + len);
            let (mut layout, bytes) = (RemoteLayout::from_iter(runs.clone()), Vec::from_iter(runs.flatten()));
            let end = bytes.iter().max().map_or(0, |last| last + 1);
            prop_assert_eq!(layout.fit(bytes.len(), end), Ok(()));
            prop_assert!(bytes.is_empty() || layout.fit(bytes.len(), end - 1).is_err());
            let (mut cursor, mut taken) = (Cursor::default(), Vec::new());
            while taken.len() < bytes.len() {
                let stride = layout.take(&mut cursor, most);
                prop_assert!((1..=most).contains(&stride.len()));
                taken.extend(stride.runs().flat_map(|(start, len)| start..start + len));
            }
            prop_assert_eq!(taken, bytes);
        }
    }

    #[test]
    fn regular_runs_are_one_stride_and_none_may_wrap_round() {
        assert_eq!(
            RemoteLayout::from_iter((0..1000).rev().map(|run| 9 * run..9 * run + 4)).strides().count(),
            1
        );
        for (offset, stride) in [(8, -9), (8, isize::MAX), (8, isize::MIN), (usize::MAX - 1, 2)] {
            assert!(matches!(
                RemoteLayout::strided(offset, 3, 1, stride).fit(3, 100),
                Err(Error::OutOfRange { .. })
            ));
        }
    }
}
