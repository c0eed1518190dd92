//! Getting the rest of a long message, in pieces that the interface allows.

use pml_core::Result;
use pml_core::backend::{Buffer, Envelope, Outcome, Token};
use portals4::{Get, Portal, Process, Provider};

use super::Matched;
use crate::wire::{Control, Protocol, SendId, Subject};
use crate::{Portals4, lift, violation};

/// All positions are offsets into the message: `arrived ≤ requested ≤ exposed.end ≤ len`.
pub(super) struct Fetch {
    from: Process,
    id: SendId,
    buffer: Buffer,
    envelope: Envelope,
    len: usize,
    /// The part that the sender's entry covers.
    exposed: std::ops::Range<usize>,
    requested: usize,
    arrived: usize,
}

impl<P: Provider> Portals4<P> {
    #[inline(never)]
    pub(super) fn start_fetch(&mut self, token: Token, buffer: Buffer, matched: &Matched) -> Result<()> {
        let &Matched { from, bits, header, landed, .. } = matched;
        let id = header.id.ok_or_else(|| violation(from, "part of a message, and no way to get the rest"))?;
        let exposed = if Protocol::of(bits) == Protocol::Staged { landed..landed } else { 0..header.len };
        let fetch = Fetch {
            from,
            id,
            buffer,
            envelope: header.envelope(bits),
            len: header.len,
            exposed,
            requested: landed,
            arrived: landed,
        };
        self.receives.fetches.insert(token, fetch);
        self.continue_fetch(token);
        Ok(())
    }

    fn fetch(&mut self, token: Token) -> &mut Fetch {
        self.receives.fetches.get_mut(&token).expect("a fetch lives until its last reply")
    }

    /// Takes the next step of a fetch that has no get outstanding.
    fn continue_fetch(&mut self, token: Token) {
        let &mut Fetch { from, id, envelope, len, arrived, ref exposed, .. } = self.fetch(token);
        if arrived < exposed.end {
            self.link(from).fetches.push_back(token);
            self.attend_to(from);
        } else if arrived < len {
            self.receives.asking.insert((from, id), token);
            self.tell(from, Control::Ask { id, offset: arrived });
        } else {
            self.receives.fetches.remove(&token);
            self.tell(from, Control::Done(id));
            self.finish(token, Outcome::Received(envelope));
        }
    }

    pub(crate) fn on_ready(&mut self, from: Process, id: SendId, len: usize) -> Result<()> {
        let unasked = || violation(from, "a chunk that we did not ask for");
        let token = self.receives.asking.remove(&(from, id)).ok_or_else(unasked)?;
        let fetch = self.fetch(token);
        if len == 0 || len > fetch.len - fetch.arrived {
            return Err(unasked());
        }
        fetch.exposed = fetch.arrived..fetch.arrived + len;
        self.continue_fetch(token);
        Ok(())
    }

    pub(crate) fn issue_gets(&mut self, target: Process) -> Result<()> {
        while self.has_window(target)
            && let Some(&token) = self.links[target.index()].fetches.front()
        {
            let terms = self.links[target.index()].terms;
            let fetch = self.fetch(token);
            let get = Get {
                start: fetch.buffer.start().wrapping_add(fetch.requested),
                len: (fetch.exposed.end - fetch.requested).min(terms.max_transfer as usize),
                target,
                portal: Portal(terms.data_portal),
                bits: fetch.id.get(),
                offset: fetch.requested - fetch.exposed.start,
                user: Subject::Get(target, token).pack(),
            };
            fetch.requested += get.len;
            if fetch.requested == fetch.exposed.end {
                self.links[target.index()].fetches.pop_front();
            }
            // SAFETY: the message fits the buffer, which is ours until the last reply.
            unsafe { self.provider.get(get) }.map_err(lift)?;
            self.enter_window(target);
        }
        Ok(())
    }

    pub(crate) fn on_reply(&mut self, token: Token, len: usize) -> Result<()> {
        let fetch = self.fetch(token);
        fetch.arrived += len;
        if len == 0 || fetch.arrived > fetch.requested {
            return Err(violation(fetch.from, "a reply of the wrong length"));
        }
        if fetch.arrived == fetch.exposed.end {
            self.continue_fetch(token);
        }
        Ok(())
    }
}
