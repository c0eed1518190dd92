//! The UCP context and worker.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use pml_core::{Error, Result};
use ucx_sys::*;

use crate::alarm::Alarm;
use crate::config::Override;
use crate::library::{check, printed};
use crate::log::{complaints_about, explained};
use crate::{OpenError, UcxConfig};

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
        let mut handle = null_mut();
        check(ucp, call, create(&mut handle)).map(|()| Self(handle, release))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its one owner.
        unsafe { self.1(self.0) }
    }
}

pub(crate) struct Worker {
    ucp: &'static Ucp,
    pub(crate) handle: ucp_worker_h,
    alarm: Option<Arc<Alarm>>,
    /// In the order of their release.
    _worker: Owned<ucp_worker>,
    context: Owned<ucp_context>,
}

fn refused(setting: &Override, why: &str) -> OpenError {
    let message =
        format!("UCX refuses {}={}: {why}; `ucx_info -f` lists what it allows", setting.name, setting.value);
    OpenError { error: Error::Config(message), key: setting.key.clone() }
}

impl Worker {
    pub(crate) fn create(
        ucp: &'static Ucp,
        config: &UcxConfig,
        ranks: usize,
        survives: bool,
    ) -> Result<Self, OpenError> {
        let overrides = config.overrides();
        let settings = configure(ucp, &config.presets(survives), &overrides)?;
        let (worker, mut complaints) =
            complaints_about(|| Self::from_settings(ucp, &settings, ranks, config.wakeups));

        // UCX 1.13 accepts any name, and only now says that no transport knew it.
        let unknown = |setting: &&Override| {
            complaints.iter().any(|text| {
                text.starts_with("invalid configuration") && text.contains(&format!("{}=", setting.name))
            })
        };
        if let Some(setting) = overrides.iter().find(unknown) {
            return Err(refused(
                setting,
                "no transport in use has that option (this version takes a transport's options without its prefix)",
            ));
        }
        // What is left of such a complaint is about our presets.
        complaints.retain(|text| !text.starts_with("invalid configuration"));
        explained(worker, &complaints).map_err(|error| {
            Error::Unavailable(format!("{error}; see options, transports and devices in [ucx]")).into()
        })
    }

    fn from_settings(
        ucp: &'static Ucp,
        settings: &Owned<ucp_config_t>,
        ranks: usize,
        wakeups: bool,
    ) -> Result<Self> {
        let parameters = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS).into(),
            // With wake-ups UCX uses only transports that have events, which its loopback has not.
            features: (UCP_FEATURE_TAG
                | UCP_FEATURE_AM
                | UCP_FEATURE_RMA
                | if wakeups { UCP_FEATURE_WAKEUP } else { 0 })
            .into(),
            estimated_num_eps: ranks,
            ..Default::default()
        };
        let context = Owned::new(ucp, "start", ucp.ucp_cleanup, |context| {
            // SAFETY: the parameters and the settings are valid for the call.
            unsafe { ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, settings.0, context) }
        })?;
        let parameters = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let worker = Owned::new(ucp, "create a worker", ucp.ucp_worker_destroy, |worker| {
            // SAFETY: the context is live.
            unsafe { ucp.ucp_worker_create(context.0, &parameters, worker) }
        })?;

        // SAFETY: the worker is live.
        let alarm = wakeups.then(|| unsafe { Alarm::new(ucp, worker.0) }).transpose()?.map(Arc::new);
        Ok(Self { ucp, handle: worker.0, alarm, _worker: worker, context })
    }

    pub(crate) fn context(&self) -> ucp_context_h {
        self.context.0
    }

    /// How much memory UCP needs in front of a request that we allocate.
    pub(crate) fn request_size(&self) -> Result<usize> {
        let mut attributes =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_REQUEST_SIZE.into(), ..Default::default() };
        // SAFETY: the context is live.
        check(self.ucp, "give its request size", unsafe {
            self.ucp.ucp_context_query(self.context.0, &mut attributes)
        })?;
        Ok(attributes.request_size)
    }

    pub(crate) fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut len) = (null_mut(), 0);
        // SAFETY: the worker is live, and the address is `len` bytes until it is released.
        unsafe {
            check(
                self.ucp,
                "give its address",
                self.ucp.ucp_worker_get_address(self.handle, &mut address, &mut len),
            )?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), len).to_vec();
            self.ucp.ucp_worker_release_address(self.handle, address);
            Ok(bytes)
        }
    }

    /// Each transport and its device.
    pub(crate) fn transports(&self) -> Vec<String> {
        // SAFETY: the context is live.
        let text = printed(|stream| unsafe { self.ucp.ucp_context_print_info(self.context.0, stream) });
        text.lines()
            .filter(|line| line.contains(" resource "))
            .filter_map(|line| line.split_whitespace().last().map(str::to_owned))
            .collect()
    }

    /// `None` without wake-ups, or if UCX has events, or sends that wait for room, which looks the same.
    pub(crate) fn arm(&self) -> Option<&Arc<Alarm>> {
        // SAFETY: the worker is live.
        self.alarm.as_ref().filter(|_| unsafe { self.ucp.ucp_worker_arm(self.handle) } == UCS_OK)
    }
}

/// Those of a description's transports that can leave the host.
pub fn networks(transports: &[String]) -> Vec<&str> {
    let local = ["self/", "posix/", "sysv/", "cma/", "knem/", "xpmem/", "cuda", "gdr", "rocm"];
    transports
        .iter()
        .map(String::as_str)
        .filter(|name| !local.iter().any(|kind| name.starts_with(kind)))
        .collect()
}

/// The site's `UCX_*` variables and our presets, and the configuration's overrides on top.
fn configure(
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
            let [name, value] = [name, value].map(|text| CString::new(text).unwrap_or_default());
            // SAFETY: the settings are live, and both strings are copied.
            complaints_about(|| unsafe { ucp.ucp_config_modify(settings.0, name.as_ptr(), value.as_ptr()) });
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
