//! `pml completions`.

#![forbid(unsafe_code)]

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

const EXAMPLES: &str = "Examples:
  source <(pml completions bash)
  pml completions fish | source";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The shell
    shell: Shell,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Command::command(), "pml", &mut script);
    stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
