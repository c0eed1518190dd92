//! `PML_LOG`.

use pml_core::{Error, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Sends the library's log, and UCX's, to standard error, filtered by `PML_LOG`: a level, or a list
/// such as `warn,ucx=debug`. What it does not name is at `warn`.
///
/// [`init`](crate::init) calls this. It does nothing if the program has a `tracing` subscriber of
/// its own, so install that first.
pub fn log_to_stderr() -> Result<()> {
    let filter = std::env::var("PML_LOG").ok().filter(|filter| !filter.is_empty());
    let filter: Targets = filter
        .as_deref()
        .unwrap_or("warn")
        .parse()
        .map_err(|error| Error::Config(format!("PML_LOG: {error}")))?;
    let level = filter.default_level().unwrap_or(LevelFilter::WARN);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).without_time();
    // An error says that there is a subscriber already.
    let _ = tracing_subscriber::registry().with(lines).with(filter.with_default(level)).try_init();
    Ok(())
}
