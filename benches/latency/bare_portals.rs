//! The least that a ping-pong on Portals can do, in the library's own calls: one standing entry, a
//! volatile descriptor, no acks, and one event for each message.

use std::ptr::{null, null_mut};

use pml::bootstrap::Job;
use portals4_sys::*;

use crate::{Outcome, Player};

/// Well clear of the layer's.
const PORTAL: ptl_pt_index_t = 40;

/// It lives until the process ends.
pub(crate) struct BarePortals {
    portals: Portals,
    queue: ptl_handle_eq_t,
    descriptor: ptl_handle_md_t,
    other: ptl_process_t,
    /// What goes out, and what comes in.
    words: *mut [[u8; 8]; 2],
}

impl BarePortals {
    /// Shares the physically addressed interface, and the connection, that the layer has opened.
    pub(crate) fn connect(job: &mut Job) -> Outcome<Self> {
        let ok = |code: i32| assert_eq!(code, PML_OK);
        let words: *mut [[u8; 8]; 2] = Box::into_raw(Box::default());
        let (mut interface, mut queue, mut descriptor, mut uid, mut ours) = Default::default();
        // SAFETY: the calls follow the specification, an id is plain data, and nothing is released.
        unsafe {
            let portals = Portals::new(LIBRARY)?;
            ok(portals.PtlNIInit(
                PML_IFACE_DEFAULT as _,
                PML_NI_MATCHING | PML_NI_PHYSICAL,
                PML_PID_ANY as _,
                null(),
                null_mut(),
                &mut interface,
            ));
            ok(portals.PtlEQAlloc(interface, 64, &mut queue));
            ok(portals.PtlPTAlloc(interface, 0, queue, PORTAL, &mut Default::default()));
            ok(portals.PtlGetUid(interface, &mut uid));
            let options = PML_MD_VOLATILE | PML_MD_EVENT_SUCCESS_DISABLE;
            let outgoing = ptl_md_t {
                start: words.cast(),
                length: 8,
                options,
                eq_handle: queue,
                ct_handle: pml_ct_none(),
            };
            ok(portals.PtlMDBind(interface, &outgoing, &mut descriptor));

            let options = PML_ME_OP_PUT | PML_ME_EVENT_LINK_DISABLE;
            let mut incoming = ptl_me_t {
                start: words.byte_add(8).cast(),
                length: 8,
                ct_handle: pml_ct_none(),
                uid,
                options,
                ..Default::default()
            };
            (incoming.match_id.phys.nid, incoming.match_id.phys.pid) = (PML_NID_ANY as _, PML_PID_ANY as _);
            ok(portals.PtlMEAppend(
                interface,
                PORTAL,
                &incoming,
                PML_PRIORITY_LIST as _,
                null_mut(),
                &mut Default::default(),
            ));

            ok(portals.PtlGetPhysId(interface, &mut ours));
            let ids = job
                .exchange(std::slice::from_raw_parts((&raw const ours).cast(), size_of::<ptl_process_t>()))?;
            let other = ids[1 - job.rank().0 as usize].as_ptr().cast::<ptl_process_t>().read_unaligned();
            Ok(Self { portals, queue, descriptor, other, words })
        }
    }
}

impl Player for BarePortals {
    fn send(&mut self, data: &[u8; 8]) {
        // SAFETY: the descriptor is volatile, so its word is free again when the put returns.
        unsafe {
            (*self.words)[0] = *data;
            assert_eq!(
                self.portals.PtlPut(
                    self.descriptor,
                    0,
                    8,
                    PML_NO_ACK_REQ as _,
                    self.other,
                    PORTAL,
                    0,
                    0,
                    null_mut(),
                    0
                ),
                PML_OK
            );
        }
    }

    fn recv(&mut self, buffer: &mut [u8; 8]) {
        let mut event = ptl_event_t::default();
        // SAFETY: the word has landed when its event comes, and the next waits for our answer.
        unsafe {
            while self.portals.PtlEQGet(self.queue, &mut event) == PML_EQ_EMPTY {}
            *buffer = (*self.words)[1];
        }
    }
}
