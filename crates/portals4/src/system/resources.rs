//! What one instance holds in the library: its event queue, portals and descriptors.

use std::sync::Arc;

use portals4_sys::*;

use super::interface::Interface;
use super::library::check;
use crate::{Error, Portal, Result, Unmatched};

/// The descriptors, which all span the whole address space and differ in what they report.
#[derive(Clone, Copy)]
pub(super) enum Descriptor {
    /// Reports that a put has left.
    Plain,
    /// Reports acks and replies.
    Answered,
    /// Copies a put's data within the call, and reports only failures.
    Volatile,
}

/// Dropping it releases them in the reverse order, so a start that fails midway unwinds by itself.
pub(super) struct Resources {
    interface: Arc<Interface>,
    pub(super) queue: ptl_handle_eq_t,
    pub(super) user_id: ptl_uid_t,
    portals: Vec<ptl_pt_index_t>,
    descriptors: Vec<ptl_handle_md_t>,
}

impl Resources {
    pub(super) fn allocate(
        interface: &Arc<Interface>,
        portals: impl ExactSizeIterator<Item = (Portal, Unmatched)>,
        events: usize,
    ) -> Result<Self> {
        let (library, handle) = (interface.portals, interface.handle);
        let (mut queue, mut user_id) = Default::default();
        // SAFETY: the interface is open, and each pointer is valid for its call.
        unsafe {
            check("PtlGetUid", library.PtlGetUid(handle, &mut user_id))?;
            // Flow control keeps a slot for each portal.
            check(
                &format!("PtlEQAlloc of {events} events"),
                library.PtlEQAlloc(handle, (events + portals.len()) as _, &mut queue),
            )?;
            let mut resources = Self {
                interface: interface.clone(),
                queue,
                user_id,
                portals: Vec::new(),
                descriptors: Vec::new(),
            };

            for (portal, unmatched) in portals {
                let options = if unmatched == Unmatched::Disable { PML_PT_FLOWCTRL } else { 0 };
                let mut index = Default::default();
                let code = library.PtlPTAlloc(handle, options, queue, portal.0 as _, &mut index);
                check("PtlPTAlloc", code).map_err(|error| {
                    Error::Failed(format!("{error} for index {}; see first_portal in [portals4]", portal.0))
                })?;
                resources.portals.push(index);
            }
            for options in [0, PML_MD_EVENT_SEND_DISABLE, PML_MD_VOLATILE | PML_MD_EVENT_SUCCESS_DISABLE] {
                let all_memory = ptl_md_t {
                    start: std::ptr::null_mut(),
                    length: PML_SIZE_MAX as ptl_size_t,
                    options,
                    eq_handle: queue,
                    ct_handle: pml_ct_none(),
                    ..Default::default()
                };
                let mut descriptor = Default::default();
                check("PtlMDBind", library.PtlMDBind(handle, &all_memory, &mut descriptor))?;
                resources.descriptors.push(descriptor);
            }
            Ok(resources)
        }
    }

    #[inline]
    pub(super) fn descriptor(&self, which: Descriptor) -> ptl_handle_md_t {
        self.descriptors[which as usize]
    }

    /// Frees the portals, and says whether the library agreed.
    pub(super) fn free_portals(&mut self) -> bool {
        // SAFETY: each portal is ours, and is forgotten once it is freed.
        self.portals.retain(
            |&index| unsafe { self.interface.portals.PtlPTFree(self.interface.handle, index) } != PML_OK,
        );
        self.portals.is_empty()
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // SAFETY: each handle is ours, and is released once. A portal that lives on needs its queue.
        unsafe {
            // Bull's release would wait for ever on a packet to a process that has exited.
            for descriptor in self.descriptors.drain(..).filter(|_| !PML_IS_BULL) {
                self.interface.portals.PtlMDRelease(descriptor);
            }
            if self.free_portals() {
                self.interface.portals.PtlEQFree(self.queue);
            }
        }
    }
}
