//! Cancelling a send, even one that has left: the target removes that exact message.

#![forbid(unsafe_code)]

use pml_core::Result;
use pml_core::backend::Token;
use portals4::{Process, Provider};

use super::{Answer, Stage};
use crate::Portals4;
use crate::wire::{Control, SendId};

impl<P: Provider> Portals4<P> {
    pub(crate) fn withdraw(&mut self, token: Token) {
        // A short put that is leaving has no record, and completes as usual.
        let Some(Some(send)) = self.sends.table.get_mut(token.index()) else { return };
        if std::mem::replace(&mut send.unwanted, true) {
            return;
        }
        match send.stage {
            Stage::Queued => {
                let queue = &mut self.links[send.target.index()].sends;
                if let Some(position) = queue.iter().position(|&queued| queued == token) {
                    queue.remove(position);
                }
                self.finish_send(token, Answer::Withdrawn);
            }
            Stage::Waiting => self.ask_for_withdrawal(token),
            // The next event sees the flag. Before the ack, our request could overtake the message.
            Stage::Linking | Stage::Exposed | Stage::OnWire | Stage::Answered(_) => {}
        }
    }

    pub(super) fn ask_for_withdrawal(&mut self, token: Token) {
        let id = self.id_of(token);
        let send = self.sends.get(token);
        let (target, bits) = (send.target, send.protocol.mark(send.bits));
        self.queue_control(target, Control::Withdraw { id, bits });
    }

    /// The target's half. A search cannot see header data, so this follows a drain. A message that
    /// is not in the backlog then has been matched, and its sender hears of that as usual.
    pub(crate) fn answer_withdrawals(&mut self, withdrawals: Vec<(Process, SendId, u64)>) {
        for (from, id, bits) in withdrawals {
            if self.backlog.forget(from, bits, id) {
                self.queue_control(from, Control::Withdrawn(id));
            }
        }
    }

    pub(crate) fn on_withdrawn(&mut self, from: Process, id: SendId) -> Result<()> {
        self.on_answer(from, id, Answer::Withdrawn)
    }
}
