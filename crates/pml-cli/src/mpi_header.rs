//! `pml mpi-header`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use libloading::Library;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pml mpi-header > mpi.h")]
pub(crate) struct Arguments {}

/// The library makes the header from its own tables.
pub(crate) fn main() -> Result<ExitCode> {
    // SAFETY: the library is ours, and its function gives a string that it never frees.
    unsafe {
        let library = Library::new(crate::prefix::mpi_library()?)?;
        let header = library.get::<extern "C" fn() -> *const c_char>(b"pml_mpi_header")?;
        std::io::stdout().write_all(CStr::from_ptr(header()).to_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
