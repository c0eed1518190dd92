//! Buffers that are not contiguous: a list of pieces is UCP's IOV datatype, and the rest is one
//! generic datatype, whose state is the [`Buffer`].

use std::ffi::c_void;
use std::slice;

use pml_core::Result;
use pml_core::backend::Buffer;
use ucx_sys::*;

use crate::library::check;

const _: () = assert!(size_of::<Buffer>() == size_of::<ucp_dt_iov_t>());

/// What a UCP call takes for a buffer: an address, a count, and the datatype of both.
pub(crate) struct Described(pub(crate) *mut c_void, pub(crate) usize, pub(crate) ucp_datatype_t);

pub(crate) struct Generic(&'static Ucp, ucp_datatype_t);

impl Generic {
    pub(crate) fn new(ucp: &'static Ucp) -> Result<Self> {
        let callbacks = ucp_generic_dt_ops_t {
            start_pack: Some(start_pack),
            start_unpack: Some(start_unpack),
            packed_size: Some(packed_size),
            pack: Some(pack),
            unpack: Some(unpack),
            finish: Some(finish),
        };
        let mut datatype = 0;
        // SAFETY: UCP copies the callbacks.
        let status = unsafe { ucp.ucp_dt_create_generic(&callbacks, std::ptr::null_mut(), &mut datatype) };
        check(ucp, "create a datatype", status).map(|()| Self(ucp, datatype))
    }

    /// # Safety
    ///
    /// `buffer` must stay where it is, with its layout alive, until its operation finishes.
    pub(crate) unsafe fn describe(&self, buffer: *mut Buffer) -> Described {
        // SAFETY: the caller's promise.
        let (len, pieces) = unsafe { ((*buffer).len(), (*buffer).pieces()) };
        tracing::trace!(bytes = len, datatype = pieces.map_or("generic", |_| "iov"), "not contiguous");
        match pieces {
            Some(pieces) => {
                Described(pieces.as_ptr().cast_mut().cast(), pieces.len(), UCP_DATATYPE_IOV.into())
            }
            None => self.packed(buffer),
        }
    }

    /// The same, for UCP to copy through the callbacks whatever the layout.
    pub(crate) fn packed(&self, buffer: *mut Buffer) -> Described {
        Described(buffer.cast(), 1, self.1)
    }
}

impl Drop for Generic {
    fn drop(&mut self) {
        // SAFETY: the worker, whose requests used it, is gone.
        unsafe { self.0.ucp_dt_destroy(self.1) }
    }
}

extern "C" fn start_pack(_: *mut c_void, buffer: *const c_void, _: usize) -> *mut c_void {
    buffer.cast_mut()
}

extern "C" fn start_unpack(_: *mut c_void, buffer: *mut c_void, _: usize) -> *mut c_void {
    buffer
}

unsafe extern "C" fn packed_size(buffer: *mut c_void) -> usize {
    // SAFETY: UCP passes back what `describe` gave it.
    unsafe { *buffer.cast::<Buffer>() }.len()
}

unsafe extern "C" fn pack(buffer: *mut c_void, offset: usize, packed: *mut c_void, len: usize) -> usize {
    // SAFETY: as above. UCP may offer more room than it has, but has room for what is left.
    unsafe {
        let buffer = *buffer.cast::<Buffer>();
        let len = len.min(buffer.len().saturating_sub(offset));
        buffer.pack(offset, slice::from_raw_parts_mut(packed.cast(), len))
    }
}

unsafe extern "C" fn unpack(
    buffer: *mut c_void,
    offset: usize,
    packed: *const c_void,
    len: usize,
) -> ucs_status_t {
    if len > 0 {
        // SAFETY: as above, and UCP has `len` bytes there.
        unsafe { (*buffer.cast::<Buffer>()).unpack(offset, slice::from_raw_parts(packed.cast(), len)) };
    }
    UCS_OK
}

extern "C" fn finish(_: *mut c_void) {}
