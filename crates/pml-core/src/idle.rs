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
    /// How long a wait may last before it logs a dump.
    pub(crate) stall: Duration,
    /// More ranks than cores: spinning only delays the rank that we wait for.
    crowded: bool,
    /// How often a wait polls before it first looks at the clock.
    pub(crate) burst: u32,
    /// The same, or none if there is a hook to run between polls.
    pub(crate) bare_polls: u32,
    hooked: bool,
}

impl Pace {
    pub(crate) fn new(config: &CoreConfig) -> Self {
        let spin = Duration::from_micros(config.spin_micros as u64);
        Self {
            spin,
            awake: spin + Duration::from_micros(config.yield_micros as u64),
            stall: match config.stall_millis {
                0 => Duration::MAX,
                millis => Duration::from_millis(millis as u64),
            },
            crowded: false,
            burst: POLLS_PER_CLOCK,
            bare_polls: POLLS_PER_CLOCK,
            hooked: false,
        }
    }

    pub(crate) fn set_crowded(&mut self, crowded: bool) {
        (self.crowded, self.burst) = (crowded, if crowded { 0 } else { POLLS_PER_CLOCK });
        self.bare_polls = if self.hooked { 0 } else { self.burst };
    }

    pub(crate) fn set_hooked(&mut self) {
        (self.hooked, self.bare_polls) = (true, 0);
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
const POLLS_PER_CLOCK: u32 = 256;
/// The longest nap on a fabric that cannot wake us.
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// The longest sleep on one that can. The hook and background work get a turn this often.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// How long to nap on a fabric that cannot wake us, when nothing has happened for `idle`.
pub(crate) fn nap_after(idle: Duration) -> Duration {
    (idle / 16).min(LONGEST_NAP)
}

/// One wait's back-off.
pub(crate) struct Idle {
    pace: Pace,
    deadline: Option<Instant>,
    free_polls: u32,
    /// The first look at the clock, and the first since anything happened.
    began: Option<Instant>,
    since: Option<Instant>,
}

/// What a waiter that found nothing does next.
pub(crate) enum Next {
    Poll,
    Sleep(Rest),
    /// Logs that it has waited this long. It is told so once.
    Complain(Duration),
    GiveUp,
}

pub(crate) struct Rest {
    idle: Duration,
    /// The time until the deadline or the complaint.
    pub(crate) longest: Duration,
}

impl Rest {
    pub(crate) fn on(self, armed: Armed) {
        match armed {
            Armed::Busy => thread::yield_now(),
            Armed::Unable => thread::sleep(nap_after(self.idle).min(self.longest)),
            Armed::Ready(sleeper) => sleeper.sleep(LONGEST_SLEEP.min(self.longest)),
        }
    }
}

impl Idle {
    #[inline]
    pub(crate) fn new(pace: Pace, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { pace, deadline, free_polls: pace.burst, began: None, since: None }
    }

    /// Whether the wait has outlasted its first burst of polls, and so has time for chores.
    #[inline]
    pub(crate) fn has_time(&self) -> bool {
        self.free_polls == 0
    }

    /// Follows a poll. Spinning and yielding happen in here.
    #[inline]
    pub(crate) fn rest(&mut self, activity: Activity) -> Next {
        if activity == Activity::Busy {
            self.since = None;
        }
        if self.free_polls > 0 {
            self.free_polls -= 1;
            return Next::Poll;
        }
        self.back_off(activity)
    }

    #[cold]
    fn back_off(&mut self, activity: Activity) -> Next {
        let now = Instant::now();
        let Some(left) = self.deadline.map_or(Some(Duration::MAX), |end| end.checked_duration_since(now))
        else {
            return Next::GiveUp;
        };
        let waited = now - *self.began.get_or_insert(now);
        let Some(patience) = self.pace.stall.checked_sub(waited) else {
            self.pace.stall = Duration::MAX;
            return Next::Complain(waited);
        };
        let idle = now - *self.since.get_or_insert(now);
        if idle < self.pace.spin && !self.pace.crowded {
            self.free_polls = POLLS_PER_CLOCK;
        } else if idle < self.pace.awake || activity == Activity::Busy {
            thread::yield_now();
        } else {
            return Next::Sleep(Rest { idle, longest: left.min(patience) });
        }
        Next::Poll
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_turn_is_never_followed_by_sleep() {
        let mut pace = Pace::new(&CoreConfig { spin_micros: 0, yield_micros: 0, ..CoreConfig::default() });
        pace.set_crowded(true);
        let mut idle = Idle::new(pace, None);
        assert!(matches!(idle.rest(Activity::Busy), Next::Poll));
        assert!(matches!(idle.rest(Activity::Idle), Next::Sleep(_)));
    }
}
