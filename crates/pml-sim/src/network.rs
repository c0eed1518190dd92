//! What is on its way to each rank, by when it gets there.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::conditions::Conditions;
use crate::nic::{Packet, Report};

pub(crate) enum Input {
    /// From this rank.
    Packet(usize, Packet),
    /// A rank's own news for its engine, which has been held back.
    Report(Report),
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// When its last ordered packet arrives.
    last_arrival: Duration,
    /// Whether the sender hears of the receiver's death.
    is_connected: bool,
}

pub(crate) struct Network {
    pub(crate) now: Duration,
    pub(crate) random: Rng,
    pub(crate) conditions: Conditions,
    /// By rank. The second part of a key keeps the order of inputs that come at the same time.
    inputs: Vec<BTreeMap<(Duration, u64), Input>>,
    posted: u64,
    /// By sender, and then by receiver.
    links: Vec<Vec<Link>>,
    is_closed: Vec<bool>,
}

impl Network {
    pub(crate) fn new(ranks: usize, conditions: Conditions, random: Rng) -> Self {
        let link = Link { is_connected: conditions.reports_every_death, ..Link::default() };
        Self {
            now: Duration::ZERO,
            random,
            conditions,
            inputs: (0..ranks).map(|_| BTreeMap::new()).collect(),
            posted: 0,
            links: vec![vec![link; ranks]; ranks],
            is_closed: vec![false; ranks],
        }
    }

    /// Up to `longest`, and mostly much less.
    pub(crate) fn delay(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.random.u64(..=longest.as_nanos() as u64) >> self.random.u32(..4))
    }

    fn post(&mut self, to: usize, at: Duration, input: Input) {
        self.posted += 1;
        self.inputs[to].insert((at, self.posted), input);
    }

    /// Active messages overtake anything. All other packets keep their order.
    pub(crate) fn transmit(&mut self, from: usize, to: usize, packet: Packet) {
        let mut at = self.now + self.delay(self.conditions.latency);
        if !matches!(packet, Packet::Active(_)) {
            at = at.max(self.links[from][to].last_arrival);
            self.links[from][to].last_arrival = at;
        }
        self.connect(from, to);
        self.post(to, at, Input::Packet(from, packet));
    }

    pub(crate) fn report(&mut self, rank: usize, report: Report) {
        let at = self.now + self.delay(self.conditions.completion_delay);
        self.post(rank, at, Input::Report(report));
    }

    pub(crate) fn connect(&mut self, from: usize, to: usize) {
        if !std::mem::replace(&mut self.links[from][to].is_connected, true) && self.is_closed[to] {
            self.report(from, Report::Died(to));
        }
    }

    /// For a rank that could not name `peer` when it was first told of its death.
    pub(crate) fn repeat_death(&mut self, rank: usize, peer: usize) {
        if self.links[rank][peer].is_connected && self.is_closed[peer] {
            self.report(rank, Report::Died(peer));
        }
    }

    pub(crate) fn next_input(&self, rank: usize) -> Option<Duration> {
        self.inputs[rank].first_key_value().map(|(&(at, _), _)| at)
    }

    pub(crate) fn has_input(&self, rank: usize) -> bool {
        self.next_input(rank).is_some_and(|at| at <= self.now)
    }

    pub(crate) fn take_input(&mut self, rank: usize) -> Option<Input> {
        self.has_input(rank).then(|| self.inputs[rank].pop_first())?.map(|(_, input)| input)
    }

    /// Of what a killed rank has on its way to each peer, only a first part arrives.
    pub(crate) fn lose_some_from(&mut self, killed: usize) {
        for rank in 0..self.inputs.len() {
            let cut = self.now + self.delay(self.conditions.latency);
            self.inputs[rank].retain(|&(at, _), input| {
                at <= cut || !matches!(*input, Input::Packet(from, _) if from == killed)
            });
        }
    }

    /// To its peers, a rank that has closed its fabric has died.
    pub(crate) fn close(&mut self, closed: usize) {
        if !std::mem::replace(&mut self.is_closed[closed], true) {
            for rank in 0..self.links.len() {
                if self.links[rank][closed].is_connected {
                    self.report(rank, Report::Died(closed));
                }
            }
        }
    }
}
