//! MPI's point-to-point semantics over any fabric that matches tags.
//!
//! The fabric, behind [`backend::Backend`], moves and matches messages. [`raw::Engine`] does the
//! rest: communicators, send modes, requests and probes. [`Pml`] and [`Comm`] are the safe API
//! above it. Programs use all of this through the `pml` crate, which also opens the fabric.
//! What that does not export may change in any release.
//!
//! Imports run one way: `safe`, then `engine`, then `backend`, then `slots`, and last the plain values in the
//! loose files. `tests/layers.rs` holds them to that.

#![warn(missing_debug_implementations)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("fabric-pml runs on 64-bit Linux only");

mod activity;
pub mod backend;
mod bits;
pub mod bootstrap;
mod clock;
mod config;
mod data;
mod dump;
mod engine;
mod envelope;
mod error;
pub mod float_env;
mod limits;
mod mode;
pub mod one_sided;
mod report;
mod safe;
pub mod setting;
mod slots;
mod status;
pub mod thread;
mod unwind;

pub use activity::Activity;
pub use config::{CoreConfig, Tuning};
pub(crate) use data::Access;
pub use data::{Pack, Unpack};
pub use dump::{Dump, PostedReceive, QueueDump, UnfinishedSend};
pub use engine::HookId;
pub use envelope::{Context, Dest, Peer, Rank, Source, Tag, TagFilter};
pub use error::{Error, Result};
pub use limits::Limits;
pub use mode::Mode;
pub use report::{Report, Unhandled, Unreceived};
pub use safe::{
    Agreed, AnyRequest, Comm, Completed, Duplicating, Failed, Message, Packed, Partition, PartitionedRecv,
    PartitionedSend, Persistent, Pieces, Pml, RecvBuffer, Request, RequestSet, Scope, Scoped,
    ScopedPersistent, SendBuffer, Shared, Sharing, Strided, Subarray, SubarrayMut, Uninit, UninitVec,
    Unshared,
};
pub use status::Status;

/// What the collectives of [`Comm`] take.
pub mod collective {
    pub use crate::safe::Contiguous;
    pub use crate::safe::collectives::{
        And, Block, Collective, Commutative, Data, InPlace, Max, Min, Operator, Or, Product, Sum, Xor,
    };
}

/// The raw tier: pointers, lengths and `Copy` handles. This is what an MPI embeds.
pub mod raw {
    pub use crate::data::{Buffer, Layout, Reduction};
    pub use crate::engine::{
        Address, Collective, Completion, Engine, Message, Pool, Queue, Region, Remote, Request,
    };
}
