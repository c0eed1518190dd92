//! `pml check`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pml::backend::Backend;
use pml::bootstrap::{Job, detect};
use pml::{Config, Fabric};
use pml_conformance::{Case, Effort, Verdict, judge};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Run only the tests whose name contains this
    filter: Option<String>,
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many ranks each test runs on
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = crate::ranks())]
    ranks: u32,
    /// Add the huge messages, which need 9 GiB of memory, and the long loops
    #[arg(long)]
    long: bool,
    /// The first seed of the random programs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How long a test may take before it counts as hung [default: 60, or 900 with --long]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Play one rank of this test
    #[arg(long, hide = true)]
    play: Option<String>,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let config = crate::config(arguments.config.as_deref())?;
    if let Some(name) = &arguments.play {
        return play(name, &config, arguments).map(|()| ExitCode::SUCCESS);
    }

    let mut cases = Case::<Fabric>::all();
    cases.retain(|case| case.name().contains(arguments.filter.as_deref().unwrap_or_default()));
    ensure!(
        !cases.is_empty(),
        "no test's name contains {:?}",
        arguments.filter.as_deref().unwrap_or_default()
    );
    let fabric = crate::open_alone(&config)?.description();
    let mut out = stdout();
    writeln!(out, "checking {} {} on {} ranks", fabric.name, fabric.version, arguments.ranks)?;

    let timeout = Duration::from_secs(arguments.timeout.unwrap_or(if arguments.long { 900 } else { 60 }));
    // Some tests leave messages unreceived on purpose.
    let log = std::env::var_os("PML_LOG").unwrap_or_else(|| "warn,pml_core::engine::finalize=off".into());
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for case in cases {
        let (name, start) = (case.name(), Instant::now());
        let verdict = if case.is_long() && !arguments.long {
            Verdict::Skipped("it needs --long".into())
        } else {
            let rank = crate::as_rank(&["--play", name])?;
            judge(arguments.ranks as usize, timeout, || {
                let mut command = rank();
                command.env("PML_LOG", &log);
                command
            })?
        };
        let (word, count, details) = match verdict {
            Verdict::Passed(output) => ("ok", &mut passed, output),
            Verdict::Skipped(reason) => ("skipped", &mut skipped, reason),
            Verdict::Failed(output) => ("FAILED", &mut failed, output),
        };
        *count += 1;
        writeln!(out, "{word:<7} {:>6.2}s  {name}", start.elapsed().as_secs_f64())?;
        details.lines().try_for_each(|line| writeln!(out, "{:17}| {line}", ""))?;
    }
    writeln!(out, "{passed} passed, {failed} failed, {skipped} skipped")?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn play(name: &str, config: &Config, arguments: &Arguments) -> Result<()> {
    let case = Case::all().into_iter().find(|case| case.name() == name).context("no such test")?;
    let mut effort = Effort::default();
    (effort.long, effort.seed) = (arguments.long, arguments.seed);
    let mut job = Job::join(detect()?)?;
    let rank = job.rank();
    let fabric = Fabric::agree(config, &mut job)?;
    case.run(fabric, job, config.core(), effort).with_context(|| format!("rank {rank}"))
}
