//! Slowing a sender whose receiver has its fill of unmatched messages.
//!
//! Past its allowance, a standard send becomes synchronous. It still leaves at once and in order, so
//! no correct program can deadlock. But the receiver's reports may be late, and a program that relies
//! on a little buffering could then wait for a match that comes only after its next send. So what
//! leaves is a copy, and the program's request is *held* until that is matched or until there is room.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::ledger::Account;
use super::queues::Route;
use super::requests::{Kind, NO_QUEUE, Owner, State};
use super::{Engine, Mode, Request};
use crate::backend::{Backend, Buffer, MatchBits, Outcome, Pattern, Posted, RecvOp, SendOp, Token};
use crate::bits::{MAX_RANK, MAX_TAG};
use crate::{Context, Error, Limits, Peer, Rank, Result, Tag};

/// A receiver's name, and how much more it has consumed.
pub(super) type Receipt = [u64; 2];

pub(super) fn report_bits() -> MatchBits {
    MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(MAX_TAG))
}

fn footprint(len: usize) -> usize {
    len + size_of::<StandIn>()
}

/// What leaves in place of a held send.
pub(super) struct StandIn {
    copy: Vec<u8>,
    peer: Peer,
    /// Tells it from the others for that peer. They rise.
    serial: u64,
}

/// The stand-ins that are on their way to one peer.
#[derive(Default)]
struct StandIns {
    /// What their copies take. One more allowance bounds that, but for blocking sends, which are few.
    copied: usize,
    held: VecDeque<(u64, Token)>,
}

#[derive(Default)]
pub(super) struct Throttle {
    stand_ins: FxHashMap<Peer, StandIns>,
    /// How many sends have been made synchronous.
    pub(super) throttled: u64,
    /// Whether any peer may ever have reported.
    pub(super) expects_reports: bool,
    #[expect(clippy::vec_box, reason = "each is lent to the fabric in turn")]
    pub(super) spare_receipts: Vec<Box<Receipt>>,
}

impl Throttle {
    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        !self.stand_ins.is_empty()
    }
}

impl<B: Backend> Engine<B> {
    /// Charges a send, and says whether it is within the allowance. It may make progress.
    #[inline]
    pub(super) fn admit(&mut self, queue: u32, route: Route, len: usize) -> Result<bool> {
        if self.deaths.any() {
            self.check_living(queue, route)?;
        }
        // SAFETY: a route's peer is, or was, a member of a queue.
        if route.account.is_internal() || unsafe { self.requests.ledger.spend(route.peer, len) } {
            return Ok(true);
        }
        self.admit_apart(queue, route, len)
    }

    #[inline(never)]
    fn admit_apart(&mut self, queue: u32, route: Route, len: usize) -> Result<bool> {
        // A program that only sends gets here too.
        self.keep_watch();
        if self.ended.is_none() && self.requests.ledger.is_worth_a_look(route.peer, len) {
            self.throttle.expects_reports = true;
            self.poll();
            if self.claim_reports() {
                self.poll();
            }
        }
        self.alive()?;
        self.check_living(queue, route)?;
        Ok(self.requests.ledger.draw(route.peer, len))
    }

    /// Hands a send that is over the allowance to the fabric.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    pub(super) unsafe fn post_throttled(
        &mut self,
        route: Route,
        buffer: Buffer,
        token: Token,
    ) -> Result<Posted> {
        self.throttle.throttled += 1;
        let op = SendOp { throttled: true, ..route.send(buffer, Mode::Synchronous, token) };
        // SAFETY: the caller's promise.
        unsafe { self.backend.send(op) }
    }

    /// The same for a standard send, whose request is `own` or else the next.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`].
    #[cold]
    pub(super) unsafe fn hold(
        &mut self,
        route: Route,
        data: Buffer,
        own: Option<Token>,
        is_blocking: bool,
    ) -> Result<Posted> {
        let (len, peer, token) = (data.len(), route.peer, self.requests.next());
        let copied =
            self.throttle.stand_ins.get(&peer).map_or(0, |stand_ins| stand_ins.copied) + footprint(len);
        let mut copy = Vec::new();
        // No program can rely on the buffering of a long message, or of so many.
        if len > Limits::LONGEST_BUFFERED
            || (copied > self.requests.ledger.allowance(peer) && !is_blocking)
            || copy.try_reserve_exact(len).is_err()
        {
            // SAFETY: the caller's promise.
            return unsafe { self.post_throttled(route, data, own.unwrap_or(token)) };
        }
        copy.resize(len, 0);
        // SAFETY: the caller's promise. If the send does not finish at once, its request keeps the copy.
        if unsafe {
            data.pack(0, &mut copy);
            self.post_throttled(route, copy[..].into(), token)?
        } == Posted::Done
        {
            return Ok(Posted::Done);
        }
        let serial = self.throttle.throttled;
        self.pending_send(NO_QUEUE, route, len, Mode::Synchronous);
        self.requests.extra(token).owner = Owner::StandIn(StandIn { copy, peer, serial });
        let stand_ins = self.throttle.stand_ins.entry(peer).or_default();
        stand_ins.copied = copied;
        stand_ins.held.push_back((serial, own.unwrap_or_else(|| self.requests.next())));
        Ok(Posted::Pending)
    }

    /// Ends the send that a stand-in stood for, if that is still held.
    pub(super) fn on_stand_in(&mut self, StandIn { copy, peer, serial }: StandIn, error: Option<Error>) {
        let Some(stand_ins) = self.throttle.stand_ins.get_mut(&peer) else { return };
        stand_ins.copied -= footprint(copy.len());
        let place = stand_ins.held.binary_search_by_key(&serial, |&(serial, _)| serial);
        if let Some((_, token)) = place.ok().and_then(|place| stand_ins.held.remove(place)) {
            self.requests.finish(token, error.map_or(Outcome::Done, |error| Outcome::Failed(error.into())));
        }
        if stand_ins.copied == 0 {
            self.throttle.stand_ins.remove(&peer);
        }
    }

    /// Completes a send if it is held, and says whether it was. Its copy is beyond recall.
    pub(super) fn let_through(&mut self, request: Request) -> bool {
        let peer = self.requests.slot(request.token()).account.peer();
        let Some(stand_ins) = peer.and_then(|peer| self.throttle.stand_ins.get_mut(&peer)) else {
            return false;
        };
        let place = stand_ins.held.iter().position(|&(_, token)| token == request.token());
        let held = place.and_then(|place| stand_ins.held.remove(place));
        held.map(|(_, token)| self.requests.finish(token, Outcome::Done)).is_some()
    }

    /// The engine has ended, and has failed the held sends with all the others.
    pub(super) fn forget_held(&mut self) {
        self.throttle.stand_ins.clear();
    }

    /// Sends the reports that are due.
    pub(super) fn send_reports(&mut self) {
        while let Some(peer) = self.requests.ledger.due.pop() {
            if let Some(consumed) = self.requests.ledger.take_consumed(peer)
                && self.ended.is_none()
                && !self.deaths.parting
                && self.peers.name(peer).is_ok()
            {
                let route = Route { peer, bits: report_bits(), account: Account::new(peer, true) };
                let mut receipt = self.throttle.spare_receipts.pop().unwrap_or_default();
                *receipt = [self.identity.name, consumed as u64];
                // SAFETY: the request keeps the receipt.
                match unsafe {
                    self.send_own(route, receipt[..].into(), Mode::Standard, Owner::Receipt(receipt))
                } {
                    Ok(Some(Owner::Receipt(receipt))) => self.throttle.spare_receipts.push(receipt),
                    Ok(_) => {}
                    Err(error) => self.fail(error),
                }
            }
        }
    }

    /// Starts to receive the reports that have come, and says whether there were any.
    pub(super) fn claim_reports(&mut self) -> bool {
        let mut any = false;
        while self.ended.is_none() {
            match self.claim_report() {
                Ok(true) => any = true,
                Ok(false) => break,
                Err(error) => self.fail(error),
            }
        }
        any
    }

    fn claim_report(&mut self) -> Result<bool> {
        let Some((_, claim)) = self.backend.claim(Pattern { bits: report_bits(), ignore: 0 })? else {
            return Ok(false);
        };
        let (mut receipt, token) =
            (self.throttle.spare_receipts.pop().unwrap_or_default(), self.requests.next());
        *receipt = Receipt::default();
        // SAFETY: the claim is new, and the request keeps the receipt.
        unsafe { self.backend.recv_claimed(claim, RecvOp { buffer: (&mut receipt[..]).into(), token })? };
        self.requests.take(Kind::Committed, State::Pending, NO_QUEUE, size_of::<Receipt>());
        self.requests.extra(token).owner = Owner::Report(receipt);
        Ok(true)
    }

    pub(super) fn on_report(&mut self, receipt: Box<Receipt>) {
        let [name, consumed] = *receipt;
        self.throttle.spare_receipts.push(receipt);
        self.requests.bytes_taken = self.requests.bytes_taken.wrapping_sub(size_of::<Receipt>() as u64);
        if let Some(peer) = self.peers.named(name)
            && self.requests.ledger.adjust(peer, i64::try_from(consumed).unwrap_or(0))
            && let Some(stand_ins) = self.throttle.stand_ins.get_mut(&peer)
        {
            stand_ins.held.drain(..).for_each(|(_, token)| self.requests.finish(token, Outcome::Done));
        }
    }
}
