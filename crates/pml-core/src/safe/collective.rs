//! The few collectives that communicators need, each in ⌈log₂ size⌉ rounds on the internal queue.

use bytemuck::Pod;

use super::{Comm, Sharing};
use crate::backend::Backend;
use crate::{Result, Tag};

/// Ranks call collectives in the same order and messages keep theirs, so one tag serves them all.
const COLLECTIVE: Tag = Tag(0);

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.all_max([]).map(drop)
    }

    /// The maximum of each value over all ranks. Dissemination counts some ranks twice, which a
    /// maximum does not mind.
    pub(super) fn all_max<const N: usize>(&self, mut values: [i64; N]) -> Result<[i64; N]> {
        for distance in self.distances() {
            let mut theirs = [0; N];
            self.shift(distance, &values, &mut theirs)?;
            values = std::array::from_fn(|index| values[index].max(theirs[index]));
        }
        Ok(values)
    }

    /// Every rank's value, in rank order (Bruck's algorithm).
    pub(super) fn allgather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; self.size() as usize];
        for distance in self.distances() {
            let (known, rest) = values.split_at_mut(distance as usize);
            let count = known.len().min(rest.len());
            self.shift(distance, &known[..count], &mut rest[..count])?;
        }
        values.rotate_right(self.rank().0 as usize);
        Ok(values)
    }

    fn distances(&self) -> impl Iterator<Item = u32> {
        (0..u32::BITS).map(|round| 1 << round).take_while(|&distance| distance < self.size())
    }

    /// Sends to the rank `distance` below ours, and receives from the one as far above.
    fn shift<T: Pod>(&self, distance: u32, data: &[T], buffer: &mut [T]) -> Result<()> {
        let (rank, size) = (self.rank().0, self.size());
        let (below, above) = ((rank + size - distance) % size, (rank + distance) % size);
        self.sendrecv_on(
            self.internal,
            (data, below.into(), COLLECTIVE),
            (buffer, above.into(), COLLECTIVE.into()),
        )
        .map(drop)
    }
}
