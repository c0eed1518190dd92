//! Running each case's job, and saying how it went.

use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use pml_bootstrap::launch::Launch;
use pml_core::backend::Backend;

use crate::Case;

/// How a line of a case's output starts if it says that the case does not apply.
pub(crate) const SKIPPED: &str = "skipped: ";

/// How a case went.
enum Verdict {
    /// The rule holds. This is whatever the ranks or their libraries printed.
    Passed(String),
    /// The rule does not apply, for this reason.
    Skipped(String),
    /// The rule is broken: which rank failed and how, and what the ranks printed.
    Failed(String),
}

/// Runs each case as a job of `ranks` processes, writes a line for each to `out`, and says whether
/// none failed. Those that need a long effort are skipped unless `long`.
///
/// `command` makes the command for one rank of the named case, which should call [`Case::run`].
/// A job is ended after `timeout`.
pub fn judge_all<B: Backend>(
    cases: &[Case<B>],
    ranks: usize,
    long: bool,
    timeout: Duration,
    out: &mut dyn Write,
    mut command: impl FnMut(&str) -> Command,
) -> io::Result<bool> {
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for case in cases {
        let (name, start) = (case.name(), Instant::now());
        let verdict = if case.is_long() && !long {
            Verdict::Skipped("it needs --long".into())
        } else {
            judge(ranks, timeout, || command(name))?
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
    Ok(failed == 0)
}

fn judge(ranks: usize, timeout: Duration, command: impl FnMut() -> Command) -> io::Result<Verdict> {
    let (outcome, output) = Launch::capture(ranks, timeout, command)?;
    Ok(match (outcome, output.lines().find_map(|line| line.strip_prefix(SKIPPED))) {
        (Err(failure), _) => Verdict::Failed(format!("{failure}\n{output}")),
        (Ok(()), Some(reason)) => Verdict::Skipped(reason.into()),
        (Ok(()), None) => Verdict::Passed(output),
    })
}
