//! Partitioned communication: a persistent send whose partitions leave as they become ready.
//!
//! A send and a receive [match](matching) once, and from then on have a *channel*: two tags on the communicator's internal queue.
//! The sender cuts each start into *pieces*, which are runs of ready partitions. A piece's header says where in the message it
//! belongs, so the two sides may be partitioned differently. A short piece rides in its header, and a long one follows as a message
//! of its own, from buffer to buffer.
//!
//! # States
//!
//! ```text
//!   inactive ──start──▶ active ──the last piece has left or come, or a step has failed──▶ ending ──no step is left──▶ done
//! ```
//!
//! # Why that is sound
//!
//! A *step* is an ordinary send or receive that the engine owns. The program's request is one that no backend knows, and finishes only
//! when all its steps have. Messages keep their order, so one start's pieces are never taken for the next's. After a failure that no
//! longer holds, so the request cannot start again.

mod matching;
mod recv;
mod send;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use self::matching::{Matching, Offer};
use self::recv::Receiver;
use self::send::Sender;
use crate::backend::{Backend, Buffer, Outcome, Token};
use crate::data::Layout;
use crate::engine::point_to_point::persistent::PersistentOp;
use crate::engine::requests::Owner;
use crate::engine::{Engine, Queue, Request};
use crate::slots::{Kind, State};
use crate::{Error, Rank, Result, Status};

/// A piece of up to this many bytes rides in its header.
const INLINE: usize = 4 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    offset: usize,
    len: usize,
    is_last: usize,
}

#[derive(Default)]
pub(super) struct Partitioned {
    transfers: FxHashMap<Token, Transfer>,
    matching: Matching,
    /// The sends that may be holding ready partitions back.
    holding: Vec<Token>,
}

struct Transfer {
    internal: Queue,
    /// `None` is the null process.
    peer: Option<Rank>,
    buffer: Buffer,
    partitions: usize,
    role: Role,
    /// Those that are under way.
    steps: usize,
    /// Whether this start needs no further step.
    has_last: bool,
    /// Why it has stopped for good. `Some(None)` is a cancel.
    stopped: Option<Option<Box<Error>>>,
}

enum Role {
    Send(Sender),
    Recv(Receiver),
}

/// What a step's request keeps, and what its end means.
pub(super) enum Step {
    Sent { transfer: Token, _header: Vec<u8>, _data: Option<Layout> },
    Header { transfer: Token, message: Vec<u8> },
    Data { transfer: Token, bytes: Range<usize>, _data: Layout },
    Offer { internal: Queue, source: Rank, offer: Box<Offer> },
}

// SAFETY: only the fabric follows a layout's pointers, from one thread at a time.
unsafe impl Send for Step {}

impl Step {
    /// The program's request, whose buffer it uses.
    pub(super) fn transfer(&self) -> Option<Token> {
        match *self {
            Self::Sent { transfer, .. } | Self::Header { transfer, .. } | Self::Data { transfer, .. } => {
                Some(transfer)
            }
            Self::Offer { .. } => None,
        }
    }
}

impl Transfer {
    /// In bytes.
    fn partition_len(&self) -> usize {
        self.buffer.len().checked_div(self.partitions).unwrap_or(0)
    }

    fn check(&self, partitions: &Range<usize>) -> Result<()> {
        let is_within = partitions.start <= partitions.end && partitions.end <= self.partitions;
        is_within.then_some(()).ok_or(Error::Partition("there is no such partition"))
    }
}

impl Partitioned {
    fn transfer(&mut self, token: Token) -> &mut Transfer {
        self.transfers.get_mut(&token).expect("it is in the table until it is freed")
    }

    pub(super) fn forget(&mut self, token: Token) {
        self.transfers.remove(&token);
    }

    pub(super) fn forget_queue(&mut self, queue: u32) {
        self.matching.forget(queue);
    }
}

impl<B: Backend> Engine<B> {
    /// `role` is given the internal queue.
    fn make_partitioned(
        &mut self,
        queue: Queue,
        (buffer, partitions): (Buffer, usize),
        peer: Option<Rank>,
        role: impl FnOnce(&mut Self, Queue) -> Result<Role>,
    ) -> Result<Request> {
        if !buffer.len().is_multiple_of(partitions) {
            return Err(Error::Partition("the buffer does not divide into that many partitions"));
        }
        let internal = self.internal_queue(queue)?;
        let role = role(self, internal)?;
        let request = self.make_persistent(Kind::Collective, queue, PersistentOp::Partitioned);
        self.slots.requests.slot(request.token()).capacity = buffer.len();
        let transfer =
            Transfer { internal, peer, buffer, partitions, role, steps: 0, has_last: false, stopped: None };
        self.partitioned.transfers.insert(request.token(), transfer);
        Ok(request)
    }

    fn partitioned(&mut self, request: Request) -> Result<(State, &mut Transfer)> {
        let state = self.request_state(request)?;
        let transfer = self.partitioned.transfers.get_mut(&request.token());
        Ok((state, transfer.ok_or(Error::Partition("the request is not partitioned"))?))
    }

    /// Follows a partitioned request's becoming pending.
    #[inline(never)]
    pub(super) fn start_partitioned(&mut self, request: Request) {
        let (token, transfer) = (request.token(), self.partitioned.transfer(request.token()));
        self.slots.requests.slot(token).status = Status::EMPTY;
        transfer.has_last = false;
        let started = match (&transfer.stopped, &transfer.role) {
            (Some(_), _) => Ok(()),
            _ if self.queues.check(transfer.internal.index).is_err() => {
                self.queues.check(transfer.internal.index)
            }
            (None, Role::Send(_)) => self.start_sending(token),
            (None, Role::Recv(_)) => self.start_receiving(token),
        };
        self.advance_partitioned(token, started);
        self.handle_own_completion(request);
    }

    /// If a call has finished its own request, the completion handling must come before any wait.
    fn handle_own_completion(&mut self, request: Request) {
        if !self.is_pending(request) && !self.slots.deferred.is_empty() {
            self.poll();
        }
    }

    fn own_step(&mut self, request: Request, step: Step) {
        step.transfer().inspect(|&token| self.partitioned.transfer(token).steps += 1);
        self.extra(request.token()).owner = Owner::Step(step.into());
    }

    /// Follows the end of a step's request.
    #[inline(never)]
    pub(super) fn on_step(&mut self, step: Step, result: Result<Status>) {
        if self.ended.is_some() {
            return;
        }
        let (token, status) = match (step.transfer(), step, result) {
            (_, Step::Offer { internal, source, offer }, result) => {
                return self.on_offer(internal, source, *offer, result);
            }
            (Some(token), step, Ok(status)) if !status.is_cancelled() => (token, self.take_step(token, step)),
            (Some(token), _, result) => {
                self.stop_partitioned(token, result.err());
                (token, Ok(()))
            }
            (None, ..) => unreachable!("only an offer has no request"),
        };
        self.partitioned.transfer(token).steps -= 1;
        self.advance_partitioned(token, status);
    }

    /// Stops it if `result` is an error, and finishes its request if nothing is left to do.
    fn advance_partitioned(&mut self, token: Token, result: Result<()>) {
        if self.ended.is_some() || self.slots.requests.pending(token).is_none() {
            return;
        }
        if let Err(error) = result {
            self.stop_partitioned(token, Some(error));
        }
        let Transfer { steps: 0, has_last, stopped, role, .. } = self.partitioned.transfer(token) else {
            return;
        };
        match (stopped, role) {
            (Some(error), _) => {
                self.slots.finish(token, error.clone().map_or(Outcome::Cancelled, Outcome::Failed))
            }
            (None, role) if *has_last => {
                let status = if let Role::Recv(receiver) = role { receiver.status() } else { Status::EMPTY };
                self.slots.finish(token, Outcome::Done);
                self.slots.requests.slot(token).status = status;
            }
            _ => {}
        }
    }

    /// Starts no further step, and cancels those that are under way.
    #[cold]
    fn stop_partitioned(&mut self, token: Token, error: Option<Error>) {
        let transfer = self.partitioned.transfer(token);
        if transfer.stopped.is_some() {
            return;
        }
        transfer.stopped = Some(error.map(Box::new));
        self.stop_awaiting_offer(token);
        for step in self
            .slots
            .requests
            .select(|slot| slot.state == State::Pending && slot.has_extra && slot.kind == Kind::Recv)
        {
            if matches!(&self.extra(step.token()).owner, Owner::Step(step) if step.transfer() == Some(token))
            {
                // If this fails the receive finishes as usual, or with the fabric.
                let _ = self.backend.cancel_recv(step.token());
            }
        }
    }

    /// Follows a death or a revocation. A send that is waiting for the program has no step that would tell it.
    pub(super) fn fail_partitioned(&mut self) {
        let transfers =
            self.partitioned.transfers.iter().map(|(&token, transfer)| (token, transfer.internal));
        for (token, internal) in Vec::from_iter(transfers) {
            if let Err(error) = self.queues.check(internal.index) {
                self.advance_partitioned(token, Err(error));
            }
        }
    }

    /// Pieces that have left are still delivered.
    pub(super) fn cancel_partitioned(&mut self, request: Request) {
        if self.partitioned.transfers.get(&request.token()).is_some_and(|transfer| !transfer.has_last) {
            self.stop_partitioned(request.token(), None);
            self.advance_partitioned(request.token(), Ok(()));
            self.handle_own_completion(request);
        }
    }
}
