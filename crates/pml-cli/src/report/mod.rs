//! `pml report`, and the outputs that it shares with `pml bench`.

#![forbid(unsafe_code)]

mod csv;
mod html;
mod limits;
mod plot;
mod regimes;
mod results;
mod summary;
mod table;
mod verdict;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::limits::{Intake, MOST_SERIES};
pub(crate) use self::results::{Figure, Machine, Results, Run, Scale, Series};
use self::summary::Summary;
use self::verdict::Verdict;
use crate::output;

const EXAMPLES: &str = "Examples:
  pml report both.json
  pml report ib.json bxi.json --html both.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// What `pml bench --json` wrote
    #[arg(required = true, value_name = "JSON")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
pub(crate) struct Outputs {
    /// Print every row, the quartiles and the bare fabrics, and not just the verdict
    #[arg(long)]
    all: bool,
    /// Write every round's figures, for `pml report`; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the medians and ratios, for a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write one page with plots, the machine and the configurations
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(crate) fn main(Arguments { files, outputs }: &Arguments) -> Result<ExitCode> {
    let (mut runs, mut intake, mut columns) = (Vec::new(), Intake::default(), 0);
    for path in files {
        for run in Results::read(path, &mut intake).with_context(|| path.display().to_string())?.runs {
            // A merged file may be given beside one of its parts.
            if !runs.contains(&run) {
                columns += run.series.len().max(1);
                ensure!(
                    columns <= MOST_SERIES,
                    "{}: a report may have at most {MOST_SERIES} series",
                    path.display()
                );
                runs.push(run);
            }
        }
    }

    outputs.check(files)?;
    outputs.publish(&Results::of(runs)).map(|()| ExitCode::SUCCESS)
}

impl Outputs {
    fn paths(&self) -> Vec<&Path> {
        [&self.json, &self.csv, &self.html].into_iter().filter_map(Option::as_deref).collect()
    }

    /// See [`output::check`].
    pub(crate) fn check(&self, inputs: &[PathBuf]) -> Result<()> {
        output::check(&self.paths(), inputs)
    }

    /// Writes the files and prints the table. One that fails does not stop the others.
    pub(crate) fn publish(&self, results: &Results) -> Result<()> {
        let summary = Summary::of(results)?;
        let verdict = Verdict::of(&summary);
        let table = if self.all { table::whole(&verdict) } else { table::brief(&verdict) }?;
        let write = |path: &Option<PathBuf>, render: &dyn Fn() -> Result<Vec<u8>>| {
            path.as_deref().map_or(Ok(()), |path| output::write(path, &render()?))
        };
        let outcomes = [
            write(&self.json, &|| Ok(serde_json::to_vec(results)?)),
            write(&self.csv, &|| csv::render(&summary)),
            write(&self.html, &|| Ok(html::render(&verdict)?.into())),
            output::for_people(&self.paths()).write_all(table.as_bytes()).map_err(Into::into),
        ];
        outcomes.into_iter().collect()
    }
}
