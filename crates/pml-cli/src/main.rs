//! The `pml` command.

#![deny(unsafe_code)]

mod bench;
mod check;
mod completions;
mod final_barrier;
mod info;
mod mpi_header;
mod output;
mod prefix;
mod preload;
mod report;
mod run;
mod survey;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use pml::bootstrap::{Job, Solo};
use pml::{Config, Fabric};

const EXAMPLES: &str = "Examples:
  pml info
  pml bench
  pml run -n 4 ./program

Environment:
  PML_CONFIG   The configuration file, when --config names none
  PML_BACKEND  Overrides that file's backend: auto, shm, ucx or portals4
  PML_LOG      A log filter, such as `info` or `warn,ucx=debug`";

/// Point-to-point messaging for MPI, on shared memory, UCX and Portals 4
#[derive(Parser)]
#[command(name = "pml", version, after_help = EXAMPLES)]
enum Command {
    /// Start a program as several ranks on this host
    Run(run::Arguments),
    /// Measure latency, bandwidth and message rate, fabric beside fabric
    Bench(bench::Arguments),
    /// Show the benchmark's JSON files again, or merge several into one report
    Report(report::Arguments),
    /// Run the conformance suite on the configured fabric
    Check(check::Arguments),
    /// Show each fabric's availability and limits, and the configuration in effect
    Info(info::Arguments),
    /// Print a shell's completions for this command
    Completions(completions::Arguments),
    /// Print the mpi.h of our MPI library
    MpiHeader(mpi_header::Arguments),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let outcome = pml::log_to_stderr().map_err(anyhow::Error::from).and_then(|()| match command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Report(arguments) => report::main(&arguments),
        Command::Check(arguments) => check::main(&arguments),
        Command::Info(arguments) => info::main(&arguments),
        Command::Completions(arguments) => completions::main(&arguments),
        Command::MpiHeader(_) => mpi_header::main(),
    });
    outcome.unwrap_or_else(|error| {
        let closed_pipe = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !closed_pipe {
            eprintln!("pml: {error:#}");
        }
        ExitCode::FAILURE
    })
}

/// The configuration that `--config` names, or else the environment's.
fn config(path: Option<&Path>) -> Result<Config> {
    Ok(path.map_or_else(Config::from_env, Config::from_file)?)
}

/// The fabric that `config` gives on one host. If it gives none, that is then one error and not one
/// from each rank.
fn open_alone(config: &Config) -> pml::Result<Fabric> {
    Fabric::agree(config, &mut Job::join(Box::new(Solo::default()))?)
}

/// This command again, with the same arguments, to play a rank's part.
fn as_rank() -> Result<impl Fn() -> std::process::Command> {
    let program = std::env::current_exe()?;
    Ok(move || {
        let mut command = std::process::Command::new(&program);
        command.args(std::env::args_os().skip(1));
        command
    })
}

/// Parses a number of ranks for one host.
fn ranks() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=4096)
}
