//! Operations that go in pieces.
//!
//! # States
//!
//! ```text
//!   waiting in its peer's lane ──its last piece leaves, or one fails──▶ issued ──its last piece ends──▶ finished
//! ```
//!
//! A lane issues its operations in order, and has a bounded number of pieces under way, which bounds what the owner has to keep.
//! A piece is an order, which its receipt ends, or an operation of the fabric's with a request of its own. A flush waits in the
//! lane until no piece is under way, and is then the fabric's flush.
//!
//! # Why that is sound
//!
//! The program's request is one that no backend knows. It finishes only when the fabric has let go of every piece. An order is a
//! copy, so one whose peer has died is simply forgotten.

use std::collections::VecDeque;

use bytemuck::{bytes_of, cast_slice, from_bytes_mut, pod_read_unaligned};
use rustc_hash::FxHashMap;

use super::active::ORDER;
use super::effect::Effect;
use super::orders::{Order, Receipt};
use super::transfers::Operation;
use crate::backend::{AtomicOp, Backend, Key, Outcome, Posted, Token, TransferOp, Words};
use crate::data::{Cursor, Fragment, Stride, Value};
use crate::engine::requests::Owner;
use crate::engine::{Engine, Request};
use crate::{Error, Peer, Result, Status};

/// How many pieces may be under way with one peer.
const WINDOW: usize = 64;

/// A run of this many bytes is worth an operation of the fabric's.
const LONG_RUN: usize = 2 << 10;

struct Transfer {
    /// It is a flush if it has no bytes.
    op: Operation,
    cursor: Cursor,
    /// In bytes.
    issued: usize,
    filled: usize,
    is_waiting: bool,
    /// The pieces under way.
    orders: usize,
    on_fabric: usize,
    error: Option<Box<Error>>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Token>,
    pieces: usize,
}

#[derive(Default)]
pub(in crate::engine) struct Pipelines {
    transfers: FxHashMap<Token, Transfer>,
    lanes: FxHashMap<Peer, Lane>,
    /// For building an order.
    strides: Vec<Stride>,
}

/// A piece that the fabric has.
pub(in crate::engine) struct Piece {
    transfer: Token,
    /// Its place among its operation's bytes.
    at: usize,
    len: usize,
    /// Its memory, if that is not the program's. What it fetches comes first.
    stage: Option<Fragment>,
}

impl Pipelines {
    #[inline(always)]
    pub(super) fn is_busy(&self, peer: Peer) -> bool {
        !self.transfers.is_empty() && self.lanes.get(&peer).is_some_and(|lane| lane.pieces > 0)
    }

    fn transfer(&mut self, token: Token) -> &mut Transfer {
        self.transfers.get_mut(&token).expect("it is in the table until it finishes")
    }

    fn lane(&mut self, peer: Peer) -> &mut Lane {
        self.lanes.entry(peer).or_default()
    }
}

impl<B: Backend> Engine<B> {
    /// # Safety
    ///
    /// Its buffers must be lent until it has finished.
    #[inline(never)]
    pub(super) unsafe fn enqueue(&mut self, op: Operation) -> Request {
        let peer = op.target.peer;
        let request = self.transfer_request(Posted::Pending, Some(peer), op.len());
        self.slots.requests.slot(request.token()).has_extra = false;
        let cursor = Cursor::default();
        let transfer = Transfer {
            op,
            cursor,
            issued: 0,
            filled: 0,
            is_waiting: true,
            orders: 0,
            on_fabric: 0,
            error: None,
        };
        self.pipelines.transfers.insert(request.token(), transfer);
        self.pipelines.lane(peer).waiting.push_back(request.token());
        self.issue_pieces(peer);
        // If it has failed, its completion handling must come before any wait.
        if !self.slots.deferred.is_empty() {
            self.poll();
        }
        request
    }

    fn issue_pieces(&mut self, peer: Peer) {
        while let Lane { waiting, pieces: pieces @ ..WINDOW } = self.pipelines.lane(peer)
            && let (Some(&token), is_idle) = (waiting.front(), *pieces == 0)
        {
            let transfer = self.pipelines.transfer(token);
            if transfer.error.is_none() {
                if transfer.op.len() == 0 && !is_idle {
                    return;
                }
                // SAFETY: the operation is unfinished.
                if let Err(error) = unsafe { self.issue_piece(token) } {
                    self.pipelines.transfer(token).error = Some(error.into());
                }
            }
            let transfer = self.pipelines.transfer(token);
            if transfer.error.is_some() || transfer.issued == transfer.op.len() {
                transfer.is_waiting = false;
                self.pipelines.lane(peer).waiting.pop_front();
                self.finish_if_over(token);
            }
        }
    }

    unsafe fn issue_piece(&mut self, transfer: Token) -> Result<()> {
        let Transfer { op, cursor, issued, .. } = self.pipelines.transfer(transfer);
        let (peer, at, is_flush) = (op.target.peer, *issued, op.len() == 0);
        let mut piece = Piece { transfer, at, len: 0, stage: None };
        // SAFETY: the caller's promise.
        let posted = unsafe {
            match (op.effect, op.target.key) {
                _ if is_flush => {
                    let token = self.slots.requests.next();
                    self.one_sided()?.flush(peer, token)?
                }
                (Effect::Atomic(_), Some(key)) if op.is_for_adapter() => {
                    self.issue_atomic(key, &mut piece)?
                }
                (Effect::Copy, Some(key)) if op.at.rest_of_run(*cursor) >= LONG_RUN.min(op.len() - at) => {
                    self.issue_run(key, &mut piece)?
                }
                _ => return self.issue_order(transfer),
            }
        };
        self.pipelines.transfer(transfer).issued += piece.len;
        if posted == Posted::Done {
            self.take_fetched(piece);
        } else {
            self.pipelines.transfer(transfer).on_fabric += 1;
            self.pipelines.lane(peer).pieces += 1;
            let request = self.transfer_request(posted, Some(peer), piece.len);
            self.extra(request.token()).owner = Owner::Piece(piece);
        }
        Ok(())
    }

    unsafe fn issue_atomic(&mut self, key: Key, piece: &mut Piece) -> Result<Posted> {
        let (token, stage) =
            (self.slots.requests.next(), piece.stage.insert(self.own_fragment(size_of::<Words>())));
        let op = &self.pipelines.transfer(piece.transfer).op;
        let (Effect::Atomic(update), Some(offset)) = (op.effect, op.at.offset()) else {
            unreachable!("it is an atomic")
        };
        let words = from_bytes_mut(stage.payload_mut());
        *words = Words { fetched: Value::default(), operand: update.operand, expected: update.expected };
        let (fetches, peer) = (!op.fetched.is_empty(), op.target.peer);
        piece.len = update.size;
        // SAFETY: the piece keeps the words.
        unsafe {
            self.one_sided()?.atomic(AtomicOp {
                kind: update.kind,
                size: update.size,
                words,
                fetches,
                peer,
                key,
                offset,
                token,
            })
        }
    }

    /// Puts or gets some of one run: straight, if that is long on this side too.
    unsafe fn issue_run(&mut self, key: Key, piece: &mut Piece) -> Result<Posted> {
        let (token, most_staged) = (self.slots.requests.next(), self.limits.max_active);
        let Transfer { op, cursor, .. } = self.pipelines.transfer(piece.transfer);
        let (rest, data, peer) = (op.at.rest_of_run(*cursor), op.data, op.target.peer);
        // SAFETY: the caller's promise, and the piece keeps its stage.
        unsafe {
            let run = op.local().run_at(piece.at).filter(|run| run.len() >= LONG_RUN.min(rest));
            piece.len = rest.min(run.map_or(most_staged, |run| run.len()));
            let offset = op.at.take(cursor, piece.len).start;
            let local: *mut [u8] = match run.and_then(|run| run.contiguous()) {
                Some(start) => std::ptr::slice_from_raw_parts_mut(start, piece.len),
                None => {
                    let stage = piece.stage.insert(self.own_fragment(piece.len)).payload_mut();
                    data.pack(piece.at, stage);
                    stage
                }
            };
            let op = TransferOp { local, peer, key, offset, token };
            if data.is_empty() { self.one_sided()?.get(op) } else { self.one_sided()?.put(op) }
        }
    }

    /// Half of an active message is for data, and half for strides. An order ends between two elements.
    unsafe fn issue_order(&mut self, token: Token) -> Result<()> {
        let half = self.limits.max_active.saturating_sub(size_of::<Order>()) / 2;
        let mut strides = std::mem::take(&mut self.pipelines.strides);
        let Transfer { op, cursor, issued, .. } = self.pipelines.transfer(token);
        let Operation { data, element, .. } = *op;
        // In the worst case each byte of the last element is a stride.
        let most_strides = (half / size_of::<Stride>())
            .checked_sub(element)
            .ok_or(Error::Unsupported("carry an operation in so short an active message"))?;
        let (at, mut len, most) = (*issued, 0, (op.len() - *issued).min(half - half % element));
        strides.clear();
        while len < most && (strides.len() <= most_strides || len % element > 0) {
            let wanted = if strides.len() < most_strides { most - len } else { element - len % element };
            let stride = op.at.take(cursor, wanted);
            len += stride.len();
            strides.push(stride);
        }
        let (mut order, peer) = (Order::of(op.effect), op.target.peer);
        (order.receipt, order.region) =
            (Receipt { at, token: token.index() as u32, is_refused: 0 }, op.target.terms.region);
        (order.size, order.strides, order.fetches) =
            (element as u16, strides.len() as u16, u8::from(!op.fetched.is_empty()));

        let head = size_of::<Order>() + size_of_val(&strides[..]);
        let mut fragment = self.own_fragment(head + len.min(data.len()));
        let (head, packed) = fragment.payload_mut().split_at_mut(head);
        head[..size_of::<Order>()].copy_from_slice(bytes_of(&order));
        head[size_of::<Order>()..].copy_from_slice(cast_slice(&strides));
        // SAFETY: the caller's promise.
        unsafe { data.pack(at, packed) };
        self.pipelines.strides = strides;
        self.transmit(peer, ORDER, fragment)?;
        let transfer = self.pipelines.transfer(token);
        (transfer.issued, transfer.orders) = (at + len, transfer.orders + 1);
        self.pipelines.lane(peer).pieces += 1;
        Ok(())
    }

    #[inline(never)]
    pub(super) fn on_receipt(&mut self, peer: Peer, message: &[u8]) {
        let Some((receipt, fetched)) = message.split_at_checked(size_of::<Receipt>()) else {
            return self.fail_on_malformed();
        };
        let Receipt { at, token, is_refused } = pod_read_unaligned(receipt);
        let token = Token::from_index(token as usize);
        // A dead peer's last receipts may come after its orders have been forgotten.
        let transfer =
            self.pipelines.transfers.get_mut(&token).filter(|it| it.op.target.peer == peer && it.orders > 0);
        let Some(transfer) = transfer else { return };
        transfer.orders -= 1;
        // SAFETY: the operation is unfinished.
        transfer.filled += unsafe { transfer.op.fetched.unpack(at, fetched) };
        self.end_piece(token, (is_refused != 0).then(|| Error::Refused.into()));
        // A handler that runs next might wait for it.
        if !self.slots.deferred.is_empty() {
            self.run_deferred();
        }
    }

    /// Follows the end of a piece's request.
    #[inline(never)]
    pub(in crate::engine) fn on_piece(&mut self, piece: Piece, error: Option<Box<Error>>) {
        if self.ended.is_none() {
            let token = piece.transfer;
            self.pipelines.transfer(token).on_fabric -= 1;
            if error.is_none() {
                self.take_fetched(piece);
            }
            self.end_piece(token, error);
        }
    }

    fn take_fetched(&mut self, Piece { transfer, at, len, stage }: Piece) {
        let transfer = self.pipelines.transfer(transfer);
        transfer.filled += len.min(transfer.op.fetched.len());
        if let Some(mut stage) = stage {
            // SAFETY: the operation is unfinished.
            unsafe { transfer.op.fetched.unpack(at, &stage.payload_mut()[..len]) };
            self.slots.inbox.fragments.give_back(stage);
        }
    }

    fn end_piece(&mut self, token: Token, error: Option<Box<Error>>) {
        let transfer = self.pipelines.transfer(token);
        transfer.error = transfer.error.take().or(error);
        let peer = transfer.op.target.peer;
        self.pipelines.lane(peer).pieces -= 1;
        self.finish_if_over(token);
        self.issue_pieces(peer);
    }

    fn finish_if_over(&mut self, token: Token) {
        let Transfer { is_waiting: false, orders: 0, on_fabric: 0, .. } = self.pipelines.transfer(token)
        else {
            return;
        };
        let Transfer { op, filled, error, .. } =
            self.pipelines.transfers.remove(&token).expect("it has just been found");
        match error.or_else(|| (filled != op.fetched.len()).then(|| Error::Refused.into())) {
            Some(error) => self.slots.finish(token, Outcome::Failed(error)),
            None => {
                self.slots.finish(token, Outcome::Done);
                self.slots.requests.slot(token).status = Status::moved(op.len());
            }
        }
    }

    /// Fails the operations with a peer that has died, as soon as the fabric has let go of their pieces.
    pub(in crate::engine) fn fail_pipeline(&mut self, peer: Peer) {
        let mut tokens = Vec::new();
        for (&token, transfer) in
            self.pipelines.transfers.iter_mut().filter(|(_, it)| it.op.target.peer == peer)
        {
            (transfer.is_waiting, transfer.error) = (false, Some(Error::PeerDied(peer).into()));
            tokens.push((token.index(), std::mem::take(&mut transfer.orders)));
        }
        // A run must be the same each time that it is replayed.
        tokens.sort_unstable();
        for (token, orders) in tokens {
            let lane = self.pipelines.lane(peer);
            lane.waiting.clear();
            lane.pieces -= orders;
            self.finish_if_over(Token::from_index(token));
        }
    }
}
