//! The messaging layer's backend on Portals 4: wire protocols and flow control, written once for
//! every [`Provider`]. `docs/portals4.md` draws the protocols.
//!
//! The backend has four portals: *messages*, where receives are match entries; *control*, for the
//! zero-length puts that carry credits and the protocols' answers; *data*, where long messages and
//! regions are exposed; and *active*, for active messages.
//!
//! Events are handled as they come, and their handlers only take notes. Whatever calls the provider
//! again is *deferred work*, done afterwards: so a search can wait for its answer without re-entering.

mod abandon;
mod backend;
mod backlog;
mod blocks;
mod config;
mod control;
mod credits;
mod deferred;
mod events;
mod link;
mod one_sided;
mod overflow;
mod packing;
mod peers;
mod probe;
mod providers;
mod recv;
mod send;
mod sizing;
mod user_ptr;
mod wire;

use pml_core::backend::{Outcome, Token};
use pml_core::{Error, Result};
use portals4::{Event, Portal, Process, Provider, Unmatched};

pub use config::{Portals4Config, ProviderChoice};
pub use portals4::Embedded;
#[cfg(feature = "portals4-system")]
pub use portals4::System;
pub use sizing::Sizing;

/// A [`Backend`](pml_core::backend::Backend) on Portals 4.
pub struct Portals4<P: Provider> {
    /// First, so that it has stopped before the blocks and regions are freed.
    provider: P,
    sizing: Sizing,
    portals: Portals,
    /// By process.
    links: Vec<link::Link>,
    /// By peer.
    processes: Vec<Process>,
    /// How many more puts and gets may await their events.
    window: usize,
    /// A debt of more message credits than this is paid unasked.
    worth_a_put: u32,
    sends: send::Sends,
    receives: recv::Receives,
    overflow: blocks::Blocks,
    arrivals: one_sided::Arrivals,
    regions: one_sided::Regions,
    transfers: one_sided::Transfers,
    backlog: backlog::Backlog,
    bounces: packing::Bounces,
    deferred: deferred::Deferred,
    /// How often a send has had to ask its receiver for credits.
    credit_stalls: u64,
    /// The answer to the search that is under way.
    searched: Option<Event>,
    /// What has finished outside the fast path, for the next `progress` to report.
    finished: Vec<(Token, Outcome)>,
    /// What the provider last said to being stopped.
    is_vacant: Option<bool>,
}

#[derive(Clone, Copy, Default)]
struct Portals {
    messages: Portal,
    control: Portal,
    data: Portal,
    active: Portal,
}

impl<P: Provider> Portals4<P> {
    /// Runs on `provider`, for a job of `ranks`. Fails, with the numbers, if that cannot fit.
    pub fn on(provider: P, config: &Portals4Config, ranks: usize) -> Result<Self> {
        let sizing = Sizing::new(config, ranks, &provider.info())?;
        tracing::debug!(?sizing, provider = provider.info().name, "sized");
        let mut backend = Self {
            provider,
            portals: Portals::default(),
            links: Vec::new(),
            processes: Vec::new(),
            window: sizing.window,
            worth_a_put: sizing.credits / 4,
            sends: send::Sends::new(&sizing),
            receives: recv::Receives::new(&sizing),
            overflow: blocks::Blocks::new(
                sizing.blocks,
                sizing.block_size,
                sizing.short_limit,
                sizing.promised_bytes(),
            )?,
            arrivals: one_sided::Arrivals::new(&sizing)?,
            regions: one_sided::Regions::new(),
            transfers: one_sided::Transfers::default(),
            backlog: backlog::Backlog::default(),
            deferred: deferred::Deferred::default(),
            bounces: packing::Bounces::default(),
            credit_stalls: 0,
            searched: None,
            finished: Vec::new(),
            is_vacant: None,
            sizing,
        };
        // A stale descriptor must harm only whoever uses it.
        let portals = [Unmatched::Disable, Unmatched::Disable, Unmatched::Drop, Unmatched::Disable];
        let opened = backend
            .provider
            .open_portals(backend.sizing.first_portal, &portals, backend.sizing.events)
            .map_err(core_error)?;
        backend.portals =
            Portals { messages: opened[0], control: opened[1], data: opened[2], active: opened[3] };
        if !backend.provider.info().has_rank_map {
            backend.listen()?;
        }
        Ok(backend)
    }

    /// Links the portals' standing entries, so that peers may send.
    fn listen(&mut self) -> Result<()> {
        self.link_control_entry()?;
        self.link_overflow_entries()?;
        self.link_active_blocks()?;
        self.wait_until(|backend| {
            (backend.overflow.are_linked() && backend.arrivals.blocks.are_linked()).then_some(())
        })
    }

    /// For a provider that may go on using the memory that it has been given.
    fn leak_memory(&mut self) {
        std::mem::forget((
            std::mem::take(&mut self.bounces),
            std::mem::replace(&mut self.regions, one_sided::Regions::new()),
        ));
        self.overflow.leak();
        self.arrivals.blocks.leak();
    }

    fn finish(&mut self, token: Token, outcome: Outcome) {
        self.bounces.release(token);
        self.finished.push((token, outcome));
        self.deferred.due = true;
    }
}

#[cold]
fn core_error(error: portals4::Error) -> Error {
    match error {
        portals4::Error::Address(why) => Error::Address(why),
        portals4::Error::Unavailable(why) => Error::Unavailable(why),
        portals4::Error::Unsupported(what) => Error::Unsupported(what),
        other => Error::Fabric(format!("Portals: {other}")),
    }
}

/// A peer broke the protocol.
#[cold]
fn violation(from: Process, what: &str) -> Error {
    Error::Fabric(format!("Portals: process {} sent {what}", from.0))
}
