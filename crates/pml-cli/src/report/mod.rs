//! `pml report`, and the outputs that it shares with `pml bench`.

mod csv;
mod html;
mod plot;
mod results;
mod summary;
mod table;

use std::fs::File;
use std::io::{Write, stdout};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

pub(crate) use self::results::{Figure, Machine, Results, Run, Scale, Series};
use self::summary::Summary;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What `pml bench --json` wrote
    #[arg(required = true, value_name = "JSON")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
pub(crate) struct Outputs {
    /// Write every round's figures, for `pml report`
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
    let mut runs = Vec::new();
    for path in files {
        for run in Results::read(path).with_context(|| path.display().to_string())?.runs {
            // A merged file may be given beside one of its parts.
            if !runs.contains(&run) {
                runs.push(run);
            }
        }
    }
    outputs.check(files)?;
    outputs.publish(&Results::of(runs)).map(|()| ExitCode::SUCCESS)
}

impl Outputs {
    /// Makes sure, before any time is spent, that each can be written and would replace no input or other output.
    pub(crate) fn check(&self, inputs: &[PathBuf]) -> Result<()> {
        let identity = |path: &PathBuf| {
            path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
        };
        let mut taken: Vec<(u64, u64)> = inputs.iter().filter_map(identity).collect();
        let mut made = Vec::new();
        let checked = [&self.json, &self.csv, &self.html].into_iter().flatten().try_for_each(|path| {
            made.extend(path.symlink_metadata().is_err().then_some(path));
            File::options()
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            ensure!(
                identity(path).is_none_or(|file| !taken.contains(&file)),
                "{} is named twice, and would be overwritten",
                path.display()
            );
            taken.extend(identity(path));
            Ok(())
        });
        made.into_iter().for_each(|path| _ = std::fs::remove_file(path));
        checked
    }

    /// Writes the files and prints the table. One that fails does not stop the others.
    pub(crate) fn publish(&self, results: &Results) -> Result<()> {
        let summary = Summary::of(results);
        let write = |path: &Option<PathBuf>, render: &dyn Fn() -> Result<Vec<u8>>| {
            let Some(path) = path else { return Ok(()) };
            std::fs::write(path, render()?).with_context(|| format!("cannot write {}", path.display()))
        };
        let outcomes = [
            write(&self.json, &|| Ok(serde_json::to_vec(results)?)),
            write(&self.csv, &|| csv::render(&summary)),
            write(&self.html, &|| Ok(html::render(&summary)?.into())),
            stdout().write_all(table::render(&summary).as_bytes()).map_err(Into::into),
        ];
        outcomes.into_iter().collect()
    }
}
