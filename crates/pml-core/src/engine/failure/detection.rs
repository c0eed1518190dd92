//! Failure detection, on a timer: the neighbours' pidfds and liveness sockets, and what the fabric has reported.

#![forbid(unsafe_code)]

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::pidfd;
use crate::backend::Backend;
use crate::engine::Engine;
use crate::engine::failure::pidfd::Detector;
use crate::slots::{Account, Kind, State};
use crate::{Activity, Error, Peer};

/// How often the detectors are checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// How many neighbours' liveness sockets are checked each time. Each takes a system call.
const LIVENESS_CHECKS: usize = 16;

/// How long the fabric has to let go of an operation with a dead peer.
const GRACE: Duration = Duration::from_secs(1);

impl<B: Backend> Engine<B> {
    /// Follows a turn. Reading the clock costs as much as a message, so one that was busy seldom does.
    #[inline(always)]
    pub(in crate::engine) fn run_timers_after(&mut self, activity: Activity) -> Activity {
        if activity == Activity::Busy && self.slots.dead_peers.is_empty() {
            self.failures.busy_turns = self.failures.busy_turns.wrapping_add(1);
            if !self.failures.busy_turns.is_multiple_of(8) {
                return activity;
            }
        }
        self.run_timers().or(activity)
    }

    /// Checks for failures, if that is due or the fabric has reported one.
    #[inline]
    pub(in crate::engine) fn run_timers(&mut self) -> Activity {
        let is_due =
            !self.slots.dead_peers.is_empty() || self.policy.clock.coarse() >= self.failures.next_check;
        if is_due && self.ended.is_none() { self.check_for_failures() } else { Activity::Idle }
    }

    #[cold]
    fn check_for_failures(&mut self) -> Activity {
        self.failures.next_check = self.policy.clock.coarse() + CHECK_INTERVAL;
        for (_, peers) in self
            .failures
            .disconnecting
            .extract_if(.., |(request, _)| !self.slots.requests.is_pending(*request))
        {
            peers.iter().for_each(|peer| drop(self.failures.detectors.remove(peer)));
            self.failures.neighbours.retain(|(peer, _)| peers.binary_search(peer).is_err());
        }
        self.slots.dead_peers.extend(pidfd::ended(&self.failures.detectors));
        self.slots.dead_peers.extend(self.failures.ended_neighbours(LIVENESS_CHECKS));
        let mut busy = !self.slots.dead_peers.is_empty();
        while let Some(peer) = self.slots.dead_peers.pop() {
            if let Err(error) = self.mark_failed(peer) {
                self.fail(error);
            }
        }
        if self.ended.is_none() && self.failures.relies_on_fabric {
            self.watch_awaited_peers();
        }
        self.discard_for_failed_runs();
        if self.ended.is_none() && self.failures.any() {
            self.discard_failed_traffic();
            self.end_if_overdue();
        }
        // A program that only sends would otherwise never serve its posted receives.
        busy |= self.poll() == Activity::Busy;
        busy |= self.flow_control.expects_returns && self.receive_credit_returns();
        Activity::when(busy || self.ended.is_some())
    }

    /// Tells the fabric which peers are waited for, so that it notices their deaths. A wildcard needs just one
    /// living sender, so one is watched at a time.
    fn watch_awaited_peers(&mut self) {
        let pending = self.slots.requests.all().iter().filter(|slot| slot.state == State::Pending);
        let mut awaited: Vec<(u32, Account)> = pending
            .filter(|slot| slot.account != Account::NONE || slot.kind == Kind::Recv)
            .map(|slot| (slot.queue, slot.account))
            .collect();
        awaited.dedup();
        awaited.extend(self.failures.probed.drain());
        let mut peers: FxHashSet<Peer> = self.unacked_peers().chain(self.awaited_by_agreements()).collect();
        for (queue, account) in awaited {
            peers.extend(account.peer().or_else(|| self.first_living(queue)));
            // Any member that is dead fails a collective, and the peer that we wait for may have given up on it.
            if (self.failures.are_survived && self.queues.is_internal(queue))
                || (account == Account::NONE && self.reports_to_wildcards(queue))
            {
                peers.extend(self.queues.peers(queue));
            }
        }
        for peer in peers {
            match self.connect_if_new(peer) {
                Ok(()) | Err(Error::PeerDied(_)) => {}
                Err(error) => return self.fail(error),
            }
            if self.peers.has(peer) && matches!(self.failures.detectors.get(&peer), Some(Detector::Fabric)) {
                self.backend.watch(peer);
            }
        }
    }

    /// Ends the engine if the fabric keeps an operation with a dead peer. A buffer that it may yet touch
    /// cannot be handed back, and its owner cannot wait for ever.
    fn end_if_overdue(&mut self) {
        let earlier = std::mem::take(&mut self.failures.overdue);
        for request in self.slots.requests.select(|slot| slot.state == State::Pending) {
            let slot = *self.slots.requests.slot(request.token());
            let hopeless = slot.has_extra.then(|| self.extra(request.token()).hopeless).flatten();
            let named = slot.account.peer().filter(|&peer| self.is_dead(peer));
            let Some(death) =
                named.map(|peer| self.peer_failure_error(slot.queue, peer)).or(hopeless.map(Error::RankDied))
            else {
                continue;
            };
            let place = earlier.binary_search_by_key(&request.index(), |(earlier, _)| earlier.index());
            let seen = place.ok().map(|place| earlier[place]).filter(|&(earlier, _)| earlier == request);
            let since = seen.map_or(self.policy.clock.coarse(), |(_, since)| since);
            if self.policy.clock.coarse() - since > GRACE {
                return self.fail(Error::Fabric(format!(
                    "{death}, and the fabric cannot abandon a transfer with it"
                )));
            }
            self.failures.overdue.push((request, since));
        }
    }
}
