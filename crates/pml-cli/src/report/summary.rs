//! Medians and ratios, in rows and columns. Every output is drawn from this.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};

use super::limits::MOST_CELLS;
use super::results::{Figure, Results, Run, Scale, Series};

pub(super) const METHOD: &str = "A figure is the median of its rounds. A paired ratio is the median of the rounds' ratios, with its quartiles.";

/// A median and its quartiles.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub(super) low: f64,
    pub(super) median: f64,
    pub(super) high: f64,
}

impl Spread {
    pub(super) fn of(samples: impl Iterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<f64> = samples.filter(|sample| sample.is_finite()).collect();
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)? as f64;
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
            let (below, above) =
                (samples[(last * share).floor() as usize], samples[(last * share).ceil() as usize]);
            below + (above - below) * (last * share).fract()
        });
        Some(Self { low, median, high })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ratio {
    /// Of each round's figure to the same round's.
    Paired(Spread),
    /// Of two medians that were measured at different times.
    Unpaired(f64),
}

impl Ratio {
    /// `None` if either has no samples, or the second's are zero.
    pub(super) fn of(ours: &[f64], theirs: &[f64], are_paired: bool) -> Option<Self> {
        if are_paired {
            return Spread::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs)).map(Self::Paired);
        }
        let median = |samples: &[f64]| Some(Spread::of(samples.iter().copied())?.median);
        Some(median(ours)? / median(theirs)?).filter(|ratio| ratio.is_finite()).map(Self::Unpaired)
    }

    /// An unpaired one has no width.
    pub(super) fn spread(self) -> Spread {
        match self {
            Self::Paired(spread) => spread,
            Self::Unpaired(ratio) => Spread { low: ratio, median: ratio, high: ratio },
        }
    }

    /// The ratio, and how far to trust it.
    pub(super) fn words(self) -> (String, String) {
        let short =
            |ratio: f64| if (0.1..1.0).contains(&ratio) { format!("{ratio:.2}") } else { digits(ratio) };
        match self {
            Self::Paired(Spread { low, median, high }) => {
                (short(median) + "×", format!("{}–{}", short(low), short(high)))
            }
            Self::Unpaired(ratio) => (short(ratio) + "×", "unpaired".into()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) value: Spread,
    pub(super) ratio: Option<Ratio>,
}

pub(super) struct Column<'a> {
    /// Its job's number, from 1.
    pub(super) job: usize,
    pub(super) run: &'a Run,
    pub(super) series: &'a Series,
    /// The column that its ratios are to, and whether their rounds alternated.
    pub(super) against: Option<(usize, bool)>,
}

impl Column<'_> {
    /// Whether their rounds alternated.
    pub(super) fn is_paired_with(&self, other: &Self) -> bool {
        self.job == other.job && self.series.unpaired.is_none() && other.series.unpaired.is_none()
    }
}

#[derive(Clone)]
pub(super) struct Row<'a> {
    pub(super) measure: &'a str,
    pub(super) scale: Scale,
    pub(super) unit: &'a str,
    /// Which rounds it has, if not all: see [`regimes`](super::regimes).
    pub(super) regime: Option<&'static str>,
    /// By column, and then by round.
    pub(super) samples: Vec<Vec<f64>>,
    /// By column.
    pub(super) cells: Vec<Option<Cell>>,
}

impl Row<'_> {
    /// The same row with other samples.
    pub(super) fn with(&self, samples: Vec<Vec<f64>>, columns: &[Column]) -> Self {
        let cell = |(ours, column): (&Vec<f64>, &Column)| {
            // A share may well be zero.
            let against = column.against.filter(|_| self.unit != "%");
            let ratio = against.and_then(|(other, are_paired)| Ratio::of(ours, &samples[other], are_paired));
            Some(Cell { value: Spread::of(ours.iter().copied())?, ratio })
        };
        Self { cells: samples.iter().zip(columns).map(cell).collect(), samples, ..*self }
    }

    pub(super) fn name(&self) -> String {
        format!("{}, {}", self.measure, self.scale)
    }

    /// Its name, and which rounds it has.
    pub(super) fn label(&self) -> String {
        self.name() + &self.regime.map(|rounds| format!(" ({rounds})")).unwrap_or_default()
    }
}

pub(super) struct Summary<'a> {
    pub(super) runs: &'a [Run],
    pub(super) columns: Vec<Column<'a>>,
    /// Each measure's are together, by rising size.
    pub(super) rows: Vec<Row<'a>>,
}

impl<'a> Summary<'a> {
    pub(super) fn of(Results { runs, .. }: &'a Results) -> Result<Self> {
        let mut columns = Vec::new();
        for (job, run) in (1..).zip(runs) {
            let first = columns.len();
            for series in &run.series {
                let paired = series.against.map(|place| (first + place, true));
                columns.push(Column {
                    job,
                    run,
                    series,
                    against: paired.or((!columns.is_empty()).then_some((0, false))),
                });
            }
        }
        // By the place of the measure's first figure, and then by size.
        let (mut measures, mut figures) = (HashMap::new(), BTreeMap::<_, HashMap<usize, &[f64]>>::new());
        for (place, column) in columns.iter().enumerate() {
            for Figure { measure, scale, unit, samples } in &column.series.figures {
                let (name, next) = ((measure.as_str(), unit.as_str()), measures.len());
                let key = (*measures.entry(name).or_insert(next), *scale, name);
                figures.entry(key).or_default().entry(place).or_insert(samples);
            }
        }
        let (rows, series) = (figures.len(), columns.len());
        ensure!(
            rows * series <= MOST_CELLS,
            "{rows} rows of {series} series are too many: a report may have at most {MOST_CELLS} cells"
        );

        let row = |((_, scale, (measure, unit)), by_column): (_, HashMap<usize, &[f64]>)| {
            let samples =
                (0..series).map(|place| by_column.get(&place).copied().unwrap_or_default().to_vec());
            Row { measure, scale, unit, regime: None, samples: Vec::new(), cells: Vec::new() }
                .with(samples.collect(), &columns)
        };
        Ok(Self { runs, rows: figures.into_iter().map(row).collect(), columns })
    }

    pub(super) fn title(&self, place: usize) -> String {
        let Column { job, series, .. } = self.columns[place];
        let job = if self.runs.len() > 1 { format!(" (job {job})") } else { String::new() };
        format!("[{}] {}{job}", place + 1, series.name)
    }

    /// A column's title, what ran, and what its ratios mean.
    pub(super) fn heading(&self, place: usize) -> Vec<String> {
        let Column { series, against, .. } = self.columns[place];
        let against = against.map(|(other, paired)| {
            format!("ratio to [{}]{}", other + 1, if paired { "" } else { ", unpaired" })
        });
        let apart = series.unpaired.as_ref().map(|why| format!("unpaired: {why}"));
        let lines = [self.title(place), series.library.clone(), series.transport.replace(", ", "\n")];
        lines.into_iter().chain(against).chain(apart).filter(|line| !line.is_empty()).collect()
    }

    /// What a reader must know before comparing columns.
    pub(super) fn warnings(&self) -> Vec<String> {
        let hardware = |run: &'a Run| {
            run.machines.iter().map(|machine| (&machine.processor, machine.cores)).collect::<Vec<_>>()
        };
        let warnings = [
            (self.runs.len() > 1, "Separate jobs are unpaired: the machine may have changed between them."),
            (
                self.runs.iter().any(|run| hardware(run) != hardware(&self.runs[0])),
                "The jobs ran on different hardware.",
            ),
        ];
        warnings.into_iter().filter(|&(holds, _)| holds).map(|(_, text)| text.into()).collect()
    }

    /// Where and how each job ran.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (job, run @ Run { version, started, machines, notes: own, .. }) in (1..).zip(self.runs) {
            let mut kinds: Vec<String> = machines.iter().map(ToString::to_string).collect();
            kinds.dedup();
            let job = if self.runs.len() > 1 { format!("Job {job}: ") } else { String::new() };
            notes.push(format!(
                "{job}Two ranks, on {} ({}); pml {version}, {started}.",
                run.hosts().join(" and "),
                kinds.join("; ")
            ));
            notes.extend(own.iter().map(|note| format!("{}.", note.trim_end_matches('.'))));
        }
        notes
    }

    /// The rows that were left out.
    pub(super) fn omissions(&self) -> Vec<String> {
        let slow = self.columns.iter().enumerate().filter(|(_, column)| !column.series.skipped.is_empty());
        slow.map(|(place, column)| {
            format!("{} was too slow for: {}.", self.title(place), column.series.skipped.join("; "))
        })
        .collect()
    }
}

/// To three significant digits.
pub(super) fn digits(value: f64) -> String {
    format!(
        "{value:.*}",
        if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize } else { 0 }
    )
}
