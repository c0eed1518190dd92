//! The least that a ping-pong on UCP can do: no wake-ups, no callbacks, a request of its own.

use std::ptr::{null, null_mut};

use pml::bootstrap::Job;
use ucx_sys::*;

use crate::{Outcome, Player};

/// It lives until the process ends.
pub(crate) struct BareUcp {
    ucp: &'static Ucp,
    worker: ucp_worker_h,
    endpoint: ucp_ep_h,
    parameters: ucp_request_param_t,
}

impl BareUcp {
    /// Uses the UCX that the layer has loaded, with the site's `UCX_*` variables.
    pub(crate) fn connect(job: &mut Job) -> Outcome<Self> {
        let ok = |status: ucs_status_t| assert_eq!(status, UCS_OK);
        // SAFETY: the calls follow UCP's manual, and nothing is released.
        unsafe {
            let ucp: &Ucp = Box::leak(Box::new(Ucp::new("libucp.so.0")?));
            let (mut context, mut worker, mut endpoint, mut address, mut len) =
                (null_mut(), null_mut(), null_mut(), null_mut(), 0);
            let wanted = ucp_params_t {
                field_mask: UCP_PARAM_FIELD_FEATURES.into(),
                features: UCP_FEATURE_TAG.into(),
                ..Default::default()
            };
            ok(ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, null(), &mut context));
            ok(ucp.ucp_worker_create(context, &ucp_worker_params_t::default(), &mut worker));
            ok(ucp.ucp_worker_get_address(worker, &mut address, &mut len));
            let addresses = job.exchange(std::slice::from_raw_parts(address.cast(), len))?;
            let theirs = ucp_ep_params_t {
                field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
                address: addresses[1 - job.rank().0 as usize].as_ptr().cast(),
                ..Default::default()
            };
            ok(ucp.ucp_ep_create(worker, &theirs, &mut endpoint));

            let mut attributes =
                ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_REQUEST_SIZE.into(), ..Default::default() };
            ok(ucp.ucp_context_query(context, &mut attributes));
            let request = vec![0_u64; attributes.request_size].leak().as_mut_ptr_range().end.cast();
            let parameters = ucp_request_param_t {
                op_attr_mask: UCP_OP_ATTR_FIELD_REQUEST,
                request,
                ..Default::default()
            };
            Ok(Self { ucp, worker, endpoint, parameters })
        }
    }

    fn wait(&self, request: ucs_status_ptr_t) {
        let mut status = ptr_status(request).unwrap_or(UCS_INPROGRESS);
        while status == UCS_INPROGRESS {
            // SAFETY: the worker and the request are live.
            unsafe {
                self.ucp.ucp_worker_progress(self.worker);
                status = self.ucp.ucp_request_check_status(request);
            }
        }
        assert_eq!(status, UCS_OK);
    }
}

impl Player for BareUcp {
    #[inline(always)]
    fn send(&mut self, data: &[u8; 8]) {
        // SAFETY: it has finished before the borrow ends.
        self.wait(unsafe {
            self.ucp.ucp_tag_send_nbx(self.endpoint, data.as_ptr().cast(), 8, 0, &self.parameters)
        });
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8; 8]) {
        // SAFETY: it has finished before the borrow ends.
        self.wait(unsafe {
            self.ucp.ucp_tag_recv_nbx(self.worker, buffer.as_mut_ptr().cast(), 8, 0, !0, &self.parameters)
        });
    }
}
