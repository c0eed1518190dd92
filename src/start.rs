//! Agreeing on a fabric, and opening it on every rank.

use pml_core::backend::Backend;
use pml_core::bootstrap::{Bootstrap, Job};
use pml_core::{Error, Mode, Rank, Result, Shared, Sharing};

use crate::{Comm, Config, Fabric, FabricKind, Pml};

/// Starts this rank, with the configuration and the log filter from the environment.
/// Every rank must call it.
///
/// A program that no launcher started is a world of one.
pub fn init() -> Result<Pml> {
    crate::log_to_stderr()?;
    open(&Config::from_env()?)
}

/// Starts this rank with `config`. Every rank must call it, and they all succeed or all fail.
pub fn open(config: &Config) -> Result<Pml> {
    open_with(config, pml_bootstrap::detect()?)
}

/// [`init`], for an instance that any thread may use.
pub fn init_shared() -> Result<Pml<Fabric, Shared>> {
    crate::log_to_stderr()?;
    open_with(&Config::from_env()?, pml_bootstrap::detect()?)
}

/// [`open`], shared or not, among the ranks of any `bootstrap`: the launcher's
/// ([`detect`](crate::bootstrap::detect)), [a communicator](pml_core::Comm::into_bootstrap), or
/// the embedder's own.
pub fn open_with<S: Sharing>(config: &Config, bootstrap: Box<dyn Bootstrap>) -> Result<Pml<Fabric, S>> {
    let mut job = Job::join(bootstrap)?;
    let fabric = Fabric::agree(config, &mut job)?;
    let is_spread = job.rank() == Rank(0) && job.local_size() < job.size();
    let survives = config.settings.ucx.survives_deaths(job.placement());
    let pml = Pml::start(fabric, job, config.core())?;
    let about = pml.description();
    if survives && about.name == FabricKind::Ucx.to_string() && about.version.starts_with("1.13.") {
        shake_hands(&pml.world())?;
    }
    if is_spread && !config.settings.ucx.names_tcp() {
        warn_of_tcp(&about.transports);
    }
    Ok(pml)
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
            let obstacle =
                if kind == FabricKind::EmbeddedPortals { why_memory_is_not_shared(job)? } else { None };
            let opened = obstacle.map_or_else(
                || Self::open(kind, config, job.placement()),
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
    let namespaces =
        exchange(job, &std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().to_string_lossy())?;
    Ok(namespaces
        .iter()
        .any(|theirs| *theirs != namespaces[0])
        .then_some("the ranks are in different PID namespaces"))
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
