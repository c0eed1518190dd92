//! `pml bench`: two ranks open every fabric at once, and measure them in alternating rounds.

mod measure;
mod table;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use pml::bootstrap::{Job, Placement, detect};
use pml::{Config, Error, Fabric, FabricKind, Pml, Rank};

use self::measure::{MEASURES, Runner};
use self::table::Column;

/// A noisy machine changes from second to second, so rounds are short and many.
const ROUNDS: usize = 15;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A configuration to measure; give several to compare them [default: every fabric present]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// About how long to measure, in all
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Play one of the two ranks
    #[arg(long, hide = true)]
    play: bool,
}

/// What one column measures.
struct Entrant {
    /// The file's name, if it came from one.
    file: Option<String>,
    config: Config,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (entrants, absent) = entrants(arguments)?;
    if !arguments.play {
        return crate::run::supervise(2, true, crate::as_rank(&["--play"])?);
    }
    let mut runners = Vec::new();
    for Entrant { file, config } in &entrants {
        let mut job = Job::join(detect()?)?;
        let fabric = Fabric::agree(config, &mut job).with_context(|| file.clone().unwrap_or_default())?;
        runners.push(Runner::new(Pml::start(fabric, job, config.core())?));
    }
    let reporter = runners[0].pml.world().rank() == Rank(0);
    let mut columns: Vec<Column> = entrants
        .into_iter()
        .zip(&runners)
        .map(|(entrant, runner)| Column::new(entrant.file, runner.pml.description()))
        .collect();

    let steps = ROUNDS * MEASURES.len() * runners.len();
    let slice = Duration::from_secs(arguments.seconds.into()) / steps as u32;
    let bar = if reporter { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{bar:40} {msg}")?);
    let start = Instant::now();
    for round in 0..ROUNDS {
        for (row, measure) in MEASURES.iter().enumerate() {
            // Who goes first changes too.
            for column in
                (0..runners.len()).map(|turn| (turn + round) % columns.len()).collect::<Vec<usize>>()
            {
                bar.set_message(measure.to_string());
                let figure = runners[column]
                    .measure(row, slice)
                    .with_context(|| format!("{measure} on {}", columns[column].name()))?;
                columns[column].record(row, figure);
                bar.inc(1);
            }
        }
    }
    bar.finish_and_clear();

    runners.into_iter().try_for_each(|runner| runner.pml.finalize().map(drop))?;
    if reporter {
        let mut out = stdout();
        writeln!(out, "{}", table::render(&columns))?;
        writeln!(
            out,
            "Two ranks on this host: medians of {ROUNDS} alternating rounds in {:.0} s, with the data checked after each.",
            start.elapsed().as_secs_f64()
        )?;
        absent.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What to measure, and a line about each fabric that is absent.
fn entrants(arguments: &Arguments) -> Result<(Vec<Entrant>, Vec<String>)> {
    let (mut entrants, mut absent) = (Vec::new(), Vec::new());
    for path in &arguments.config {
        let (file, config) =
            (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Config::from_file(path)?);
        if !arguments.play {
            crate::open_alone(&config).with_context(|| file.clone())?;
        }
        entrants.push(Entrant { file: Some(file), config });
    }
    if entrants.is_empty() {
        let config = Config::from_env()?;
        for kind in FabricKind::allowed_by(&config) {
            match Fabric::open(kind, &config, Placement::first_of(2)) {
                Ok(_) => entrants.push(Entrant { file: None, config: config.clone().with_fabric(kind) }),
                Err(Error::Unavailable(why)) => absent.push(format!("{kind} is absent: {why}")),
                Err(error) => return Err(error.into()),
            }
        }
    }
    ensure!(!entrants.is_empty(), "{}", absent.join("; "));
    Ok((entrants, absent))
}
