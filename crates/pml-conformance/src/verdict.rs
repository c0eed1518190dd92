//! Running one case's job, and saying how it went.

use std::io::{self, Read, Seek};
use std::process::Command;
use std::time::Duration;

use pml_bootstrap::launch::Launch;

/// How a line of a case's output starts if it says that the case does not apply.
pub(crate) const SKIPPED: &str = "skipped: ";

/// How a case went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The rule holds. This is whatever the ranks or their libraries printed.
    Passed(String),
    /// The rule does not apply, for this reason.
    Skipped(String),
    /// The rule is broken: which rank failed and how, and what the ranks printed.
    Failed(String),
}

/// Runs `ranks` processes made by `command`, each of which should call
/// [`Case::run`](crate::Case::run), and ends them after `timeout`.
pub fn judge(ranks: usize, timeout: Duration, mut command: impl FnMut() -> Command) -> io::Result<Verdict> {
    let mut log = tempfile::tempfile()?;
    let mut streams = (0..2 * ranks).map(|_| log.try_clone()).collect::<io::Result<Vec<_>>>()?;
    let launch = Launch::start(ranks, true, || {
        let mut command = command();
        if let Some((out, err)) = streams.pop().zip(streams.pop()) {
            command.stdout(out).stderr(err);
        }
        command
    });
    let outcome = launch.and_then(|launch| launch.wait(Some(timeout)));

    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output).trim().to_owned();
    Ok(match (outcome, output.lines().find_map(|line| line.strip_prefix(SKIPPED))) {
        (Err(failure), _) => Verdict::Failed(format!("{failure}\n{output}")),
        (Ok(()), Some(reason)) => Verdict::Skipped(reason.into()),
        (Ok(()), None) => Verdict::Passed(output),
    })
}
