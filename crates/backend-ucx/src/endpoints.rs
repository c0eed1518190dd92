//! An endpoint for each peer, created on first use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use pml_core::backend::{Events, Outcome, Peer, Token};
use pml_core::float_env::shielded;
use pml_core::{Error, Result};
use ucx_sys::*;

use crate::address::Locality;
use crate::inbox::Inbox;
use crate::library::{check, printed};
use crate::log::{complaints_about, explained};

struct Remote {
    address: Box<[u8]>,
    /// Whether its endpoints are in peer error mode, which both sides must choose alike.
    handles_errors: bool,
    dead: bool,
}

/// The endpoints that have failed. The error handler reaches this through a pointer.
#[derive(Default)]
pub(crate) struct Failures {
    endpoints: RefCell<Vec<ucp_ep_h>>,
    inbox: Rc<Inbox>,
}

impl Failures {
    pub(crate) fn take(&self) -> Vec<ucp_ep_h> {
        self.endpoints.take()
    }

    /// Closes an endpoint, unless it is null, and gives UCP's request if that takes time.
    ///
    /// # Safety
    ///
    /// The endpoint must be live, and must not be used again.
    pub(crate) unsafe fn close(&self, ucp: &Ucp, handle: ucp_ep_h, flags: u32) -> Option<ucs_status_ptr_t> {
        // The next endpoint may get the same address.
        self.endpoints.borrow_mut().retain(|&failed| failed != handle);
        let parameters =
            ucp_request_param_t { op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS, flags, ..Default::default() };
        // SAFETY: the caller's promise.
        let request = (!handle.is_null()).then(|| unsafe { ucp.ucp_ep_close_nbx(handle, &parameters) });
        request.filter(|&request| ptr_status(request).is_none())
    }
}

pub(crate) struct Endpoints {
    /// By peer. A handle is null until its first use.
    handles: Vec<ucp_ep_h>,
    /// Of the peers that have been connected.
    remotes: BTreeMap<Peer, Remote>,
    failures: Rc<Failures>,
    /// Each disconnect, and UCP's requests for the endpoints that it still waits for.
    closing: Vec<(Token, Vec<(Peer, ucs_status_ptr_t)>)>,
}

unsafe extern "C" fn on_failure(failures: *mut c_void, endpoint: ucp_ep_h, _: ucs_status_t) {
    // SAFETY: UCP passes back what `connect` gave it, inside our own call of its progress.
    let failures = unsafe { &*failures.cast::<Failures>() };
    failures.endpoints.borrow_mut().push(endpoint);
    failures.inbox.due.set(true);
}

impl Endpoints {
    pub(crate) fn new(inbox: Rc<Inbox>) -> Self {
        let failures = Rc::new(Failures { endpoints: RefCell::default(), inbox });
        Self { handles: Vec::new(), remotes: BTreeMap::new(), failures, closing: Vec::new() }
    }

    pub(crate) fn add(&mut self, ours: Locality, peers: &[(Peer, &[u8])]) -> Result<()> {
        let parsed: Option<Vec<(Locality, &[u8])>> =
            peers.iter().map(|(_, address)| Locality::parse(address)).collect();
        let parsed = parsed.ok_or_else(|| Error::Address("its UCX address is cut short".into()))?;
        for (&(peer, _), (theirs, address)) in peers.iter().zip(parsed) {
            let handles_errors = ours.handles_errors_with(theirs);
            self.remotes.insert(peer, Remote { address: address.into(), handles_errors, dead: false });
            self.handles.resize(self.handles.len().max(peer.index() + 1), null_mut());
        }
        Ok(())
    }

    pub(crate) fn is_open(&self, peer: Peer) -> bool {
        !self.handles[peer.index()].is_null()
    }

    /// [`get`](Self::get), without a test of the bounds.
    ///
    /// # Safety
    ///
    /// `peer` must have been added.
    #[inline(always)]
    pub(crate) unsafe fn get_added(
        &mut self,
        ucp: &Ucp,
        worker: ucp_worker_h,
        peer: Peer,
    ) -> Result<ucp_ep_h> {
        // SAFETY: the caller's promise.
        unsafe { std::hint::assert_unchecked(peer.index() < self.handles.len()) };
        self.get(ucp, worker, peer)
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, ucp: &Ucp, worker: ucp_worker_h, peer: Peer) -> Result<ucp_ep_h> {
        let handle = self.handles[peer.index()];
        if handle.is_null() { self.create(ucp, worker, peer).map_err(|error| *error) } else { Ok(handle) }
    }

    #[cold]
    #[inline(never)]
    fn create(&mut self, ucp: &Ucp, worker: ucp_worker_h, peer: Peer) -> Result<ucp_ep_h, Box<Error>> {
        tracing::debug!(peer = peer.index(), "creating an endpoint");
        self.handles[peer.index()] = self.connect(ucp, worker, peer, &self.failures)?;
        Ok(self.handles[peer.index()])
    }

    pub(crate) fn connect(
        &self,
        ucp: &Ucp,
        worker: ucp_worker_h,
        peer: Peer,
        failures: &Rc<Failures>,
    ) -> Result<ucp_ep_h> {
        let remote = &self.remotes[&peer];
        if remote.dead {
            return Err(Error::PeerDied(peer));
        }
        crate::headroom::to_connect()?;
        // Without the mode the handler hears of less, but UCX would otherwise abort or hang on that too.
        let parameters = ucp_ep_params_t {
            field_mask: (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER)
                .into(),
            address: remote.address.as_ptr().cast(),
            err_mode: if remote.handles_errors {
                UCP_ERR_HANDLING_MODE_PEER
            } else {
                UCP_ERR_HANDLING_MODE_NONE
            },
            err_handler: ucp_err_handler_t {
                cb: Some(on_failure),
                arg: Rc::as_ptr(failures).cast_mut().cast(),
            },
            ..Default::default()
        };

        let mut handle = null_mut();
        // SAFETY: the worker is live, and the address is another worker's.
        let (status, complaints) =
            complaints_about(|| shielded(|| unsafe { ucp.ucp_ep_create(worker, &parameters, &mut handle) }));
        // The status is the same when no transport fits, which is no death.
        if status == UCS_ERR_UNREACHABLE && complaints.iter().any(|text| text.starts_with("connect(")) {
            return Err(Error::PeerDied(peer));
        }
        let connected = check(ucp, &format!("connect to peer {}", peer.index()), status);
        explained(connected, &complaints).map(|()| handle)
    }

    /// What carries messages to `peer`, from lines such as `#  lane[0]:  2:posix/memory.0 md[1] -> md[1]/posix am`.
    pub(crate) fn transports(&mut self, ucp: &Ucp, worker: ucp_worker_h, peer: Peer) -> Result<Vec<String>> {
        let endpoint = self.get(ucp, worker, peer)?;
        // SAFETY: the endpoint is live.
        let text = printed(|stream| unsafe { ucp.ucp_ep_print_info(endpoint, stream) });
        let mut lanes: Vec<String> = Vec::new();
        for line in text.lines() {
            let resource =
                || line.split_once("lane[")?.1.split_whitespace().nth(1)?.split_once(':')?.1.rsplit_once('.');
            lanes
                .extend(resource().map(|(name, _path)| name.to_owned()).filter(|name| !lanes.contains(name)));
        }
        Ok(lanes)
    }

    pub(crate) fn handles_errors(&self, peer: Peer) -> bool {
        self.remotes[&peer].handles_errors
    }

    pub(crate) fn report_failures(&mut self, events: &mut Events<'_>) -> bool {
        let failed = self.failures.take();
        let peers = failed
            .iter()
            .filter_map(|&failed| self.remotes.keys().find(|peer| self.handles[peer.index()] == failed));
        peers.for_each(|&peer| events.died(peer));
        !failed.is_empty()
    }

    fn close_endpoint(&mut self, ucp: &Ucp, peer: Peer, flags: u32) -> Option<ucs_status_ptr_t> {
        // SAFETY: the endpoint is live, and is forgotten here.
        unsafe {
            self.failures.close(ucp, std::mem::replace(&mut self.handles[peer.index()], null_mut()), flags)
        }
    }

    /// Fails what UCX holds for a dead peer. Only an endpoint in error mode can be closed unflushed.
    pub(crate) fn abandon(&mut self, ucp: &Ucp, peer: Peer) {
        let mut requests = Vec::new();
        self.remotes.entry(peer).and_modify(|remote| remote.dead = true);
        if self.handles_errors(peer) {
            requests.extend(self.close_endpoint(ucp, peer, UCP_EP_CLOSE_FLAG_FORCE));
        }
        self.handles[peer.index()] = null_mut();
        for (_, closing) in &mut self.closing {
            requests.extend(
                closing.extract_if(.., |&mut (theirs, _)| theirs == peer).map(|(_, request)| request),
            );
        }
        // SAFETY: each is UCP's, which releases it if it ever completes.
        requests.into_iter().for_each(|request| unsafe { ucp.ucp_request_free(request) });
    }

    /// Fails what UCX holds for the endpoints that can be closed unflushed.
    pub(crate) fn cut_off(&mut self, ucp: &Ucp) {
        let closable = self.remotes.iter().filter(|(_, remote)| remote.handles_errors && !remote.dead);
        for peer in Vec::from_iter(closable.map(|(&peer, _)| peer)) {
            self.abandon(ucp, peer);
        }
    }

    /// Closes the endpoints all at once. Each is flushed first.
    pub(crate) fn close(&mut self, ucp: &Ucp, peers: &[Peer], token: Token) {
        let mut requests = Vec::new();
        for &peer in peers {
            self.remotes.entry(peer).and_modify(|remote| remote.address = Box::default());
            requests.extend(self.close_endpoint(ucp, peer, 0).map(|request| (peer, request)));
        }
        self.closing.push((token, requests));
    }

    pub(crate) fn are_closing(&self) -> bool {
        !self.closing.is_empty()
    }

    /// Says whether a disconnect finished. An endpoint that fails to close is gone all the same:
    /// that is how it looks when the peer closed first.
    #[cold]
    pub(crate) fn finish_closing(&mut self, ucp: &Ucp, mut events: Events<'_>) -> bool {
        let before = self.closing.len();
        self.closing.retain_mut(|(token, requests)| {
            // SAFETY: each request is UCP's, and is freed once, when it has completed.
            requests.retain(|&(_, request)| unsafe {
                let pending = ucp.ucp_request_check_status(request) == UCS_INPROGRESS;
                if !pending {
                    ucp.ucp_request_free(request);
                }
                pending
            });
            if requests.is_empty() {
                events.finish(*token, Outcome::Done);
            }
            !requests.is_empty()
        });
        self.closing.len() < before
    }
}
