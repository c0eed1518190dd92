//! Making progress until something is ready, and sleeping meanwhile.

use std::time::Duration;

use super::{Awaited, Engine};
use crate::backend::{Armed, Backend};
use crate::idle::{Idle, Next};

impl<B: Backend> Engine<B> {
    pub(crate) fn arm(&mut self) -> Armed {
        match self.ended {
            Some(_) => Armed::Unable,
            None if !(self.requests.finished.is_empty() && self.requests.deaths.is_empty()) => Armed::Busy,
            None => self.backend.arm(),
        }
    }

    /// For a thread that has the engine to itself, and so may as well wait inside the fabric.
    pub(crate) fn arm_or_doze(&mut self) -> Armed {
        match self.arm() {
            Armed::Unable if self.ended.is_none() && self.backend.doze() => Armed::Busy,
            armed => armed,
        }
    }

    /// Asks `ready` after one turn of progress.
    #[inline]
    pub(super) fn try_once<T>(&mut self, ready: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.turn();
        let value = ready(self);
        if value.is_none() {
            self.pace.missed();
        }
        value
    }

    /// Makes progress until `ready` has something.
    #[inline]
    pub(super) fn block<T>(&mut self, ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.block_on(None, ready)
    }

    #[inline]
    pub(super) fn block_on<T>(
        &mut self,
        awaited: Option<&Awaited>,
        ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        self.block_for(None, awaited, ready).expect("a wait without a timeout does not expire")
    }

    #[inline]
    pub(super) fn block_for<T>(
        &mut self,
        timeout: Option<Duration>,
        awaited: Option<&Awaited>,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut idle = Idle::new(self.pace, timeout);
        loop {
            let activity = self.turn();
            if let Some(value) = ready(self) {
                return Some(value);
            }
            if let Some(awaited) = awaited.filter(|_| idle.has_time()) {
                self.give_up_on(|| awaited.clone());
            }
            match idle.rest(activity) {
                Next::Poll => {}
                Next::Sleep(rest) => rest.on(self.arm_or_doze()),
                Next::Complain(waited) => self.report_stall(waited, awaited),
                Next::GiveUp => return None,
            }
        }
    }
}
