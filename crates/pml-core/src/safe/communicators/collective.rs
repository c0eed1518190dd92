//! The few collectives that communicators need, each in ⌈log₂ size⌉ rounds on the internal queue.

use std::time::Duration;

use bytemuck::Pod;

use crate::backend::{Backend, Buffer};
use crate::engine::Driver;
use crate::safe::{Comm, Sharing};
use crate::{Result, Tag};

/// Ranks call collectives in the same order and messages keep theirs, so one tag serves them all.
const COLLECTIVE: Tag = Tag(0);

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Returns once every rank has called it.
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.all_max([]).map(drop)
    }

    /// A barrier that never sleeps for long, and calls `meanwhile` between naps.
    pub(super) fn barrier_while(&self, meanwhile: &mut dyn FnMut()) -> Result<()> {
        for distance in self.distances() {
            let (below, above) = self.partners(distance);
            let (outgoing, incoming) =
                ((Buffer::EMPTY, below.into(), COLLECTIVE), (Buffer::EMPTY, above.into(), COLLECTIVE.into()));
            // SAFETY: an empty buffer is never touched.
            let (send, recv) = self
                .handle
                .engine(|engine| unsafe { engine.start_sendrecv(self.internal, outgoing, incoming) })?;
            for request in send.into_iter().chain([recv]) {
                while !self.handle.driver().wait_until_finished(request, Some(Duration::from_micros(200))) {
                    meanwhile();
                }
                self.handle.finish_blocking(request)?;
            }
        }
        Ok(())
    }

    /// Every rank's bytes, in rank order.
    pub(super) fn allgather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.allgather(&[bytes.len()])?;
        let longest = lengths.iter().copied().max().unwrap_or(0).max(1);
        let mut padded = bytes.to_vec();
        padded.resize(longest, 0);
        Ok(self
            .allgather(&padded)?
            .chunks(longest)
            .zip(lengths)
            .map(|(bytes, len)| bytes[..len].to_vec())
            .collect())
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

    /// Every rank's values, as many from each, in rank order (Bruck's algorithm).
    pub(super) fn allgather<T: Pod>(&self, ours: &[T]) -> Result<Vec<T>> {
        let mut values = ours.repeat(self.size() as usize);
        for distance in self.distances() {
            let (known, rest) = values.split_at_mut(distance as usize * ours.len());
            let count = known.len().min(rest.len());
            self.shift(distance, &known[..count], &mut rest[..count])?;
        }
        values.rotate_right(self.rank().0 as usize * ours.len());
        Ok(values)
    }

    /// The ranks `distance` below and above ours.
    fn partners(&self, distance: u32) -> (u32, u32) {
        let (rank, size) = (self.rank().0, self.size());
        ((rank + size - distance) % size, (rank + distance) % size)
    }

    fn distances(&self) -> impl Iterator<Item = u32> {
        (0..u32::BITS).map(|round| 1 << round).take_while(|&distance| distance < self.size())
    }

    /// Sends to the rank `distance` below ours, and receives from the one as far above.
    fn shift<T: Pod>(&self, distance: u32, data: &[T], buffer: &mut [T]) -> Result<()> {
        let (below, above) = self.partners(distance);
        self.sendrecv_on(
            self.internal,
            (data, below.into(), COLLECTIVE),
            (buffer, above.into(), COLLECTIVE.into()),
        )
        .map(drop)
    }
}
