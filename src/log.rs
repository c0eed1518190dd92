//! `PML_LOG`.

#![forbid(unsafe_code)]

use std::fmt::{self, Write as _};
use std::io::Write as _;

use pml_core::{Error, Result};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};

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
    // An error says that there is a subscriber already.
    let _ = tracing::subscriber::set_global_default(Lines(filter.with_default(level)));
    Ok(())
}

/// Writes each event as a line. The usual subscriber formats into a thread-local, and so panics when a program
/// finalizes in an exit handler.
struct Lines(Targets);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && self.0.would_enable(metadata.target(), metadata.level())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.iter().map(|(_, level)| level).chain(self.0.default_level()).max()
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{:>5} {}:", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        // One write, so that ranks do not mix their lines.
        let _ = std::io::stderr().write_all((line + "\n").as_bytes());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
