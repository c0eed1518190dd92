//! What is left when a peer dies.
//!
//! Every put and get that has been issued gets its event first, as a failure. Only then are the sends,
//! fetches and transfers failed, so no event can name one that is gone. A library that never reports
//! those failures may yet touch their buffers, and so they stay unfinished.

#![forbid(unsafe_code)]

use pml_core::Result;
use pml_core::backend::Outcome;
use portals4::{Event, Process, Provider};

use crate::link::LinkState;
use crate::user_ptr::UserPtr;
use crate::{Portals4, core_error};

impl<P: Provider> Portals4<P> {
    pub(crate) fn abandon_link(&mut self, process: Process) -> Result<()> {
        self.provider.progress().map_err(core_error)?;
        self.provider.abandon(process).map_err(core_error)?;
        self.handle_all()?;
        self.link(process).state = LinkState::Dead;
        self.schedule_link(process);
        Ok(())
    }

    /// Takes an event that says that its operation's other end is gone, and says whether it names one.
    #[cold]
    pub(crate) fn on_undeliverable(&mut self, user_ptr: UserPtr, event: &Event) -> bool {
        let target = match user_ptr {
            UserPtr::Receive(token) | UserPtr::BouncedReceive(token) => {
                self.on_torn_message(token, event);
                return true;
            }
            // Half a piece is of no use, but its space is.
            UserPtr::ActiveBlock(block) => {
                return self.arrivals.blocks.copy_out(block, event, event.sent, |_| ()).is_ok();
            }
            UserPtr::ShortPut(target, token) => {
                self.finish(token, Outcome::Severed(None));
                target
            }
            UserPtr::ControlPut(target)
            | UserPtr::AckedPut(target, _)
            | UserPtr::Get(target, _)
            | UserPtr::Transfer(target, _) => target,
            _ => return false,
        };
        self.leave_window(target);
        if self.link(target).state != LinkState::Dead {
            self.deferred.unreachable.push(target);
        }
        self.schedule_link(target);
        true
    }

    /// Fails whatever has a dead process at its other end, and says whether that could be done.
    #[cold]
    pub(crate) fn clear_dead_link(&mut self, process: Process) -> bool {
        let link = self.link(process);
        link.owed = Default::default();
        link.controls.clear();
        if link.in_flight > 0 {
            return false;
        }
        for queue in [&mut link.sends, &mut link.fetches, &mut link.actives, &mut link.transfers] {
            queue.clear();
        }
        link.unconfirmed = 0;
        self.fail_sends_to(process);
        self.fail_fetches_from(process);
        self.fail_transfers_to(process);
        true
    }
}
