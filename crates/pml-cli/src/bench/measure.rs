//! The measurements. Rank 0 sends and keeps the time; both ranks check what they received.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pml::{Comm, Pml, Rank, Request};

use super::one_sided;

const DATA: u32 = 0;
const SIGNAL: u32 = 1;

/// One row of the table.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    /// Half a blocking round trip, in microseconds.
    Latency(usize),
    /// A one-way stream, in GB/s.
    Bandwidth(usize),
    /// The same, in millions of messages a second.
    Rate(usize),
    /// As `Latency` and `Bandwidth`, with one-sided operations.
    ActiveLatency(usize),
    Put(usize),
    Get(usize),
}

pub(super) const MEASURES: [Measure; 9] = [
    Measure::Latency(8),
    Measure::Latency(4 << 10),
    Measure::Latency(64 << 10),
    Measure::Bandwidth(64 << 10),
    Measure::Bandwidth(1 << 20),
    Measure::Rate(8),
    Measure::ActiveLatency(8),
    Measure::Put(1 << 20),
    Measure::Get(1 << 20),
];

impl Measure {
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Latency(_) | Self::ActiveLatency(_) => "µs",
            Self::Bandwidth(_) | Self::Put(_) | Self::Get(_) => "GB/s",
            Self::Rate(_) => "M msg/s",
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bytes) = match *self {
            Self::Latency(bytes) => ("latency", bytes),
            Self::Bandwidth(bytes) => ("bandwidth", bytes),
            Self::Rate(bytes) => ("message rate", bytes),
            Self::ActiveLatency(bytes) => ("active-message latency", bytes),
            Self::Put(bytes) => ("put", bytes),
            Self::Get(bytes) => ("get", bytes),
        };
        match bytes {
            ..1024 => write!(f, "{name}, {bytes} B"),
            1024..1_048_576 => write!(f, "{name}, {} KiB", bytes >> 10),
            _ => write!(f, "{name}, {} MiB", bytes >> 20),
        }
    }
}

/// One fabric, and how many repeats of each measure fill a round on it.
pub(super) struct Runner {
    pub(super) pml: Pml,
    repeats: [usize; MEASURES.len()],
    /// Makes each run's data differ from the last's.
    runs: u8,
}

impl Runner {
    pub(super) fn new(pml: Pml) -> Self {
        Self { pml, repeats: [0; MEASURES.len()], runs: 0 }
    }

    /// One round of row `row`, lasting about `slice`.
    pub(super) fn measure(&mut self, row: usize, slice: Duration) -> Result<f64> {
        // The first round also warms up, and finds how many repeats fit.
        let mut trial = 1;
        while self.repeats[row] == 0 {
            let (_, elapsed) = self.run(MEASURES[row], trial)?;
            let mut share = [elapsed.as_secs_f64() / slice.as_secs_f64()];
            let world = self.pml.world();
            if world.rank() == Rank(0) {
                world.send(&share, 1, SIGNAL)
            } else {
                world.recv(&mut share, 0, SIGNAL).map(drop)
            }?;
            if share[0] > 0.2 && trial > 1 {
                self.repeats[row] = (trial as f64 / share[0]).ceil() as usize;
            }
            trial *= 2;
        }
        Ok(self.run(MEASURES[row], self.repeats[row])?.0)
    }

    fn run(&mut self, measure: Measure, repeats: usize) -> Result<(f64, Duration)> {
        self.runs = self.runs.wrapping_add(1);
        let world = self.pml.world();
        let data =
            |bytes: usize| (0..bytes).map(|index| (index % 251) as u8 ^ self.runs).collect::<Vec<u8>>();
        // As many messages as keep the pipe full, and as few as stay in the cache.
        let window = |bytes: usize| ((1 << 20) / bytes).clamp(2, 64);
        let (messages, elapsed) = match measure {
            Measure::Latency(bytes) => (2 * repeats, ping_pong(&world, &data(bytes), repeats)?),
            Measure::ActiveLatency(bytes) => {
                (2 * repeats, one_sided::ping_pong(&self.pml, &data(bytes), repeats)?)
            }
            Measure::Bandwidth(bytes) | Measure::Rate(bytes) => {
                (window(bytes) * repeats, stream(&world, &data(bytes), window(bytes), repeats)?)
            }
            Measure::Put(bytes) | Measure::Get(bytes) => {
                let puts = matches!(measure, Measure::Put(_));
                (
                    window(bytes) * repeats,
                    one_sided::stream(&self.pml, puts, &data(bytes), window(bytes), repeats)?,
                )
            }
        };
        let per_second = messages as f64 / elapsed.as_secs_f64();
        let figure = match measure {
            Measure::Latency(_) | Measure::ActiveLatency(_) => 1e6 / per_second,
            Measure::Bandwidth(bytes) | Measure::Put(bytes) | Measure::Get(bytes) => {
                per_second * bytes as f64 / 1e9
            }
            Measure::Rate(_) => per_second / 1e6,
        };
        Ok((figure, elapsed))
    }
}

fn ping_pong(world: &Comm, data: &[u8], repeats: usize) -> Result<Duration> {
    let mut buffer = vec![0; data.len()];
    world.barrier()?;
    let start = Instant::now();
    for _ in 0..repeats {
        if world.rank() == Rank(0) {
            world.send(data, 1, DATA)?;
            world.recv(&mut buffer, 1, DATA)?;
        } else {
            world.recv(&mut buffer, 0, DATA)?;
            world.send(data, 0, DATA)?;
        }
    }
    let elapsed = start.elapsed();
    ensure!(buffer == data, "the data arrived changed");
    Ok(elapsed)
}

/// Windows of non-blocking sends against windows of posted receives, each acknowledged.
fn stream(world: &Comm, data: &[u8], window: usize, repeats: usize) -> Result<Duration> {
    let sending = world.rank() == Rank(0);
    let mut buffers = vec![if sending { data.to_vec() } else { vec![0; data.len()] }; window];
    let mut requests: Vec<Request<Vec<u8>>> = Vec::with_capacity(window);
    world.barrier()?;
    let start = Instant::now();
    for _ in 0..repeats {
        for buffer in buffers.drain(..) {
            requests.push(if sending {
                world.isend(buffer, 1, DATA)?
            } else {
                world.irecv(buffer, 0, DATA)?
            });
        }
        for request in requests.drain(..) {
            buffers.push(request.wait()?.1);
        }
        if sending {
            world.recv(&mut [0_u8; 0], 1, SIGNAL).map(drop)
        } else {
            world.send(&[0_u8; 0], 0, SIGNAL)
        }?;
    }
    let elapsed = start.elapsed();
    ensure!(buffers.iter().all(|buffer| buffer == data), "the data arrived changed");
    Ok(elapsed)
}
