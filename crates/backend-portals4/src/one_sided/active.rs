//! Active messages: puts into blocks on a priority list, which are copied out as they are reported.
//!
//! So their credits never wait for the program, and they leave no unexpected headers. A message that
//! is longer than a piece goes as several, which carry its serial number as their match bits.

use pml_core::Result;
use pml_core::backend::{ACTIVE_PREFIX, Events, MAX_ACTIVE, Posted, Token};
use portals4::{Criteria, Event, List, Options, Portal, Process, Provider, Put, Sent};
use rustc_hash::FxHashMap;

use super::Work;
use crate::blocks::Blocks;
use crate::credits::cost;
use crate::sizing::{ACTIVE_BLOCKS, Sizing};
use crate::user_ptr::UserPtr;
use crate::wire::Piece;
use crate::{Portals4, core_error, violation};

pub(crate) struct Arrivals {
    pub(crate) blocks: Blocks,
    /// Messages that lack pieces, by sender and serial number, and how many bytes each has.
    partial: FxHashMap<(Process, u64), (Vec<u8>, usize)>,
    /// Messages that came outside `progress`.
    pub(crate) inbox: Vec<Vec<u8>>,
}

impl Arrivals {
    /// Either block can hold all that peers have credits for, while the other is linked again.
    pub(crate) fn new(sizing: &Sizing) -> Result<Self> {
        let (promised, piece) = (sizing.active_bytes(), sizing.active_piece);
        let blocks = Blocks::new(ACTIVE_BLOCKS, promised + piece, piece, promised)?;
        Ok(Self { blocks, partial: FxHashMap::default(), inbox: Vec::new() })
    }
}

impl<P: Provider> Portals4<P> {
    /// # Safety
    ///
    /// As for [`OneSided::send_active`](pml_core::backend::OneSided::send_active).
    #[inline]
    pub(super) unsafe fn start_active(
        &mut self,
        target: Process,
        bytes: *const [u8],
        token: Token,
    ) -> Result<Posted> {
        let link = &self.links[target.index()];
        if bytes.len() > link.terms.active_piece as usize
            || !link.actives.is_empty()
            || !self.may_put_piece(target, bytes.len())
        {
            self.transfers.serial += 1;
            return Ok(self.enqueue_transfer(
                target,
                Work::Active(self.transfers.serial),
                bytes.cast_mut(),
                token,
            ));
        }
        let whole = Piece { offset: 0, total: bytes.len() };
        // SAFETY: the caller's promise.
        match unsafe { self.put_piece(target, bytes, (0, whole), UserPtr::ShortPut(target, token))? } {
            Sent::Now => Ok(Posted::Done),
            Sent::Later => Ok(Posted::Pending),
        }
    }

    #[inline]
    pub(super) fn may_put_piece(&self, target: Process, len: usize) -> bool {
        let link = &self.links[target.index()];
        self.has_window(target) && link.send_credits.actives >= cost(len, link.terms.active_shift)
    }

    /// # Safety
    ///
    /// The bytes must be ours until the put is done with them.
    #[inline(always)]
    pub(super) unsafe fn put_piece(
        &mut self,
        target: Process,
        bytes: *const [u8],
        (serial, piece): (u64, Piece),
        user_ptr: UserPtr,
    ) -> Result<Sent> {
        let link = &mut self.links[target.index()];
        link.send_credits.actives -= cost(bytes.len(), link.terms.active_shift);
        let put = Put {
            start: bytes.cast(),
            len: bytes.len(),
            target,
            portal: Portal(link.terms.active_portal),
            bits: serial,
            offset: 0,
            header: piece.pack(),
            ack: self.provider.needs_acks(),
            user: user_ptr.pack(),
        };
        // SAFETY: the caller's promise.
        let sent = unsafe { self.provider.put(put) }.map_err(core_error)?;
        if sent == Sent::Later {
            self.enter_window(target);
        }
        Ok(sent)
    }

    pub(crate) fn link_active_blocks(&mut self) -> Result<()> {
        while let Some(entry) =
            self.arrivals.blocks.next_emptied(Criteria::ALL, Options::REPORT_PUTS, UserPtr::ActiveBlock)
        {
            // SAFETY: the block is empty, and outlives the provider.
            unsafe { self.provider.append(self.portals.active, List::Priority, entry) }
                .map_err(core_error)?;
        }
        Ok(())
    }

    /// Takes a piece. A message that is now whole goes to `events`, or waits for the next ones.
    #[inline(always)]
    pub(crate) fn on_piece(
        &mut self,
        block: usize,
        event: &Event,
        events: Option<&mut Events<'_>>,
    ) -> Result<()> {
        match events {
            Some(events) if event.header == (Piece { offset: 0, total: event.sent }).pack() => {
                self.arrivals.blocks.copy_out(block, event, event.sent, |bytes| events.active(bytes))?;
                self.deferred.due |= self.arrivals.blocks.any_emptied();
            }
            _ => self.assemble(block, event)?,
        }
        self.owe_for_piece(event.initiator, event.sent);
        Ok(())
    }

    #[inline(never)]
    fn assemble(&mut self, block: usize, event: &Event) -> Result<()> {
        let (key, Piece { offset, total }) = ((event.initiator, event.bits), Piece::unpack(event.header));
        if total > ACTIVE_PREFIX + MAX_ACTIVE || offset + event.sent > total {
            return Err(violation(event.initiator, "a piece that lies outside its active message"));
        }
        let Arrivals { blocks, partial, inbox } = &mut self.arrivals;
        let (message, filled) = partial.entry(key).or_default();
        message.resize(total, 0);
        blocks.copy_out(block, event, event.sent, |bytes| {
            message[offset..][..bytes.len()].copy_from_slice(bytes)
        })?;
        *filled += event.sent;
        if *filled >= total {
            inbox.extend(partial.remove(&key).map(|(message, _)| message));
        }
        self.deferred.due = true;
        Ok(())
    }
}
