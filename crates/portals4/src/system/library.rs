//! Loading and initialising `libportals`, once for the process.

use std::error::Error as _;
use std::ffi::c_int;
use std::sync::OnceLock;

use portals4_sys::*;

use crate::{Error, Result};

/// Whose library this was built against.
pub(super) const VENDOR: &str = match (PML_IS_SANDIA, PML_IS_BULL) {
    (true, _) => "Sandia",
    (_, true) => "Bull",
    _ => "system",
};

/// `PtlFini` is never called: Sandia's library cannot be initialised again after it.
pub(super) fn library() -> Result<&'static Portals> {
    static LIBRARY: OnceLock<Result<Portals>> = OnceLock::new();
    LIBRARY.get_or_init(load).as_ref().map_err(Error::clone)
}

fn load() -> Result<Portals> {
    // SAFETY: this is the library whose header the declarations came from.
    let portals = unsafe { Portals::new(LIBRARY) }.map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::Unavailable(format!("cannot load Portals ({cause}): install it there, or build again with PORTALS4_DIR set to its prefix"))
    })?;
    // Bull's library takes SIGUSR1 for a debugging dump, and Sandia's event loop takes SIGCHLD and
    // reaps the application's children. The application gets both back.
    // SAFETY: zero is a valid `sigaction`, and each is restored to what it was a moment ago.
    let code = unsafe {
        let actions = [libc::SIGUSR1, libc::SIGCHLD].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            (signal, action)
        });
        let code = portals.PtlInit();
        for (signal, action) in actions {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        code
    };
    check("PtlInit", code).map_err(|error| Error::Unavailable(format!("{error}, in {LIBRARY}")))?;
    Ok(portals)
}

#[inline]
pub(super) fn check(call: &str, code: c_int) -> Result<()> {
    if code == PML_OK { Ok(()) } else { Err(failure(call, code)) }
}

#[cold]
fn failure(call: &str, code: c_int) -> Error {
    let names = [
        (PML_ARG_INVALID, "PTL_ARG_INVALID"),
        (PML_FAIL, "PTL_FAIL"),
        (PML_IGNORED, "PTL_IGNORED"),
        (PML_IN_USE, "PTL_IN_USE"),
        (PML_NO_INIT, "PTL_NO_INIT"),
        (PML_NO_SPACE, "PTL_NO_SPACE"),
        (PML_PID_IN_USE, "PTL_PID_IN_USE"),
        (PML_PT_FULL, "PTL_PT_FULL"),
        (PML_PT_IN_USE, "PTL_PT_IN_USE"),
    ];
    let name = names
        .iter()
        .find(|(known, _)| *known == code)
        .map_or_else(|| format!("code {code}"), |(_, name)| (*name).into());
    Error::Failed(format!("{call} failed with {name}"))
}
