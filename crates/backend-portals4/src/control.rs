//! Control puts: the protocols' answers, and the way back for credits.

use pml_core::Result;
use portals4::{Criteria, Entry, Event, List, Options, Portal, Process, Provider, Put, Sent};

use crate::link::LinkState;
use crate::user_ptr::UserPtr;
use crate::wire::{Control, ControlPut};
use crate::{Portals4, core_error, violation};

impl<P: Provider> Portals4<P> {
    pub(crate) fn link_control_entry(&mut self) -> Result<()> {
        let entry = Entry {
            start: std::ptr::null_mut(),
            len: 0,
            criteria: Criteria::ALL,
            options: Options::PUT | Options::REPORT_PUTS,
            min_free: 0,
            user: UserPtr::ControlEntry.pack(),
        };
        // SAFETY: the entry has no memory.
        unsafe { self.provider.append(self.portals.control, List::Priority, entry) }
            .map(drop)
            .map_err(core_error)
    }

    /// Queues a control put.
    pub(crate) fn queue_control(&mut self, process: Process, control: Control) {
        self.link(process).controls.push_back(control);
        self.schedule_link(process);
    }

    /// Sends the control puts that credits and the window allow.
    pub(crate) fn send_controls(&mut self, target: Process) -> Result<()> {
        while self.has_window(target) {
            let owes_a_put = self.owes_a_put(target);
            let link = &mut self.links[target.index()];
            let control = match link.controls.front() {
                Some(&control) if link.send_credits.controls > 0 => {
                    link.send_credits.controls -= 1;
                    link.controls.pop_front();
                    control
                }
                _ if owes_a_put && link.state == LinkState::Peer => Control::Credits,
                _ => break,
            };
            let (bits, header) = link
                .owed
                .take_return(control, self.overflow.has_room(), self.arrivals.blocks.has_room())
                .pack();
            let (portal, user) = (Portal(link.terms.control_portal), UserPtr::ControlPut(target).pack());
            let put = Put {
                start: std::ptr::null(),
                len: 0,
                target,
                portal,
                bits,
                offset: 0,
                header,
                ack: self.provider.needs_acks(),
                user,
            };
            // SAFETY: the put has no data.
            if unsafe { self.provider.put(put) }.map_err(core_error)? == Sent::Later {
                self.enter_window(target);
            }
        }
        Ok(())
    }

    pub(crate) fn on_control(&mut self, event: &Event) -> Result<()> {
        let from = event.initiator;
        let put = ControlPut::unpack(event.bits, event.header)
            .ok_or_else(|| violation(from, "a malformed control put"))?;
        let link = self.link(from);
        if link.state == LinkState::Dead {
            return Ok(());
        }
        link.send_credits.refill(put);
        link.owed.controls += u32::from(put.control != Control::Credits);
        match put.control {
            Control::Credits => {}
            Control::Starved { returned } => link.owed.on_starved(returned),
            Control::Done(id) => self.on_done(from, id)?,
            Control::Ask { id, offset } => self.on_ask(from, id, offset)?,
            Control::Ready { id, len } => self.on_ready(from, id, len)?,
            Control::Withdraw { id, bits } => self.deferred.withdrawals.push((from, id, bits)),
            Control::Withdrawn(id) => self.on_withdrawn(from, id)?,
        }
        self.schedule_link(from);
        Ok(())
    }
}
