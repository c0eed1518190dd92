//! Handing the configuration to UCX.

use std::ffi::CString;
use std::ptr::null;

use pml_core::{Error, Result};
use ucx_sys::*;

use crate::OpenError;
use crate::config::Override;
use crate::library::{Owned, printed};
use crate::log::complaints_about;

pub(crate) fn refused(setting: &Override, why: &str) -> OpenError {
    let message =
        format!("UCX refuses {}={}: {why}; `ucx_info -f` lists what it allows", setting.name, setting.value);
    OpenError { error: Error::Config(message), key: setting.key.clone() }
}

/// What an option has come to, from whichever source.
pub(crate) fn in_effect(ucp: &Ucp, settings: &Owned<ucp_config_t>, name: &str) -> String {
    // SAFETY: the settings are live, and no title is printed.
    let all = printed(|stream| unsafe {
        ucp.ucp_config_print(settings.0, stream, null(), UCS_CONFIG_PRINT_CONFIG)
    });
    let value = all.lines().find_map(|line| line.strip_prefix("UCX_")?.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().into()
}

/// Sets an option that UCX may not have.
pub(crate) fn suggest(ucp: &Ucp, settings: &Owned<ucp_config_t>, name: &str, value: &str) {
    let [name, value] = [name, value].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: the settings are live, and both strings are copied.
    complaints_about(|| unsafe { ucp.ucp_config_modify(settings.0, name.as_ptr(), value.as_ptr()) });
}

/// The site's `UCX_*` variables and our presets, and the configuration's overrides on top.
pub(crate) fn configure(
    ucp: &Ucp,
    presets: &[(&str, String)],
    overrides: &[Override],
) -> Result<Owned<ucp_config_t>, OpenError> {
    let (settings, complaints) = complaints_about(|| {
        // SAFETY: neither a prefix nor a file is needed.
        Owned::new(ucp, "read its UCX_* variables", ucp.ucp_config_release, |settings| unsafe {
            ucp.ucp_config_read(null(), null(), settings)
        })
    });
    let settings = settings.map_err(|error| Error::Config(format!("{error}; {}", complaints.join("; "))))?;
    for (name, value) in presets {
        // Older versions know a transport's options without its prefix, and newer ones with it.
        for name in [name, name.trim_start_matches("TCP_")] {
            suggest(ucp, &settings, name, value);
        }
    }

    for setting in overrides {
        let (Ok(name), Ok(value)) = (CString::new(&*setting.name), CString::new(&*setting.value)) else {
            return Err(refused(setting, "it holds a NUL"));
        };
        // SAFETY: the settings are live, and both strings are copied.
        let (status, complaints) =
            complaints_about(|| unsafe { ucp.ucp_config_modify(settings.0, name.as_ptr(), value.as_ptr()) });
        if status != UCS_OK {
            return Err(refused(
                setting,
                complaints
                    .first()
                    .map_or("it has no such option, or takes it only from the environment", String::as_str),
            ));
        }
    }
    Ok(settings)
}
