//! `pml run`.

use std::ffi::OsString;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::ValueHint;
use pml_bootstrap::launch::{Failure, Launch, Plan, Signaller};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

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
    let plan =
        Plan { ranks: arguments.ranks as usize, bind: !arguments.no_bind, keep_going: arguments.keep_going };
    supervise(plan, || {
        let mut command = Command::new(&arguments.command[0]);
        command.args(&arguments.command[1..]);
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
    let mut signals = Signals::new(forwarded.into_iter().filter(|&signal| !Signaller::is_ignored(signal)))?;
    // One write, so that no rank's output comes between.
    let tell = |failure: &Failure| _ = stderr().write_all(format!("pml: {failure}\n").as_bytes());
    let outcome = Launch::start(plan, command).inspect_err(tell).and_then(|launch| {
        let signaller = launch.signaller();
        std::thread::spawn(move || {
            for signal in &mut signals {
                signaller.send(signal);
                if signal == SIGTSTP {
                    // Stopping ourselves is what gives the shell its prompt back.
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        });
        launch.wait(None, tell)
    });
    Ok(outcome.map_or_else(|failure| failure.exit_code().into(), |()| ExitCode::SUCCESS))
}
