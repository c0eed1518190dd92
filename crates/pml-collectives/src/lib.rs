//! Collective algorithms, as pure functions from a call to one rank's [`Schedule`].
//!
//! Nothing here moves a byte, so a test can run every algorithm in memory, and count its rounds at any scale.
//!
//! Every algorithm is right at any number of ranks, and cannot deadlock even if each send waits for its receive.
//! Reductions combine in rank order unless the operation commutes. Their result has the same bits on every rank,
//! and depends only on the inputs, the number of ranks, their [`Hosts`] and the [`Thresholds`].

#![forbid(unsafe_code)]

mod all_to_all;
mod allgather;
mod between;
mod call;
mod hierarchy;
mod hosts;
mod planner;
mod reduce;
mod reduce_scatter;
mod rooted;
mod scan;
mod schedule;
mod tree;

pub use call::{Blocks, Call, Elements, NOBODY, Operation, Thresholds};
pub use hosts::Hosts;
pub use schedule::{Area, Schedule, Span, Step};
