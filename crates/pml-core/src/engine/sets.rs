//! Completing all, any or some of several requests.
//!
//! As in MPI, null and inactive requests are passed over, and a completed request that is not
//! persistent is overwritten with [`Request::NULL`].

use super::{Awaited, Engine, Request};
use crate::backend::Backend;
use crate::{Result, Status};

impl<B: Backend> Engine<B> {
    /// Waits for all the requests, and tells `each` the index and result of every one.
    #[inline]
    pub fn wait_all(&mut self, requests: &mut [Request], mut each: impl FnMut(usize, Result<Status>)) {
        for (index, request) in requests.iter_mut().enumerate() {
            each(index, self.wait(*request));
            self.null_if_gone(request);
        }
    }

    /// Makes progress. If all the requests have finished, completes them as `wait_all` does and
    /// returns true; otherwise completes none.
    pub fn test_all(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> bool {
        let finished =
            |engine: &mut Self| (!requests.iter().any(|&request| engine.is_pending(request))).then_some(());
        self.try_once(finished).map(|()| self.wait_all(requests, each)).is_some()
    }

    /// Waits for one request and completes it. `None` if none is active.
    pub fn wait_any(&mut self, requests: &mut [Request]) -> Option<(usize, Result<Status>)> {
        let mut found = None;
        self.await_some(requests, 1, |index, result| found = Some((index, result)));
        found
    }

    /// Makes progress, and completes one request if any has finished.
    pub fn test_any(&mut self, requests: &mut [Request]) -> Option<(usize, Result<Status>)> {
        let mut found = None;
        self.try_once(|engine| {
            engine.collect_some(requests, 1, |index, result| found = Some((index, result)))
        });
        found
    }

    /// Waits for one request, completes all that have finished, and returns how many: zero only if
    /// none is active.
    pub fn wait_some(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> usize {
        self.await_some(requests, usize::MAX, each)
    }

    fn await_some(
        &mut self,
        requests: &mut [Request],
        most: usize,
        mut each: impl FnMut(usize, Result<Status>),
    ) -> usize {
        self.block(|engine| {
            engine.collect_some(requests, most, &mut each).or_else(|| {
                engine.give_up_on(|| Awaited::AnyOf(requests.to_vec()));
                None
            })
        })
    }

    /// Makes progress, completes all the requests that have finished, and returns how many.
    pub fn test_some(&mut self, requests: &mut [Request], each: impl FnMut(usize, Result<Status>)) -> usize {
        self.try_once(|engine| engine.collect_some(requests, usize::MAX, each)).unwrap_or(0)
    }

    /// Completes up to `most` finished requests. `None` if it is worth waiting for one.
    fn collect_some(
        &mut self,
        requests: &mut [Request],
        most: usize,
        mut each: impl FnMut(usize, Result<Status>),
    ) -> Option<usize> {
        let (mut collected, mut pending) = (0, false);
        for (index, request) in requests.iter_mut().enumerate() {
            if collected < most && self.is_active(*request) {
                let Some(result) = self.collect(*request) else {
                    pending = true;
                    continue;
                };
                each(index, result);
                self.null_if_gone(request);
                collected += 1;
            }
        }
        (collected > 0 || !pending).then_some(collected)
    }

    #[inline]
    fn null_if_gone(&self, request: &mut Request) {
        if self.is_active(*request) {
            *request = Request::NULL;
        }
    }
}
