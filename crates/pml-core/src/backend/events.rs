//! How a backend reports what has finished.

#![forbid(unsafe_code)]

use std::fmt;

use super::{Envelope, Outcome, Peer, Token};
use crate::slots::{Deferred, Slots};

/// What [`Backend::glance`](super::Backend::glance) found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Glance {
    /// `progress` would have had nothing to report.
    Nothing,
    /// This receive has consumed this message. That is its report.
    Received(Token, Envelope),
    /// Only `progress` can tell, and is called next.
    Unsure,
}

/// Where [`Backend::progress`](super::Backend::progress) leaves its news. Each report is written
/// straight into its request; no other code runs until `progress` has returned.
#[doc(alias = "completion events")]
pub struct Events<'a>(pub(crate) &'a mut Slots);

impl Events<'_> {
    /// The same sink, for passing to a function that is not inlined without spilling this one.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Events<'_> {
        Events(self.0)
    }

    /// Reports that an operation has ended and that its buffer is free.
    #[inline(always)]
    pub fn finish(&mut self, token: Token, outcome: Outcome) {
        self.0.finish(token, outcome);
    }

    /// Counts what has been finished, and wraps. It is for a backend that is built on another.
    #[inline]
    #[doc(hidden)]
    pub fn finished(&self) -> u64 {
        self.0.requests.changes
    }

    /// Whether an operation is yet to be finished. Likewise.
    #[doc(hidden)]
    pub fn is_pending(&self, token: Token) -> bool {
        self.0.requests.pending(token).is_some()
    }

    /// Reports that `peer` has died or cannot be reached. The core will [`abandon`](super::Backend::abandon) it.
    #[cold]
    pub fn died(&mut self, peer: Peer) {
        self.0.dead_peers.push(peer);
    }

    /// Reports what a peer gave to [`send_active`](super::OneSided::send_active). It is copied.
    #[inline]
    pub fn active(&mut self, bytes: &[u8]) {
        self.0.inbox.push(bytes);
        self.0.deferred.push(Deferred::ActiveMessages);
    }
}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
