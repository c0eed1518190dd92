//! `pml check`.

#![forbid(unsafe_code)]

use std::io::{Write, sink, stdout};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use pml::bootstrap::{Job, detect};
use pml::{Config, Fabric, Rank};
use pml_bootstrap::launch::Stage;
use pml_conformance::internal::{CASE, Case, judge_all};
use pml_conformance::{Options, Ruling, Verdict};
use serde_json::json;

use crate::output;
use crate::survey::{Survey, refuse_neighbours};

/// The name of the first job, and how the line starts that it prints.
const SURVEY: &str = "survey: ";

const EXAMPLES: &str = "Examples:
  pml check
  pml check probes -n 5 --config site.toml
  srun --mpi=pmix -N 2 pml check --between-hosts --json check.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// Run only the tests whose name contains this
    filter: Option<String>,
    /// The configuration file, or the name of an installed one
    #[arg(long, value_name = "FILE", value_parser = crate::prefix::config_file())]
    config: Option<PathBuf>,
    /// How many ranks each test runs on [default: 2, 4 on a pair of fabrics, or the launcher's]
    #[arg(short = 'n', long, value_name = "N", value_parser = crate::ranks())]
    ranks: Option<u32>,
    /// Refuse to run unless each even rank and the next are on different hosts
    #[arg(long)]
    between_hosts: bool,
    /// Write the result as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Add the huge messages, which need 9 GiB of memory, and the long loops
    #[arg(long)]
    long: bool,
    /// The first seed of the random programs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How long a test may take before it counts as hung [default: 60, or 900 with --long]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Start each rank under this program, such as valgrind
    #[arg(long, value_name = "PROGRAM")]
    wrapper: Option<PathBuf>,
}

impl Arguments {
    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.long, options.seed) = (self.long, self.seed);
        options.timeout = Duration::from_secs(self.timeout.unwrap_or(if self.long { 900 } else { 60 }));
        options
    }
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let config = crate::config(arguments.config.as_deref())?;
    if let Ok(name) = std::env::var(CASE) {
        return play(&name, &config, arguments).map(|()| ExitCode::SUCCESS);
    }

    let cases = Case::matching(arguments.filter.as_deref().unwrap_or_default())?;
    let mut job = pml_bootstrap::is_launched().then(|| Job::join(detect()?)).transpose()?;
    if arguments.between_hosts {
        refuse_neighbours(job.as_mut())?;
    }
    let reports = job.as_ref().is_none_or(|job| job.rank() == Rank(0));
    let mut stage = match job {
        Some(job) => Stage::Within(job),
        None => crate::open_alone(&config).map(|_| {
            Stage::Here(arguments.ranks.unwrap_or(if config.names_a_pair() { 4 } else { 2 }) as usize)
        })?,
    };
    let size = stage.ranks();
    ensure!(
        arguments.ranks.is_none_or(|ranks| ranks as usize == size),
        "-n contradicts the launcher, which started {size} ranks"
    );

    let json = arguments.json.as_deref().filter(|_| reports);
    output::check(json.as_slice(), arguments.config.as_slice())?;
    let mut out = if reports { output::for_people(json.as_slice()) } else { Box::new(sink()) };
    let judged = judge(arguments, &cases, &mut stage, &mut out);
    if let (Ok((survey, rulings)), Some(path)) = (&judged, json) {
        output::write(path, format!("{:#}\n", report(survey, &config, rulings)).as_bytes())?;
    }
    if let Stage::Within(job) = stage {
        job.finish()?;
    }
    // A launcher ends the job at the first failure, so that is left to the rank that tells why.
    let failed = reports && judged?.1.iter().any(|ruling| ruling.verdict == Verdict::Failed);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn judge(
    arguments: &Arguments,
    cases: &[Case<Fabric>],
    stage: &mut Stage,
    out: &mut dyn Write,
) -> Result<(Survey, Vec<Ruling>)> {
    let (options, rank) = (arguments.options(), crate::as_rank()?);
    let command = || {
        let mut command = rank();
        if let Some(wrapper) = &arguments.wrapper {
            let bare = std::mem::replace(&mut command, Command::new(wrapper));
            command.arg(bare.get_program()).args(bare.get_args());
        }
        command
    };

    let (outcome, output) = stage.capture(options.timeout.max(Duration::from_secs(60)), || {
        let mut surveyor = command();
        surveyor.env(CASE, SURVEY);
        surveyor
    })?;
    let (found, remarks): (Vec<&str>, Vec<&str>) = output.lines().partition(|line| line.starts_with(SURVEY));
    outcome.map_err(|failure| anyhow!("the fabric cannot be checked: {failure}\n{output}"))?;
    let survey: Survey = serde_json::from_str(found.concat().trim_start_matches(SURVEY))?;
    writeln!(out, "checking {} {} on {} ranks", survey.fabric, survey.library, stage.ranks())?;
    survey.pairs.iter().try_for_each(|pair| writeln!(out, "  {pair}"))?;
    remarks.iter().try_for_each(|remark| writeln!(out, "  {remark}"))?;
    Ok((survey, judge_all(cases, &options, stage, out, command)?))
}

fn report(survey: &Survey, config: &Config, rulings: &[Ruling]) -> serde_json::Value {
    let test = |Ruling { name, verdict, time, details, .. }: &Ruling| {
        let verdict = match verdict {
            Verdict::Passed => "passed",
            Verdict::Skipped => "skipped",
            _ => "failed",
        };
        json!({ "name": name, "verdict": verdict, "seconds": time.as_secs_f64(), "details": details })
    };
    let mut report = json!(survey);
    report["format"] = json!("pml-check/1");
    report["config"] = json!(config.to_string());
    report["tests"] = rulings.iter().map(test).collect();
    report
}

/// On one host a pair of fabrics would never use its network. So that counts as several, of three ranks if it has more: one
/// even rank and the next are then neighbours, and the following two are not.
fn using_both_halves(config: &Config, job: &Job) -> Config {
    let is_needed =
        config.names_a_pair() && config.core().ranks_per_host().is_none() && job.placement().hosts == 1;
    let split = config.core().clone().with_ranks_per_host((job.size() - 1).clamp(1, 3));
    if is_needed { config.clone().with_core(split) } else { config.clone() }
}

fn play(name: &str, config: &Config, arguments: &Arguments) -> Result<()> {
    let mut job = Job::join(detect()?)?;
    let config = &using_both_halves(config, &job);
    if name == SURVEY {
        let pml = pml::open(config)?;
        let survey = Survey::of(&pml, &mut job)?;
        if job.rank() == Rank(0) {
            stdout().write_all(format!("{SURVEY}{}\n", json!(survey)).as_bytes())?;
        }
        return Ok(pml.finalize().and_then(|_| job.finish())?);
    }
    let rank = job.rank();
    let fabric = Fabric::agree(config, &mut job)?;
    Case::named(name)?
        .run(fabric, job, config.core(), &arguments.options())
        .with_context(|| format!("rank {rank}"))
}
