//! One-sided operations: active messages, our regions, and operations on our peers'.
//!
//! [`transfers`] checks an operation, and gives it the first way that can take it:
//!
//! 1. The fabric takes a contiguous put or get whole.
//! 2. If the region is ours or is mapped here, [this processor](direct) does it within the call.
//! 3. Otherwise it goes through a [`pipeline`], in pieces. The fabric takes long runs, and the atomics that it has. The other
//!    pieces are *orders*: active messages that the owner's engine [serves](service) and answers.
//!
//! A processor does the same to [memory](effect) whether it is the origin's or the owner's, which is why the two are atomic
//! with respect to each other.

pub(super) mod active;
mod direct;
mod effect;
mod orders;
pub(super) mod pipeline;
pub(super) mod regions;
pub(super) mod remotes;
mod service;
mod transfers;
