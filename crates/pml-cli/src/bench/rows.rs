//! What is measured.

#![forbid(unsafe_code)]

use std::fmt;
use std::time::Duration;

use crate::report::Scale;

/// How a ping-pong sends and receives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Standard,
    Synchronous,
    Buffered,
    Ready,
    Persistent,
    MatchedProbe,
    /// In 64 partitions, which are marked one after the other.
    Partitioned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    Latency(Style),
    Bandwidth,
    TwoWayBandwidth,
    StridedBandwidth,
    Rate,
    /// Six messages each way, at once.
    Halo,
    Allreduce,
    /// What remains of a partitioned send when all but its last partition have arrived.
    LastPartition,
    /// Its size is the queue's depth.
    Match {
        unexpected: bool,
        any_source: bool,
    },
    Overlap {
        of_sender: bool,
    },
    /// The message rate of a shared instance.
    Threads(u32),
    ActiveLatency,
    Put,
    Get,
    FetchAdd,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) measure: Measure,
    pub(super) size: usize,
}

/// What rank 0 saw of one turn.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) elapsed: Duration,
    /// The seconds that a message took or, for an overlap, the share that was hidden.
    pub(super) value: f64,
    /// The same at the 99th percentile, if enough were timed.
    pub(super) tail: Option<f64>,
}

impl Timing {
    pub(super) fn of(messages: usize, elapsed: Duration) -> Self {
        Self { elapsed, value: elapsed.as_secs_f64() / messages as f64, tail: None }
    }
}

/// Each measure's sizes rise.
pub(super) fn rows(full: bool) -> Vec<Row> {
    use Measure::*;
    const K: usize = 1 << 10;
    const M: usize = 1 << 20;
    let powers =
        |first: u32, step: usize| (first..=24).step_by(step).map(|power| 1 << power).collect::<Vec<usize>>();
    let mut rows = Vec::new();
    let mut add = |measure: Measure, brief: &[usize], whole: &[usize]| {
        rows.extend(if full { whole } else { brief }.iter().map(|&size| Row { measure, size }));
    };
    add(Latency(Style::Standard), &[0, 8, 256, 4 * K, 64 * K, M], &[vec![0], powers(0, 1)].concat());
    add(Bandwidth, &[256, 4 * K, 64 * K, M], &powers(0, 1));
    add(TwoWayBandwidth, &[4 * K, M], &powers(0, 1));
    add(StridedBandwidth, &[M], &powers(8, 2));
    add(Rate, &[8], &[0, 8, 64]);
    add(Halo, &[2 * K, 32 * K], &[8, 2 * K, 32 * K, M]);
    add(Allreduce, &[8, M], &[8, 4 * K, 64 * K, M]);
    for style in [Style::Synchronous, Style::Buffered, Style::Ready, Style::Persistent, Style::MatchedProbe] {
        add(Latency(style), &[8], &[8, 4 * K, M]);
    }
    add(Latency(Style::Partitioned), &[], &[4 * K, M]);
    add(LastPartition, &[], &[M]);
    for (unexpected, any_source) in [(false, false), (false, true), (true, false), (true, true)] {
        add(Match { unexpected, any_source }, &[1000], &[1, 10, 100, 1000, 10_000, 30_000]);
    }
    for of_sender in [true, false] {
        add(Overlap { of_sender }, &[M], &[4 * K, 64 * K, M]);
    }
    add(ActiveLatency, &[8], &[8, 4 * K]);
    add(Put, &[M], &[4 * K, 64 * K, M]);
    add(Get, &[M], &[4 * K, 64 * K, M]);
    add(FetchAdd, &[8], &[8]);
    add(Threads(1), &[8], &[8]);
    add(Threads(2), &[8], &[8]);
    rows
}

impl Row {
    pub(super) fn name(self) -> String {
        let name = match self.measure {
            Measure::Latency(Style::Standard) => "latency",
            Measure::Latency(Style::Synchronous) => "latency, synchronous",
            Measure::Latency(Style::Buffered) => "latency, buffered",
            Measure::Latency(Style::Ready) => "latency, ready",
            Measure::Latency(Style::Persistent) => "latency, persistent",
            Measure::Latency(Style::MatchedProbe) => "latency, mprobe",
            Measure::Latency(Style::Partitioned) => "latency, partitioned",
            Measure::LastPartition => "latency, last partition",
            Measure::Halo => "halo",
            Measure::Allreduce => "allreduce",
            Measure::ActiveLatency => "latency, active message",
            Measure::FetchAdd => "latency, fetch and add",
            Measure::Bandwidth => "bandwidth",
            Measure::TwoWayBandwidth => "two-way bandwidth",
            Measure::StridedBandwidth => "strided bandwidth",
            Measure::Put => "put bandwidth",
            Measure::Get => "get bandwidth",
            Measure::Rate => "message rate",
            Measure::Threads(1) => "message rate, shared, one thread",
            Measure::Threads(_) => "message rate, shared, two threads",
            Measure::Overlap { of_sender: true } => "overlap, sender",
            Measure::Overlap { of_sender: false } => "overlap, receiver",
            Measure::Match { unexpected, any_source } => {
                let queue = if unexpected { "unexpected" } else { "posted" };
                return format!("match, {queue}, {}", if any_source { "any source" } else { "exact" });
            }
        };
        name.into()
    }

    pub(super) fn scale(self) -> Scale {
        match self.measure {
            Measure::Match { .. } => Scale::Depth(self.size as u64),
            _ => Scale::Bytes(self.size as u64),
        }
    }

    /// A timing's value in this row's unit, and that unit.
    pub(super) fn figure(self, value: f64) -> (f64, &'static str) {
        use Measure::*;
        match self.measure {
            Latency(_) | ActiveLatency | FetchAdd | Halo | Allreduce | LastPartition => (value * 1e6, "µs"),
            Match { .. } => (value * 1e9, "ns"),
            Bandwidth | TwoWayBandwidth | StridedBandwidth | Put | Get => {
                (self.size as f64 / value / 1e9, "GB/s")
            }
            Rate | Threads(_) => (1e-6 / value, "M msg/s"),
            Overlap { .. } => (value * 100.0, "%"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.name(), self.scale())
    }
}
