//! The request slab and its freelist.
//!
//! A plain send or receive lives in one small [`Slot`]. Everything rarer is in a parallel table of
//! [`Extra`]s, which the short path skips by testing one flag.

use std::collections::VecDeque;

use super::buffered::Lease;
use super::ledger::{Account, Ledger};
use super::persistent::Plan;
use super::queues::Route;
use super::self_sends::SelfSend;
use super::throttle::{Receipt, StandIn};
use super::{Mode, Remote};
use crate::backend::{Claim, Envelope, MatchBits, Outcome, Pattern, Peer, Token};
use crate::one_sided::{Fragment, Fragments};
use crate::{CoreConfig, Error, Rank, Result, Status};

/// The name of an operation. Once it has been completed or freed, its handle is an error to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pub(super) fn token(self) -> Token {
        Token::from_index(self.index())
    }
}

const NONE: u32 = u32::MAX;
/// Among the finished tokens, this one stands for active messages.
pub(super) const ARRIVALS: usize = NONE as usize;
/// And this one for reports that are due.
pub(super) const REPORTS: usize = ARRIVALS - 1;
/// The queue of a request that is on none.
pub(super) const NO_QUEUE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Free,
    /// Persistent, and not started.
    Inactive,
    /// A message that a matched probe took.
    Claimed,
    Pending,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Recv,
    /// Cannot be cancelled: the receive of a claimed message, or a disconnect.
    Committed,
    /// Nor can anything one-sided.
    Transfer,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// While it is pending, what it is about: see [`Slot::describe_send`] and [`Slot::describe_recv`].
    pub(super) status: Status,
    /// A receive's buffer size. A longer status means truncation.
    pub(super) capacity: usize,
    generation: u32,
    /// The request's queue or, while the slot is free, the next free slot.
    pub(super) queue: u32,
    /// Whom it is with, while it is pending.
    pub(super) account: Account,
    pub(super) state: State,
    pub(super) kind: Kind,
    /// Whether the request's [`Extra`] holds anything.
    pub(super) special: bool,
}

impl Slot {
    /// Notes for dumps what a pending send is. It has no use for a capacity.
    #[inline]
    pub(super) fn describe_send(&mut self, route: Route, len: usize, mode: Mode) {
        (self.status, self.capacity, self.account) =
            (Status::note(route.bits, len), mode as usize, route.account);
    }

    pub(super) fn described_mode(&self) -> Mode {
        [Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready][self.capacity]
    }

    #[inline(always)]
    pub(super) fn describe_recv(&mut self, pattern: Pattern, capacity: usize, account: Account) {
        self.status = Status::note(pattern.bits, pattern.ignore as usize);
        (self.capacity, self.account) = (capacity, account);
    }

    #[inline]
    pub(super) fn result(&self) -> Result<Status> {
        if self.status.bytes() > self.capacity {
            return Err(Error::Truncated { status: self.status, capacity: self.capacity });
        }
        Ok(self.status)
    }
}

/// Who deals with a request when it finishes.
#[derive(Default)]
pub(super) enum Owner {
    /// Whoever holds the handle.
    #[default]
    Caller,
    /// The completion queue, with this word.
    Completions(u64),
    /// Nobody: the request has been freed.
    Nobody,
    /// Nobody, and the engine keeps this until then. A receive's message is still the program's.
    Holder { _data: Box<dyn Send> },
    /// Nobody, and the engine keeps its buffer alive until then.
    Keeper { _buffer: Box<dyn Send> },
    /// The pool, whose copy of a buffered message this sends.
    Pool(Lease),
    /// The freelist, whose active message this sends.
    Fragment(Fragment),
    /// A peer's region that has been closed, and that this flushes.
    Remote(Remote),
    /// The throttle, whose copy of a held message this sends.
    StandIn(StandIn),
    /// The ledger, for which this receives a peer's report.
    Report(Box<Receipt>),
    /// The ledger, whose own report this sends.
    Receipt(Box<Receipt>),
}

impl Owner {
    /// Whether the program has no handle to the request. Any word can be made a handle, so this is checked.
    fn is_engine(&self) -> bool {
        !matches!(self, Self::Caller | Self::Completions(_))
    }
}

#[derive(Default)]
pub(super) struct Extra {
    pub(super) owner: Owner,
    pub(super) plan: Option<Plan>,
    pub(super) claim: Option<Claim>,
    pub(super) error: Option<Error>,
    /// It is a wildcard receive that has been cancelled for the death of this rank and all the others.
    pub(super) given_up: Option<Rank>,
    pub(super) to_self: Option<SelfSend>,
    /// Its queue has been closed and waits for it.
    pub(super) holds_queue: bool,
}

pub(crate) struct Requests {
    slots: Vec<Slot>,
    extras: Vec<Extra>,
    free: u32,
    growth: usize,
    /// Special requests that have just finished, for the engine to follow up.
    pub(super) finished: Vec<Token>,
    /// How many sends are pending.
    pub(super) unfinished_sends: usize,
    /// The full lengths of all the messages that receives have consumed.
    pub(super) bytes_taken: u64,
    /// Active messages, as the fabric delivered them. They are here for `Events` to reach.
    pub(super) arrivals: VecDeque<Fragment>,
    pub(super) fragments: Fragments,
    /// So are the accounts, and the deaths that have yet to be dealt with.
    pub(super) ledger: Ledger,
    pub(crate) deaths: Vec<Peer>,
}

impl Requests {
    pub(super) fn new(config: &CoreConfig, max_active: usize) -> Self {
        let mut requests = Self {
            slots: Vec::new(),
            extras: Vec::new(),
            free: NONE,
            growth: config.requests_growth,
            finished: Vec::new(),
            unfinished_sends: 0,
            bytes_taken: 0,
            arrivals: VecDeque::new(),
            fragments: Fragments::new(max_active, config.active_window),
            ledger: Ledger::new(config.allowance()),
            deaths: Vec::new(),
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
            special: false,
        }));
        self.extras.resize_with(new, Extra::default);
        self.free = old as u32;
    }

    /// The token of the next request. A send that finishes at once never has to take it.
    #[inline]
    pub(super) fn next(&mut self) -> Token {
        if self.free as usize >= self.slots.len() {
            self.grow(self.growth);
        }
        Token::from_index(self.free as usize)
    }

    /// Takes the slot that [`next`](Self::next) names.
    #[inline]
    pub(super) fn take(&mut self, kind: Kind, state: State, queue: u32, capacity: usize) -> Request {
        self.take_with(kind, state, queue, |slot| (slot.capacity, slot.account) = (capacity, Account::NONE))
    }

    #[inline(always)]
    pub(super) fn take_with(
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
        Request::new(index, slot.generation)
    }

    /// A request that has finished already.
    #[inline]
    pub(super) fn take_done(&mut self, status: Status) -> Request {
        self.take_with(Kind::Committed, State::Done, NO_QUEUE, |slot| {
            (slot.status, slot.capacity) = (status, 0)
        })
    }

    /// Completes a finished request that has nothing special about it.
    #[inline(always)]
    pub(super) fn collect_plain(&mut self, request: Request) -> Option<Status> {
        let slot = self.slots.get_mut(request.index())?;
        let plain = slot.state == State::Done && !slot.special && slot.status.bytes() <= slot.capacity;
        (plain && slot.generation == request.generation()).then(|| {
            Self::vacate(slot, request.index() as u32, &mut self.free);
            slot.status
        })
    }

    /// `finish` and `collect_plain` in one, unless the receive needs more than that.
    ///
    /// # Safety
    ///
    /// `token` must be that of a pending request.
    #[inline(always)]
    pub(super) unsafe fn collect_received(&mut self, token: Token, envelope: Envelope) -> Option<Status> {
        // SAFETY: the caller's promise, and the slab never shrinks.
        let slot = unsafe { self.slots.get_unchecked_mut(token.index()) };
        if slot.special
            || envelope.len > slot.capacity
            || !self.ledger.try_consume(slot.account, envelope.len)
        {
            return None;
        }
        self.bytes_taken = self.bytes_taken.wrapping_add(envelope.len as u64);
        Self::vacate(slot, token.index() as u32, &mut self.free);
        Some(Status::of(envelope))
    }

    /// Returns a slot to the freelist, and gives what its `Extra` held.
    pub(super) fn release(&mut self, token: Token) -> Extra {
        let slot = &mut self.slots[token.index()];
        slot.special = false;
        Self::vacate(slot, token.index() as u32, &mut self.free);
        std::mem::take(&mut self.extras[token.index()])
    }

    #[inline(always)]
    fn vacate(slot: &mut Slot, index: u32, free: &mut u32) {
        slot.generation = slot.generation.wrapping_add(1);
        slot.state = State::Free;
        slot.queue = std::mem::replace(free, index);
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, token: Token, outcome: Outcome) {
        let slot = &mut self.slots[token.index()];
        debug_assert_eq!(slot.state, State::Pending, "a backend finished {token:?} twice");
        match outcome {
            Outcome::Done => {
                self.unfinished_sends -= usize::from(slot.kind == Kind::Send);
                (slot.state, slot.status) = (State::Done, Status::EMPTY);
            }
            Outcome::Received(envelope) => {
                self.bytes_taken = self.bytes_taken.wrapping_add(envelope.len as u64);
                (slot.state, slot.status) = (State::Done, Status::of(envelope));
                if !self.ledger.consume(slot.account, envelope.len) {
                    return self.credit(token);
                }
            }
            Outcome::Cancelled => return self.came_to_nothing(token, None),
            Outcome::Severed(matched) => return self.sever(token, matched),
            Outcome::Failed(error) => return self.came_to_nothing(token, Some(*error)),
        }
        if slot.special {
            self.follow_up(token);
        }
    }

    #[cold]
    fn came_to_nothing(&mut self, token: Token, error: Option<Error>) {
        let slot = self.slots[token.index()];
        if slot.kind == Kind::Send {
            self.unfinished_sends -= 1;
            self.ledger.refund(slot.account, slot.status.bytes());
        }
        self.extra(token).error = error;
        let slot = &mut self.slots[token.index()];
        (slot.state, slot.status) = (State::Done, Status::CANCELLED);
        self.follow_up(token);
    }

    #[cold]
    fn sever(&mut self, token: Token, matched: Option<MatchBits>) {
        let slot = self.slots[token.index()];
        let peer = matched.map_or(slot.account, |bits| self.ledger.sender(slot.queue, bits)).peer();
        self.deaths.extend(peer);
        let unnamed =
            || matched.map_or(Error::Fabric("a peer has died".into()), |bits| Error::RankDied(bits.source()));
        self.came_to_nothing(token, Some(peer.map_or_else(unnamed, Error::PeerDied)));
    }

    #[inline(never)]
    fn credit(&mut self, token: Token) {
        let Slot { account, queue, status, special, .. } = self.slots[token.index()];
        if status
            .message()
            .is_some_and(|bits| self.ledger.consume_apart(account, queue, bits, status.bytes()))
        {
            self.finished.push(Token::from_index(REPORTS));
        }
        if special {
            self.follow_up(token);
        }
    }

    #[inline(never)]
    fn follow_up(&mut self, token: Token) {
        self.finished.push(token);
    }

    #[inline]
    pub(crate) fn arrive(&mut self, bytes: &[u8]) {
        let mut fragment = self.fragments.take(bytes.len());
        fragment.bytes_mut().copy_from_slice(bytes);
        self.arrivals.push_back(fragment);
        self.announce_arrivals();
    }

    /// Progress tests the list of finished requests anyway, so active messages cost it nothing more.
    #[inline(always)]
    pub(super) fn announce_arrivals(&mut self) {
        self.finished.push(Token::from_index(ARRIVALS));
    }

    /// The state of a live request of the program's.
    #[inline]
    pub(super) fn state(&self, request: Request) -> Result<State> {
        match self.slots.get(request.index()) {
            Some(slot)
                if slot.generation == request.generation()
                    && slot.state != State::Free
                    && !(slot.special && self.extras[request.index()].owner.is_engine()) =>
            {
                Ok(slot.state)
            }
            None if request == Request::NULL => Ok(State::Inactive),
            _ => Err(Error::StaleHandle),
        }
    }

    /// The short path's test. A stale handle is not pending, whoever has its slot now.
    #[inline(always)]
    pub(super) fn is_pending(&self, request: Request) -> bool {
        let slot = self.slots.get(request.index());
        slot.is_some_and(|slot| slot.state == State::Pending && slot.generation == request.generation())
    }

    /// Makes the caller's handle stale while the operation goes on.
    pub(super) fn disown(&mut self, token: Token) {
        let slot = &mut self.slots[token.index()];
        slot.generation = slot.generation.wrapping_add(1);
    }

    /// The request that has `token`, if it is pending.
    pub(super) fn pending(&self, token: Token) -> Option<Request> {
        self.slots.get(token.index()).filter(|slot| slot.state == State::Pending).map(|_| self.handle(token))
    }

    pub(super) fn handle(&self, token: Token) -> Request {
        Request::new(token.index(), self.slots[token.index()].generation)
    }

    #[inline]
    pub(super) fn slot(&mut self, token: Token) -> &mut Slot {
        &mut self.slots[token.index()]
    }

    /// The request's rarer parts. Asking for them takes it off the short path.
    #[inline]
    pub(super) fn extra(&mut self, token: Token) -> &mut Extra {
        self.slots[token.index()].special = true;
        &mut self.extras[token.index()]
    }

    pub(super) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The live requests that `wanted` picks. This walks the whole slab.
    pub(super) fn select(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<Request> {
        let live =
            self.slots.iter().enumerate().filter(|(_, slot)| slot.state != State::Free && wanted(slot));
        live.map(|(index, _)| self.handle(Token::from_index(index))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_stays_within_a_cache_line() {
        assert_eq!(size_of::<Slot>(), 40);
    }

    #[test]
    fn the_freelist_starts_and_grows_as_configured_and_reuses_slots() {
        let mut requests = Requests::new(
            &CoreConfig { requests_initial: 2, requests_growth: 3, ..CoreConfig::default() },
            0,
        );
        let first = [requests.take_done(Status::EMPTY), requests.take_done(Status::EMPTY)];
        assert_eq!(requests.slots.len(), 2);
        requests.take_done(Status::EMPTY);
        assert_eq!(requests.slots.len(), 5);

        assert_eq!(requests.collect_plain(first[0]), Some(Status::EMPTY));
        assert_eq!(requests.take_done(Status::NULL).token(), first[0].token());
        assert_eq!(requests.state(first[0]), Err(Error::StaleHandle));
        assert_eq!(requests.collect_plain(first[0]), None);
    }
}
