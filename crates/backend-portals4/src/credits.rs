//! Flow control: a sender spends credits, and gets them back when the Portals resource is free.
//!
//! A message credit is worth one unexpected header and one unit of overflow space. A control credit
//! is worth one slot of the event queue, and an active credit one slot and one unit of its portal's
//! blocks. So a portal never has cause to disable itself.

use portals4::{Process, Provider};

use crate::Portals4;
use crate::wire::{Control, ControlPut, Terms};

/// The credits that a message with `stored` bytes for the overflow blocks costs.
#[inline(always)]
pub(crate) fn cost(stored: usize, unit_shift: u32) -> u32 {
    (stored >> unit_shift) as u32 + 1
}

/// The sender's side.
#[derive(Default)]
pub(crate) struct Purse {
    pub(crate) messages: u32,
    pub(crate) controls: u32,
    pub(crate) actives: u32,
    /// Message credits that have come back, in all.
    returned: u64,
    /// Whether we have said that we are starved since they last did.
    complained: bool,
}

impl Purse {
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
        self.complained &= put.message_credits == 0;
    }

    /// What to tell the receiver when a send has to wait for credits, unless it has been told.
    pub(crate) fn complain(&mut self) -> Option<Control> {
        (!std::mem::replace(&mut self.complained, true))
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

/// The receiver's side.
#[derive(Default)]
pub(crate) struct Debt {
    pub(crate) messages: u32,
    pub(crate) controls: u32,
    pub(crate) actives: u32,
    /// Message credits that we have returned, in all.
    returned: u64,
    pub(crate) need: Need,
}

impl Debt {
    /// A complaint that crossed with our last return is out of date, and will be repeated if true.
    pub(crate) fn hear_complaint(&mut self, returned: u64) {
        if returned == self.returned {
            self.need = Need::Starved;
        }
    }

    /// Pays what is owed. Message and active credits need space in their blocks behind them.
    pub(crate) fn pay(&mut self, control: Control, with_messages: bool, with_actives: bool) -> ControlPut {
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
        match self.links.get_mut(sender.index()).map(|link| &mut link.debt.messages) {
            Some(debt) if *debt + cost <= self.worth_a_put => *debt += cost,
            _ => self.owe_much(sender, cost),
        }
    }

    #[cold]
    #[inline(never)]
    fn owe_much(&mut self, sender: Process, cost: u32) {
        self.link(sender).debt.messages += cost;
        self.attend_to(sender);
    }

    /// The same for a piece of an active message. Nobody needs to ask for these back: the longest
    /// piece costs no more than the three quarters that a sender is sure to get.
    #[inline]
    pub(crate) fn owe_for_piece(&mut self, sender: Process, len: usize) {
        let (cost, worth_a_put) = (cost(len, self.sizing.active_shift), self.sizing.actives_worth_a_put);
        let debt = &mut self.link(sender).debt;
        debt.actives += cost;
        if debt.actives > worth_a_put {
            self.attend_to(sender);
        }
    }

    /// Whether we owe `process` enough for a put that does nothing else.
    pub(crate) fn owes_a_put(&self, process: Process) -> bool {
        let debt = &self.links[process.index()].debt;
        let enough = if debt.need == Need::Drained { 0 } else { self.worth_a_put };
        (debt.messages > enough && self.overflow.has_room())
            || (debt.actives > self.sizing.actives_worth_a_put && self.arrivals.blocks.has_room())
            || debt.controls > self.sizing.control_credits / 4
    }
}
