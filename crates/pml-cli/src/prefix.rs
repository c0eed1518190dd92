//! Where `scripts/install` puts things, as seen from the command.

#![forbid(unsafe_code)]

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Not in `lib` itself, where it would replace or shadow another MPI's.
const LIBRARY: &str = "../lib/fabric-pml/libmpi_abi.so.1";
const CONFIGS: &str = "../share/fabric-pml";

fn beside_us(path: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(path))
}

/// Looks beside this program, as in cargo's output, and then in its prefix.
pub(crate) fn mpi_library() -> Result<PathBuf> {
    let places = [beside_us("libmpi_abi.so")?, beside_us(LIBRARY)?];
    places.iter().find(|path| path.exists()).cloned().with_context(|| {
            let [built, installed] = places.each_ref().map(|path| path.display());
            format!("there is no {built} or {installed}: `cargo install` leaves out the MPI library, and the project's `scripts/install` has it")
        })
}

/// Parses `--config`. A bare word that is no file here may be an installed configuration's name.
pub(crate) fn config_file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| -> io::Result<PathBuf> {
        let Some(name) = path.to_str().filter(|name| !name.contains(['/', '.']) && !path.is_file()) else {
            return Ok(path);
        };
        let installed = beside_us(&format!("{CONFIGS}/{name}.toml"))?;
        installed.canonicalize().map_err(|_| {
            io::Error::other(format!("it is no file here, and {} is not installed", installed.display()))
        })
    })
}
