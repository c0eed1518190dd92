//! Sending from memory that the adapter cannot register.
//!
//! UCX registers even a send buffer for writing, which the kernel refuses for a constant or a read-only mapping. No cheap test
//! tells beforehand. But the operation then fails within its call, having sent nothing. So it is tried again with a copy, and
//! keeps its place in the order.

use pml_core::Result;
use pml_core::backend::{Posted, SendOp, Token, TransferOp};
use ucx_sys::*;

use crate::Ucx;

/// Whether that may be why a call has failed.
#[inline(always)]
pub(crate) fn is_unregistered(result: ucs_status_ptr_t) -> bool {
    result as isize == UCS_ERR_IO_ERROR as isize
}

/// Whether a line of UCX's log tells of it. Any other cause has a line of its own, such as a low `ulimit -l`.
pub(crate) fn is_logged_by(text: &str) -> bool {
    text.starts_with("failed to register ")
        || (text.starts_with("ibv_reg_mr(") && text.ends_with("Bad address"))
}

/// The copies that unfinished puts are reading.
pub(crate) type Copies = Vec<(Token, Box<[u8]>)>;

impl Ucx {
    /// Has UCX pack the message, piece by piece, into buffers of its own.
    ///
    /// # Safety
    ///
    /// As for [`Backend::send`](pml_core::backend::Backend::send).
    #[cold]
    pub(crate) unsafe fn send_packed(&mut self, op: SendOp) -> Result<Posted> {
        let endpoint = self.endpoints.get(self.ucp, self.handle, op.peer())?;
        let call = if op.is_synchronous() { self.ucp.ucp_tag_send_sync_nbx } else { self.tag_send };
        // SAFETY: the caller's promise.
        let result = unsafe {
            let (start, count, parameters) = self.requests.prepare_packed(op.buffer());
            call(endpoint, start, count, op.bits().get(), parameters)
        };
        if result as isize > 0 {
            self.requests.give_spare_to(op.token(), op.buffer());
        }
        self.posted("send", op.peer(), result)
    }

    /// # Safety
    ///
    /// As for [`OneSided::put`](pml_core::backend::OneSided::put), and the other arguments must be those for `op`.
    #[cold]
    pub(crate) unsafe fn put_copy(
        &mut self,
        op: TransferOp,
        endpoint: ucp_ep_h,
        (address, key): (u64, ucp_rkey_h),
    ) -> Result<Posted> {
        // SAFETY: the caller's promise.
        let copy: Box<[u8]> = unsafe { &*op.local }.into();
        // SAFETY: likewise, and the copy is kept until the put has finished.
        let result = unsafe {
            let parameters = self.requests.prepare_plain(op.token);
            self.ucp.ucp_put_nbx(endpoint, copy.as_ptr().cast(), copy.len(), address, key, parameters)
        };
        if result as isize > 0 {
            self.copies.push((op.token, copy));
            self.inbox.due.set(true);
        }
        self.posted("put", op.peer, result)
    }
}
