//! The handshake that opens connections on Bull's UDP library, whose own handshake cannot be left to real traffic.
//!
//! Until a connection is synchronised, a bare transport ack resets it and loses messages, and a
//! retransmitted packet is delivered twice, which is fatal if it asked for an ack. So a connection
//! starts with *hellos*: puts that mean nothing and ask for no ack. A first hello is answered before the
//! library gets the chance to send a bare ack, and whoever has had an answer is synchronised.

use std::sync::atomic::{AtomicU8, Ordering};

use portals4_sys::*;
use rustc_hash::FxHashMap;

use super::interface::{Interface, Physical};
use super::library::check;
use crate::Result;

/// Repeats of a hello pile up while its target is busy, at ever longer intervals.
const EVENTS: ptl_size_t = 16384;

const REQUEST: u64 = 0;
const ANSWER: u64 = 1;

/// One for each interface. It lasts as long as the process, as Bull's interface does.
pub(super) struct Handshake {
    library: &'static Portals,
    pub(super) queue: ptl_handle_eq_t,
    descriptor: ptl_handle_md_t,
    portal: ptl_pt_index_t,
    logical: bool,
    /// Every hello lands here, so that looking for one costs no call.
    knocked: &'static AtomicU8,
    /// Whether each connection that has been started is safe, by [`key`](Self::key).
    safe: FxHashMap<u64, bool>,
    unsent: usize,
}

impl Handshake {
    /// `anyone` is the wildcard id.
    pub(super) fn new(interface: &Interface, anyone: ptl_process_t, user_id: ptl_uid_t) -> Result<Self> {
        let (library, handle) = (interface.portals, interface.handle);
        let knocked: &AtomicU8 = Box::leak(Box::default());
        let (mut queue, mut descriptor, mut portal) = Default::default();
        // SAFETY: the interface is open, and both bytes live for ever.
        unsafe {
            check("PtlEQAlloc", library.PtlEQAlloc(handle, EVENTS, &mut queue))?;
            check(
                "PtlPTAlloc",
                library.PtlPTAlloc(handle, 0, queue, interface.last_portal() as _, &mut portal),
            )?;
            let knock = ptl_md_t {
                start: std::ptr::from_ref(&1_u8).cast_mut().cast(),
                length: 1,
                options: PML_MD_EVENT_SUCCESS_DISABLE,
                eq_handle: queue,
                ct_handle: pml_ct_none(),
                ..Default::default()
            };
            check("PtlMDBind", library.PtlMDBind(handle, &knock, &mut descriptor))?;
            let door = ptl_me_t {
                start: knocked.as_ptr().cast(),
                length: 1,
                ct_handle: pml_ct_none(),
                uid: user_id,
                options: PML_ME_OP_PUT | PML_ME_EVENT_LINK_DISABLE,
                match_id: anyone,
                ..Default::default()
            };
            check(
                "PtlMEAppend",
                library.PtlMEAppend(
                    handle,
                    portal,
                    &door,
                    PML_PRIORITY_LIST as _,
                    std::ptr::null_mut(),
                    &mut Default::default(),
                ),
            )?;
        }
        Ok(Self {
            library,
            queue,
            descriptor,
            portal,
            logical: interface.logical,
            knocked,
            safe: FxHashMap::default(),
            unsent: 0,
        })
    }

    fn key(&self, id: ptl_process_t) -> u64 {
        // SAFETY: ids are of the interface's kind.
        unsafe { if self.logical { id.rank as u64 } else { Physical::of(id).key() } }
    }

    /// Whether real traffic may go to `id`. If it may not yet, the connection is being opened.
    pub(super) fn is_safe(&mut self, id: ptl_process_t) -> Result<bool> {
        match self.safe.get(&self.key(id)) {
            Some(&safe) => Ok(safe),
            None => {
                self.safe.insert(self.key(id), false);
                self.say_hello(id, REQUEST).and_then(|()| self.answer()).map(|()| false)
            }
        }
    }

    fn say_hello(&mut self, id: ptl_process_t, kind: u64) -> Result<()> {
        self.unsent += 1;
        // SAFETY: the descriptor's byte lives for ever.
        check("PtlPut", unsafe {
            self.library.PtlPut(
                self.descriptor,
                0,
                1,
                PML_NO_ACK_REQ as _,
                id,
                self.portal,
                0,
                0,
                std::ptr::null_mut(),
                kind,
            )
        })
    }

    /// Must follow every call that may make the library progress. It returns once the answers have
    /// left, since a retransmission must not get ahead of them.
    #[inline]
    pub(super) fn answer(&mut self) -> Result<()> {
        while self.unsent > 0 || self.knocked.swap(0, Ordering::Relaxed) != 0 {
            let mut event = ptl_event_t::default();
            loop {
                // SAFETY: the queue is ours, and the event is valid for the call.
                match unsafe { self.library.PtlEQGet(self.queue, &mut event) } {
                    PML_EQ_EMPTY => break,
                    code => check("PtlEQGet", code).and_then(|()| self.handle(&event))?,
                }
            }
            // The call that found the queue empty sent a packet, and may have brought more.
            self.unsent = self.unsent.saturating_sub(1);
        }
        Ok(())
    }

    pub(super) fn handle(&mut self, event: &ptl_event_t) -> Result<()> {
        if event.hdr_data == REQUEST {
            return self.say_hello(event.initiator, ANSWER);
        }
        self.safe.insert(self.key(event.initiator), true);
        Ok(())
    }
}
