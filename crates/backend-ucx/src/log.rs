//! UCX's log, sent to `tracing` under the target `ucx`. `UCX_LOG_LEVEL` decides how much it says.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use std::mem::ManuallyDrop;

use pml_core::{Error, Result};
use ucx_sys::{ucs_log_func_rc_t, ucs_log_level_t, va_list};

unsafe extern "C" {
    fn vsnprintf(buffer: *mut c_char, len: usize, format: *const c_char, arguments: va_list) -> c_int;
}

thread_local! {
    /// It has no destructor, and so still works in an exit handler.
    static COMPLAINTS: ManuallyDrop<RefCell<Option<Vec<String>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Runs `action`, and returns the warnings and errors that it made UCX log instead of logging them.
/// They say why a call failed far better than its status does.
pub(crate) fn complaints_about<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    COMPLAINTS.with(|complaints| complaints.replace(Some(Vec::new())));
    let value = action();
    (value, COMPLAINTS.with(|complaints| complaints.take()).unwrap_or_default())
}

/// Adds `complaints` to a failure, or logs them after a success.
pub(crate) fn explained<T>(result: Result<T>, complaints: &[String]) -> Result<T> {
    let causes: String = complaints.iter().map(|text| format!("; {text}")).collect();
    result
        .inspect(|_| complaints.iter().for_each(|text| tracing::warn!(target: "ucx", "{text}")))
        .map_err(|error| Error::Fabric(format!("{error}{causes}")))
}

pub(crate) unsafe extern "C" fn to_tracing(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: ucs_log_level_t,
    _component: *const c_void,
    format: *const c_char,
    arguments: va_list,
) -> ucs_log_func_rc_t {
    // The default handler prints a fatal error and aborts.
    if level == ucx_sys::UCS_LOG_LEVEL_FATAL {
        return ucx_sys::UCS_LOG_FUNC_RC_CONTINUE;
    }
    let mut buffer = [0; 2048];
    // SAFETY: the arguments are the format's, and the text is terminated within the buffer.
    let text = unsafe {
        vsnprintf(buffer.as_mut_ptr(), buffer.len(), format, arguments);
        CStr::from_ptr(buffer.as_ptr()).to_string_lossy()
    };
    crate::headroom::on_complaint(&text);
    let collect = |complaints: &ManuallyDrop<RefCell<Option<Vec<String>>>>| {
        complaints.borrow_mut().as_mut().map(|list| list.push(text.to_string()))
    };
    match level {
        _ if crate::read_only::is_logged_by(&text) => tracing::debug!(target: "ucx", "{text}"),
        ..=ucx_sys::UCS_LOG_LEVEL_WARN if COMPLAINTS.with(collect).is_some() => {}
        ucx_sys::UCS_LOG_LEVEL_ERROR => tracing::error!(target: "ucx", "{text}"),
        ucx_sys::UCS_LOG_LEVEL_WARN => tracing::warn!(target: "ucx", "{text}"),
        ucx_sys::UCS_LOG_LEVEL_DIAG | ucx_sys::UCS_LOG_LEVEL_INFO | ucx_sys::UCS_LOG_LEVEL_PRINT => {
            tracing::info!(target: "ucx", "{text}")
        }
        ucx_sys::UCS_LOG_LEVEL_DEBUG => tracing::debug!(target: "ucx", "{text}"),
        _ => tracing::trace!(target: "ucx", "{text}"),
    }
    ucx_sys::UCS_LOG_FUNC_RC_STOP
}
