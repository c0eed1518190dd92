//! Why a job failed, and the exit code for that.

#![forbid(unsafe_code)]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Why a job failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A rank's program could not be run.
    #[error("cannot start {0:?}: {1}{hint}", hint = hint(.1))]
    Start(std::ffi::OsString, io::Error),
    /// A rank exited with an error, or was killed.
    #[error("rank {0} failed ({1})")]
    Rank(usize, ExitStatus),
    /// A rank exited without finalizing, or without ever joining the ranks that wait for it.
    #[error("rank {0} exited without finalizing")]
    Unfinished(usize),
    /// A rank asked for the job's end, with this exit code.
    #[error("rank {0} aborted the job with code {1}")]
    Aborted(usize, i32),
    /// A rank did not speak PMI-1.
    #[error("rank {0} sent a malformed PMI request: {1}")]
    Malformed(usize, String),
    /// The job was still running after this long.
    #[error("still running after {0:?}")]
    TimedOut(Duration),
    /// What another launcher of the same job said of its rank.
    #[error("{0}")]
    Relayed(String),
    /// What the ranks printed could not be passed on.
    #[error("cannot write the ranks' output: {0}")]
    Output(io::Error),
    /// The launcher ran out of something.
    #[error("cannot run the job: {0}{hint}", hint = hint(.0))]
    Launcher(#[from] io::Error),
}

fn hint(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "; it takes four for each rank, so raise the hard limit (`ulimit -Hn`)",
        _ => "",
    }
}

impl Failure {
    /// The exit code that a shell would give. It is never zero.
    pub fn exit_code(&self) -> u8 {
        let code = match self {
            Self::Start(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Start(..) => 126,
            Self::Rank(_, status) => {
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
            }
            Self::Aborted(_, code) => *code,
            Self::TimedOut(_) => 124,
            Self::Unfinished(_)
            | Self::Malformed(..)
            | Self::Relayed(_)
            | Self::Output(_)
            | Self::Launcher(_) => 1,
        };
        (code as u8).max(1)
    }
}
