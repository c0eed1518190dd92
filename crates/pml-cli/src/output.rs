//! The files that a command writes its results to.

#![forbid(unsafe_code)]

use std::fs::{File, Metadata};
use std::io::{Write, stderr, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Whether `path` is `-`, or another name for standard output.
fn is_stdout(path: &Path) -> bool {
    let ours = stdout().as_fd().try_clone_to_owned().and_then(|copy| File::from(copy).metadata());
    let both = path.metadata().ok().zip(ours.ok());
    path == Path::new("-") || both.is_some_and(|(file, ours)| identity(&file) == identity(&ours))
}

/// Makes sure, before any time is spent, that each can be written and would replace no input or other output.
pub(crate) fn check(outputs: &[&Path], inputs: &[PathBuf]) -> Result<()> {
    let regular = |path: &Path| path.metadata().ok().filter(Metadata::is_file).as_ref().map(identity);
    let config = std::env::var_os("PML_CONFIG").map(PathBuf::from);
    let mut taken: Vec<(u64, u64)> = inputs.iter().chain(&config).filter_map(|path| regular(path)).collect();
    let (printed, files): (Vec<&Path>, Vec<&Path>) = outputs.iter().partition(|path| is_stdout(path));
    ensure!(printed.len() < 2, "standard output is named twice");
    let mut made = Vec::new();
    let checked = files.into_iter().try_for_each(|path| {
        made.extend(path.symlink_metadata().is_err().then_some(path));
        File::options()
            .append(true)
            .create(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        ensure!(
            regular(path).is_none_or(|file| !taken.contains(&file)),
            "{} is named twice, and would be overwritten",
            path.display()
        );
        taken.extend(regular(path));
        Ok(())
    });
    made.into_iter().for_each(|path| _ = std::fs::remove_file(path));
    checked
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    match is_stdout(path) {
        true => Ok(stdout().write_all(bytes)?),
        false => std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Where text for people goes: standard output, unless one of `outputs` has taken it.
pub(crate) fn for_people(outputs: &[&Path]) -> Box<dyn Write> {
    if outputs.iter().any(|path| is_stdout(path)) { Box::new(stderr()) } else { Box::new(stdout()) }
}
