//! What a wait does while nothing happens: spin, then yield, then sleep.

use std::thread;
use std::time::{Duration, Instant};

use crate::CoreConfig;
use crate::backend::Armed;

/// Whether a turn of progress got anything done, or expects to soon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Nothing happened. A waiter may sleep.
    Idle,
    /// Something happened. A waiter stays awake.
    Busy,
}

impl Activity {
    /// `Busy` if `busy`.
    #[inline]
    pub fn when(busy: bool) -> Self {
        if busy { Self::Busy } else { Self::Idle }
    }

    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        Self::when(self == Self::Busy || other == Self::Busy)
    }
}

/// How long an idle waiter stays in each phase.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    spin: Duration,
    awake: Duration,
    /// More ranks than cores: spinning only delays the rank that we wait for.
    crowded: bool,
    /// How often a wait polls before it first looks at the clock.
    pub(crate) burst: u32,
}

impl Pace {
    pub(crate) fn new(config: &CoreConfig) -> Self {
        let spin = Duration::from_micros(config.spin_micros as u64);
        Self {
            spin,
            awake: spin + Duration::from_micros(config.yield_micros as u64),
            crowded: false,
            burst: POLLS_PER_CLOCK,
        }
    }

    pub(crate) fn set_crowded(&mut self, crowded: bool) {
        (self.crowded, self.burst) = (crowded, if crowded { 0 } else { POLLS_PER_CLOCK });
    }

    /// Follows a call that found nothing, since its caller is probably in a loop.
    #[inline]
    pub(crate) fn missed(self) {
        if self.crowded {
            thread::yield_now();
        }
    }
}

/// Reading the clock costs as much as a poll, so a spinner seldom does.
const POLLS_PER_CLOCK: u32 = 128;
/// The longest nap on a fabric that cannot wake us.
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// The longest sleep on one that can. The hook and background work get a turn this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// One wait's back-off.
pub(crate) struct Idle {
    pace: Pace,
    deadline: Option<Instant>,
    free_polls: u32,
    since: Option<Instant>,
}

/// The wait's deadline has passed.
pub(crate) struct Expired;

impl Idle {
    #[inline]
    pub(crate) fn new(pace: Pace, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { pace, deadline, free_polls: pace.burst, since: None }
    }

    /// Whether the wait has outlasted its first burst of polls, and so has time for chores.
    #[inline]
    pub(crate) fn has_time(&self) -> bool {
        self.free_polls == 0
    }

    /// Passes the time between two polls. The sleep happens after `arm` has returned, so whatever
    /// `arm` locked is free meanwhile.
    #[inline]
    pub(crate) fn rest(&mut self, activity: Activity, arm: impl FnOnce() -> Armed) -> Result<(), Expired> {
        if activity == Activity::Busy {
            self.since = None;
        }
        if self.free_polls > 0 {
            self.free_polls -= 1;
            return Ok(());
        }
        self.back_off(arm)
    }

    #[cold]
    fn back_off(&mut self, arm: impl FnOnce() -> Armed) -> Result<(), Expired> {
        let now = Instant::now();
        let left = match self.deadline {
            Some(deadline) => deadline.checked_duration_since(now).ok_or(Expired)?,
            None => Duration::MAX,
        };
        let idle = now - *self.since.get_or_insert(now);
        if idle < self.pace.spin && !self.pace.crowded {
            self.free_polls = POLLS_PER_CLOCK;
        } else if idle < self.pace.awake {
            thread::yield_now();
        } else {
            match arm() {
                Armed::Busy => thread::yield_now(),
                Armed::Unable => thread::sleep((idle / 16).min(LONGEST_NAP).min(left)),
                Armed::Ready(sleeper) => sleeper.sleep(LONGEST_SLEEP.min(left)),
            }
        }
        Ok(())
    }
}
