//! What a job on UCX must do once it has started.

#![forbid(unsafe_code)]

use pml_core::backend::Description;
use pml_core::bootstrap::Job;
use pml_core::{Error, Mode, Rank, Result, Sharing};

use crate::{Comm, Config, Fabric, Pml};

pub(crate) struct Quirks {
    survives: bool,
    /// Whether it falls to this rank to say that the job has only TCP.
    minds_tcp: bool,
}

impl Quirks {
    pub(crate) fn of(fabric: &Description, config: &Config, job: &Job) -> Self {
        let (ucx, is_ucx) = (&config.settings.ucx, fabric.wire.starts_with("ucx"));
        Self {
            survives: is_ucx && ucx.survives_deaths(job.placement()),
            minds_tcp: is_ucx && job.rank() == Rank(0) && job.local_size() < job.size() && !ucx.names_tcp(),
        }
    }

    pub(crate) fn apply<S: Sharing>(self, pml: &Pml<Fabric, S>) -> Result<()> {
        let about = pml.description();
        if self.survives && about.version.starts_with("1.13.") {
            shake_hands(&pml.world())?;
        }
        if self.minds_tcp {
            warn_of_tcp(&about.transports);
        }
        Ok(())
    }
}

/// UCX 1.13 aborts if a peer dies during their first handshake. So all are got over with at the start.
fn shake_hands<S: Sharing>(world: &Comm<Fabric, S>) -> Result<()> {
    let others = || (0..world.size()).filter(|&rank| rank != world.rank().0);
    let sends = others().map(|rank| Ok(world.isend_as(Mode::Synchronous, Vec::<u8>::new(), rank, 0)?));
    let sends: Vec<_> = sends.filter(is_no_death).collect::<Result<_>>()?;
    let heard = others().map(|rank| world.recv(&mut [0_u8; 0], rank, 0).map(drop));
    heard.chain(sends.into_iter().map(|send| Ok(send.wait().map(drop)?))).filter(is_no_death).collect()
}

fn is_no_death<T>(result: &Result<T>) -> bool {
    !matches!(result, Err(Error::RankDied(_)))
}

/// UCX falls back on TCP without a word when it finds no faster network.
fn warn_of_tcp(transports: &[String]) {
    let networks = backend_ucx::networks(transports);
    if !networks.is_empty() && networks.iter().all(|name| name.starts_with("tcp/")) {
        tracing::warn!(
            "UCX has only TCP ({}) between hosts. If that is meant, name it in transports in [ucx]",
            networks.join(", ")
        );
    }
}
