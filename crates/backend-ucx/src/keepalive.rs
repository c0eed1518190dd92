//! Keepalive connections: idle ones to the peers that are reached over TCP, which is how a cut link is noticed.
//!
//! TCP's keepalive runs only while nothing is in flight, and a limit on unacknowledged data would take
//! a busy receiver for a dead one. So a peer that is waited for gets a second connection, which carries
//! nothing. It belongs to a UCP context of its own: the main one would send UCP's keepalives over it, and would
//! share it with the peer's endpoints.

use std::collections::HashMap;
use std::rc::Rc;

use pml_core::Result;
use pml_core::backend::Peer;
use pml_core::bootstrap::Placement;
use pml_core::float_env::shielded;
use ucx_sys::*;

use crate::UcxConfig;
use crate::endpoints::{Endpoints, Failures};
use crate::worker::Worker;

pub(crate) struct Keepalives {
    config: UcxConfig,
    survives: bool,
    /// Opened on first need. Its endpoints end with it, and before `failures` does.
    worker: Option<Worker>,
    /// Null for a peer that needs none.
    handles: HashMap<Peer, ucp_ep_h>,
    failures: Rc<Failures>,
}

impl Keepalives {
    pub(crate) fn new(config: &UcxConfig, survives: bool) -> Self {
        Self {
            config: config.for_keepalives(),
            survives,
            worker: None,
            handles: HashMap::new(),
            failures: Rc::default(),
        }
    }

    /// Has UCX notice if `peer` dies or its link is cut, and gives the peers whose connection has failed.
    pub(crate) fn watch(
        &mut self,
        ucp: &'static Ucp,
        endpoints: &mut Endpoints,
        main: ucp_worker_h,
        peer: Peer,
    ) -> Result<Vec<Peer>> {
        if endpoints.handles_errors(peer) && !self.handles.contains_key(&peer) {
            self.handles.insert(peer, std::ptr::null_mut());
            if endpoints.transports(ucp, main, peer)?.iter().any(|name| name.starts_with("tcp/")) {
                let worker = match &mut self.worker {
                    Some(worker) => worker,
                    none => none.insert(
                        shielded(|| {
                            Worker::create(ucp, &self.config, Placement::first_of(1), self.survives, true)
                        })
                        .map_err(|refusal| refusal.error)?,
                    ),
                };
                self.handles.insert(peer, endpoints.connect(ucp, worker.handle, peer, &self.failures)?);
            }
        }
        let Some(worker) = &self.worker else { return Ok(Vec::new()) };
        // SAFETY: the worker is live.
        while unsafe { ucp.ucp_worker_progress(worker.handle) } != 0 {}
        let failed = self.failures.take();
        Ok(self.handles.iter().filter(|(_, handle)| failed.contains(handle)).map(|(&peer, _)| peer).collect())
    }

    pub(crate) fn disconnect(&mut self, ucp: &Ucp, peer: Peer) {
        let handle = self.handles.remove(&peer).unwrap_or(std::ptr::null_mut());
        // SAFETY: the endpoint is in error mode, and has been forgotten here. UCP releases its request.
        unsafe {
            self.failures
                .close(ucp, handle, UCP_EP_CLOSE_FLAG_FORCE)
                .inspect(|&request| ucp.ucp_request_free(request))
        };
    }

    pub(crate) fn close(&mut self) {
        self.worker = None;
    }
}
