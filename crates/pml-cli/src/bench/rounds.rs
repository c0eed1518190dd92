//! Taking turns. A noisy machine changes from second to second, so turns are short and many.

#![forbid(unsafe_code)]

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::loops::{self, TRIPS_FOR_A_TAIL, Wire};
use super::rows::{Measure, Row, Style, Timing};
use crate::report::{Figure, Series};

pub(super) const ROUNDS: usize = 15;

/// What one column measures. Both ranks make the same calls in the same order.
pub(super) trait Contestant {
    fn takes(&self, row: Row) -> bool;
    fn run(&mut self, row: Row, repeats: usize, salt: u8) -> Result<Timing>;
    /// See [`Wire::agree`].
    fn agree(&mut self, word: u64) -> Result<u64>;
}

/// A fabric without the layer.
pub(super) struct Bare<W> {
    pub(super) wire: W,
    pub(super) leads: bool,
    /// The longest message that it takes, and whether it streams.
    pub(super) longest: usize,
    pub(super) streams: bool,
}

impl<W: Wire> Contestant for Bare<W> {
    fn takes(&self, row: Row) -> bool {
        let is_stream = matches!(row.measure, Measure::Bandwidth | Measure::TwoWayBandwidth | Measure::Rate);
        row.size <= self.longest
            && (row.measure == Measure::Latency(Style::Standard) || is_stream && self.streams)
    }

    fn run(&mut self, row: Row, repeats: usize, salt: u8) -> Result<Timing> {
        let methods = self.wire.methods(row.size);
        let timings = methods.into_iter().map(|method| {
            self.wire.choose(method);
            loops::run(&mut self.wire, self.leads, row, repeats, salt)
        });
        let timings = timings.collect::<Result<Vec<_>>>()?;
        let best = timings
            .iter()
            .min_by(|one, other| one.value.total_cmp(&other.value))
            .context("it has no method")?;
        // Many methods share the time of three turns.
        Ok(Timing {
            elapsed: best.elapsed.max(timings.iter().map(|timing| timing.elapsed / 3).sum()),
            ..*best
        })
    }

    fn agree(&mut self, word: u64) -> Result<u64> {
        self.wire.agree(self.leads, word)
    }
}

/// A contestant, and its place in the report.
pub(super) type Entry<'a> = (usize, &'a mut dyn Contestant);

/// One entry's part in one row.
struct Runner {
    entry: usize,
    repeats: usize,
    timings: Vec<Timing>,
}

pub(super) struct Referee {
    /// How long a turn should last, and the longest that a single repeat may.
    pub(super) turn: Duration,
    pub(super) patience: Duration,
    pub(super) bar: ProgressBar,
}

impl Referee {
    /// Each round goes through every row, so that rows too see the same machine. `part` ends each turn.
    pub(super) fn alternate(
        &self,
        rows: &[Row],
        entries: &mut [Entry],
        series: &mut [Series],
        part: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut heats = Vec::new();
        let mut too_slow = vec![None; entries.len()];
        for &row in rows {
            self.announce(row);
            let mut runners = Vec::new();
            for (entry, (place, contestant)) in
                entries.iter_mut().enumerate().filter(|(_, entry)| entry.1.takes(row))
            {
                let Series { name, skipped, .. } = &mut series[*place];
                let repeats = match too_slow[entry] == Some(row.measure) {
                    true => 0,
                    false => self.calibrate(*contestant, row).with_context(|| format!("{row} on {name}"))?,
                };
                part()?;
                if repeats == 0 {
                    too_slow[entry] = Some(row.measure);
                    skipped.push(row.to_string());
                } else {
                    // However slow the fabric is, its shortest messages get their percentile.
                    let has_tail = row.measure == Measure::Latency(Style::Standard) && row.size <= 8;
                    let repeats = repeats.max(if has_tail { TRIPS_FOR_A_TAIL } else { 1 });
                    runners.push(Runner { entry, repeats, timings: Vec::new() });
                }
            }
            heats.push((row, runners));
        }
        for round in 0..ROUNDS {
            for (row, runners) in &mut heats {
                self.announce(*row);
                let count = runners.len();
                for turn in 0..count {
                    // Who follows whom changes too.
                    let runner =
                        &mut runners[(round + if round % 2 == 0 { turn } else { count - turn }) % count];
                    let (place, contestant) = &mut entries[runner.entry];
                    let timing = contestant.run(*row, runner.repeats, round as u8);
                    runner.timings.push(timing.with_context(|| format!("{row} on {}", series[*place].name))?);
                    part()?;
                }
            }
        }
        for (row, runners) in heats {
            for Runner { entry, timings, .. } in runners {
                let column = &mut series[entries[entry].0].figures;
                column.extend(figures(row, &timings));
                if row.measure == Measure::StridedBandwidth {
                    column.extend(share_of_contiguous(row, column));
                }
            }
        }
        Ok(())
    }

    fn announce(&self, row: Row) {
        self.bar.set_message(row.to_string());
        self.bar.inc(1);
    }

    /// How many repeats fill a turn, or none if even one is too slow.
    fn calibrate(&self, contestant: &mut dyn Contestant, row: Row) -> Result<usize> {
        let (mut repeats, mut misses) = (1, 0);
        loop {
            let elapsed = contestant.run(row, repeats, 0)?.elapsed;
            let elapsed = Duration::from_nanos(contestant.agree(elapsed.as_nanos() as u64)?);
            if elapsed < self.turn / 4 {
                repeats *= 4;
            } else if misses < 1 || (elapsed / repeats as u32 > self.patience && misses < 2) {
                // It may have met fresh pages, or lost its core.
                misses += 1;
            } else if elapsed / repeats as u32 > self.patience {
                return Ok(0);
            } else {
                return Ok((repeats as f64 * self.turn.div_duration_f64(elapsed)).ceil() as usize);
            }
        }
    }
}

fn figures(row: Row, timings: &[Timing]) -> Vec<Figure> {
    let figure = |measure: String, values: Vec<f64>| Figure {
        measure,
        scale: row.scale(),
        unit: row.figure(1.0).1.into(),
        samples: values.into_iter().map(|value| row.figure(value).0).collect(),
    };
    let mut figures = vec![figure(row.name(), timings.iter().map(|timing| timing.value).collect())];
    if row.measure == Measure::Latency(Style::Standard) {
        let tails: Option<Vec<f64>> = timings.iter().map(|timing| timing.tail).collect();
        figures.extend(tails.map(|tails| figure("latency p99".into(), tails)));
    }
    figures
}

/// The strided figure that has just been added, against the contiguous one of the same rounds.
fn share_of_contiguous(row: Row, column: &[Figure]) -> Option<Figure> {
    let name = Row { measure: Measure::Bandwidth, ..row }.name();
    let whole = column.iter().find(|figure| figure.measure == name && figure.scale == row.scale())?;
    let samples = column.last()?.samples.iter().zip(&whole.samples).map(|(part, whole)| 100.0 * part / whole);
    Some(Figure {
        measure: "strided, of contiguous".into(),
        scale: row.scale(),
        unit: "%".into(),
        samples: samples.collect(),
    })
}
