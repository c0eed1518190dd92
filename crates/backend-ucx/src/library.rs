//! Loading libucp, once for the process.

use std::error::Error as _;
use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Mutex;

use pml_core::{Error, Result};
use ucx_sys::{FILE, UCP_API_MAJOR, UCP_API_MINOR, Ucp, ucs_status_t};

use crate::signals::Dispositions;
use crate::{UcxConfig, log};

/// UCX patches `munmap` for its registration cache, so it can never be unloaded. Nor can two
/// versions be loaded side by side: their inner libraries have the same names.
static LOADED: Mutex<Option<(PathBuf, Tables)>> = Mutex::new(None);

/// UCX's functions.
#[derive(Clone, Copy)]
pub(crate) struct Tables {
    pub(crate) plain: &'static Ucp,
    /// For a program that [traps](crate::traps).
    pub(crate) shielded: &'static Ucp,
}

/// Loads the library that `config` names, unless this process has it already.
pub(crate) fn load(config: &UcxConfig) -> Result<Tables> {
    let mut loaded = LOADED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let path = &config.library;
    if let Some((first, tables)) = &*loaded {
        let clash = || {
            format!(
                "one process can load one UCX: this one has {}, so it cannot have {}",
                first.display(),
                path.display()
            )
        };
        return if first == path { Ok(*tables) } else { Err(Error::Config(clash())) };
    }

    let dispositions = Dispositions::save();
    let open = || {
        // SAFETY: the library is UCX, whose functions the bindings describe.
        unsafe { Ucp::new(path) }.map(|ucp| Box::leak(Box::new(ucp))).map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::Unavailable(format!(
            "cannot load UCX ({cause}): install it (apt install libucx0, or conda-forge's ucx), or see library in [ucx]"
        ))
    })
    };
    let (ucp, shielded): (&'static Ucp, _) = (open()?, open()?);
    crate::traps::shield(shielded, ucp);
    dispositions.restore(ucp);

    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: it only writes the three numbers.
    unsafe { ucp.ucp_get_version(&mut major, &mut minor, &mut patch) };
    if (major, minor) < (UCP_API_MAJOR, UCP_API_MINOR) {
        return Err(Error::Unavailable(format!(
            "UCX {major}.{minor} is too old: install {UCP_API_MAJOR}.{UCP_API_MINOR} or later"
        )));
    }
    // SAFETY: the handler has the type that UCX calls, and lives for ever.
    unsafe { ucp.ucs_log_push_handler(log::to_tracing) };
    Ok(loaded.insert((path.clone(), Tables { plain: ucp, shielded })).1)
}

pub(crate) fn version(ucp: &Ucp) -> String {
    // SAFETY: it returns a static string.
    unsafe { CStr::from_ptr(ucp.ucp_get_version_string()) }.to_string_lossy().into_owned()
}

/// Boxed, so that the fast path's results need no memory.
#[cold]
#[inline(never)]
pub(crate) fn failure(ucp: &Ucp, call: &str, status: ucs_status_t) -> Box<Error> {
    // SAFETY: it returns a static string.
    let reason = unsafe { CStr::from_ptr(ucp.ucs_status_string(status)) }.to_string_lossy();
    Box::new(Error::Fabric(format!("UCX cannot {call}: {reason}")))
}

/// Whether an operation that ends so has lost its peer. UCX has a range of statuses for that, and
/// passes on a few of its transports' too.
pub(crate) fn means_death(status: ucs_status_t) -> bool {
    use ucx_sys::*;
    matches!(
        status,
        UCS_ERR_LAST_ENDPOINT_FAILURE
            ..=UCS_ERR_FIRST_LINK_FAILURE
                | UCS_ERR_CONNECTION_RESET
                | UCS_ERR_NOT_CONNECTED
                | UCS_ERR_TIMED_OUT
                | UCS_ERR_UNREACHABLE
    )
}

pub(crate) fn check(ucp: &Ucp, call: &str, status: ucs_status_t) -> Result<()> {
    if status == ucx_sys::UCS_OK { Ok(()) } else { Err(*failure(ucp, call, status)) }
}

/// What `print` writes to a C stream, up to 64 KiB. UCX tells some things in no other way.
pub(crate) fn printed(print: impl FnOnce(*mut FILE)) -> String {
    let mut text = vec![0_u8; 64 << 10];
    // SAFETY: the stream writes within `text`, and is closed before `text` is read.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
        if !stream.is_null() {
            print(stream.cast());
            libc::fclose(stream);
        }
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// A handle, and the function that releases it.
pub(crate) struct Owned<T>(pub(crate) *mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// Owns what `create` writes, if it succeeds.
    pub(crate) fn new(
        ucp: &Ucp,
        call: &str,
        release: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> ucs_status_t,
    ) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        check(ucp, call, create(&mut handle)).map(|()| Self(handle, release))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its one owner.
        unsafe { self.1(self.0) }
    }
}
