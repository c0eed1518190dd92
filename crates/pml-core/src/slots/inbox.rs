//! Active messages that have arrived, and wait for the engine to put them in order.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use crate::data::{Fragment, Fragments};

pub(crate) struct Inbox {
    /// As the fabric delivered them.
    pub(crate) arrivals: VecDeque<Fragment>,
    /// The freelists, which sends use too.
    pub(crate) fragments: Fragments,
}

impl Inbox {
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let mut fragment = self.fragments.take(bytes.len());
        fragment.bytes_mut().copy_from_slice(bytes);
        self.arrivals.push_back(fragment);
    }
}
