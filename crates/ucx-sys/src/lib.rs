//! Declarations for the parts of UCX that the messaging layer uses.
//!
//! They were generated from the headers of UCX 1.13 by `scripts/bindings-ucx`, and hold for later
//! versions. The library is loaded at run time, through [`Ucp::new`], so building needs neither UCX
//! nor libclang.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_uint, c_void};

#[allow(
    missing_docs,
    non_snake_case,
    non_upper_case_globals,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod bindings;

pub use bindings::*;

/// C's stream, which is only ever pointed to.
pub type FILE = c_void;

/// A `va_list` as a function receives it: on x86-64 and on AArch64, a pointer.
pub type va_list = *mut c_void;

/// A log handler: file, line, function, level, component, format and arguments.
pub type ucs_log_func_t = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    ucs_log_level_t,
    *const c_void,
    *const c_char,
    va_list,
) -> ucs_log_func_rc_t;

/// `UCS_PTR_RAW_STATUS`, for pointers that are not requests: null is success, and the last few
/// addresses are errors.
#[inline(always)]
pub fn ptr_status(pointer: ucs_status_ptr_t) -> Option<ucs_status_t> {
    (isize::from(UCS_ERR_LAST)..=0).contains(&(pointer as isize)).then_some(pointer as isize as ucs_status_t)
}
