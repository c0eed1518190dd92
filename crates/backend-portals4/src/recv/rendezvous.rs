//! The receiver's half of the rendezvous: getting the rest of a long message, in pieces that the interface allows.

use std::ops::Range;

use pml_core::Result;
use pml_core::backend::{Buffer, Envelope, Outcome, Token};
use portals4::{Get, Packer, Portal, Process, Provider};

use super::Matched;
use crate::packing::CHUNK;
use crate::user_ptr::UserPtr;
use crate::wire::{Control, Protocol, SendId};
use crate::{Portals4, core_error, violation};

/// A stretch of the receive's buffer that is this long is worth a get of its own.
const WORTH_A_GET: usize = 32 << 10;

/// All positions are offsets into the message: `arrived ≤ requested ≤ batch.end ≤ exposed.end ≤ len`.
pub(super) struct Fetch {
    from: Process,
    id: SendId,
    buffer: Buffer,
    envelope: Envelope,
    len: usize,
    /// The part that the sender's entry covers.
    exposed: Range<usize>,
    /// The part that is being fetched, and where its first byte goes: the buffer, a bounce buffer, or a packer.
    batch: Range<usize>,
    into: *mut u8,
    packer: Option<*const Packer>,
    requested: usize,
    arrived: usize,
}

// SAFETY: the memory that it points to belongs to no thread.
unsafe impl Send for Fetch {}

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
            batch: landed..landed,
            into: std::ptr::null_mut(),
            packer: None,
            requested: landed,
            arrived: landed,
        };
        tracing::trace!(process = from.0, bytes = header.len, landed, "fetching");
        // It may have had one for its entry.
        self.bounces.give_back(token);
        self.receives.fetches.insert(token, fetch);
        self.continue_fetch(token);
        Ok(())
    }

    fn fetch(&mut self, token: Token) -> &mut Fetch {
        self.receives.fetches.get_mut(&token).expect("a fetch lives until its last reply")
    }

    /// Takes the next step of a fetch that has no get outstanding.
    fn continue_fetch(&mut self, token: Token) {
        let &mut Fetch { from, id, buffer, envelope, len, arrived, ref exposed, .. } = self.fetch(token);
        if let left @ 1.. = exposed.end - arrived {
            // SAFETY: the receive is unfinished.
            let run = unsafe { buffer.run_at(arrived) }.filter(|run| run.len() >= left.min(WORTH_A_GET));
            let in_place = run.and_then(|run| Some((run.contiguous()?, run.len().min(left))));
            let packer = if in_place.is_none() { self.unpacker(token, buffer) } else { None };
            let (into, len) = match in_place {
                Some(in_place) => in_place,
                None if packer.is_some() => (std::ptr::null_mut(), left),
                None => (self.bounces.lend(token, left.min(CHUNK)).as_mut_ptr(), left.min(CHUNK)),
            };
            let fetch = self.fetch(token);
            (fetch.batch, fetch.into, fetch.packer) = (arrived..arrived + len, into, packer);
            self.link(from).fetches.push_back(token);
            self.schedule_link(from);
        } else if arrived < len {
            self.receives.asking.insert((from, id), token);
            self.queue_control(from, Control::Ask { id, offset: arrived });
        } else {
            self.receives.fetches.remove(&token);
            self.queue_control(from, Control::Done(id));
            self.finish(token, Outcome::Received(envelope));
        }
    }

    pub(crate) fn fail_fetches_from(&mut self, dead: Process) {
        self.receives.asking.retain(|&(from, _), _| from != dead);
        let severed: Vec<(Token, Fetch)> =
            self.receives.fetches.extract_if(|_, fetch| fetch.from == dead).collect();
        for (token, fetch) in severed {
            self.finish(token, Outcome::Severed(Some(fetch.envelope.bits())));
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
                start: fetch.into.wrapping_add(fetch.requested - fetch.batch.start),
                packer: fetch.packer.map(|packer| (packer, fetch.requested)),
                len: (fetch.batch.end - fetch.requested).min(terms.max_transfer as usize),
                target,
                portal: Portal(terms.data_portal),
                bits: fetch.id.get(),
                offset: fetch.requested - fetch.exposed.start,
                user: UserPtr::Get(target, token).pack(),
            };
            fetch.requested += get.len;
            if fetch.requested == fetch.batch.end {
                self.links[target.index()].fetches.pop_front();
            }
            // SAFETY: the batch fits its memory, which is ours until the last reply.
            unsafe { self.provider.get(get) }.map_err(core_error)?;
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
        if fetch.arrived == fetch.batch.end {
            let (buffer, batch) = (fetch.buffer, fetch.batch.clone());
            self.unpack_bounce(token, buffer, batch);
            self.continue_fetch(token);
        }
        Ok(())
    }
}
