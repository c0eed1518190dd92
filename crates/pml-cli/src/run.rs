//! `pml run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use pml_bootstrap::launch::{Failure, Launch, Signaller};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = crate::ranks())]
    ranks: u32,
    /// The ranks' configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave the ranks free to use every core
    #[arg(long)]
    no_bind: bool,
    /// Run a program of the MPI standard ABI on our libmpi_abi
    #[arg(long)]
    mpi: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    // One message about a bad file, and not one from each rank.
    crate::config(arguments.config.as_deref())?;
    let config = arguments.config.as_deref().map(std::path::absolute).transpose()?;
    let preload = arguments.mpi.then(crate::preload::Preload::find).transpose()?;
    supervise(arguments.ranks as usize, !arguments.no_bind, || {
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
pub(crate) fn supervise(ranks: usize, bind: bool, command: impl FnMut() -> Command) -> Result<ExitCode> {
    let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];
    let mut signals = Signals::new(forwarded.into_iter().filter(|&signal| !Signaller::is_ignored(signal)))?;
    let outcome: Result<(), Failure> = Launch::start(ranks, bind, command).and_then(|launch| {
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
        launch.wait(None)
    });
    Ok(outcome.map_or_else(
        |failure| {
            eprintln!("pml: {failure}");
            failure.exit_code().into()
        },
        |()| ExitCode::SUCCESS,
    ))
}
