//! Running one job after another, each in new processes, and keeping what they print.

#![forbid(unsafe_code)]

use std::io::{self, Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use pml_core::bootstrap::Job;

use super::{Failure, Launch, Plan};
use crate::pmi::Server;

/// The most of one rank's output that is passed between hosts.
const LONGEST_OUTPUT: usize = 1 << 20;

/// How a relay starts its word if its rank is in a fence. The rank's puts follow.
const FENCING: &[u8] = b"fencing\n";

/// Where the jobs run.
pub enum Stage {
    /// As this many ranks on this host.
    Here(usize),
    /// Wherever another launcher has put this job. Each of its ranks starts one child, and relays the
    /// child's puts and fences. So a crash or a hang ends the children's job, and not ours.
    Within(Job),
}

impl Stage {
    /// How many ranks each job has.
    pub fn ranks(&self) -> usize {
        match self {
            Self::Here(ranks) => *ranks,
            Self::Within(job) => job.size() as usize,
        }
    }

    /// Runs a job to its end, or for `timeout`, and also returns all that its ranks printed.
    /// [`Within`](Self::Within) a job, every rank must call it, and all get the same.
    pub fn capture(
        &mut self,
        timeout: Duration,
        mut command: impl FnMut() -> Command,
    ) -> io::Result<(Result<(), Failure>, String)> {
        let mut log = tempfile::tempfile()?;
        let children = if let Self::Here(ranks) = self { *ranks } else { 1 };
        let mut streams = (0..2 * children).map(|_| log.try_clone()).collect::<io::Result<Vec<_>>>()?;
        let command = || {
            let mut command = command();
            if let Some((out, err)) = streams.pop().zip(streams.pop()) {
                command.stdout(out).stderr(err);
            }
            command
        };
        let outcome = match self {
            Self::Here(ranks) => {
                Launch::start(Plan::of(*ranks), command).and_then(|launch| launch.wait(Some(timeout), |_| ()))
            }
            Self::Within(job) => relay(job, timeout, command).map_err(io::Error::other)?,
        };

        let mut output = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut output)?;
        if let Self::Within(job) = self {
            output = job
                .exchange(&output[output.len().saturating_sub(LONGEST_OUTPUT)..])
                .map_err(io::Error::other)?
                .concat();
        }
        Ok((outcome, String::from_utf8_lossy(&output).trim().to_owned()))
    }
}

/// The relays exchange a word whenever each one's child is in a fence or has ended. Unless all are in
/// the fence, that is the end.
fn relay(
    job: &mut Job,
    timeout: Duration,
    command: impl FnMut() -> Command,
) -> pml_core::Result<Result<(), Failure>> {
    let (rank, start) = (job.rank().0 as usize, Instant::now());
    // The child is bound as we are. To the server, all the other ranks are one.
    let plan = Plan { bind: false, ..Plan::of(job.size() as usize) };
    let mut launch = Launch::start_part(plan, rank..rank + 1, Server::new(2, false), command);
    loop {
        launch = launch
            .and_then(|mut launch| launch.serve(start, Some(timeout), Server::is_fencing).map(|()| launch));
        let word = match &mut launch {
            Ok(Launch { server, .. }) if server.is_fencing() => {
                [FENCING, server.take_puts().as_bytes()].concat()
            }
            Ok(_) => Vec::new(),
            Err(failure) => failure.to_string().into(),
        };
        // A child may have to fetch an address in its fence, before another can get there. A failure shows again later.
        let mut answer = || _ = launch.as_mut().map(|launch| launch.step(Some(Duration::ZERO)));
        let words = job.exchange_while(&word, &mut answer)?;
        let Some(puts) = words.iter().map(|word| word.strip_prefix(FENCING)).collect::<Option<Vec<&[u8]>>>()
        else {
            let failures = words.iter().filter(|word| !word.is_empty() && !word.starts_with(FENCING));
            let failures: Vec<String> =
                failures.map(|word| String::from_utf8_lossy(word).into_owned()).collect();
            return Ok(match words.iter().position(Vec::is_empty) {
                _ if !failures.is_empty() => Err(Failure::Relayed(failures.join("; "))),
                Some(gone) if words.iter().any(|word| !word.is_empty()) => Err(Failure::Unfinished(gone)),
                _ => Ok(()),
            });
        };
        let requests = [&puts.concat()[..], b"cmd=barrier_in\n"].concat();
        launch = launch.and_then(|mut launch| launch.feed(1, &requests).map(|()| launch));
    }
}
