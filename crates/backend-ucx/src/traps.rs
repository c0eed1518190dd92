//! Calling UCX from a program that traps on floating-point exceptions.
//!
//! UCX computes costs whenever it first chooses a protocol, which may be inside any send, receive or poll.
//! Such a program gets a second table of UCX's functions, in which those calls switch the traps off. Others pay
//! nothing.

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

use pml_core::float_env::shielded;
use ucx_sys::*;

static PLAIN: OnceLock<&Ucp> = OnceLock::new();

type Parameters = *const ucp_request_param_t;
type Status = ucs_status_ptr_t;

/// Makes `table`, which is a copy of `plain`, call through to that.
pub(crate) fn shield(table: &mut Ucp, plain: &'static Ucp) {
    PLAIN.get_or_init(|| plain);
    macro_rules! shield {
        ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // SAFETY: the caller's promise, which is the plain function's.
                shielded(|| unsafe { (PLAIN.wait().$name)($($argument),*) })
            }
            table.$name = $name;
        )*};
    }
    shield! {
        ucp_worker_progress(worker: ucp_worker_h) -> c_uint;
        ucp_worker_destroy(worker: ucp_worker_h) -> ();
        ucp_cleanup(context: ucp_context_h) -> ();
        ucp_ep_close_nbx(to: ucp_ep_h, how: Parameters) -> Status;
        ucp_ep_flush_nbx(to: ucp_ep_h, how: Parameters) -> Status;
        ucp_ep_print_info(to: ucp_ep_h, stream: *mut FILE) -> ();
        ucp_ep_rkey_unpack(to: ucp_ep_h, packed: *const c_void, key: *mut ucp_rkey_h) -> ucs_status_t;
        ucp_mem_map(context: ucp_context_h, how: *const ucp_mem_map_params_t, map: *mut ucp_mem_h) -> ucs_status_t;
        ucp_tag_send_nbx(to: ucp_ep_h, data: *const c_void, len: usize, tag: u64, how: Parameters) -> Status;
        ucp_tag_send_sync_nbx(to: ucp_ep_h, data: *const c_void, len: usize, tag: u64, how: Parameters) -> Status;
        ucp_tag_recv_nbx(worker: ucp_worker_h, data: *mut c_void, len: usize, tag: u64, mask: u64, how: Parameters) -> Status;
        ucp_tag_msg_recv_nbx(worker: ucp_worker_h, data: *mut c_void, len: usize, message: ucp_tag_message_h, how: Parameters) -> Status;
        ucp_am_send_nbx(to: ucp_ep_h, id: c_uint, header: *const c_void, header_len: usize, data: *const c_void, len: usize, how: Parameters) -> Status;
        ucp_put_nbx(to: ucp_ep_h, data: *const c_void, len: usize, address: u64, key: ucp_rkey_h, how: Parameters) -> Status;
        ucp_atomic_op_nbx(to: ucp_ep_h, what: ucp_atomic_op_t, data: *const c_void, count: usize, address: u64, key: ucp_rkey_h, how: Parameters) -> Status;
        ucp_get_nbx(to: ucp_ep_h, data: *mut c_void, len: usize, address: u64, key: ucp_rkey_h, how: Parameters) -> Status;
    }
}
