//! Handing each event to the protocol that it belongs to.

#![forbid(unsafe_code)]

use pml_core::backend::{Events, Outcome};
use pml_core::{Error, Result};
use portals4::{Event, EventKind, Failure, List, Provider};

use crate::user_ptr::UserPtr;
use crate::{Portals4, core_error};

impl<P: Provider> Portals4<P> {
    /// Inside `progress`, an active message can go straight to the core.
    #[inline(never)]
    pub(crate) fn handle_in_progress(&mut self, event: &Event, mut events: Events<'_>) -> Result<()> {
        match UserPtr::active_block(event.user) {
            Some(block) if event.kind == EventKind::Put => self.on_piece(block, event, Some(&mut events)),
            _ => self.handle(*event),
        }
    }

    /// Takes note of an event. It never calls the provider.
    #[inline(never)]
    pub(crate) fn handle(&mut self, event: Event) -> Result<()> {
        match (event.kind, UserPtr::unpack(event.user)) {
            (EventKind::Failed(Failure::Undeliverable), Some(user_ptr))
                if self.on_undeliverable(user_ptr, &event) => {}
            (
                EventKind::Put | EventKind::PutOverflow,
                Some(UserPtr::Receive(token) | UserPtr::BouncedReceive(token)),
            ) => self.on_message(token, &event)?,
            (EventKind::Put, Some(UserPtr::ActiveBlock(block))) => self.on_piece(block, &event, None)?,
            (_, Some(UserPtr::Transfer(target, token))) => self.on_transferred(target, token, &event)?,
            (EventKind::Put, Some(UserPtr::ControlEntry)) => self.on_control(&event)?,
            (EventKind::Sent | EventKind::Ack(_), Some(UserPtr::ShortPut(target, token))) => {
                self.leave_window(target);
                self.finish(token, Outcome::Done);
            }
            (EventKind::Sent | EventKind::Ack(_), Some(UserPtr::ControlPut(target))) => {
                self.leave_window(target)
            }
            (EventKind::Ack(list), Some(UserPtr::AckedPut(target, token))) => {
                self.leave_window(target);
                self.on_ack(token, list);
            }
            (EventKind::Sent, Some(UserPtr::AckedPut(target, token))) => {
                self.leave_window(target);
                self.on_ack(token, List::Overflow);
            }
            (EventKind::Reply, Some(UserPtr::Get(target, token))) => {
                self.leave_window(target);
                self.on_reply(token, event.kept)?;
            }
            (EventKind::Link, Some(UserPtr::Exposure(token))) => self.on_exposed(token),
            (EventKind::Link, Some(UserPtr::Block(index))) => self.overflow.on_linked(index),
            (EventKind::Link, Some(UserPtr::ActiveBlock(index))) => self.arrivals.blocks.on_linked(index),
            (EventKind::Link, Some(UserPtr::Region(index))) => self.regions.on_linked(index),
            (EventKind::Found | EventKind::NotFound | EventKind::PutOverflow, Some(UserPtr::Search)) => {
                self.searched = Some(event)
            }
            (EventKind::Failed(failure), None) => return Err(Error::Fabric(format!("Portals: {failure}"))),
            (EventKind::Failed(failure), Some(user_ptr)) => {
                return Err(Error::Fabric(format!("Portals: {failure}, in {user_ptr:?}")));
            }
            (kind, user_ptr) => {
                return Err(Error::Fabric(format!("Portals: unexpected event {kind:?} for {user_ptr:?}")));
            }
        }
        Ok(())
    }

    /// Empties the event queue, and says whether there was anything in it.
    pub(crate) fn handle_all(&mut self) -> Result<bool> {
        let mut any = false;
        while let Some(&event) = self.provider.event().map_err(core_error)? {
            self.handle(event)?;
            any = true;
        }
        Ok(any)
    }

    /// Handles events until `ready` has something. Only for what the local interface answers.
    pub(crate) fn wait_until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            match self.provider.event().map_err(core_error)?.copied() {
                Some(event) => self.handle(event)?,
                None if self.provider.progress().map_err(core_error)? => {
                    self.deferred.has_new_messages = true
                }
                None => std::thread::yield_now(),
            }
        }
    }
}
