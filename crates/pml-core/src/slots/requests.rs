//! The request slots: a slab with a freelist, one slot for each operation.
//!
//! # States
//!
//! ```text
//!   Free ──post──▶ Pending ──the backend finishes it──▶ Done ──wait or test──▶ Free
//!   Free ──post──▶ Pending ──a glance finishes the awaited receive──▶ Free
//!   Free ──a non-blocking send that finishes at once──▶ Done
//!   Free ──mprobe──▶ Claimed ──mrecv or discard──▶ Pending
//!   Free ──send_init──▶ Inactive ──start──▶ Pending ──▶ Done ──wait or test──▶ Inactive
//! ```
//!
//! # Who may touch a slot
//!
//! A backend knows a slot by its [`Token`], the bare index, and makes one change to it: from `Pending` to `Done`,
//! through [`Slots::finish`](super::Slots::finish). The engine makes every other change. The program knows it by a
//! [`Request`], which adds a generation that rises whenever the slot is freed or its handle is given up.
//!
//! # Why that is sound
//!
//! A slot that a backend has the token of is freed only after that backend has said that it has finished, by an
//! event or a glance. So a token never names another operation, and a buffer goes back only when the backend is
//! done. An old handle fails the check of its generation. The slab never shrinks, so a token is always in bounds.
//!
//! A request that is pending or claimed holds a *reference* to its queue, and a persistent one holds another for as
//! long as it exists. So closing a queue looks at no slot.
//!
//! A send is given the token of the [next](RequestSlots::next) free slot before it has taken that slot, which a
//! blocking send that finishes at once never does. Nothing may take a slot in between, which holds because a backend
//! never calls the engine.

use super::Account;
use crate::bits::{MatchBits, Pattern};
use crate::{CoreConfig, Error, Mode, Result, Status};

/// The name of an unfinished operation. Tokens are small, and are reused once it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(u32);

impl Token {
    /// The token's number, for indexing a table or for carrying through a library.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The token that has this [`index`](Self::index).
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
}

/// The name of an operation. Once it has been completed or freed, its handle is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "MPI_Request")]
pub struct Request(
    /// The generation above the index. As one word it stays in one register.
    u64,
);

impl Request {
    /// No request (`MPI_REQUEST_NULL`). It behaves as an inactive one.
    pub const NULL: Self = Self(NONE as u64);

    /// A small number that no other live request has, for a table of the embedder's own.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn new(index: usize, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | index as u64)
    }

    #[inline(always)]
    fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The handle as one word, whose low half is its [`index`](Self::index).
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Takes what [`to_bits`](Self::to_bits) gave. Any other word is a stale handle, or another request's.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline]
    pub(crate) fn token(self) -> Token {
        Token::from_index(self.index())
    }
}

const NONE: u32 = u32::MAX;
/// The queue of a request that is on none.
pub(crate) const NO_QUEUE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Free,
    /// Persistent, and not started.
    Inactive,
    /// A message that a matched probe took.
    Claimed,
    Pending,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Recv,
    /// Cannot be cancelled: the receive of a claimed message, or a disconnect.
    Committed,
    /// A one-sided operation, which cannot be cancelled either.
    Transfer,
    /// A collective, a partitioned send or receive, an agreement or a pool's flush. The engine finishes it, and no backend has its token.
    Collective,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Its result. While it is pending, what it asks for: see [`Slot::describe_send`] and [`Slot::describe_recv`].
    pub(crate) status: Status,
    /// A receive's buffer size. A longer status means truncation. A claimed message keeps the backend's claim here.
    pub(crate) capacity: usize,
    generation: u32,
    /// The request's queue or, while the slot is free, the next free slot.
    pub(crate) queue: u32,
    /// Its peer, while it is pending.
    pub(crate) account: Account,
    pub(crate) state: State,
    pub(crate) kind: Kind,
    /// Whether it has an error, or the engine keeps more for it. It then needs completion handling, and leaves
    /// the fast path.
    pub(crate) has_extra: bool,
    pub(crate) is_persistent: bool,
}

impl Slot {
    #[inline(always)]
    fn is(&self, request: Request, state: State) -> bool {
        self.state == state && self.generation == request.generation()
    }
    /// Notes for dumps what a pending send is. It has no use for a capacity.
    #[inline]
    pub(crate) fn describe_send(&mut self, bits: MatchBits, account: Account, len: usize, mode: Mode) {
        (self.status, self.capacity, self.account) = (Status::note(bits, len), mode as usize, account);
    }

    pub(crate) fn described_mode(&self) -> Mode {
        [Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready][self.capacity]
    }

    #[inline(always)]
    pub(crate) fn describe_recv(&mut self, pattern: Pattern, capacity: usize, account: Account) {
        self.status = Status::note(pattern.bits, pattern.ignore as usize);
        (self.capacity, self.account) = (capacity, account);
    }

    #[inline]
    pub(crate) fn result(&self) -> Result<Status> {
        if self.status.bytes() > self.capacity {
            return Err(Error::Truncated { status: self.status, capacity: self.capacity });
        }
        Ok(self.status)
    }
}

pub(crate) struct RequestSlots {
    slots: Vec<Slot>,
    /// By slot: why a request that is done has failed.
    errors: Vec<Option<Box<Error>>>,
    /// The first free slot.
    free: u32,
    growth: usize,
    /// By queue: its requests' references, and one while it is open.
    references: Vec<u32>,
    /// Rises whenever a handle ceases to be pending, so that a wait on many knows when to look at them again.
    pub(crate) changes: u64,
    pub(crate) pending_sends: usize,
    /// The full lengths of all the messages that receives have consumed.
    pub(crate) bytes_received: u64,
}

impl RequestSlots {
    pub(super) fn new(config: &CoreConfig) -> Self {
        let mut requests = Self {
            slots: Vec::new(),
            errors: Vec::new(),
            free: NONE,
            growth: config.requests_growth,
            references: Vec::new(),
            changes: 0,
            pending_sends: 0,
            bytes_received: 0,
        };
        requests.grow(config.requests_initial);
        requests
    }

    #[cold]
    fn grow(&mut self, by: usize) {
        let (old, new) = (self.slots.len(), self.slots.len() + by);
        tracing::debug!(old, new, "growing the request freelist");
        self.slots.extend((old..new).map(|index| Slot {
            status: Status::EMPTY,
            capacity: 0,
            generation: 0,
            queue: if index + 1 < new { index as u32 + 1 } else { NONE },
            account: Account::NONE,
            state: State::Free,
            kind: Kind::Send,
            has_extra: false,
            is_persistent: false,
        }));
        self.errors.resize(new, None);
        self.free = old as u32;
    }

    /// [`next`](Self::next), unless the slab would have to grow. A call in the fast path makes it save its registers.
    #[inline(always)]
    pub(crate) fn next_if_free(&self) -> Option<Token> {
        ((self.free as usize) < self.slots.len()).then_some(Token(self.free))
    }

    /// The token of the next request. A blocking send that finishes at once never has to take it.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Token {
        if self.next_if_free().is_none() {
            self.grow(self.growth);
        }
        Token::from_index(self.free as usize)
    }

    /// Takes the slot that [`next`](Self::next) names.
    #[inline]
    pub(crate) fn take(&mut self, kind: Kind, state: State, queue: u32, capacity: usize) -> Request {
        self.take_with(kind, state, queue, |slot| (slot.capacity, slot.account) = (capacity, Account::NONE))
    }

    #[inline(always)]
    pub(crate) fn take_with(
        &mut self,
        kind: Kind,
        state: State,
        queue: u32,
        fill: impl FnOnce(&mut Slot),
    ) -> Request {
        let index = self.next().index();
        // SAFETY: `next` has just made sure that there is such a slot.
        let slot = unsafe { self.slots.get_unchecked_mut(index) };
        self.free = slot.queue;
        (slot.kind, slot.state, slot.queue) = (kind, state, queue);
        fill(slot);
        let request = Request::new(index, slot.generation);
        if state != State::Done {
            self.add_reference(queue);
        }
        request
    }

    /// Gives a new queue its first reference.
    pub(crate) fn open_queue(&mut self, queue: u32) {
        self.references.resize(self.references.len().max(queue as usize + 1), 0);
        self.references[queue as usize] = 1;
    }

    pub(crate) fn references(&self, queue: u32) -> u32 {
        self.references[queue as usize]
    }

    #[inline(always)]
    pub(crate) fn add_reference(&mut self, queue: u32) {
        if let Some(references) = self.references.get_mut(queue as usize) {
            *references += 1;
        }
    }

    /// Says whether that was the last.
    #[inline(always)]
    pub(crate) fn drop_reference(&mut self, queue: u32) -> bool {
        self.references.get_mut(queue as usize).is_some_and(|references| {
            *references -= 1;
            *references == 0
        })
    }

    /// A receive that is pending.
    #[inline(always)]
    pub(crate) fn take_recv(
        &mut self,
        queue: u32,
        pattern: Pattern,
        capacity: usize,
        account: Account,
    ) -> Request {
        self.take_with(Kind::Recv, State::Pending, queue, |slot| {
            slot.describe_recv(pattern, capacity, account)
        })
    }

    /// A request that has finished already.
    #[inline(always)]
    pub(crate) fn take_done(&mut self, status: Status) -> Request {
        self.take_with(Kind::Committed, State::Done, NO_QUEUE, |slot| {
            (slot.status, slot.capacity) = (status, 0)
        })
    }

    /// Completes a request that has finished and succeeded, if it needs no completion handling.
    #[inline(always)]
    pub(crate) fn try_complete_fast(&mut self, request: Request) -> Option<Status> {
        let slot = self.slots.get_mut(request.index())?;
        if !slot.is(request, State::Done) || slot.has_extra || slot.status.bytes() > slot.capacity {
            return None;
        }
        Self::complete(slot, request.index() as u32, &mut self.free);
        Some(slot.status)
    }

    /// Finishes and completes a pending request, if it `succeeds`, needs no completion handling, and is not the last of a
    /// closed queue's.
    ///
    /// # Safety
    ///
    /// `token` must be that of a pending request.
    #[inline(always)]
    pub(super) unsafe fn complete_if(&mut self, token: Token, succeeds: impl FnOnce(&Slot) -> bool) -> bool {
        // SAFETY: the caller's promise, and the slab never shrinks.
        let slot = unsafe { self.slots.get_unchecked_mut(token.index()) };
        let Some(references @ 2..) = self.references.get_mut(slot.queue as usize) else { return false };
        let is_over = !slot.has_extra && succeeds(slot);
        if is_over {
            *references -= 1;
            self.changes += 1;
            Self::complete(slot, token.index() as u32, &mut self.free);
        }
        is_over
    }

    #[inline(always)]
    fn complete(slot: &mut Slot, index: u32, free: &mut u32) {
        slot.state = State::Inactive;
        if !slot.is_persistent {
            Self::vacate(slot, index, free);
        }
    }

    /// Returns a slot to the freelist, and gives its error.
    pub(crate) fn release(&mut self, token: Token) -> Option<Box<Error>> {
        let slot = &mut self.slots[token.index()];
        (slot.has_extra, slot.is_persistent) = (false, false);
        Self::vacate(slot, token.index() as u32, &mut self.free);
        self.errors[token.index()].take()
    }

    /// The slot of a request that is not stale.
    #[inline]
    pub(crate) fn live(&self, request: Request) -> Option<&Slot> {
        self.slots
            .get(request.index())
            .filter(|slot| slot.generation == request.generation() && slot.state != State::Free)
    }

    /// Why a request has failed. Only one that `has_extra` may be given an error.
    #[inline]
    pub(crate) fn error(&mut self, token: Token) -> &mut Option<Box<Error>> {
        &mut self.errors[token.index()]
    }

    #[inline(always)]
    fn vacate(slot: &mut Slot, index: u32, free: &mut u32) {
        slot.generation = slot.generation.wrapping_add(1);
        slot.state = State::Free;
        slot.queue = std::mem::replace(free, index);
    }

    /// The slot of a request that is in `state`. A stale handle is in none, whoever has its slot now.
    #[inline(always)]
    pub(crate) fn in_state(&mut self, request: Request, state: State) -> Option<&mut Slot> {
        self.slots.get_mut(request.index()).filter(|slot| slot.is(request, state))
    }

    #[inline(always)]
    pub(crate) fn is_pending(&self, request: Request) -> bool {
        self.slots.get(request.index()).is_some_and(|slot| slot.is(request, State::Pending))
    }

    /// Takes `requests` up to the first that is not pending. Gives how many were, and that one.
    #[inline(always)]
    pub(crate) fn skip_pending(
        &self,
        requests: &mut impl ExactSizeIterator<Item = Request>,
    ) -> (usize, Option<Request>) {
        let (slots, before) = (&self.slots[..], requests.len());
        let other = requests.find(|&request| {
            !slots.get(request.index()).is_some_and(|slot| slot.is(request, State::Pending))
        });
        (before - requests.len() - usize::from(other.is_some()), other)
    }

    /// Makes the caller's handle stale while the operation goes on.
    pub(crate) fn disown(&mut self, token: Token) {
        self.changes += 1;
        let slot = &mut self.slots[token.index()];
        slot.generation = slot.generation.wrapping_add(1);
    }

    /// The request that has `token`, if it is pending.
    pub(crate) fn pending(&self, token: Token) -> Option<Request> {
        self.slots.get(token.index()).filter(|slot| slot.state == State::Pending).map(|_| self.handle(token))
    }

    pub(crate) fn handle(&self, token: Token) -> Request {
        Request::new(token.index(), self.slots[token.index()].generation)
    }

    #[inline]
    pub(crate) fn slot(&mut self, token: Token) -> &mut Slot {
        &mut self.slots[token.index()]
    }

    /// A slot, with `pending_sends` and `bytes_received`.
    #[inline(always)]
    pub(super) fn slot_and_counters(&mut self, token: Token) -> (&mut Slot, &mut usize, &mut u64) {
        (&mut self.slots[token.index()], &mut self.pending_sends, &mut self.bytes_received)
    }

    pub(crate) fn all(&self) -> &[Slot] {
        &self.slots
    }

    /// The live requests that `wanted` picks. This walks the whole slab.
    pub(crate) fn select(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<Request> {
        let live =
            self.slots.iter().enumerate().filter(|(_, slot)| slot.state != State::Free && wanted(slot));
        live.map(|(index, _)| self.handle(Token::from_index(index))).collect()
    }
}
