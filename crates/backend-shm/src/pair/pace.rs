//! How often the network is polled. Over TCP a poll is a system call, and takes longer than a neighbour's whole message.
//!
//! While an operation waits for the network, and for a while after its last traffic, it is polled in every turn. Otherwise it
//! is *quiet*, and gets about a sixty-fourth of a waiter's time: a message that comes unasked is never left for long.

#![forbid(unsafe_code)]

use std::time::Duration;

use pml_core::backend::Clock;

/// After this many polls that find nothing, the network is quiet.
const POLLS_UNTIL_QUIET: u32 = 256;
/// A quiet one is left alone for this many times as long as its last poll took, but no longer than these.
const REST_PER_POLL: u32 = 64;
const LONGEST_REST: Duration = Duration::from_micros(50);
const MOST_TURNS: u8 = 255;
/// While neighbours keep us busy, the clock is read once in this many turns.
const BUSY_TURNS: u8 = 16;
/// One poll in this many looks for unexpected messages even if the network has reported nothing.
const THOROUGH_EVERY: u8 = 16;

pub(super) struct Pace {
    clock: Clock,
    /// How many operations wait for the network.
    pub(super) pending: u64,
    polls_until_quiet: u32,
    /// Both count since the last poll.
    glances: u8,
    turns: u8,
    rests_until: Duration,
    polls_until_thorough: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Poll {
    /// When it began, if the network was quiet.
    began: Option<Duration>,
    pub(super) is_thorough: bool,
}

impl Pace {
    pub(super) fn new(clock: Clock) -> Self {
        let rests_until = Duration::ZERO;
        Self {
            clock,
            pending: 0,
            polls_until_quiet: 0,
            glances: 0,
            turns: 0,
            rests_until,
            polls_until_thorough: 0,
        }
    }

    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        self.pending | u64::from(self.polls_until_quiet) == 0
    }

    #[inline]
    pub(super) fn note_traffic(&mut self) {
        self.polls_until_quiet = POLLS_UNTIL_QUIET;
    }

    /// Has the next turn make a thorough poll.
    pub(super) fn hurry(&mut self) {
        (self.turns, self.polls_until_thorough) = (MOST_TURNS, 0);
    }

    /// Counts a glance, and says whether a whole turn must take its place.
    #[inline(always)]
    pub(super) fn has_glanced_enough(&mut self) -> bool {
        self.glances = self.glances.wrapping_add(1);
        self.glances == 0
    }

    /// Whether this turn polls the network.
    #[inline(always)]
    pub(super) fn is_due(&mut self, are_neighbours_busy: bool) -> bool {
        if !self.is_quiet() || self.turns == MOST_TURNS {
            return true;
        }
        self.turns += 1;
        (!are_neighbours_busy || self.turns.is_multiple_of(BUSY_TURNS))
            && self.clock.now() >= self.rests_until
    }

    #[inline]
    pub(super) fn begin_poll(&mut self) -> Poll {
        let is_thorough = self.polls_until_thorough == 0;
        self.polls_until_thorough = self.polls_until_thorough.checked_sub(1).unwrap_or(THOROUGH_EVERY);
        self.turns = 0;
        Poll { began: self.is_quiet().then(|| self.clock.now()), is_thorough }
    }

    #[inline]
    pub(super) fn end_poll(&mut self, poll: Poll, finished: u64, was_busy: bool) {
        self.count_poll(finished, was_busy);
        if let Some(began) = poll.began {
            let now = self.clock.now();
            self.rests_until = now + (now.saturating_sub(began) * REST_PER_POLL).min(LONGEST_REST);
        }
    }

    #[inline]
    pub(super) fn count_poll(&mut self, finished: u64, was_busy: bool) {
        self.pending = self.pending.saturating_sub(finished);
        self.polls_until_quiet =
            if was_busy { POLLS_UNTIL_QUIET } else { self.polls_until_quiet.saturating_sub(1) };
    }
}
