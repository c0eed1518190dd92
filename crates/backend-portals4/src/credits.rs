//! Flow control: a sender spends credits, and gets them back when the Portals resource is free.
//!
//! A message credit is worth one unexpected header and one unit of overflow space. A control credit
//! is worth one slot of the event queue, and an active credit one slot and one unit of its portal's
//! blocks. So a portal never has cause to disable itself.

#![forbid(unsafe_code)]

use portals4::{Process, Provider};

use crate::Portals4;
use crate::wire::{Control, ControlPut, Terms};

/// The credits that a message with `stored` bytes for the overflow blocks costs.
#[inline(always)]
pub(crate) fn cost(stored: usize, unit_shift: u32) -> u32 {
    (stored >> unit_shift) as u32 + 1
}

/// The credits that a sender holds.
#[derive(Default)]
pub(crate) struct SendCredits {
    pub(crate) messages: u32,
    pub(crate) controls: u32,
    pub(crate) actives: u32,
    /// Message credits that have come back, in all.
    returned: u64,
    /// Whether we have said that we are starved since they last did.
    has_said_starved: bool,
}

impl SendCredits {
    pub(crate) fn full(terms: &Terms) -> Self {
        Self {
            messages: terms.credits,
            controls: terms.control_credits,
            actives: terms.active_credits,
            ..Self::default()
        }
    }

    pub(crate) fn has_spent(&self, terms: &Terms) -> bool {
        self.messages != terms.credits || self.returned != 0
    }

    pub(crate) fn refill(&mut self, put: ControlPut) {
        self.messages = self.messages.saturating_add(put.message_credits.into());
        self.controls = self.controls.saturating_add(put.control_credits.into());
        self.actives = self.actives.saturating_add(put.active_credits.into());
        self.returned += u64::from(put.message_credits);
        self.has_said_starved &= put.message_credits == 0;
    }

    /// What to tell the receiver when a send has to wait for credits, unless it has been told.
    pub(crate) fn starvation_notice(&mut self) -> Option<Control> {
        (!std::mem::replace(&mut self.has_said_starved, true))
            .then_some(Control::Starved { returned: self.returned })
    }
}

/// How badly a peer needs its credits back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Need {
    /// It can wait until they are worth a put.
    #[default]
    None,
    /// It is out of them. They may be held by messages that nobody is going to receive yet.
    Starved,
    /// It is out of them, and we have freed what we could: any at all are worth a put.
    Drained,
}

/// The credits that a receiver has yet to return.
#[derive(Default)]
pub(crate) struct OwedCredits {
    pub(crate) messages: u32,
    pub(crate) controls: u32,
    pub(crate) actives: u32,
    /// Message credits that we have returned, in all.
    returned: u64,
    pub(crate) need: Need,
}

impl OwedCredits {
    /// A notice of starvation that crossed with our last return is out of date, and will be repeated if true.
    pub(crate) fn on_starved(&mut self, returned: u64) {
        if returned == self.returned {
            self.need = Need::Starved;
        }
    }

    /// Takes the credits to return. Message and active credits need space in their blocks behind them.
    pub(crate) fn take_return(
        &mut self,
        control: Control,
        with_messages: bool,
        with_actives: bool,
    ) -> ControlPut {
        let messages = if with_messages { std::mem::take(&mut self.messages) } else { 0 };
        if messages > 0 {
            self.returned += u64::from(messages);
            self.need = Need::None;
        }
        ControlPut {
            control,
            message_credits: messages as u16,
            control_credits: std::mem::take(&mut self.controls) as u8,
            active_credits: if with_actives { std::mem::take(&mut self.actives) as u8 } else { 0 },
        }
    }
}

impl<P: Provider> Portals4<P> {
    /// Notes that a message from `sender` holds no header and no overflow space any more.
    #[inline(always)]
    pub(crate) fn owe(&mut self, sender: Process, stored: usize) {
        let cost = cost(stored, self.sizing.unit_shift);
        match self.links.get_mut(sender.index()).map(|link| &mut link.owed.messages) {
            Some(owed) if *owed + cost <= self.worth_a_put => *owed += cost,
            _ => self.owe_slow(sender, cost),
        }
    }

    #[cold]
    #[inline(never)]
    fn owe_slow(&mut self, sender: Process, cost: u32) {
        self.link(sender).owed.messages += cost;
        self.schedule_link(sender);
    }

    /// The same for a piece of an active message. Nobody needs to ask for these back: the longest
    /// piece costs no more than the three quarters that a sender is sure to get.
    #[inline]
    pub(crate) fn owe_for_piece(&mut self, sender: Process, len: usize) {
        let (cost, worth_a_put) = (cost(len, self.sizing.active_shift), self.sizing.actives_worth_a_put);
        let owed = &mut self.link(sender).owed;
        owed.actives += cost;
        if owed.actives > worth_a_put {
            self.schedule_link(sender);
        }
    }

    /// Whether we owe `process` enough for a put that does nothing else.
    pub(crate) fn owes_a_put(&self, process: Process) -> bool {
        let owed = &self.links[process.index()].owed;
        let enough = if owed.need == Need::Drained { 0 } else { self.worth_a_put };
        (owed.messages > enough && self.overflow.has_room())
            || (owed.actives > self.sizing.actives_worth_a_put && self.arrivals.blocks.has_room())
            || owed.controls > self.sizing.control_credits / 4
    }
}
