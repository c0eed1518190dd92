//! What a wait does while nothing happens: spin, then yield, then sleep.

use std::time::Duration;

use crate::backend::Armed;
use crate::clock::{Clock, nap_after};
use crate::{Activity, CoreConfig};

/// Reading the clock costs as much as a poll, so a spinner seldom does.
const POLLS_PER_CLOCK: u32 = 256;

/// A waiter glances this often between two runs of a hook that is idle.
const GLANCES_PER_HOOK: u32 = 16;

/// With more ranks than cores, a waiter yields after this many busy turns in a row, or after one idle one.
const BUSY_TURNS_PER_YIELD: u32 = 16;

/// How long an idle waiter stays in each phase.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitPolicy {
    pub(crate) clock: Clock,
    spin: Duration,
    /// Spinning and yielding together.
    awake: Duration,
    pub(crate) longest_sleep: Duration,
    /// How long a wait may last before it logs a dump.
    pub(crate) stall: Duration,
    /// More ranks than cores: spinning only delays the rank that we wait for.
    crowded: bool,
    /// How often a wait polls before it first looks at the clock.
    pub(crate) burst: u32,
    /// How often its fast path polls before that: never if there is a hook to run between polls.
    pub(crate) fast_polls: u32,
    hooked: bool,
}

impl WaitPolicy {
    pub(crate) fn new(config: &CoreConfig, clock: Clock) -> Self {
        let spin = Duration::from_micros(config.spin_micros as u64);
        Self {
            clock,
            spin,
            awake: spin + Duration::from_micros(config.yield_micros as u64),
            longest_sleep: config.longest_sleep,
            stall: match config.stall_millis {
                0 => Duration::MAX,
                millis => Duration::from_millis(millis as u64),
            },
            crowded: false,
            burst: POLLS_PER_CLOCK,
            fast_polls: POLLS_PER_CLOCK,
            hooked: false,
        }
    }

    pub(crate) fn set_crowded(&mut self, crowded: bool) {
        (self.crowded, self.burst) = (crowded, if crowded { 0 } else { POLLS_PER_CLOCK });
        self.fast_polls = if self.hooked { 0 } else { self.burst };
    }

    pub(crate) fn set_hooked(&mut self, hooked: bool) {
        self.hooked = hooked;
        self.set_crowded(self.crowded);
    }

    /// How often a wait for one request glances between two idle turns.
    pub(super) fn glances_per_turn(self) -> u32 {
        if self.hooked && !self.crowded { GLANCES_PER_HOOK } else { 0 }
    }

    pub(crate) fn without_stall_log(self) -> Self {
        Self { stall: Duration::MAX, ..self }
    }

    /// Follows a call that found nothing, since its caller is probably in a loop.
    #[inline]
    pub(crate) fn yield_if_crowded(self) {
        if self.crowded {
            self.clock.yield_now();
        }
    }
}

/// One wait's back-off.
pub(crate) struct Backoff {
    policy: WaitPolicy,
    deadline: Option<Duration>,
    /// How many more polls there are before the next look at the clock.
    free_polls: u32,
    busy_turns: u32,
    /// The first look at the clock, and the first since anything happened.
    began: Option<Duration>,
    idle_since: Option<Duration>,
}

/// What a waiter that found nothing does next.
pub(super) enum Next {
    Poll,
    Sleep(Sleep),
    /// Logs that it has waited this long. It is told so once.
    LogStall(Duration),
    TimeOut,
}

pub(crate) struct Sleep {
    clock: Clock,
    /// How long nothing has happened.
    idle: Duration,
    /// The time until the deadline or the stall's log.
    pub(crate) until_due: Duration,
    /// The same, or until the timers need a turn.
    pub(crate) longest: Duration,
}

impl Sleep {
    pub(crate) fn on(self, armed: Armed) {
        match armed {
            Armed::Busy => self.clock.yield_now(),
            Armed::Unable => self.clock.sleep(nap_after(self.idle).min(self.longest)),
            Armed::Partly(sleeper) => sleeper.sleep(nap_after(self.idle).min(self.longest)),
            Armed::Ready(sleeper) => sleeper.sleep(self.longest),
        }
    }
}

impl Backoff {
    #[inline]
    pub(crate) fn new(policy: WaitPolicy, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| policy.clock.now().checked_add(timeout));
        Self { policy, deadline, free_polls: policy.burst, busy_turns: 0, began: None, idle_since: None }
    }

    #[inline]
    pub(super) fn is_past_first_burst(&self) -> bool {
        self.free_polls == 0
    }

    /// Follows a poll. Spinning and yielding happen in here.
    #[inline]
    pub(super) fn next(&mut self, activity: Activity) -> Next {
        if activity == Activity::Busy {
            self.idle_since = None;
        }
        if self.free_polls > 0 {
            self.free_polls -= 1;
            return Next::Poll;
        }
        self.next_slow(activity)
    }

    #[cold]
    fn next_slow(&mut self, activity: Activity) -> Next {
        let WaitPolicy { clock, spin, awake, longest_sleep, stall, crowded, .. } = self.policy;
        let now = clock.now();
        let Some(until_deadline) = self.deadline.map_or(Some(Duration::MAX), |end| end.checked_sub(now))
        else {
            return Next::TimeOut;
        };
        let waited = now - *self.began.get_or_insert(now);
        let Some(until_stall) = stall.checked_sub(waited) else {
            self.policy = self.policy.without_stall_log();
            return Next::LogStall(waited);
        };
        let idle = now - *self.idle_since.get_or_insert(now);
        if idle < spin && !crowded {
            self.free_polls = POLLS_PER_CLOCK;
        } else if activity == Activity::Busy && self.busy_turns < BUSY_TURNS_PER_YIELD {
            // A fabric may deliver one message in a turn, and a yield gives every other rank on this core its go.
            self.busy_turns += 1;
        } else if idle < awake || activity == Activity::Busy {
            self.busy_turns = 0;
            clock.yield_now();
        } else {
            let until_due = until_deadline.min(until_stall);
            return Next::Sleep(Sleep { clock, idle, until_due, longest: until_due.min(longest_sleep) });
        }
        Next::Poll
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tuning;

    #[test]
    fn a_busy_turn_is_never_followed_by_sleep() {
        let mut policy = WaitPolicy::new(&CoreConfig::default().without_timeouts(), Clock::SYSTEM);
        policy.set_crowded(true);
        let mut backoff = Backoff::new(policy, None);
        assert!(matches!(backoff.next(Activity::Busy), Next::Poll));
        assert!(matches!(backoff.next(Activity::Idle), Next::Sleep(_)));
    }
}
