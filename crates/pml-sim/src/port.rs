//! The `Backend` trait on the simulated network. It has active messages, and no regions.

use std::sync::Arc;
use std::time::Duration;

use pml_core::backend::*;
use pml_core::one_sided::Access;
use pml_core::{Activity, Error, Limits, Result};

use crate::network::Network;
use crate::nic::{Nic, Packet, Report};
use crate::scheduler::{Time, pause, step, world};

const NO_REGIONS: Error = Error::Unsupported("open regions");
/// The longest that a poll which finds nothing takes. It stands for many, which would only slow the test.
const IDLE_POLL: Duration = Duration::from_micros(40);

/// One rank's end of the simulated network.
pub(crate) struct Port(pub(crate) usize);

impl Port {
    fn nic<R>(&self, action: impl FnOnce(&mut Nic, &mut Network) -> R) -> R {
        world(|world| action(&mut world.nics[self.0], &mut world.network))
    }

    /// Any call but a poll.
    fn call<R>(&self, action: impl FnOnce(&mut Nic, &mut Network) -> R) -> Result<R> {
        step();
        Ok(self.nic(|nic, network| {
            network.conditions.is_offloaded.then(|| nic.advance(network, usize::MAX));
            action(nic, network)
        }))
    }

    /// Takes in some of what has arrived, and says whether there was any.
    fn poll(&self) -> bool {
        match self.nic(|nic, network| nic.reports.is_empty().then(|| network.delay(IDLE_POLL))) {
            Some(time) => pause(time, true),
            None => step(),
        }
        self.nic(|nic, network| {
            let most = if network.random.u8(..4) == 0 { 1 } else { usize::MAX };
            nic.advance(network, most)
        })
    }

    /// A send that could finish within its call need not.
    fn maybe_later(nic: &Nic, network: &mut Network, token: Token) -> Posted {
        if network.random.u8(..4) > 0 {
            return Posted::Done;
        }
        nic.finish(network, token, Outcome::Done);
        Posted::Pending
    }
}

// SAFETY: a buffer is touched only inside its own rank's calls, and never after its operation has been reported.
unsafe impl Backend for Port {
    fn description(&self) -> Description {
        let mut description = Description::new("simulated", "simulated");
        description.wire_up = self.nic(|_, network| network.conditions.wire_up);
        description.thresholds.push(self.nic(|_, network| network.conditions.eager_limit));
        description
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        (limits.max_active, limits.withdraws_sends) =
            (MAX_ACTIVE, self.nic(|_, network| network.conditions.withdraws_sends));
        limits
    }

    fn simulation(&self) -> Option<Simulation> {
        let is_crowded = self.nic(|_, network| network.conditions.is_crowded);
        Some(Simulation { clock: Clock(Some(&Time)), name: (self.0 as u64 + 1) << 32, is_crowded })
    }

    fn address(&self) -> Vec<u8> {
        self.0.to_ne_bytes().into()
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        self.call(|nic, network| {
            for &(peer, address) in peers {
                let rank = usize::from_ne_bytes(address.try_into().expect("it is one of ours"));
                nic.remotes[rank].peer = Some(peer);
                nic.ranks.resize(nic.ranks.len().max(peer.index() + 1), usize::MAX);
                nic.ranks[peer.index()] = rank;
                network.repeat_death(self.0, rank);
            }
        })
    }

    fn has_contacted(&self, peer: Peer) -> bool {
        self.nic(|nic, _| nic.remotes[nic.ranks[peer.index()]].is_contacted)
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted> {
        self.call(|nic, network| {
            nic.disconnects.push((token, peers.iter().map(|peer| nic.ranks[peer.index()]).collect()));
            nic.advance(network, 0);
            Posted::Pending
        })
    }

    fn watch(&mut self, peer: Peer) {
        self.nic(|nic, network| network.connect(self.0, nic.ranks[peer.index()]));
    }

    fn abandon(&mut self, peer: Peer) -> Result<()> {
        self.call(|nic, network| nic.abandon(network, nic.ranks[peer.index()]))
    }

    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        self.call(|nic, network| match nic.send(network, op) {
            true => Self::maybe_later(nic, network, op.token()),
            false => Posted::Pending,
        })
    }

    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        self.call(|nic, network| nic.recv(network, pattern, op))
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        self.call(|nic, _| nic.search(pattern, false).map(|(envelope, _)| envelope))
    }

    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        self.call(|nic, _| nic.search(pattern, true).map(|(envelope, key)| (envelope, Claim(key))))
    }

    unsafe fn recv_claimed(&mut self, Claim(key): Claim, op: RecvOp) -> Result<()> {
        self.call(|nic, network| nic.recv_claimed(network, key, op))
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        self.call(|nic, network| nic.cancel_recv(network, token))
    }

    fn cancel_send(&mut self, token: Token) -> Result<()> {
        self.call(|nic, network| _ = network.conditions.withdraws_sends.then(|| nic.withdraw(network, token)))
    }

    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        let moved = self.poll();
        self.nic(|nic, _| {
            let activity = Activity::when(moved || !nic.reports.is_empty());
            for report in nic.reports.drain(..) {
                match report {
                    Report::Finished(token, outcome) => events.finish(token, outcome),
                    Report::Active(bytes) => events.active(&bytes),
                    Report::Died(rank) => {
                        nic.remotes[rank].peer.into_iter().for_each(|peer| events.died(peer))
                    }
                }
            }
            Ok(activity)
        })
    }

    fn glance(&mut self) -> Glance {
        if !self.nic(|_, network| network.conditions.has_glance) {
            return Glance::Unsure;
        }
        self.poll();
        self.nic(|nic, _| match *nic.reports.make_contiguous() {
            [] => Glance::Nothing,
            [Report::Finished(token, Outcome::Received(envelope))] => {
                nic.reports.clear();
                Glance::Received(token, envelope)
            }
            _ => Glance::Unsure,
        })
    }

    fn arm(&mut self) -> Armed {
        self.nic(|nic, network| match network.conditions.has_doorbell {
            _ if network.has_input(self.0) || !nic.reports.is_empty() => Armed::Busy,
            true => Armed::Ready(Arc::new(Doorbell)),
            false => Armed::Unable,
        })
    }

    fn inspect(&mut self) -> Result<Inspection> {
        let mut inspection = Inspection::default();
        self.nic(|nic, _| {
            inspection.unexpected = Some(nic.unexpected().map(|(envelope, _)| envelope).collect());
            let buffered = nic.unexpected().filter(|&(_, has_data)| has_data);
            let charge = buffered.map(|(envelope, _)| Limits::charge(envelope.bytes()) as u64).sum();
            inspection.counters.push(("simulated.buffered_charge", charge));
        });
        Ok(inspection)
    }

    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }

    unsafe fn close(&mut self) {
        self.nic(|_, network| network.close(self.0));
    }
}

// SAFETY: an active message is copied within its call.
unsafe impl OneSided for Port {
    unsafe fn send_active(&mut self, peer: Peer, bytes: *const [u8], token: Token) -> Result<Posted> {
        self.call(|nic, network| {
            // SAFETY: the caller's promise.
            network.transmit(self.0, nic.ranks[peer.index()], Packet::Active(unsafe { &*bytes }.into()));
            Self::maybe_later(nic, network, token)
        })
    }

    fn transport(&mut self, _: Peer) -> Result<String> {
        Ok("simulated".into())
    }

    unsafe fn register(&mut self, _: Option<*mut u8>, _: usize, _: Access) -> Result<Registration> {
        Err(NO_REGIONS)
    }

    unsafe fn deregister(&mut self, _: Key, _: Token) -> Result<Posted> {
        Err(NO_REGIONS)
    }

    unsafe fn open_key(&mut self, _: Peer, _: &[u8]) -> Result<Key> {
        Err(NO_REGIONS)
    }

    fn close_key(&mut self, _: Key) {}

    unsafe fn put(&mut self, _: TransferOp) -> Result<Posted> {
        Err(NO_REGIONS)
    }

    unsafe fn get(&mut self, _: TransferOp) -> Result<Posted> {
        Err(NO_REGIONS)
    }

    unsafe fn flush(&mut self, _: Peer, _: Token) -> Result<Posted> {
        Err(NO_REGIONS)
    }
}

struct Doorbell;

impl Sleeper for Doorbell {
    fn sleep(&self, timeout: Duration) {
        pause(timeout, true);
    }

    /// A simulated rank has one thread.
    fn wake(&self) {}
}
