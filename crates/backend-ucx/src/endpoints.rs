//! An endpoint for each peer, created on first use.

use std::ptr::null_mut;

use pml_core::backend::{Events, Outcome, Peer, Token};
use pml_core::{Error, Result};
use ucx_sys::*;

use crate::library::check;

/// UCX trusts an address blindly, so ours end in a checksum.
pub(crate) fn seal(address: &[u8]) -> Vec<u8> {
    [address, &crc32fast::hash(address).to_le_bytes()].concat()
}

fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let address = &sealed[..sealed.len().checked_sub(4)?];
    (!address.is_empty() && seal(address) == sealed).then_some(address)
}

#[derive(Default)]
pub(crate) struct Endpoints {
    /// By peer. A handle is null until its first use.
    handles: Vec<ucp_ep_h>,
    addresses: Vec<Box<[u8]>>,
    /// Each disconnect, and UCP's requests for the endpoints that it still waits for.
    closing: Vec<(Token, Vec<ucs_status_ptr_t>)>,
}

impl Endpoints {
    pub(crate) fn add(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        let addresses: Option<Vec<&[u8]>> = peers.iter().map(|(_, sealed)| unseal(sealed)).collect();
        let addresses = addresses.ok_or_else(|| Error::Address("its UCX address is damaged".into()))?;
        for ((peer, _), address) in peers.iter().zip(addresses) {
            let len = self.handles.len().max(peer.index() + 1);
            self.handles.resize(len, null_mut());
            self.addresses.resize(len, Box::default());
            self.addresses[peer.index()] = address.into();
        }
        Ok(())
    }

    pub(crate) fn is_open(&self, peer: Peer) -> bool {
        !self.handles[peer.index()].is_null()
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
        let parameters = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
            address: self.addresses[peer.index()].as_ptr().cast(),
            ..Default::default()
        };
        let mut handle = null_mut();
        // SAFETY: the worker is live, and the address is another worker's.
        let status = unsafe { ucp.ucp_ep_create(worker, &parameters, &mut handle) };
        check(ucp, &format!("connect to peer {}", peer.index()), status)?;
        self.handles[peer.index()] = handle;
        Ok(handle)
    }

    /// Closes the endpoints all at once. Each is flushed first.
    pub(crate) fn close(&mut self, ucp: &Ucp, peers: &[Peer], token: Token) {
        let mut requests = Vec::new();
        for peer in peers {
            self.addresses[peer.index()] = Box::default();
            let handle = std::mem::replace(&mut self.handles[peer.index()], null_mut());
            if !handle.is_null() {
                // SAFETY: the endpoint is live, and is forgotten here.
                requests.push(unsafe { ucp.ucp_ep_close_nbx(handle, &ucp_request_param_t::default()) });
            }
        }
        requests.retain(|&request| ptr_status(request).is_none());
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
            requests.retain(|&request| unsafe {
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
