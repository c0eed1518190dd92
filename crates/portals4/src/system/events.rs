//! Taking events from the library, and putting them in our terms.

use portals4_sys::*;

use super::System;
use super::library::check;
use crate::{Error, Event, EventKind, Failure, List, Result};

fn kind(event: &ptl_event_t) -> Result<EventKind> {
    Ok(match (event.type_ as i64, event.ni_fail_type as i64) {
        (PML_EVENT_PT_DISABLED, _) | (_, PML_NI_PT_DISABLED) => EventKind::Failed(Failure::Disabled),
        (PML_EVENT_SEARCH, PML_NI_NO_MATCH) => EventKind::NotFound,
        (PML_EVENT_SEARCH, PML_NI_OK) => EventKind::Found,
        (PML_EVENT_PUT, PML_NI_OK) => EventKind::Put,
        (PML_EVENT_PUT_OVERFLOW, PML_NI_OK) => EventKind::PutOverflow,
        (PML_EVENT_LINK, PML_NI_OK) => EventKind::Link,
        (PML_EVENT_SEND, PML_NI_OK) => EventKind::Sent,
        (PML_EVENT_REPLY, PML_NI_OK) => EventKind::Reply,
        (PML_EVENT_ACK, PML_NI_OK) if event.ptl_list as i64 == PML_PRIORITY_LIST => {
            EventKind::Ack(List::Priority)
        }
        (PML_EVENT_ACK, PML_NI_OK) => EventKind::Ack(List::Overflow),
        (other, PML_NI_OK) => {
            return Err(Error::Failed(format!(
                "the library reported an event of type {other}, which was disabled"
            )));
        }
        (_, failure) if failure == PML_NI_UNDELIVERABLE || failure == PML_NI_TARGET_INVALID => {
            EventKind::Failed(Failure::Undeliverable)
        }
        (_, PML_NI_DROPPED) => EventKind::Failed(Failure::Dropped),
        _ => EventKind::Failed(Failure::Violation),
    })
}

impl System {
    /// Has Bull's library send what it has queued, since the caller may not be back for a long time.
    #[inline]
    pub(super) fn flush(&mut self) -> Result<()> {
        while PML_IS_BULL && self.unsent > 0 {
            self.pull()?;
        }
        Ok(())
    }

    /// Moves all the library's events to our own queue, and says whether there were any.
    #[inline]
    pub(super) fn pull_until_empty(&mut self) -> Result<bool> {
        let before = self.events.len();
        while self.pull()? {}
        Ok(self.events.len() > before)
    }

    /// Moves the library's next event to our own queue, and says whether there was one.
    #[inline]
    pub(super) fn pull(&mut self) -> Result<bool> {
        self.pull_within(false)
    }

    /// The same, waiting in the library for up to a millisecond if `patient`.
    #[inline]
    pub(super) fn pull_within(&mut self, patient: bool) -> Result<bool> {
        let Some(live) = self.live.as_mut().filter(|live| live.resources.is_some()) else { return Ok(false) };
        // Held, so that no other instance makes progress between a hello and its answer.
        let mut guard = PML_IS_BULL.then(|| live.share.interface.handshake());
        live.share.interface.check_usable()?;
        let handshake = guard.as_deref_mut().and_then(Option::as_mut);
        // A library need fill in only the fields that an event's type has.
        let (mut raw, mut which) = (ptl_event_t::default(), 0);
        // SAFETY: the queues are ours, and the pointers are valid for the call.
        let code = unsafe {
            if patient {
                let queues =
                    [live.queue(), handshake.as_ref().map_or(live.queue(), |handshake| handshake.queue)];
                live.library().PtlEQPoll(
                    queues.as_ptr(),
                    1 + u32::from(handshake.is_some()),
                    1,
                    &mut raw,
                    &mut which,
                )
            } else {
                live.library().PtlEQGet(live.queue(), &mut raw)
            }
        };
        let ours = code != PML_OK || which == 0;
        if let Some(handshake) = handshake {
            if !ours {
                handshake.handle(&raw)?;
            }
            handshake.answer()?;
        }
        drop(guard);
        match code {
            PML_EQ_DROPPED => return Err(Error::EventsDropped),
            _ if code == PML_EQ_EMPTY || !ours => {
                self.unsent = self.unsent.saturating_sub(1);
                return Ok(false);
            }
            code => check("PtlEQGet", code)?,
        }

        let mut event = Event { kept: raw.mlength as usize, ..Event::bare(kind(&raw)?, raw.user_ptr as u64) };
        match event.kind {
            EventKind::Put | EventKind::PutOverflow | EventKind::Found => {
                event.initiator = self.processes.initiator(raw.initiator);
                (event.bits, event.header, event.start, event.sent) =
                    (raw.match_bits, raw.hdr_data, raw.start.cast(), raw.rlength as usize);
                live.entries.landed(&event);
                if let Some(unanswered) =
                    self.unanswered.get_mut(event.initiator.index()).filter(|_| event.kind == EventKind::Put)
                {
                    *unanswered = 0;
                }
            }
            // The event that disables a portal belongs to no entry.
            EventKind::Failed(_) if raw.type_ as i64 == PML_EVENT_PT_DISABLED => event.user = 0,
            _ => {}
        }
        if matches!(raw.type_ as i64, PML_EVENT_SEND | PML_EVENT_ACK | PML_EVENT_REPLY) {
            // A volatile put that fails was never counted.
            self.in_flight = self.in_flight.saturating_sub(1);
        }
        // The other side's event waits for our transport's ack, unless its put was volatile.
        let awaited = matches!(event.kind, EventKind::Ack(_) | EventKind::Reply)
            || event.sent > live.share.interface.granted.max_volatile_size as usize;
        self.unsent += usize::from(PML_IS_BULL && awaited);
        self.events.push_back(event);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_is_not_there_cannot_be_delivered_to() {
        for failure in [PML_NI_TARGET_INVALID, PML_NI_UNDELIVERABLE] {
            let event =
                ptl_event_t { type_: PML_EVENT_ACK as _, ni_fail_type: failure as _, ..Default::default() };
            assert_eq!(kind(&event).unwrap(), EventKind::Failed(Failure::Undeliverable));
        }
    }
}
