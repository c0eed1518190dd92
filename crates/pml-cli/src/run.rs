//! `pml run`.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueHint;
use pml_bootstrap::launch::{Failure, Launch, Output, Plan, Signaller};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

const INTERRUPTED: u8 = 128 + SIGINT as u8;
/// A wrapper such as `timeout` sends one interrupt twice within this time: to us, and to our group.
const ECHO: Duration = Duration::from_millis(50);

const EXAMPLES: &str = "Examples:
  pml run -n 4 ./program its arguments
  pml run -n 4 --config site.toml ./program
  pml run -n 2 --mpi ./a.out";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = crate::ranks())]
    ranks: u32,
    /// The ranks' configuration file, or the name of an installed one
    #[arg(long, value_name = "FILE", value_parser = crate::prefix::config_file())]
    config: Option<PathBuf>,
    /// Leave the ranks free to use every core
    #[arg(long)]
    no_bind: bool,
    /// Let the other ranks go on when one fails
    #[arg(long)]
    keep_going: bool,
    /// Start each line of output with its rank
    #[arg(long)]
    label: bool,
    /// Run a program of the MPI standard ABI on our libmpi_abi
    #[arg(long)]
    mpi: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    // One message about a bad file, and not one from each rank.
    crate::config(arguments.config.as_deref())?;
    let config = arguments.config.as_deref().map(std::path::absolute).transpose()?;
    let preload = arguments.mpi.then(crate::preload::Preload::find).transpose()?;
    let output = match (arguments.label, arguments.ranks) {
        (true, _) => Output::Labelled,
        (false, 1) => Output::Direct,
        (false, _) => Output::Lines,
    };
    let plan = Plan {
        ranks: arguments.ranks as usize,
        bind: !arguments.no_bind,
        keep_going: arguments.keep_going,
        output,
    };
    supervise(plan, || {
        let mut command = Command::new(&arguments.command[0]);
        // Our MPI library then has C's standard output keep nothing back.
        command.args(&arguments.command[1..]).env("PML_JOINS_LINES", "1");
        if let Some(config) = &config {
            command.env("PML_CONFIG", config).env_remove("PML_BACKEND");
        }
        if let Some(preload) = &preload {
            preload.apply(&mut command);
        }
        command
    })
}

/// Runs a job to its end, forwarding signals, and says which rank failed.
pub(crate) fn supervise(plan: Plan, command: impl FnMut() -> Command) -> Result<ExitCode> {
    let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];
    let signals = Signals::new(forwarded.into_iter().filter(|&signal| !Signaller::is_ignored(signal)))?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    // One write, so that no rank's output comes between.
    let tell = |to: &mut dyn Write, failure: &Failure| {
        if !is_interrupted.load(Ordering::SeqCst) {
            let _ = to.write_all(format!("pml: {failure}\n").as_bytes());
        }
    };
    let started = Launch::start(plan, command).and_then(|launch| Ok((launch.stderr()?, launch)));
    let outcome = started.inspect_err(|failure| tell(&mut stderr(), failure)).and_then(
        |(mut between_lines, launch)| {
            let (signaller, is_interrupted) = (launch.signaller(), is_interrupted.clone());
            std::thread::spawn(move || forward(signals, &signaller, &is_interrupted));
            let outcome = launch.wait(None, |failure| tell(&mut between_lines, failure));
            outcome.inspect_err(|failure| {
                _ = matches!(failure, Failure::Output(_)).then(|| tell(&mut stderr(), failure))
            })
        },
    );
    if is_interrupted.load(Ordering::SeqCst) {
        let _ = stderr().write_all(b"pml: the ranks were killed by a second interrupt\n");
        return Ok(INTERRUPTED.into());
    }
    Ok(outcome.map_or_else(|failure| failure.exit_code().into(), |()| ExitCode::SUCCESS))
}

/// Passes signals on. A second interrupt is for ranks that do not heed the first, and kills them.
fn forward(mut signals: Signals, signaller: &Signaller, is_interrupted: &AtomicBool) {
    let mut first: Option<Instant> = None;
    for signal in &mut signals {
        if signal == SIGINT && first.get_or_insert_with(Instant::now).elapsed() > ECHO {
            is_interrupted.store(true, Ordering::SeqCst);
            signaller.send(SIGKILL);
            leave_blocked_output(INTERRUPTED.into());
        }
        signaller.send(signal);
        if matches!(signal, SIGHUP | SIGQUIT | SIGTERM) {
            let signaller = signaller.clone();
            std::thread::spawn(move || {
                while !signaller.is_over() {
                    std::thread::sleep(Duration::from_millis(100));
                }
                leave_blocked_output(128 + signal)
            });
        }
        if signal == SIGTSTP {
            // Stopping ourselves is what gives the shell its prompt back.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

/// Follows the ranks' end. We are still here after a while only if our output is blocked.
fn leave_blocked_output(code: i32) -> ! {
    std::thread::sleep(Duration::from_secs(2));
    signal_hook::low_level::exit(code)
}
