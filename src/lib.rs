//! A point-to-point messaging layer for MPI, on shared memory, UCX and Portals 4.
//!
//! ```
//! use pml::Source;
//!
//! let pml = pml::init()?; // the fabric from PML_CONFIG, the ranks from the launcher
//! let world = pml.world();
//! let right = (world.rank().0 + 1) % world.size();
//!
//! let incoming = world.irecv(vec![0.0_f64; 4], Source::Any, 7)?;
//! world.send(&[1.0, 2.0, 3.0, 4.0_f64], right, 7)?;
//! let (status, halo) = incoming.wait()?;
//! assert_eq!((status.bytes(), halo[3]), (32, 4.0));
//!
//! pml.finalize()?;
//! # Ok::<(), pml::Error>(())
//! ```
//!
//! Start with [`Comm`](pml_core::Comm) for sending and receiving, and [`Config`] for choosing the
//! fabric. An MPI embeds the [`raw`] tier instead, and a new fabric implements [`backend::Backend`].
//!
//! Every later release keeps what this crate exports. Much of it is defined in `pml_core`, which
//! makes no such promise for itself: name things through `pml`.
//!
//! | Feature | What it builds in |
//! |---|---|
//! | `shm` (default) | Shared memory, on one host |
//! | `portals4` (default) | Portals 4 on the embedded provider: shared memory, one host |
//! | `ucx` (default) | UCX, which is loaded at run time if it is installed |
//! | `portals4-system` | Portals 4 on the site's library too. It needs that library's header, and libclang. |
//! | `ndarray` | The arrays and views of `ndarray` 0.17 as buffers |
//! | `serde` | Any `serde` value as a message |

#![warn(missing_debug_implementations)]

mod config;
mod fabric;
mod log;
mod start;

pub use config::Config;
pub use fabric::{Fabric, FabricKind};
pub use log::log_to_stderr;
pub use pml_core::{
    Activity, Agreed, AnyRequest, Completed, Context, CoreConfig, Dest, Dump, Error, Failed, HookId, Limits,
    Mode, Pack, Packed, Peer, Pieces, PostedReceive, QueueDump, Rank, RecvBuffer, Report, RequestSet, Result,
    SendBuffer, Shared, Sharing, Source, Status, Strided, Subarray, SubarrayMut, Tag, TagFilter,
    UnfinishedSend, Unhandled, Uninit, UninitVec, Unpack, Unreceived, Unshared,
};
pub use start::{init, init_shared, open, open_with};

/// What the collectives of [`Comm`](pml_core::Comm) take.
pub mod collective {
    pub use pml_core::collective::{
        And, Block, Collective, Commutative, Contiguous, Data, InPlace, Max, Min, Operator, Or, Product, Sum,
        Xor,
    };
}

/// What the core asks of a fabric. Start at [`Backend`](backend::Backend).
pub mod backend {
    pub use pml_core::backend::{
        ACTIVE_PREFIX, Armed, Backend, Claim, Description, Envelope, Events, Glance, Inspection, Key,
        MatchBits, OneSided, Outcome, Pattern, Posted, RecvOp, Registration, SendOp, Sleeper, Token,
        TransferOp, WireUp,
    };

    #[cfg(feature = "shm")]
    pub use crate::fabric::paired;
}

/// The raw tier: pointers, lengths and `Copy` handles. An MPI embeds this: start at
/// [`Engine`](raw::Engine).
pub mod raw {
    pub use pml_core::raw::{
        Address, Buffer, Collective, Completion, Engine, Layout, Message, Pool, Queue, Reduction, Region,
        Remote, Request,
    };
}

/// Several ranks inside an ordinary `#[test]`, whose body is:
///
/// ```no_run
/// pml::testing::on_ranks(4, std::time::Duration::from_secs(30), || {
///     let pml = pml::init()?;
///     pml.world().barrier()?;
///     pml.finalize().map(drop)
/// });
/// ```
pub mod testing {
    pub use pml_bootstrap::testing::on_ranks;
}

/// How the ranks of a job find each other.
pub mod bootstrap {
    pub use pml_bootstrap::{Solo, abort, detect, disconnect};
    pub use pml_core::bootstrap::{Bootstrap, Job, Placement};
}

/// Active messages, registered memory, puts, gets and atomics: see [`pml_core::one_sided`].
pub mod one_sided {
    pub use pml_core::one_sided::{
        Access, Accumulator, ActiveMessage, Atomic, Descriptor, Fragment, Mapping, Reach, RemoteLayout, Word,
    };

    use crate::{Fabric, Unshared};

    /// What a handler may do: see [`pml_core::one_sided::Handling`].
    pub type Handling<'a, B = Fabric> = pml_core::one_sided::Handling<'a, B>;
    /// Memory of ours that peers may reach: see [`pml_core::one_sided::Region`].
    pub type Region<B = Fabric, S = Unshared> = pml_core::one_sided::Region<B, S>;
    /// A peer's region: see [`pml_core::one_sided::Remote`].
    pub type Remote<B = Fabric, S = Unshared> = pml_core::one_sided::Remote<B, S>;
}

/// One rank's instance: see [`pml_core::Pml`].
pub type Pml<B = Fabric, S = Unshared> = pml_core::Pml<B, S>;
/// A communicator: see [`pml_core::Comm`].
pub type Comm<B = Fabric, S = Unshared> = pml_core::Comm<B, S>;
/// A send or receive that owns its buffer: see [`pml_core::Request`].
pub type Request<T, B = Fabric, S = Unshared> = pml_core::Request<T, B, S>;
/// A request that starts many times: see [`pml_core::Persistent`].
pub type Persistent<T, B = Fabric, S = Unshared> = pml_core::Persistent<T, B, S>;
/// A send whose partitions leave as they become ready: see [`pml_core::PartitionedSend`].
pub type PartitionedSend<T, B = Fabric, S = Unshared> = pml_core::PartitionedSend<T, B, S>;
/// One of its partitions: see [`pml_core::Partition`].
pub type Partition<'a, T, B = Fabric, S = Unshared> = pml_core::Partition<'a, T, B, S>;
/// Its receive: see [`pml_core::PartitionedRecv`].
pub type PartitionedRecv<T, B = Fabric, S = Unshared> = pml_core::PartitionedRecv<T, B, S>;
/// Starts operations on borrowed buffers: see [`pml_core::Scope`].
pub type Scope<'env, B = Fabric, S = Unshared> = pml_core::Scope<'env, B, S>;
/// A send or receive in a scope: see [`pml_core::Scoped`].
pub type Scoped<'scope, T, B = Fabric, S = Unshared> = pml_core::Scoped<'scope, T, B, S>;
/// A persistent request in a scope: see [`pml_core::ScopedPersistent`].
pub type ScopedPersistent<'scope, T, B = Fabric, S = Unshared> = pml_core::ScopedPersistent<'scope, T, B, S>;
/// A communicator that is being made: see [`pml_core::Duplicating`].
pub type Duplicating<B = Fabric, S = Unshared> = pml_core::Duplicating<B, S>;
/// What a matched probe took: see [`pml_core::Message`].
pub type Message<B = Fabric, S = Unshared> = pml_core::Message<B, S>;

/// The manual's programs are tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/collectives.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/one-sided.md")]
#[doc = include_str!("../docs/backends.md")]
struct Manual;
