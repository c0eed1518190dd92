//! Running each case's job, and saying how it went.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use pml_bootstrap::launch::Stage;
use pml_core::backend::Backend;

use crate::{Case, Options};

/// In a rank, this variable names its case.
pub const CASE: &str = "PML_CHECK_CASE";

/// How a line of a case's output starts if it says that the case does not apply.
pub(crate) const SKIPPED: &str = "skipped: ";

/// How a case went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The rule holds.
    Passed,
    /// The rule does not apply.
    Skipped,
    /// The rule is broken.
    Failed,
}

/// A case's verdict, and its grounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ruling {
    /// The case's name.
    pub name: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// How long it took.
    pub time: Duration,
    /// Why it was skipped, or which rank failed and how; and what the ranks printed.
    pub details: String,
}

/// Runs each case as a job on `stage`, and writes a line for each to `out`. `command` makes the command
/// for one rank, which should [run](Case::run) the case that [`CASE`] names.
pub fn judge_all<B: Backend>(
    cases: &[Case<B>],
    options: &Options,
    stage: &mut Stage,
    out: &mut dyn Write,
    mut command: impl FnMut() -> Command,
) -> io::Result<Vec<Ruling>> {
    let mut rulings = Vec::new();
    for case in cases {
        let (name, start) = (case.name, Instant::now());
        let (verdict, details) = if case.is_long() && !options.long {
            (Verdict::Skipped, "it needs --long".into())
        } else {
            judge(stage, options.timeout, || {
                let mut rank = command();
                rank.env(CASE, name);
                // Some cases leave messages unreceived, or stall, on purpose.
                if std::env::var_os("PML_LOG").is_none() {
                    rank.env("PML_LOG", "warn,pml::unreceived=off,pml::stall=off");
                }
                rank
            })?
        };
        let word = match verdict {
            Verdict::Passed => "ok",
            Verdict::Skipped => "skipped",
            Verdict::Failed => "FAILED",
        };
        let time = start.elapsed();
        writeln!(out, "{word:<7} {:>6.2}s  {name}", time.as_secs_f64())?;
        details.lines().try_for_each(|line| writeln!(out, "{:17}| {line}", ""))?;
        rulings.push(Ruling { name, verdict, time, details });
    }
    let [passed, failed, skipped] = [Verdict::Passed, Verdict::Failed, Verdict::Skipped]
        .map(|verdict| rulings.iter().filter(|ruling| ruling.verdict == verdict).count());
    writeln!(out, "{passed} passed, {failed} failed, {skipped} skipped")?;
    Ok(rulings)
}

fn judge(
    stage: &mut Stage,
    timeout: Duration,
    command: impl FnMut() -> Command,
) -> io::Result<(Verdict, String)> {
    let (outcome, output) = stage.capture(timeout, command)?;
    Ok(match (outcome, output.lines().find_map(|line| line.strip_prefix(SKIPPED))) {
        (Err(failure), _) => (Verdict::Failed, format!("{failure}\n{output}")),
        (Ok(()), Some(reason)) => (Verdict::Skipped, reason.into()),
        (Ok(()), None) => (Verdict::Passed, output),
    })
}
