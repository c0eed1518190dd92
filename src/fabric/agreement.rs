//! Agreeing on a fabric, and opening it on every rank.
//!
//! The ranks first share [notes](Note). From those alone, all pass over the same fabrics that cannot do. Each one that is really
//! tried then takes a fence, to confirm that every rank has opened it.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::bootstrap::{Job, Notes};
use pml_core::{Error, Result};

use super::absent;
use crate::{Config, Fabric, FabricKind};

/// What a rank says before any fabric is opened.
pub(crate) struct Note {
    /// The fabrics that its configuration allows, and those of them that it has not been built with.
    wish: String,
    lacking: String,
    /// Of its `[core]` table.
    terms: String,
    /// For trying whether UCX could copy from its memory.
    offer: String,
}

fn listed(kinds: impl Iterator<Item = FabricKind>) -> String {
    kinds.map(|kind| kind.to_string()).collect::<Vec<String>>().join(" or ")
}

impl Note {
    pub(crate) fn of(config: &Config) -> Self {
        let allowed = FabricKind::allowed_by(config);
        #[cfg(feature = "ucx")]
        let offer = config.lets_ucx_copy().then(backend_ucx::offer_to_be_read).unwrap_or_default();
        #[cfg(not(feature = "ucx"))]
        let offer = String::new();
        Self {
            wish: listed(allowed.iter().copied()),
            lacking: listed(allowed.into_iter().filter(|kind| !kind.is_built_in())),
            terms: config.core().terms(),
            offer,
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        [&*self.wish, &self.lacking, &self.terms, &self.offer].join("\n").into()
    }

    fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.split('\n');
        let [wish, lacking, terms, offer] = [(); 4].map(|()| lines.next().unwrap_or_default().into());
        Self { wish, lacking, terms, offer }
    }
}

impl Fabric {
    /// Opens the first fabric that `config` allows and that every rank of `job` can open. Every
    /// rank must call it, and they all succeed or all fail.
    pub fn agree(config: &Config, job: &mut Job) -> Result<Self> {
        let notes = job.share(&Note::of(config).to_bytes())?;
        Self::settle(config, job, &notes, |opened, job| job.unanimous(opened))
    }

    /// The rest of that. `confirm` takes a fence, and does what [`Job::unanimous`] does.
    pub(crate) fn settle<T>(
        config: &Config,
        job: &mut Job,
        notes: &Notes,
        mut confirm: impl FnMut(Result<Self>, &mut Job) -> Result<Result<T>>,
    ) -> Result<T> {
        let (allowed, first, rank) = (FabricKind::allowed_by(config), Note::parse(&notes.first), job.rank());
        let wish = listed(allowed.iter().copied());
        let agreed = match wish == first.wish {
            true => config.core().check_terms(rank, first.terms.as_bytes()),
            false => Err(Error::Disagreement(format!(
                "rank 0 asks for {}, and rank {rank} for {wish}",
                first.wish
            ))),
        };
        let mut passed_over = Vec::new();
        for kind in allowed.into_iter().filter(|_| agreed.is_ok()) {
            if let Some(why) = obstacle(kind, &first, job) {
                passed_over.push(format!("{kind} is unavailable: {why}"));
                continue;
            }
            let opened =
                Self::open_among(kind, config, job.placement(), kind == FabricKind::Ucx && reads_all(notes));
            let name = opened.as_ref().map(|fabric| fabric.description().name).unwrap_or_default();
            match confirm(opened, job)? {
                Ok(confirmed) => {
                    let why: String = passed_over.iter().map(|why| format!("; {why}")).collect();
                    tracing::info!("using {name}, the first of {wish} that reaches every rank{why}");
                    return Ok(confirmed);
                }
                // Only a fabric that is absent is passed over. A bad setting is the user's to mend.
                Err(Error::Unavailable(why)) => passed_over.push(format!("{kind} is unavailable: {why}")),
                Err(error) => return Err(error),
            }
        }
        // The others may be waiting to hear of it.
        let failure = agreed.err().unwrap_or_else(|| Error::Unavailable(passed_over.join("; ")));
        job.unanimous(Err(failure))?
    }
}

/// Why a fabric cannot do, if every rank knows that without trying.
fn obstacle(kind: FabricKind, first: &Note, job: &Job) -> Option<&'static str> {
    match kind {
        FabricKind::Shm | FabricKind::EmbeddedPortals if job.local_size() < job.size() => {
            Some("it reaches one host, and the job spans several")
        }
        FabricKind::Shm | FabricKind::EmbeddedPortals if job.placement().hosts > 1 => {
            Some("the ranks are in different PID or IPC namespaces, or on different hosts of one name")
        }
        _ => first.lacking.split(" or ").any(|name| name == kind.to_string()).then(|| absent::remedy(kind)),
    }
}

#[cfg(feature = "ucx")]
fn reads_all(notes: &Notes) -> bool {
    let local: Vec<Note> = notes.local.iter().map(|note| Note::parse(note)).collect();
    backend_ucx::reads_neighbours(local.iter().map(|note| &*note.offer))
}

#[cfg(not(feature = "ucx"))]
fn reads_all(_: &Notes) -> bool {
    false
}
