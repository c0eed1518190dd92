//! One-sided operations that wait their turn, or go in several pieces.
//!
//! Each peer has two queues, so that puts and gets do not wait for active messages' credits. Every put
//! asks for an ack: that is how a refusal comes back, and all that a flush has to wait for.

use std::mem::offset_of;
use std::ptr::slice_from_raw_parts;

use pml_core::backend::{Outcome, Posted, Token, Words};
use pml_core::{Error, Result};
use portals4::{Atomic, Event, EventKind, Failure, Get, Operation, Portal, Process, Provider, Put, Sent};
use rustc_hash::FxHashMap;

use crate::user_ptr::UserPtr;
use crate::wire::{Piece, RegionId};
use crate::{Portals4, core_error};

#[derive(Clone, Copy)]
pub(super) enum Work {
    /// With its serial number.
    Active(u64),
    /// At this offset of a region.
    Put(RegionId, usize),
    Get(RegionId, usize),
    /// Its local memory is the first of its [`Words`].
    Atomic {
        region: RegionId,
        offset: usize,
        operation: Operation,
        fetches: bool,
    },
    Flush,
}

#[derive(Clone, Copy)]
struct Transfer {
    work: Work,
    target: Process,
    local: *mut [u8],
    /// The bytes that have been given to the provider, and those that replies have brought.
    issued: usize,
    fetched: usize,
    /// The pieces that await their events.
    in_flight: usize,
    refused: bool,
}

// SAFETY: the memory that it points to belongs to no thread.
unsafe impl Send for Transfer {}

#[derive(Default)]
pub(crate) struct Transfers {
    table: FxHashMap<Token, Transfer>,
    pub(super) serial: u64,
}

impl Transfers {
    fn get(&mut self, token: Token) -> &mut Transfer {
        self.table.get_mut(&token).expect("a transfer is in the table until it finishes")
    }
}

impl<P: Provider> Portals4<P> {
    #[inline(never)]
    pub(super) fn enqueue_transfer(
        &mut self,
        target: Process,
        work: Work,
        local: *mut [u8],
        token: Token,
    ) -> Posted {
        let transfer = Transfer { work, target, local, issued: 0, fetched: 0, in_flight: 0, refused: false };
        self.transfers.table.insert(token, transfer);
        let link = &mut self.links[target.index()];
        if matches!(work, Work::Active(_)) { &mut link.actives } else { &mut link.transfers }
            .push_back(token);
        self.start_what_is_queued(target);
        Posted::Pending
    }

    /// Issues pieces from the heads of a link's two queues, until each has to wait.
    pub(crate) fn issue_transfers(&mut self, target: Process) -> Result<()> {
        while let Some(&token) = self.links[target.index()].actives.front()
            && self.issue(target, token)?
        {
            self.links[target.index()].actives.pop_front();
        }
        while let Some(&token) = self.links[target.index()].transfers.front()
            && self.issue(target, token)?
        {
            self.links[target.index()].transfers.pop_front();
        }
        Ok(())
    }

    /// Says whether the whole transfer has been issued.
    fn issue(&mut self, target: Process, token: Token) -> Result<bool> {
        let Transfer { work, local, mut issued, .. } = *self.transfers.get(token);
        let (terms, user_ptr) = (self.links[target.index()].terms, UserPtr::Transfer(target, token));
        let (portal, user) = (Portal(terms.data_portal), user_ptr.pack());
        let longest = if matches!(work, Work::Active(_)) { terms.active_piece } else { terms.max_transfer };
        if matches!(work, Work::Flush) && self.links[target.index()].unconfirmed > 0 {
            return Ok(false);
        }
        while issued < local.len() {
            let (start, len) =
                (local.cast::<u8>().wrapping_add(issued), (local.len() - issued).min(longest as usize));
            let get = |RegionId(bits), offset| Get {
                start,
                packer: None,
                len,
                target,
                portal,
                bits,
                offset: offset + issued,
                user,
            };
            // SAFETY: the piece is within the local memory, which is ours until the last event.
            let sent = unsafe {
                match work {
                    Work::Active(serial) if self.may_put_piece(target, len) => {
                        let piece = Piece { offset: issued, total: local.len() };
                        self.put_piece(target, slice_from_raw_parts(start, len), (serial, piece), user_ptr)?
                    }
                    Work::Put(RegionId(bits), offset) if self.has_window(target) => {
                        let offset = offset + issued;
                        let put =
                            Put { start, len, target, portal, bits, offset, header: 0, ack: true, user };
                        self.provider.put(put).map(|_| self.count_unacked(target)).map_err(core_error)?
                    }
                    Work::Get(region, offset) if self.has_window(target) => self
                        .provider
                        .get(get(region, offset))
                        .map(|()| self.count_unacked(target))
                        .map_err(core_error)?,
                    Work::Atomic { region, offset, operation, fetches } if self.has_window(target) => {
                        let [operand, expected] = [offset_of!(Words, operand), offset_of!(Words, expected)]
                            .map(|at| start.add(at).cast_const());
                        let atomic =
                            Atomic { word: get(region, offset), fetches, operation, operand, expected };
                        self.provider
                            .atomic(atomic)
                            .map(|()| self.count_unacked(target))
                            .map_err(core_error)?
                    }
                    _ => return Ok(false),
                }
            };
            issued += len;
            let transfer = self.transfers.get(token);
            transfer.issued = issued;
            transfer.in_flight += usize::from(sent == Sent::Later);
        }
        self.finish_transfer_if_over(token);
        Ok(true)
    }

    fn count_unacked(&mut self, target: Process) -> Sent {
        self.enter_window(target);
        self.links[target.index()].unconfirmed += 1;
        Sent::Later
    }

    /// Takes the event of one piece.
    pub(crate) fn on_transferred(&mut self, target: Process, token: Token, event: &Event) -> Result<()> {
        self.leave_window(target);
        let transfer = self.transfers.get(token);
        let is_active = matches!(transfer.work, Work::Active(_));
        match event.kind {
            EventKind::Failed(Failure::Dropped | Failure::Violation) if !is_active => transfer.refused = true,
            EventKind::Failed(failure) => return Err(Error::Fabric(format!("Portals: {failure}"))),
            _ => transfer.fetched += event.kept,
        }
        transfer.in_flight -= 1;
        self.links[target.index()].unconfirmed -= usize::from(!is_active);
        self.finish_transfer_if_over(token);
        Ok(())
    }

    pub(crate) fn fail_transfers_to(&mut self, dead: Process) {
        let severed = self.transfers.table.extract_if(|_, transfer| transfer.target == dead);
        for token in severed.map(|(token, _)| token).collect::<Vec<Token>>() {
            self.finish(token, Outcome::Severed(None));
        }
    }

    fn finish_transfer_if_over(&mut self, token: Token) {
        let Transfer { work, local, issued, fetched, in_flight, refused, .. } = *self.transfers.get(token);
        if issued == local.len() && in_flight == 0 {
            let failed = refused
                || (matches!(work, Work::Get(..) | Work::Atomic { fetches: true, .. }) && fetched != issued);
            self.transfers.table.remove(&token);
            self.finish(
                token,
                if failed { Outcome::Failed(Box::new(Error::Refused)) } else { Outcome::Done },
            );
        }
    }
}
