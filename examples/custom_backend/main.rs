//! A backend of one's own, on Unix sockets, and the conformance suite run on it. It uses only the
//! public API. `docs/backends.md` explains it.
//!
//! ```sh
//! cargo run --example custom_backend
//! ```

mod sockets;
mod stream;

use std::process::ExitCode;

use pml_conformance::{Options, Verdict, check};

use crate::sockets::Sockets;

fn main() -> std::io::Result<ExitCode> {
    let mut options = Options::default();
    options.ranks = 4;
    options.filter = std::env::args().nth(1).unwrap_or_default();
    let rulings = check(&options, |_| Sockets::open())?;
    let passed = rulings.iter().all(|ruling| ruling.verdict != Verdict::Failed);
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
