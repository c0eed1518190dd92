//! What a seed makes of the fabric and the host.

#![forbid(unsafe_code)]

use std::time::Duration;

use fastrand::Rng;
use pml_core::CoreConfig;
use pml_core::backend::WireUp;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    /// The longest that a packet travels, that a completion is held back, and that a rank loses its core.
    pub(crate) latency: Duration,
    pub(crate) completion_delay: Duration,
    pub(crate) preemption: Duration,
    /// A longer message goes by rendezvous.
    pub(crate) eager_limit: usize,
    /// How many messages may be on their way to one peer. The rest wait at their sender, for both sides' calls.
    pub(crate) window: usize,
    /// Whether messages are matched in every call, as by an adapter, and not only in `progress`.
    pub(crate) is_offloaded: bool,
    pub(crate) withdraws_sends: bool,
    pub(crate) has_doorbell: bool,
    pub(crate) has_glance: bool,
    /// Whether a death is reported to all, or only to those who have sent to it or watch it.
    pub(crate) reports_every_death: bool,
    pub(crate) is_crowded: bool,
    /// Whether the ranks of a host talk through shared memory.
    pub(crate) is_paired: bool,
    pub(crate) wire_up: WireUp,
    pub(crate) has_directory: bool,
    pub(crate) has_shared_keys: bool,
    pub(crate) fences_expire: bool,
    /// The ranks are dealt to this many hosts, so many at a time.
    hosts: usize,
    ranks_in_a_row: usize,
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Conditions {
    pub(crate) fn choose(random: &mut Rng) -> Self {
        let mut time = || Duration::from_micros(one_of(random, &[0, 2, 20, 500]));
        Self {
            latency: time(),
            completion_delay: time(),
            preemption: time(),
            eager_limit: one_of(random, &[8, 100, 4096]),
            window: one_of(random, &[1, 3, usize::MAX, usize::MAX]),
            is_offloaded: random.bool(),
            withdraws_sends: random.bool(),
            has_doorbell: random.u8(..4) > 0,
            has_glance: random.bool(),
            reports_every_death: random.bool(),
            is_crowded: random.u8(..3) > 0,
            is_paired: random.u8(..4) == 0,
            wire_up: one_of(
                random,
                &[WireUp::Together, WireUp::AtStart, WireUp::OnFirstUse, WireUp::OnFirstUse],
            ),
            has_directory: random.u8(..8) > 0,
            has_shared_keys: random.bool(),
            fences_expire: random.bool(),
            hosts: one_of(random, &[2, 3, usize::MAX, usize::MAX]),
            ranks_in_a_row: one_of(random, &[1, 1, 2, 3]),
        }
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        rank / self.ranks_in_a_row % self.hosts
    }
}

/// Settings under which the freelist grows, the window of active messages fills, and waits sleep early.
pub(crate) fn choose_config(random: &mut Rng) -> CoreConfig {
    let mut key = |name: &str, choices: &[i64]| (name.to_owned(), one_of(random, choices).into());
    let table = toml::Table::from_iter([
        key("requests_initial", &[1, 16]),
        key("requests_growth", &[1, 16]),
        key("active_window", &[1, 4, 256]),
        key("spin_micros", &[0, 5]),
        key("yield_micros", &[0, 20]),
    ]);
    table.try_into().expect("they are all allowed")
}
