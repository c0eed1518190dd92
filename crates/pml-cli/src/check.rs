//! `pml check`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pml::backend::Backend;
use pml::bootstrap::{Job, detect};
use pml::{Config, Fabric};
use pml_conformance::{Case, Effort, judge_all};

const CASE: &str = "PML_CHECK_CASE";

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
    /// Play one rank of the test that the environment names
    #[arg(long, hide = true)]
    play: bool,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let config = crate::config(arguments.config.as_deref())?;
    if arguments.play {
        return play(&std::env::var(CASE)?, &config, arguments).map(|()| ExitCode::SUCCESS);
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
    // Some tests leave messages unreceived, or stall, on purpose.
    let log = std::env::var_os("PML_LOG").unwrap_or_else(|| "warn,pml::unreceived=off,pml::stall=off".into());
    let rank = crate::as_rank(&["--play"])?;
    let passed = judge_all(&cases, arguments.ranks as usize, arguments.long, timeout, &mut out, |name| {
        let mut command = rank();
        command.env(CASE, name).env("PML_LOG", &log);
        command
    })?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
