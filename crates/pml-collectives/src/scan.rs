//! Scans: recursive doubling, or a pipeline when there are enough segments to fill one.

use crate::planner::{Planner, doublings};
use crate::{Area, Elements, Span};

impl Planner<'_> {
    pub(crate) fn scan(&mut self, len: usize, elements: Elements) {
        self.scan_from(0, self.input(), len, elements);
    }

    /// Every input moves up by one rank, and all but the first rank then scan.
    pub(crate) fn exclusive_scan(&mut self, len: usize, elements: Elements) {
        for bytes in self.segments(len, elements.size) {
            let (ours, result) = (self.input().span(bytes.clone()), Area::Output.span(bytes));
            let theirs = if self.in_place { self.spare(result.len) } else { result };
            if self.rank > 0 {
                self.recv(self.rank - 1, theirs);
            }
            self.send_up(1, ours);
            self.wait();
            if self.rank > 0 {
                self.copy(theirs, result);
            }
        }
        if self.rank > 0 {
            self.scan_from(1, Area::Output, len, elements);
        }
    }

    fn scan_from(&mut self, first: u32, input: Area, len: usize, elements: Elements) {
        let segments = self.segments(len, elements.size);
        let (count, is_pipeline) = (self.size - first, segments.len() >= self.size as usize);
        for (mut ours, result) in segments.map(|bytes| (input.span(bytes.clone()), Area::Output.span(bytes)))
        {
            if is_pipeline {
                match self.rank == first {
                    true => self.wait(),
                    false => self.recv_and_combine(
                        self.rank - 1,
                        std::mem::replace(&mut ours, result),
                        result,
                        None,
                    ),
                }
                self.send_up(1, ours);
            } else {
                for distance in doublings(count) {
                    self.send_up(distance, ours);
                    if self.rank >= first + distance {
                        self.recv_and_combine(
                            self.rank - distance,
                            std::mem::replace(&mut ours, result),
                            result,
                            None,
                        );
                    }
                }
            }
            self.copy(ours, result);
        }
    }

    fn send_up(&mut self, distance: u32, data: Span) {
        if self.rank + distance < self.size {
            self.send(self.rank + distance, data);
        }
    }
}
