//! Sends that cannot leave at once, or that wait to hear from their receiver.
//!
//! ```text
//!            ┌─ Linking ─ Exposed ─┐          ┌─ Answered ─(ack)───────┐
//!  Queued ───┴─────────────────────┴─ OnWire ─┼─ Waiting ──(control)───┼─ finished
//!                                             └──(ack of the whole)────┘
//! ```

mod eager_fast_path;
mod rendezvous;
mod staged;
mod withdraw;

use std::collections::VecDeque;

use pml_core::Result;
use pml_core::backend::{Buffer, MatchBits, Outcome, Posted, Token};
use portals4::{List, Portal, Process, Provider, Put, Sent};
use rustc_hash::FxHashMap;

use self::rendezvous::{Ending, Exposure};
use crate::credits::cost;
use crate::sizing::Sizing;
use crate::user_ptr::UserPtr;
use crate::wire::{Header, Protocol, SendId};
use crate::{Portals4, core_error, violation};

/// Keeping so little data from the receiver would save it next to nothing.
const SMALLER_THAN_A_HEADER: usize = 32;
/// The most that a rendezvous puts. The receiver asks for the rest only once this has landed.
const FIRST_PIECE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// In its link's queue.
    Queued,
    /// At the head of the queue. On hardware, a get could beat the entry to its list.
    Linking,
    Exposed,
    /// Its put awaits the ack.
    OnWire,
    /// The receiver's word came before the ack did.
    Answered(Answer),
    /// Its put has landed, and the receiver has yet to speak.
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Received,
    Withdrawn,
    Severed,
}

struct Send {
    buffer: Buffer,
    bits: MatchBits,
    target: Process,
    synchronous: bool,
    /// Whether its receiver is short of memory, and so gets only its header.
    throttled: bool,
    stage: Stage,
    /// Chosen when it reaches the head of the queue, as is the id.
    protocol: Protocol,
    id: Option<SendId>,
    exposure: Option<Exposure>,
    /// Whether the caller has asked to cancel it.
    unwanted: bool,
    /// Whether it has yet to expose a chunk that its receiver has asked for. Until then that has nothing more to say.
    owes_a_chunk: bool,
}

impl Send {
    /// How much of the message its put carries.
    fn payload(&self, short_limit: u32) -> usize {
        match self.protocol {
            Protocol::Short | Protocol::Eager => self.buffer.len(),
            Protocol::Rendezvous => FIRST_PIECE.min(short_limit as usize),
            Protocol::Staged => 0,
        }
    }
}

pub(crate) struct Sends {
    /// By token.
    table: Vec<Option<Send>>,
    ids: FxHashMap<SendId, Token>,
    last_id: u32,
    free_exposure_entries: usize,
    free_staging_entries: usize,
    /// Staged sends whose receiver has asked for the chunk at this offset.
    asked: VecDeque<(Token, usize)>,
    /// Entries to unlink.
    spent: Vec<(Exposure, Ending)>,
}

impl Sends {
    pub(crate) fn new(sizing: &Sizing) -> Self {
        Self {
            table: Vec::new(),
            ids: FxHashMap::default(),
            last_id: 0,
            free_exposure_entries: sizing.exposure_entries,
            free_staging_entries: sizing.staging_entries,
            asked: VecDeque::new(),
            spent: Vec::new(),
        }
    }

    pub(crate) fn has_deferred(&self) -> bool {
        !self.asked.is_empty() || !self.spent.is_empty()
    }

    fn get(&mut self, token: Token) -> &mut Send {
        self.table[token.index()].as_mut().expect("a send is in the table until it finishes")
    }

    fn forget(&mut self, token: Token) -> Option<Send> {
        let send = self.table[token.index()].take()?;
        send.id.inspect(|id| _ = self.ids.remove(id));
        Some(send)
    }

    /// The send that a control put from `from` names.
    fn named(&mut self, from: Process, id: SendId) -> Result<Token> {
        let token = self.ids.get(&id).copied();
        let is_listening = |send: &Send| {
            send.target == from && matches!(send.stage, Stage::OnWire | Stage::Waiting) && !send.owes_a_chunk
        };
        token
            .filter(|&token| is_listening(self.get(token)))
            .ok_or_else(|| violation(from, "an answer to no message of ours"))
    }

    /// Ids rise and skip the live ones, so that a late control put cannot name the wrong send.
    fn name(&mut self, token: Token) -> SendId {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if let Some(id) = SendId::new(self.last_id).filter(|id| !self.ids.contains_key(id)) {
                self.ids.insert(id, token);
                return id;
            }
        }
    }
}

impl Answer {
    fn outcome(self) -> Outcome {
        match self {
            Self::Received => Outcome::Done,
            Self::Withdrawn => Outcome::Cancelled,
            Self::Severed => Outcome::Severed(None),
        }
    }
}

impl<P: Provider> Portals4<P> {
    /// Puts a send in its link's queue, and starts what can start.
    #[cold]
    #[inline(never)]
    fn enqueue(
        &mut self,
        buffer: Buffer,
        bits: MatchBits,
        target: Process,
        token: Token,
        [synchronous, throttled]: [bool; 2],
    ) {
        if self.sends.table.len() <= token.index() {
            self.sends.table.resize_with(token.index() + 1, || None);
        }
        self.sends.table[token.index()] = Some(Send {
            buffer,
            bits,
            target,
            synchronous,
            throttled,
            stage: Stage::Queued,
            protocol: Protocol::of_short(buffer.len()),
            id: None,
            exposure: None,
            unwanted: false,
            owes_a_chunk: false,
        });
        self.links[target.index()].sends.push_back(token);
        self.start_what_is_queued(target);
    }

    /// Starts the sends at the head of a link's queue, until one has to wait.
    pub(crate) fn launch_sends(&mut self, target: Process) -> Result<()> {
        while let Some(&token) = self.links[target.index()].sends.front() {
            let stage = self.sends.get(token).stage;
            match stage {
                Stage::Queued if !self.prepare(token)? => break,
                Stage::Linking => break,
                _ => {}
            }
            if self.sends.get(token).unwanted {
                self.finish_send(token, Answer::Withdrawn);
            } else if self.has_window(target) {
                self.launch(token)?;
            } else {
                break;
            }
            self.links[target.index()].sends.pop_front();
        }
        Ok(())
    }

    /// Chooses the protocol of the send at the head of its queue, and says whether its put may go.
    fn prepare(&mut self, token: Token) -> Result<bool> {
        let (len, target) = (self.sends.get(token).buffer.len(), self.sends.get(token).target);
        let terms = self.links[target.index()].terms;
        if self.sends.get(token).throttled && len > SMALLER_THAN_A_HEADER {
            self.sends.get(token).protocol = Protocol::Staged;
        } else if len > terms.short_limit as usize {
            let buffer = self.sends.get(token).buffer;
            self.sends.get(token).protocol = self.long_protocol(buffer, &terms);
        }
        let send = self.sends.get(token);
        let (protocol, payload) = (send.protocol, send.payload(terms.short_limit));
        let send_credits = &mut self.links[target.index()].send_credits;
        if send_credits.messages < cost(protocol.stored(payload), terms.unit_shift) {
            if let Some(complaint) = send_credits.starvation_notice() {
                tracing::debug!(process = target.0, "out of credits");
                self.credit_stalls += 1;
                self.queue_control(target, complaint);
            }
            return Ok(false);
        }
        if self.sends.ids.len() == SendId::MAX as usize {
            return Ok(false);
        }
        match protocol {
            Protocol::Rendezvous | Protocol::Eager => self.expose_whole(token).map(|exposed| !exposed),
            Protocol::Short | Protocol::Staged => Ok(true),
        }
    }

    fn id_of(&mut self, token: Token) -> SendId {
        let id = self.sends.get(token).id.unwrap_or_else(|| self.sends.name(token));
        *self.sends.get(token).id.insert(id)
    }

    fn launch(&mut self, token: Token) -> Result<()> {
        let &mut Send { buffer, bits, target, synchronous, protocol, .. } = self.sends.get(token);
        let link = &mut self.links[target.index()];
        let payload = self.sends.get(token).payload(link.terms.short_limit);
        link.send_credits.messages -= cost(protocol.stored(payload), link.terms.unit_shift);
        let portal = Portal(link.terms.messages_portal);
        let is_short = buffer.len() <= link.terms.short_limit as usize;
        let start = self.flatten(token, buffer, 0..payload);

        if !synchronous && is_short {
            self.sends.table[token.index()] = None;
            // SAFETY: the buffer is ours until the send finishes.
            if unsafe { self.put_short((start, payload), bits, target, portal, token)? } == Posted::Done {
                self.finish(token, Outcome::Done);
            }
            return Ok(());
        }
        tracing::trace!(process = target.0, bytes = buffer.len(), ?protocol, "sending");
        let header = Header { len: buffer.len(), id: Some(self.id_of(token)) }.pack();
        let user = UserPtr::AckedPut(target, token).pack();
        let put = Put {
            start,
            len: payload,
            target,
            portal,
            bits: protocol.mark(bits),
            offset: 0,
            header,
            ack: self.sizing.acks,
            user,
        };
        // SAFETY: the buffer is ours until the send finishes, which is after the ack.
        let sent = unsafe { self.provider.put(put) }.map_err(core_error)?;
        self.sends.get(token).stage = Stage::OnWire;
        match sent {
            Sent::Now => self.on_ack(token, List::Overflow),
            Sent::Later => self.enter_window(target),
        }
        Ok(())
    }

    /// Where acks are not used, a put that has left is taken to be in the overflow list.
    pub(crate) fn on_ack(&mut self, token: Token, list: List) {
        let send = self.sends.get(token);
        let whole = send.payload(self.links[send.target.index()].terms.short_limit) == send.buffer.len();
        match send.stage {
            Stage::Answered(answer) => self.finish_send(token, answer),
            // The priority list proves the match, and the receiver has it all: it will say nothing.
            _ if list == List::Priority && whole => self.finish_send(token, Answer::Received),
            _ => {
                send.stage = Stage::Waiting;
                if send.unwanted && list == List::Overflow {
                    self.ask_for_withdrawal(token);
                }
            }
        }
    }

    pub(crate) fn on_done(&mut self, from: Process, id: SendId) -> Result<()> {
        self.on_answer(from, id, Answer::Received)
    }

    fn on_answer(&mut self, from: Process, id: SendId, answer: Answer) -> Result<()> {
        let token = self.sends.named(from, id)?;
        match &mut self.sends.get(token).stage {
            stage @ Stage::OnWire => *stage = Stage::Answered(answer),
            _ => self.finish_send(token, answer),
        }
        Ok(())
    }

    pub(crate) fn fail_sends_to(&mut self, dead: Process) {
        for token in (0..self.sends.table.len()).map(Token::from_index) {
            if self.sends.table[token.index()].as_ref().is_some_and(|send| send.target == dead) {
                self.sends.asked.retain(|&(asked, _)| asked != token);
                // Between two chunks, it has to outlast the entry of the first.
                let exposes_next =
                    |ending: &&mut Ending| matches!(ending, Ending::Expose(next, _) if *next == token);
                match self.sends.spent.iter_mut().map(|(_, ending)| ending).find(exposes_next) {
                    Some(ending) => {
                        *ending = Ending::Finish(token, Answer::Severed);
                        self.sends.forget(token);
                    }
                    None => self.finish_send(token, Answer::Severed),
                }
            }
        }
    }

    /// Finishes a send, once its buffer is no longer exposed.
    fn finish_send(&mut self, token: Token, answer: Answer) {
        let Some(send) = self.sends.forget(token) else { return };
        match send.exposure {
            Some(exposure) => self.sends.spent.push((exposure, Ending::Finish(token, answer))),
            None => self.finish(token, answer.outcome()),
        }
        self.deferred.due = true;
    }
}
