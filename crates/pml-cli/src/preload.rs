//! Pointing a program's loader at our MPI library.
//!
//! A search path would lose to the one that `mpicc` builds into a program. A preloaded library wins,
//! and its soname satisfies the program's need for `libmpi_abi.so.1`.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result};

pub(crate) struct Preload {
    list: OsString,
    _library: File,
}

impl Preload {
    pub(crate) fn find() -> Result<Self> {
        let path = &crate::prefix::mpi_library()?;
        let library = File::open(path).with_context(|| path.display().to_string())?;
        // The loader splits its list at spaces and colons, and has no escape for them.
        let mut list = match path.to_string_lossy().contains([' ', ':']) {
            true => format!("/proc/{}/fd/{}", std::process::id(), library.as_raw_fd()).into(),
            false => OsString::from(path),
        };
        // The user's come first, so that a profiler's wrappers see the calls.
        if let Some(mut theirs) = std::env::var_os("LD_PRELOAD") {
            theirs.extend([":".into(), list]);
            list = theirs;
        }
        Ok(Self { list, _library: library })
    }

    pub(crate) fn apply(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.list);
    }
}
