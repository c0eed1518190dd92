//! Where a job's ranks run, and what really carries their messages.

#![forbid(unsafe_code)]

use std::fmt;

use anyhow::{Result, bail};
use pml::Pml;
use pml::bootstrap::Job;
use serde::{Deserialize, Serialize};

use crate::final_barrier::FinalBarrier;

/// Two ranks that the suite, or the benchmark, has talk to each other.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pair {
    ranks: [u32; 2],
    hosts: [String; 2],
    pub(crate) transport: String,
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ranks: [first, second], hosts: [here, there], transport } = self;
        write!(f, "rank {first} on {here} to rank {second} on {there}: {transport}")
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub(crate) fabric: String,
    /// The library's version, or its place.
    pub(crate) library: String,
    /// By rank.
    pub(crate) hosts: Vec<String>,
    pub(crate) pairs: Vec<Pair>,
}

/// Each even rank and the next. One that has no next is its own partner.
fn pairs(size: u32) -> impl Iterator<Item = [u32; 2]> {
    (0..size).step_by(2).map(move |first| [first, (first + 1).min(size - 1)])
}

fn exchange(job: &mut Job, text: &str) -> Result<Vec<String>> {
    Ok(job.exchange(text.as_bytes())?.into_iter().map(String::from_utf8).collect::<Result<_, _>>()?)
}

impl Survey {
    /// Every rank of `job`, which has the same ranks as `pml`, must call it.
    pub(crate) fn of(pml: &Pml, job: &mut Job) -> Result<Self> {
        let (world, about) = (pml.world(), pml.description());
        let partner = world.peers()[(world.rank().0 ^ 1).min(world.size() - 1) as usize];
        let transport = pml.reach(partner)?.transport;
        // Whatever connecting takes is done before the fabric is left alone.
        world.barrier()?;
        let mut final_barrier = FinalBarrier::of([pml.world()].into_iter())?;
        final_barrier.pass().and_then(|()| final_barrier.finish())?;
        let (hosts, transports) = (exchange(job, &job.host())?, exchange(job, &transport)?);
        let pair = |ranks: [u32; 2]| Pair {
            ranks,
            hosts: ranks.map(|rank| hosts[rank as usize].clone()),
            transport: transports[ranks[0] as usize].clone(),
        };
        Ok(Self {
            fabric: about.name,
            library: about.version,
            pairs: pairs(world.size()).map(pair).collect(),
            hosts,
        })
    }
}

/// What `--between-hosts` asks. Every rank must call it. With no job, all would run here.
pub(crate) fn refuse_neighbours(job: Option<&mut Job>) -> Result<()> {
    let advice = "start this command under mpirun, mpiexec or srun, with an even number of ranks dealt to the hosts in turn";
    let Some(job) = job else { bail!("--between-hosts: the ranks would all run on this host; {advice}") };
    let hosts = exchange(job, &job.host())?;
    match pairs(job.size()).find(|&[first, second]| hosts[first as usize] == hosts[second as usize]) {
        Some([first, second]) => {
            bail!(
                "--between-hosts: ranks {first} and {second} are both on {}; {advice}",
                hosts[first as usize]
            )
        }
        None => Ok(()),
    }
}
