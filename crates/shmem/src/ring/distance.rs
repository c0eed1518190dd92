//! How far away the reader is.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use crate::copy::streaming;

/// Whether the reader's core shares a cache with ours.
///
/// Between the dies of an AMD processor, a line goes three times as fast through memory as from cache to
/// cache; within one, half as fast. A hypervisor moves cores between dies and does not say so. So the
/// producer now and then times its load of a line that the reader has just written.
pub(super) struct Distance {
    /// How many more bytes may be sent before the next sample.
    until_sample: isize,
    /// Bit 0 is the last sample and bit 1 the one before: one slow load may have been an interrupt.
    slow_samples: u8,
}

impl Distance {
    const SAMPLE_EVERY: isize = 64 << 10;
    /// A line takes about 25 ns within a die, and over 100 ns between two.
    const SLOW: Duration = Duration::from_nanos(70);

    pub(super) fn new() -> Self {
        Self {
            until_sample: if streaming::pays() { Self::SAMPLE_EVERY } else { isize::MAX },
            slow_samples: 0,
        }
    }

    #[inline]
    pub(super) fn is_far(&self) -> bool {
        self.slow_samples & 0b11 == 0b11
    }

    /// Counts `len` bytes, and says whether it is time to [`measure`](Self::measure).
    #[inline]
    pub(super) fn is_stale_after(&mut self, len: usize) -> bool {
        self.until_sample -= len as isize;
        self.until_sample < 0
    }

    /// `load` says whether the reader had written the line since we last had it.
    #[cold]
    pub(super) fn measure(&mut self, load: impl FnOnce() -> bool) {
        let (_warm, start, was_written, loaded, end) =
            (Instant::now(), Instant::now(), load(), Instant::now(), Instant::now());
        if was_written {
            self.slow_samples = self.slow_samples << 1 | u8::from(loaded - start > end - loaded + Self::SLOW);
        }
        let is_steady = matches!(self.slow_samples & 0b11, 0b00 | 0b11);
        self.until_sample = if is_steady { Self::SAMPLE_EVERY } else { Self::SAMPLE_EVERY / 16 };
    }
}
