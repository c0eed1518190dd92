//! The sender's half of the staged protocol: it holds no entry until a receive has matched.

#![forbid(unsafe_code)]

use pml_core::Result;
use pml_core::backend::Token;
use portals4::{Options, Process, Provider};

use super::rendezvous::{Ending, Exposure};
use crate::packing::CHUNK;
use crate::wire::{Control, Protocol, SendId};
use crate::{Portals4, violation};

impl<P: Provider> Portals4<P> {
    pub(crate) fn on_ask(&mut self, from: Process, id: SendId, offset: usize) -> Result<()> {
        let token = self.sends.named(from, id)?;
        let send = self.sends.get(token);
        if send.protocol != Protocol::Staged || offset >= send.buffer.len() {
            return Err(violation(from, "a request for a chunk that does not exist"));
        }
        send.owes_a_chunk = true;
        match send.exposure.take() {
            // The next chunk has the same match bits, so the last one must be gone first.
            Some(last) => self.sends.spent.push((last, Ending::Expose(token, offset))),
            None => self.sends.asked.push_back((token, offset)),
        }
        Ok(())
    }

    pub(crate) fn expose_asked_chunks(&mut self) -> Result<()> {
        while self.sends.free_staging_entries > 0
            && let Some(&(token, offset)) = self.sends.asked.front()
        {
            let buffer = self.sends.get(token).buffer;
            let len = (buffer.len() - offset).min(CHUNK);
            let start = self.flatten(token, buffer, offset..offset + len);
            let Some(entry) = self.expose(token, (start, len, Options::empty()))? else { break };
            self.sends.asked.pop_front();
            self.sends.free_staging_entries -= 1;
            let send = self.sends.get(token);
            (send.exposure, send.owes_a_chunk) = (Some(Exposure::Chunk(entry, len)), false);
        }
        Ok(())
    }

    pub(super) fn announce_chunk(&mut self, token: Token, len: usize) {
        let (id, target) = (self.id_of(token), self.sends.get(token).target);
        self.queue_control(target, Control::Ready { id, len });
    }
}
