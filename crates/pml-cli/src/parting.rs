//! Ending a turn. An operation may need the other rank's calls after that rank's own part has finished, so a
//! rank that went straight on to another fabric could leave it waiting for ever.

use anyhow::Result;
use pml::bootstrap::{Bootstrap, detect};
use pml::{Comm, Fabric, Sharing, Source};

pub(super) struct Parting<S: Sharing> {
    /// One on each open instance.
    worlds: Vec<Comm<Fabric, S>>,
    launcher: Box<dyn Bootstrap>,
}

impl<S: Sharing> Parting<S> {
    pub(super) fn of(worlds: impl Iterator<Item = Comm<Fabric, S>>) -> Result<Self> {
        Ok(Self { worlds: worlds.collect(), launcher: detect()? })
    }

    /// Keeps calling them until the other rank is here too.
    pub(super) fn part(&mut self) -> Result<()> {
        // An instance that has failed says so in its next turn.
        Ok(self
            .launcher
            .fence(&mut || self.worlds.iter().for_each(|world| _ = world.iprobe(Source::Any, 0)))?)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        Ok(self.launcher.finish()?)
    }
}
