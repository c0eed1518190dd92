//! A backend of one's own, on Unix sockets, and the conformance suite run on it. It uses only the
//! public API. `docs/backends.md` explains it.
//!
//! ```sh
//! cargo run --example custom_backend
//! ```

mod sockets;
mod stream;

use std::process::{Command, ExitCode};
use std::time::Duration;

use pml::CoreConfig;
use pml::bootstrap::{Job, detect};
use pml_conformance::{Case, Effort, Stage, Verdict, judge_all};

use crate::sockets::Sockets;

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let cases = Case::<Sockets>::all();
    if let Some(name) = std::env::args().nth(1) {
        let case = cases.iter().find(|case| case.name() == name).ok_or("no such case")?;
        case.run(Sockets::open()?, Job::join(detect()?)?, &CoreConfig::default(), Effort::default())?;
        return Ok(ExitCode::SUCCESS);
    }

    // Each case is a job of four ranks: this program again, with the case's name.
    let program = std::env::current_exe()?;
    let rulings = judge_all(
        &cases,
        &mut Stage::Here(4),
        false,
        Duration::from_secs(60),
        &mut std::io::stdout(),
        |name| {
            let mut rank = Command::new(&program);
            rank.arg(name);
            rank
        },
    )?;
    let passed = rulings.iter().all(|ruling| ruling.verdict != Verdict::Failed);
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
