//! Agreeing on a fabric, and opening it on every rank.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::bootstrap::Job;
use pml_core::{Error, Result};

use crate::{Config, Fabric, FabricKind};

impl Fabric {
    /// Opens the first fabric that `config` allows and that every rank of `job` can open. Every
    /// rank must call it, and they all succeed or all fail.
    pub fn agree(config: &Config, job: &mut Job) -> Result<Self> {
        let allowed = FabricKind::allowed_by(config);
        let wish = allowed.iter().map(FabricKind::to_string).collect::<Vec<String>>().join(" or ");
        let wishes = exchange(job, &wish)?;
        if let Some(other) = wishes.iter().position(|theirs| *theirs != wishes[0]) {
            return Err(Error::Disagreement(format!(
                "rank 0 asks for {}, and rank {other} for {}",
                wishes[0], wishes[other]
            )));
        }

        let mut passed_over = Vec::new();
        for kind in allowed {
            let obstacle = if matches!(kind, FabricKind::Shm | FabricKind::EmbeddedPortals) {
                why_memory_is_not_shared(job)?
            } else {
                None
            };
            #[cfg(feature = "ucx")]
            let reads_neighbours = kind == FabricKind::Ucx && backend_ucx::reads_neighbours(job)?;
            #[cfg(not(feature = "ucx"))]
            let reads_neighbours = false;
            let opened = obstacle.map_or_else(
                || Self::open_among(kind, config, job.placement(), reads_neighbours),
                |why| Err(Error::Unavailable(why.into())),
            );
            match unanimous(job, opened)? {
                Ok(fabric) => {
                    let why = if passed_over.is_empty() {
                        String::new()
                    } else {
                        format!("; {}", passed_over.join("; "))
                    };
                    tracing::info!(
                        "using {}, the first of {wish} that reaches every rank{why}",
                        fabric.description().name
                    );
                    return Ok(fabric);
                }
                // Only a fabric that is absent is passed over. A bad setting is the user's to mend.
                Err(Error::Unavailable(why)) => passed_over.push(format!("{kind} is unavailable: {why}")),
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable(passed_over.join("; ")))
    }
}

fn why_memory_is_not_shared(job: &mut Job) -> Result<Option<&'static str>> {
    if job.local_size() < job.size() {
        return Ok(Some("it reaches one host, and the job spans several"));
    }
    let ours =
        ["pid", "ipc"].map(|kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default());
    let namespaces = exchange(job, &format!("{ours:?}"))?;
    Ok(namespaces
        .iter()
        .any(|theirs| *theirs != namespaces[0])
        .then_some("the ranks are in different PID or IPC namespaces"))
}

fn exchange(job: &mut Job, text: &str) -> Result<Vec<String>> {
    Ok(job.exchange(text.as_bytes())?.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

/// `opened`, if every rank succeeded. Otherwise the same error on all, the gravest that any had.
fn unanimous(job: &mut Job, opened: Result<Fabric>) -> Result<Result<Fabric>> {
    let ours = match &opened {
        Ok(_) => String::new(),
        Err(Error::Unavailable(why)) => format!("absent:{why}"),
        Err(Error::Config(why)) => format!("config:{why}"),
        Err(error) => format!("failed:{error}"),
    };
    let outcomes = exchange(job, &ours)?;
    let first = |kind: &str| {
        let (rank, why) = outcomes
            .iter()
            .enumerate()
            .find_map(|(rank, outcome)| Some((rank, outcome.strip_prefix(kind)?)))?;
        Some(if outcomes.iter().all(|outcome| *outcome == ours) {
            why.to_owned()
        } else {
            format!("on rank {rank}, {why}")
        })
    };
    let error = first("config:")
        .map(Error::Config)
        .or_else(|| first("failed:").map(Error::Fabric))
        .or_else(|| first("absent:").map(Error::Unavailable));
    Ok(error.map_or(opened, Err))
}
