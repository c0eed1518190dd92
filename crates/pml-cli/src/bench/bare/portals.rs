//! A ping-pong in the embedded provider's own calls: an entry, a put and an event for each message.

use anyhow::{Result, bail, ensure};
use pml::bootstrap::Job;
use portals4::{
    Criteria, Embedded, Entry, EventKind, Glance, Limits, List, Options, Portal, Process, Provider, Put,
    Sent, Unmatched,
};

use crate::bench::loops::Wire;

/// A longer message needs a protocol.
pub(super) const LONGEST: usize = 64 << 10;

pub(super) struct Portals {
    provider: Embedded,
    portal: Portal,
    other: Process,
}

impl Portals {
    pub(super) fn connect(job: &mut Job) -> Result<Self> {
        let mut provider = Embedded::open(Limits { entries: 1, headers: 0, message: LONGEST }, 1)?;
        let portal = provider.open_portals(Portal(0), &[Unmatched::Disable], 64)?[0];
        let theirs = super::swap(job, &provider.address())?;
        let other = provider.add_processes(&[&theirs])?[0];
        Ok(Self { provider, portal, other })
    }
}

impl Wire for Portals {
    fn exchange(&mut self, _: &[Vec<u8>], _: &mut [Vec<u8>]) -> Result<()> {
        bail!("it takes one message at a time")
    }

    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        let (start, len, target, portal) = (data.as_ptr(), data.len(), self.other, self.portal);
        let put = Put { start, len, target, portal, bits: 0, offset: 0, header: 0, ack: false, user: 0 };
        // SAFETY: the put is done with the data when it returns, or the provider is not called again.
        let has_left = unsafe { self.provider.put_at_once(put) || self.provider.put(put)? == Sent::Now };
        ensure!(has_left, "the ring is full");
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        let entry = Entry {
            start: buffer.as_mut_ptr(),
            len: buffer.len(),
            criteria: Criteria::ALL,
            options: Options::PUT | Options::USE_ONCE | Options::REPORT_PUTS,
            min_free: 0,
            user: 0,
        };
        // SAFETY: its event is waited for. Nothing arrives outside these calls, so no message comes early.
        unsafe { self.provider.append(self.portal, List::Priority, entry)? };
        let kind = loop {
            match self.provider.glance(|event| Some(event.kind)) {
                Glance::Picked(kind) => break kind,
                Glance::Nothing => {}
                Glance::Unsure => _ = self.provider.progress()?,
            }
        };
        ensure!(kind == EventKind::Put, "unexpected event {kind:?}");
        Ok(())
    }
}
