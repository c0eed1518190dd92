//! Active messages that have arrived. UCP may deliver one inside any call, and its memory is lent
//! only for that long, so the callback copies it here for the next `progress`.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_uint, c_void};
use std::rc::Rc;

use pml_core::Result;
use pml_core::backend::Events;
use ucx_sys::*;

use crate::library::check;

/// The core has its own ids, so one of UCP's carries them all.
pub(crate) const ID: c_uint = 0;

/// The callback reaches it through a pointer, so it must not move or be uniquely borrowed.
#[derive(Default)]
pub(crate) struct Inbox {
    /// Whether `progress` has more to do than report requests: the fast path tests only this.
    pub(crate) due: Cell<bool>,
    /// The messages end to end, and where each ends.
    messages: UnsafeCell<(Vec<u8>, Vec<usize>)>,
}

impl Inbox {
    /// # Safety
    ///
    /// `worker` must be live, and must not be progressed once the inbox is gone.
    pub(crate) unsafe fn of(ucp: &Ucp, worker: ucp_worker_h) -> Result<Rc<Self>> {
        let inbox = Rc::<Self>::default();
        let parameters = ucp_am_handler_param_t {
            field_mask: (UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG)
                .into(),
            id: ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: Rc::as_ptr(&inbox).cast_mut().cast(),
        };
        // SAFETY: the caller's promise.
        let status = unsafe { ucp.ucp_worker_set_am_recv_handler(worker, &parameters) };
        check(ucp, "take active messages", status).map(|()| inbox)
    }

    /// Empties it, and says whether there was anything in it.
    pub(crate) fn report(&self, events: &mut Events<'_>) -> bool {
        // SAFETY: no UCP call, and so no callback, runs meanwhile.
        let (bytes, ends) = unsafe { &mut *self.messages.get() };
        let mut start = 0;
        for end in ends.drain(..) {
            events.active(&bytes[std::mem::replace(&mut start, end)..end]);
        }
        bytes.clear();
        start > 0
    }
}

unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    _: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCP passes back what `of` gave it. The message was sent eagerly, so `data` is its bytes.
    unsafe {
        let inbox = &*inbox.cast::<Inbox>();
        let (bytes, ends) = &mut *inbox.messages.get();
        bytes.extend_from_slice(std::slice::from_raw_parts(data.cast(), len));
        ends.push(bytes.len());
        inbox.due.set(true);
    }
    UCS_OK
}
