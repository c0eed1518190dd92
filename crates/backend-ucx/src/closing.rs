//! Closing in mid-transfer.
//!
//! In a rendezvous, a neighbour reads a send's buffer or writes a matched receive's by itself, even once our
//! worker is gone. Only an endpoint in error mode can be made to stop.

use pml_core::backend::{Clock, Exposure, Token, wait_while_exposed};

use crate::Ucx;
use crate::memory::Memory;

/// A peer that floods us must not keep a step from ending.
const MOST_POLLS: usize = 1000;

impl Ucx {
    /// Takes a step, and gives the operations whose buffers a peer may yet touch.
    pub(crate) fn step_closing(&mut self) -> Vec<Token> {
        let is_first = !std::mem::replace(&mut self.is_stopped, true);
        // SAFETY: the worker is live, and has these requests.
        unsafe {
            if is_first {
                self.requests
                    .receives()
                    .for_each(|request| self.ucp.ucp_request_cancel(self.handle, request.cast()));
            } else {
                self.endpoints.cut_off(self.ucp);
            }
            (0..MOST_POLLS).find(|_| self.ucp.ucp_worker_progress(self.handle) == 0);
        }
        self.requests.exposed()
    }

    pub(crate) fn shut_down(&mut self) {
        if !self.is_stopped {
            wait_while_exposed(Clock::SYSTEM, || {
                if self.step_closing().is_empty() { Exposure::None } else { Exposure::Lent }
            });
        }
        let is_receiving = self.requests.receives().next().is_some();
        self.keepalives.close();
        self.memory = Memory::default();
        self.handle = std::ptr::null_mut();
        // Destroying a worker in the middle of a receive trips UCX's assertions.
        if let Some(worker) = self.worker.take().filter(|_| is_receiving) {
            std::mem::forget(worker);
            tracing::warn!("UCX is left in mid-transfer, because a sender is not answering");
        }
    }
}
