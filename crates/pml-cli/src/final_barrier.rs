//! The final barrier before a fabric is left alone. An operation may need a peer's calls after that peer's own
//! part has finished, so a rank
//! that went straight on to something else could leave another waiting for ever.

#![forbid(unsafe_code)]

use anyhow::Result;
use pml::bootstrap::{Bootstrap, detect};
use pml::{Comm, Fabric, Sharing, Source};

pub(crate) struct FinalBarrier<S: Sharing> {
    /// One on each open instance.
    worlds: Vec<Comm<Fabric, S>>,
    launcher: Box<dyn Bootstrap>,
}

impl<S: Sharing> FinalBarrier<S> {
    pub(crate) fn of(worlds: impl Iterator<Item = Comm<Fabric, S>>) -> Result<Self> {
        Ok(Self { worlds: worlds.collect(), launcher: detect()? })
    }

    /// Keeps calling them until every rank is here.
    pub(crate) fn pass(&mut self) -> Result<()> {
        // An instance that has failed says so when it is next used.
        Ok(self
            .launcher
            .fence(&mut || self.worlds.iter().for_each(|world| _ = world.iprobe(Source::Any, 0)))?)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        Ok(self.launcher.finish()?)
    }
}
