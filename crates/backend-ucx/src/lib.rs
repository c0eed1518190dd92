//! The messaging layer's backend on UCX.
//!
//! UCP matches tags itself, so this is thin: match bits are the tag, and ignore bits the inverse of
//! the tag mask. The library is loaded at run time, and any version from 1.13 on will do.

mod address;
mod backend;
mod closing;
mod config;
mod datatypes;
mod endpoints;
mod headroom;
mod inbox;
mod keepalive;
mod library;
mod log;
mod memory;
mod one_sided;
mod read_only;
mod requests;
mod settings;
mod signals;
mod single_copy;
mod transports;
mod traps;
mod wakeup;
mod worker;

use std::ffi::c_void;
use std::rc::Rc;

use pml_core::backend::{Description, Peer, WireUp};
use pml_core::bootstrap::Placement;
use pml_core::{Error, Result, float_env};
use ucx_sys::{Ucp, ucp_ep_h, ucp_request_param_t, ucp_worker_h, ucs_status_ptr_t};

use address::Locality;
pub use config::{OpenError, UcxConfig};
use endpoints::Endpoints;
use inbox::Inbox;
use keepalive::Keepalives;
use memory::Memory;
use requests::Requests;
pub use single_copy::{offer_to_be_read, reads_neighbours};
use worker::Worker;
pub use worker::networks;

/// A [`Backend`](pml_core::backend::Backend) on one UCP worker.
pub struct Ucx {
    ucp: &'static Ucp,
    /// The fast path's two calls, and the worker's handle, kept at hand. That is null once closed.
    tag_send: unsafe extern "C" fn(
        ucp_ep_h,
        *const c_void,
        usize,
        u64,
        *const ucp_request_param_t,
    ) -> ucs_status_ptr_t,
    tag_recv: unsafe extern "C" fn(
        ucp_worker_h,
        *mut c_void,
        usize,
        u64,
        u64,
        *const ucp_request_param_t,
    ) -> ucs_status_ptr_t,
    handle: ucp_worker_h,
    memory: Memory,
    /// After the memory, which needs it, and before the inbox and requests, which it points to.
    worker: Option<Worker>,
    inbox: Rc<Inbox>,
    endpoints: Endpoints,
    keepalives: Keepalives,
    requests: Requests,
    copies: read_only::Copies,
    turns: u8,
    /// Whether the core has taken on the buffers that closing cannot free.
    is_stopped: bool,
    has_atomics: bool,
    /// The peers that `watch` has found dead.
    unreachable: Vec<Peer>,
    locality: Locality,
    address: Vec<u8>,
    description: Description,
}

// SAFETY: the worker is created for serialized use, from any one thread at a time.
unsafe impl Send for Ucx {}

impl Ucx {
    /// Loads UCX, if need be, and creates a context and a worker for this job. `cma_works` is what
    /// [`reads_neighbours`] says.
    pub fn open(config: &UcxConfig, placement: Placement, cma_works: bool) -> Result<Self, OpenError> {
        let has_traps = float_env::has_traps();
        float_env::shielded(|| Self::start(config, placement, cma_works, has_traps))
    }

    fn start(
        config: &UcxConfig,
        placement: Placement,
        cma_works: bool,
        has_traps: bool,
    ) -> Result<Self, OpenError> {
        let survives = config.survives_deaths(placement);
        headroom::to_start(if survives { placement.size as usize - 1 } else { 0 })?;
        let ucp =
            library::load(config).map(|tables| if has_traps { tables.shielded } else { tables.plain })?;
        let worker = Worker::create(ucp, config, placement, survives, cma_works)?;
        // SAFETY: the worker is live, and ends first.
        let inbox = unsafe { Inbox::of(ucp, worker.handle)? };
        let mut description = Description::new("ucx", "ucx-1");
        description.version = library::version(ucp);
        description.wire_up = WireUp::OnFirstUse;
        description.transports = worker.transports();
        if survives && placement.size > 1 && networks(&description.transports).is_empty() {
            let why = "to survive deaths (survive_deaths, or --keep-going) UCX needs a network, such as tcp";
            let error = Error::Config(format!("{why}, and has only {}", description.transports.join(", ")));
            return Err(OpenError { error, key: vec!["transports".into()] });
        }
        let mut requests =
            Requests::new(ucp, worker.request_size()?, datatypes::Generic::new(ucp)?, survives);
        // Peer error mode leaves it out.
        if !survives && description.transports.iter().any(|name| name.starts_with("cma/")) {
            requests.expect_cma(worker.has_own_thresholds);
        }
        // Where a transport has none, UCP emulates them, but not in peer error mode. And in Debian's build of 1.13 the fetching and, or
        // and xor on shared memory ignore their operand.
        let handles_errors = survives || (config.peer_error_mode && placement.hosts > 1);
        Ok(Self {
            has_atomics: !(handles_errors || description.version.starts_with("1.13.")),
            ucp,
            tag_send: ucp.ucp_tag_send_nbx,
            tag_recv: ucp.ucp_tag_recv_nbx,
            handle: worker.handle,
            memory: Memory::default(),
            endpoints: Endpoints::new(inbox.clone()),
            keepalives: Keepalives::new(config, survives),
            inbox,
            unreachable: Vec::new(),
            locality: Locality::ours(survives, config.peer_error_mode),
            requests,
            copies: Vec::new(),
            turns: 0,
            is_stopped: false,
            address: worker.address()?,
            description,
            worker: Some(worker),
        })
    }
}
