//! Completing all, any or some of several requests.
//!
//! As in MPI, null and inactive requests are passed over, and a completed request that is not
//! persistent is overwritten with [`Request::NULL`].

#![forbid(unsafe_code)]

use crate::backend::Backend;
use crate::engine::{Driver, Engine, Request};
use crate::{Result, Status};

impl<B: Backend> Engine<B> {
    /// Waits for all the requests, and tells `each` the index and result of every one.
    #[inline]
    #[doc(alias = "MPI_Waitall")]
    pub fn wait_all(&mut self, requests: &mut [Request], mut each: impl FnMut(usize, Result<Status>)) {
        for (index, request) in requests.iter_mut().enumerate() {
            each(index, self.complete_member(request));
        }
    }

    /// Makes progress. If all the requests have finished, completes them as `wait_all` does and
    /// returns true; otherwise completes none.
    #[doc(alias = "MPI_Testall")]
    pub fn test_all(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> bool {
        let finished =
            |engine: &mut Self| (!requests.iter().any(|&request| engine.is_pending(request))).then_some(());
        self.try_once(finished).map(|()| self.wait_all(requests, each)).is_some()
    }

    /// Waits for one request and completes it. `None` if none is active.
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any(&mut self, requests: &mut [Request]) -> Option<(usize, Result<Status>)> {
        self.first_finished(requests.iter().copied(), true)
            .map(|index| (index, self.complete_member(&mut requests[index])))
    }

    /// Makes progress, and completes one request if any has finished.
    #[doc(alias = "MPI_Testany")]
    pub fn test_any(&mut self, requests: &mut [Request]) -> Option<(usize, Result<Status>)> {
        self.first_finished(requests.iter().copied(), false)
            .map(|index| (index, self.complete_member(&mut requests[index])))
    }

    /// Waits for one request, completes all that have finished, and returns how many: zero only if
    /// none is active.
    #[doc(alias = "MPI_Waitsome")]
    pub fn wait_some(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> usize {
        self.first_finished(requests.iter().copied(), true)
            .map_or(0, |first| self.complete_from(first, requests, each))
    }

    /// Makes progress, completes all the requests that have finished, and returns how many.
    #[doc(alias = "MPI_Testsome")]
    pub fn test_some(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> usize {
        self.first_finished(requests.iter().copied(), false)
            .map_or(0, |first| self.complete_from(first, requests, each))
    }

    /// One look of a wait-any: the index of the first active request that has finished, or that none is active.
    /// `None` if it is worth waiting.
    #[inline(never)]
    pub(in crate::engine) fn scan_for_finished(
        &self,
        mut requests: impl ExactSizeIterator<Item = Request>,
    ) -> Option<Option<usize>> {
        let (mut next, mut is_any_pending) = (0, false);
        loop {
            let (pending, other) = self.slots.requests.skip_pending(&mut requests);
            (next, is_any_pending) = (next + pending, is_any_pending || pending > 0);
            match other {
                Some(request) if self.is_active(request) => return Some(Some(next)),
                Some(_) => next += 1,
                None => return (!is_any_pending).then_some(None),
            }
        }
    }

    fn complete_from(
        &mut self,
        first: usize,
        requests: &mut [Request],
        mut each: impl FnMut(usize, Result<Status>),
    ) -> usize {
        let mut completed = 0;
        for (index, request) in requests.iter_mut().enumerate().skip(first) {
            if !self.is_pending(*request) && self.is_active(*request) {
                each(index, self.complete_member(request));
                completed += 1;
            }
        }
        completed
    }

    #[inline(always)]
    fn complete_member(&mut self, request: &mut Request) -> Result<Status> {
        let result = self.wait(*request);
        // A persistent request is inactive now. Any other is stale, which does not count as that.
        if self.is_active(*request) {
            *request = Request::NULL;
        }
        result
    }
}
