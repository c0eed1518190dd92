//! A ping-pong in the site's Portals library's own calls: one standing entry, a volatile descriptor, no
//! acks, and one event for each message.

// A library's structs may have fields beyond the specification's.
#![allow(clippy::needless_update)]

use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, bail, ensure};
use pml::bootstrap::Job;
use portals4_sys::*;

use crate::bench::loops::Wire;

pub(super) const LONGEST: usize = 8;

/// Messages land in these in turn, since the next may come before the last has been read.
const SLOTS: usize = 4;

type Words = [[u8; LONGEST]; SLOTS + 1];

/// Well clear of the layer's.
static NEXT_PORTAL: AtomicU32 = AtomicU32::new(40);

/// It lives as long as the layer's interface.
pub(super) struct Library {
    portals: Portals,
    portal: ptl_pt_index_t,
    queue: ptl_handle_eq_t,
    descriptor: ptl_handle_md_t,
    other: ptl_process_t,
    /// Those that come in, and the one that goes out.
    words: *mut Words,
    sent: usize,
}

fn ok(code: i32) -> Result<()> {
    ensure!(code == PML_OK, "Portals gave code {code}");
    Ok(())
}

impl Library {
    /// Shares the interface, its rank map if it is `logical`, and the connection that the layer has opened.
    pub(super) fn connect(logical: bool, job: &mut Job) -> Result<Self> {
        let words: *mut Words = Box::into_raw(Box::default());
        let portal = NEXT_PORTAL.fetch_add(1, Ordering::Relaxed) as ptl_pt_index_t;
        let (mut interface, mut queue, mut descriptor, mut uid, mut ours) = Default::default();
        // SAFETY: the calls follow the specification, an id is plain data, and nothing is released.
        unsafe {
            let portals = Portals::new(LIBRARY)?;
            let options = PML_NI_MATCHING | if logical { PML_NI_LOGICAL } else { PML_NI_PHYSICAL };
            ok(portals.PtlNIInit(
                PML_IFACE_DEFAULT as _,
                options,
                PML_PID_ANY as _,
                null(),
                null_mut(),
                &mut interface,
            ))?;
            ok(portals.PtlEQAlloc(interface, 64, &mut queue))?;
            ok(portals.PtlPTAlloc(interface, 0, queue, portal, &mut Default::default()))?;
            ok(portals.PtlGetUid(interface, &mut uid))?;
            let (start, length, ct_handle) = (words.cast(), size_of::<Words>() as _, pml_ct_none());
            let options = PML_MD_VOLATILE | PML_MD_EVENT_SUCCESS_DISABLE;
            let outgoing =
                ptl_md_t { start, length, options, eq_handle: queue, ct_handle, ..Default::default() };
            ok(portals.PtlMDBind(interface, &outgoing, &mut descriptor))?;

            let options = PML_ME_OP_PUT | PML_ME_EVENT_LINK_DISABLE;
            let mut incoming = ptl_me_t { start, length, ct_handle, uid, options, ..Default::default() };
            if logical {
                incoming.match_id.rank = PML_RANK_ANY as _;
                ours = ptl_process_t { rank: job.rank().0 as _ };
            } else {
                (incoming.match_id.phys.nid, incoming.match_id.phys.pid) =
                    (PML_NID_ANY as _, PML_PID_ANY as _);
                ok(portals.PtlGetPhysId(interface, &mut ours))?;
            }
            ok(portals.PtlMEAppend(
                interface,
                portal,
                &incoming,
                PML_PRIORITY_LIST as _,
                null_mut(),
                &mut Default::default(),
            ))?;

            // The layer's hold keeps it open. Ours would keep its rank map from being set again.
            if PML_IS_SANDIA {
                ok(portals.PtlNIFini(interface))?;
            }

            let mut id = [0_u8; size_of::<ptl_process_t>()];
            let used = if logical { size_of_val(&ours.rank) } else { id.len() };
            id.as_mut_ptr().copy_from((&raw const ours).cast(), used);
            let theirs = super::swap(job, &id)?;
            let other = theirs.as_ptr().cast::<ptl_process_t>().read_unaligned();
            Ok(Self { portals, portal, queue, descriptor, other, words, sent: 0 })
        }
    }
}

impl Wire for Library {
    fn exchange(&mut self, _: &[Vec<u8>], _: &mut [Vec<u8>]) -> Result<()> {
        bail!("it takes one message at a time")
    }

    fn send(&mut self, data: &[u8]) -> Result<()> {
        let Self { descriptor, other, portal, .. } = *self;
        self.sent += 1;
        // SAFETY: the descriptor is volatile, so its word is free again when the put returns.
        ok(unsafe {
            (&mut (*self.words)[SLOTS])[..data.len()].copy_from_slice(data);
            self.portals.PtlPut(
                descriptor,
                (SLOTS * LONGEST) as _,
                data.len() as _,
                PML_NO_ACK_REQ as _,
                other,
                portal,
                0,
                (self.sent % SLOTS * LONGEST) as _,
                null_mut(),
                0,
            )
        })
    }

    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        let mut event = ptl_event_t::default();
        loop {
            // SAFETY: the word has landed when its event comes, and no loop sends enough in a row to reach it again.
            unsafe {
                match self.portals.PtlEQGet(self.queue, &mut event) {
                    // The library's own thread may need this core.
                    PML_EQ_EMPTY if PML_IS_SANDIA => std::thread::yield_now(),
                    PML_EQ_EMPTY => {}
                    code => {
                        let word = (*self.words)
                            [event.start.addr().wrapping_sub(self.words.addr()) / LONGEST % SLOTS];
                        return ok(code).map(|()| buffer.copy_from_slice(&word[..buffer.len()]));
                    }
                }
            }
        }
    }
}
