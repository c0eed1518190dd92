//! `pml bench`: two ranks open every fabric at once, and measure them in alternating rounds.

mod measure;
mod one_sided;
mod table;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use pml::backend::Backend;
use pml::bootstrap::{Job, Solo, detect};
use pml::{Config, Error, Fabric, FabricKind, Rank};
use pml_bootstrap::launch::Plan;

use self::measure::{MEASURES, Runner};
use self::table::Column;
use crate::survey::{Survey, refuse_neighbours};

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
    /// Refuse to run unless a launcher has put the two ranks on different hosts
    #[arg(long)]
    between_hosts: bool,
}

/// What one column measures.
struct Entrant {
    /// The file's name, if it came from one.
    file: Option<String>,
    config: Config,
    spins_a_thread: bool,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut launched = pml_bootstrap::is_launched().then(|| Job::join(detect()?)).transpose()?;
    if arguments.between_hosts {
        refuse_neighbours(launched.as_mut())?;
    }
    let Some(mut job) = launched else {
        // One message about a bad file, and not one from each rank.
        entrants(arguments, &mut Job::join(Box::new(Solo::default()))?)?;
        return crate::run::supervise(Plan::of(2), crate::as_rank(&[])?);
    };
    ensure!(job.size() == 2, "the benchmark takes 2 ranks, and the launcher started {}", job.size());
    let (entrants, absent) = entrants(arguments, &mut job)?;
    let start = Instant::now();
    let steps = ROUNDS * MEASURES.len() * entrants.len();
    let slice = Duration::from_secs(arguments.seconds.into()) / steps as u32;
    let reporter = job.rank() == Rank(0);
    let bar = if reporter { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{bar:40} {msg}")?);

    // A library's spinning thread would slow whatever is open beside it.
    let (apart, together): (Vec<Entrant>, Vec<Entrant>) =
        entrants.into_iter().partition(|entrant| entrant.spins_a_thread);
    let mut columns = measure_together(together, &mut job, slice, &bar)?;
    for entrant in apart {
        columns.extend(measure_together(vec![entrant], &mut job, slice, &bar)?);
    }
    bar.finish_and_clear();
    job.finish()?;

    if reporter {
        let (mut out, seconds) = (stdout(), start.elapsed().as_secs_f64());
        writeln!(out, "{}", table::render(&columns))?;
        writeln!(
            out,
            "Two ranks, on {}: medians of {ROUNDS} alternating rounds in {seconds:.0} s, with the data checked after each.",
            columns[0].survey.hosts.join(" and ")
        )?;
        absent.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure_together(
    entrants: Vec<Entrant>,
    job: &mut Job,
    slice: Duration,
    bar: &ProgressBar,
) -> Result<Vec<Column>> {
    let (mut runners, mut columns) = (Vec::new(), Vec::new());
    for Entrant { file, config, .. } in entrants {
        let pml = pml::open(&config).with_context(|| file.clone().unwrap_or_default())?;
        columns.push(Column::new(file, pml.description(), Survey::of(&pml, job)?));
        runners.push(Runner::new(pml));
    }
    let count = runners.len();
    for round in 0..ROUNDS {
        for (row, measure) in MEASURES.iter().enumerate() {
            bar.set_message(measure.to_string());
            // Who goes first changes too.
            for column in (0..count).map(|turn| (turn + round) % count) {
                let figure = runners[column]
                    .measure(row, slice)
                    .with_context(|| format!("{measure} on {}", columns[column].name()))?;
                columns[column].record(row, figure);
                bar.inc(1);
            }
        }
    }
    runners.into_iter().try_for_each(|runner| runner.pml.finalize().map(drop))?;
    Ok(columns)
}

/// What to measure, and a line about each fabric that is absent.
fn entrants(arguments: &Arguments, job: &mut Job) -> Result<(Vec<Entrant>, Vec<String>)> {
    let (mut entrants, mut absent) = (Vec::new(), Vec::new());
    for path in &arguments.config {
        let (file, config) =
            (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Config::from_file(path)?);
        let spins_a_thread =
            Fabric::agree(&config, job).with_context(|| file.clone())?.description().spins_a_thread;
        entrants.push(Entrant { file: Some(file), config, spins_a_thread });
    }
    if entrants.is_empty() {
        let config = Config::from_env()?;
        for kind in FabricKind::allowed_by(&config) {
            let config = config.clone().with_fabric(kind);
            match Fabric::agree(&config, job).map(|fabric| fabric.description().spins_a_thread) {
                Ok(spins_a_thread) => entrants.push(Entrant { file: None, config, spins_a_thread }),
                Err(Error::Unavailable(why)) => absent.push(why),
                Err(error) => return Err(error.into()),
            }
        }
    }
    ensure!(!entrants.is_empty(), "{}", absent.join("; "));
    Ok((entrants, absent))
}
