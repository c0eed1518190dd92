//! The simulated launcher, which keeps going when a rank dies.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::time::Duration;

use pml_core::bootstrap::{Bootstrap, Directory};
use pml_core::{Error, Rank, Result};

use crate::scheduler::{now, pause, world};

pub(crate) struct Store {
    values: HashMap<(usize, String), Vec<u8>>,
    shared: HashMap<String, Vec<u8>>,
    /// By rank: how many fences it has entered.
    fences: Vec<u64>,
}

impl Store {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { values: HashMap::new(), shared: HashMap::new(), fences: vec![0; ranks] }
    }

    pub(crate) fn leave_out(&mut self, rank: usize) {
        self.fences[rank] = u64::MAX;
    }
}

/// One rank's connection to it.
pub(crate) struct Launcher(pub(crate) usize);

impl Bootstrap for Launcher {
    fn rank(&self) -> Rank {
        Rank(self.0 as u32)
    }

    fn size(&self) -> u32 {
        world(|world| world.nics.len() as u32)
    }

    fn host(&self) -> String {
        format!("node{}", world(|world| world.network.conditions.host_of(self.0)))
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        world(|world| world.store.values.insert((self.0, key.into()), value.into()));
        Ok(())
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        world(|world| world.store.values.get(&(rank.0 as usize, key.into())).cloned())
            .ok_or(Error::RankDied(rank))
    }

    fn keeps_going(&self) -> bool {
        true
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        let entered = now();
        world(|world| world.store.fences[self.0] += 1);
        loop {
            // Even the last to enter hears late that all have.
            pause(((now() - entered) / 2).clamp(Duration::from_micros(20), Duration::from_millis(10)), false);
            if world(|world| world.store.fences.iter().all(|&theirs| theirs >= world.store.fences[self.0])) {
                return Ok(());
            }
            progress();
        }
    }

    fn abort(&mut self, code: i32) -> ! {
        panic!("rank {} aborted the job with code {code}", self.0)
    }

    fn directory(&self) -> Option<Box<dyn Directory>> {
        world(|world| world.network.conditions.has_directory).then(|| Box::new(Self(self.0)) as _)
    }
}

impl Directory for Launcher {
    fn nodes(&mut self) -> Result<Vec<u32>> {
        Ok(world(|world| {
            (0..world.nics.len()).map(|rank| world.network.conditions.host_of(rank) as u32).collect()
        }))
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        Bootstrap::get(self, rank, key)
    }

    fn has_shared_keys(&self) -> bool {
        world(|world| world.network.conditions.has_shared_keys)
    }

    fn put_shared(&mut self, key: &str, value: &[u8]) -> Result<()> {
        world(|world| world.store.shared.insert(key.into(), value.into()));
        Ok(())
    }

    fn get_shared(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(world(|world| world.store.shared.get(key).cloned()))
    }

    fn fences_expire(&self) -> bool {
        world(|world| world.network.conditions.fences_expire)
    }
}
