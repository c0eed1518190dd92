//! Tagged messages in UCP's own calls: no callbacks, and requests of its own.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use pml::Config;
use pml::bootstrap::Job;
use ucx_sys::*;

use crate::bench::loops::{WINDOW, Wire};

/// It lives until the process ends.
pub(super) struct Ucp {
    ucp: &'static ucx_sys::Ucp,
    worker: ucp_worker_h,
    endpoint: ucp_ep_h,
    /// For a window each way.
    parameters: Vec<ucp_request_param_t>,
    /// A blocking send asks for what Open MPI's does.
    blocking: ucp_request_param_t,
    started: Vec<ucs_status_ptr_t>,
}

fn ok(status: ucs_status_t) -> Result<()> {
    ensure!(status == UCS_OK, "UCP gave status {status}");
    Ok(())
}

/// The file's transports, devices and options, under UCX's names.
fn settings(ucx: &toml::Value) -> Vec<(String, String)> {
    let list = |key: &str| {
        ucx[key]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(toml::Value::as_str)
            .collect::<Vec<&str>>()
            .join(",")
    };
    let lists = [("TLS".into(), list("transports")), ("NET_DEVICES".into(), list("devices"))];
    let option = |(name, value): (&String, &toml::Value)| {
        Some((name.to_ascii_uppercase().trim_start_matches("UCX_").into(), value.as_str()?.into()))
    };
    let options = ucx["options"].as_table().into_iter().flatten().filter_map(option);
    lists.into_iter().filter(|(_, list)| !list.is_empty()).chain(options).collect()
}

impl Ucp {
    /// Uses the UCX that the layer has loaded, and peer error mode where the layer does.
    pub(super) fn connect(config: &Config, same_host: bool, job: &mut Job) -> Result<Self> {
        let ucx = &config.to_string().parse::<toml::Table>()?["ucx"];
        let (mut chosen, mut context, mut worker, mut endpoint) =
            (null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: the calls follow UCP's manual.
        unsafe {
            let ucp =
                &*Box::leak(Box::new(ucx_sys::Ucp::new(ucx["library"].as_str().context("no library")?)?));
            ok(ucp.ucp_config_read(null(), null(), &mut chosen))?;
            for (name, value) in settings(ucx) {
                ok(ucp.ucp_config_modify(
                    chosen,
                    CString::new(name)?.as_ptr(),
                    CString::new(value)?.as_ptr(),
                ))?;
            }
            let wanted = ucp_params_t {
                field_mask: UCP_PARAM_FIELD_FEATURES.into(),
                features: UCP_FEATURE_TAG.into(),
                ..Default::default()
            };
            ok(ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, chosen, &mut context))?;
            ok(ucp.ucp_worker_create(context, &ucp_worker_params_t::default(), &mut worker))?;

            let (mut address, mut len) = (null_mut(), 0);
            ok(ucp.ucp_worker_get_address(worker, &mut address, &mut len))?;
            let theirs = super::swap(job, std::slice::from_raw_parts(address.cast(), len))?;
            let survives = ucx["survive_deaths"].as_bool() == Some(true) || job.placement().keeps_going;
            let remote = ucp_ep_params_t {
                field_mask: (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE).into(),
                err_mode: if survives || !same_host {
                    UCP_ERR_HANDLING_MODE_PEER
                } else {
                    UCP_ERR_HANDLING_MODE_NONE
                },
                address: theirs.as_ptr().cast(),
                ..Default::default()
            };
            ok(ucp.ucp_ep_create(worker, &remote, &mut endpoint))?;

            let mut attributes =
                ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_REQUEST_SIZE.into(), ..Default::default() };
            ok(ucp.ucp_context_query(context, &mut attributes))?;
            let with_request = |flags: u32| ucp_request_param_t {
                op_attr_mask: UCP_OP_ATTR_FIELD_REQUEST | flags,
                request: vec![0_u64; attributes.request_size.div_ceil(8)]
                    .leak()
                    .as_mut_ptr_range()
                    .end
                    .cast::<c_void>(),
                ..Default::default()
            };
            let parameters = (0..2 * WINDOW).map(|_| with_request(0)).collect();
            let blocking = with_request(UCP_OP_ATTR_FLAG_FAST_CMPL);
            Ok(Self { ucp, worker, endpoint, parameters, blocking, started: Vec::new() })
        }
    }

    #[inline(always)]
    fn wait(&self, request: ucs_status_ptr_t) -> Result<()> {
        // SAFETY: the worker and the request are live.
        unsafe {
            let mut status =
                ptr_status(request).unwrap_or_else(|| self.ucp.ucp_request_check_status(request));
            while status == UCS_INPROGRESS {
                self.ucp.ucp_worker_progress(self.worker);
                status = self.ucp.ucp_request_check_status(request);
            }
            ok(status)
        }
    }

    /// # Safety
    ///
    /// It must be waited for within the borrow.
    #[inline(always)]
    unsafe fn post(&self, buffer: &mut [u8], parameters: &ucp_request_param_t) -> ucs_status_ptr_t {
        // SAFETY: the caller's promise.
        unsafe {
            self.ucp.ucp_tag_recv_nbx(
                self.worker,
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                0,
                !0,
                parameters,
            )
        }
    }

    /// # Safety
    ///
    /// As for `post`.
    #[inline(always)]
    unsafe fn start(&self, data: &[u8], parameters: &ucp_request_param_t) -> ucs_status_ptr_t {
        // SAFETY: the caller's promise.
        unsafe { self.ucp.ucp_tag_send_nbx(self.endpoint, data.as_ptr().cast(), data.len(), 0, parameters) }
    }
}

impl Wire for Ucp {
    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()> {
        let (mut started, (sends, receives)) =
            (std::mem::take(&mut self.started), self.parameters.split_at(WINDOW));
        // SAFETY: each is waited for below.
        unsafe {
            started.extend(incoming.iter_mut().zip(receives).map(|(buffer, with)| self.post(buffer, with)));
            started.extend(outgoing.iter().zip(sends).map(|(data, with)| self.start(data, with)));
        }
        started.drain(..).try_for_each(|request| self.wait(request))?;
        self.started = started;
        Ok(())
    }

    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        // SAFETY: it is waited for.
        self.wait(unsafe { self.start(data, &self.blocking) })
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        // SAFETY: it is waited for.
        self.wait(unsafe { self.post(buffer, &self.parameters[0]) })
    }
}
