//! The event queue. It is nearly always emptied before it is filled again, so it is a vector with a
//! cursor, and stays within a few cache lines.

use crate::{Error, Event, Glance, Result};

#[derive(Default)]
pub(super) struct EventQueue {
    events: Vec<Event>,
    taken: usize,
    /// The most events that may wait. The vector's capacity never exceeds it.
    limit: usize,
    dropped: bool,
}

impl EventQueue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, event: Event) {
        if self.events.len() == self.events.capacity() && !self.make_room() {
            return;
        }
        // SAFETY: there was room, or it has just been made.
        unsafe {
            self.events.as_mut_ptr().add(self.events.len()).write(event);
            self.events.set_len(self.events.len() + 1);
        }
    }

    #[cold]
    fn make_room(&mut self) -> bool {
        self.events.drain(..std::mem::take(&mut self.taken));
        let len = self.events.len();
        self.events.reserve_exact((2 * len).max(64).min(self.limit) - len);
        self.dropped |= len == self.limit;
        len < self.limit
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Result<Option<&Event>> {
        if self.taken < self.events.len() {
            self.taken += 1;
            return Ok(Some(&self.events[self.taken - 1]));
        }
        self.taken = 0;
        self.events.clear();
        if self.dropped { Err(Error::EventsDropped) } else { Ok(None) }
    }

    /// Takes the next event, if `pick` wants it.
    #[inline(always)]
    pub(super) fn glance<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Glance<T> {
        let Some(event) = self.events.get(self.taken) else { return Glance::Nothing };
        let Some(picked) = pick(event) else { return Glance::Unsure };
        self.taken += 1;
        Glance::Picked(picked)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.taken >= self.events.len()
    }
}
