//! The UCP context and worker.

use std::ptr::null_mut;
use std::sync::Arc;

use pml_core::backend::MatchBits;
use pml_core::bootstrap::Placement;
use pml_core::{Error, Result};
use ucx_sys::*;

use crate::config::Override;
use crate::library::{Owned, check, printed};
use crate::log::{complaints_about, explained};
use crate::settings::{configure, in_effect, refused, suggest};
use crate::wakeup::Wakeup;
use crate::{OpenError, UcxConfig, transports};

pub(crate) struct Worker {
    ucp: &'static Ucp,
    pub(crate) handle: ucp_worker_h,
    /// Whether it has been told from which length to use rendezvous.
    pub(crate) has_own_thresholds: bool,
    wakeup: Option<Arc<Wakeup>>,
    /// In the order of their release.
    _worker: Owned<ucp_worker>,
    context: Owned<ucp_context>,
}

impl Worker {
    pub(crate) fn create(
        ucp: &'static Ucp,
        config: &UcxConfig,
        placement: Placement,
        survives: bool,
        cma_works: bool,
    ) -> Result<Self, OpenError> {
        let overrides = config.overrides();
        let settings = configure(ucp, &config.presets(survives), &overrides)?;
        let transports = transports::narrowed(&in_effect(ucp, &settings, "TLS"), cma_works);
        suggest(ucp, &settings, "TLS", &transports);
        let names_posix = transports.trim_start_matches('^').split(',').any(|name| name == "posix");
        if names_posix != transports.starts_with('^') {
            crate::headroom::for_files()?;
        }
        let (worker, mut complaints) =
            complaints_about(|| Self::from_settings(ucp, &settings, placement, config.wakeups));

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
        complaints.retain(|text| {
            !(text.starts_with("invalid configuration") || worker.is_ok() && transports::is_about_ours(text))
        });
        explained(worker, &complaints).map_err(|error| {
            Error::Unavailable(format!("{error}; see options, transports and devices in [ucx]")).into()
        })
    }

    fn from_settings(
        ucp: &'static Ucp,
        settings: &Owned<ucp_config_t>,
        placement: Placement,
        wakeups: bool,
    ) -> Result<Self> {
        let parameters = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
                | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN
                | UCP_PARAM_FIELD_TAG_SENDER_MASK)
                .into(),
            // With wake-ups UCX uses only transports that have events, which its loopback has not.
            features: (UCP_FEATURE_TAG
                | UCP_FEATURE_AM
                | UCP_FEATURE_RMA
                | UCP_FEATURE_AMO32
                | UCP_FEATURE_AMO64
                | if wakeups { UCP_FEATURE_WAKEUP } else { 0 })
            .into(),
            estimated_num_eps: placement.size as usize,
            // The ranks of a host share its adapter's bandwidth.
            estimated_num_ppn: placement.local_size as usize,
            // An adapter can match only a receive that has all of these bits.
            tag_sender_mask: MatchBits::SENDER,
            ..Default::default()
        };
        let context = Owned::new(ucp, "start", ucp.ucp_cleanup, |context| {
            // SAFETY: the parameters and the settings are valid for the call.
            unsafe { ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, settings.0, context) }
        })?;
        crate::headroom::for_adapters(&transports_of(ucp, context.0))?;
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
        let wakeup = wakeups.then(|| unsafe { Wakeup::new(ucp, worker.0) }).transpose()?.map(Arc::new);
        let thresholds = ["RNDV_THRESH", "RNDV_SEND_NBR_THRESH"].map(|name| in_effect(ucp, settings, name));
        let has_own_thresholds =
            !(thresholds[0].split(',').all(|part| part.ends_with("auto")) && thresholds[1] == "256K");
        Ok(Self { ucp, handle: worker.0, has_own_thresholds, wakeup, _worker: worker, context })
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
        transports_of(self.ucp, self.context.0)
    }

    /// `None` without wake-ups, or if UCX has events, or sends that wait for room, which looks the same.
    pub(crate) fn arm(&self) -> Option<&Arc<Wakeup>> {
        // SAFETY: the worker is live.
        self.wakeup.as_ref().filter(|_| unsafe { self.ucp.ucp_worker_arm(self.handle) } == UCS_OK)
    }
}

fn transports_of(ucp: &Ucp, context: ucp_context_h) -> Vec<String> {
    // SAFETY: the context is live.
    let text = printed(|stream| unsafe { ucp.ucp_context_print_info(context, stream) });
    text.lines()
        .filter(|line| line.contains(" resource "))
        .filter_map(|line| line.split_whitespace().last().map(str::to_owned))
        .collect()
}

/// Those of a description's transports that can leave the host.
pub fn networks(transports: &[String]) -> Vec<&str> {
    let local = ["self/", "posix/", "sysv/", "cma/", "knem/", "xpmem/", "cuda", "gdr", "rocm"];
    transports
        .iter()
        .map(String::as_str)
        .filter(|name| name.contains('/') && !local.iter().any(|kind| name.starts_with(kind)))
        .collect()
}
