//! A world of one.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use pml_core::bootstrap::Bootstrap;
use pml_core::{Error, Rank, Result};

use crate::abort::exit_at_once;

/// The bootstrap of a process that no launcher started.
#[derive(Debug, Default)]
pub struct Solo(HashMap<String, Vec<u8>>);

impl Bootstrap for Solo {
    fn rank(&self) -> Rank {
        Rank(0)
    }

    fn size(&self) -> u32 {
        1
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let value = self.0.get(key).filter(|_| rank == Rank(0));
        value.cloned().ok_or_else(|| Error::Bootstrap(format!("rank {rank} published nothing under {key}")))
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        progress();
        Ok(())
    }

    fn abort(&mut self, code: i32) -> ! {
        exit_at_once(code)
    }

    fn abort_function(&self) -> Option<fn(i32) -> !> {
        Some(exit_at_once)
    }
}
