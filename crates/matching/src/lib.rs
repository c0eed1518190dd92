//! The posted-receive queue and the unexpected-message queue of tag matching, each searched in constant time at
//! any depth.
//!
//! Both keep their items in arrival order and try the oldest first, so a program that receives in
//! order hashes nothing. Only a search that gets past the head pays to index what is new since the
//! last such search: a hash table is searched once for each distinct ignore mask.
//!
//! A message is 64 match bits and a sender of the caller's own type `S`.

#![forbid(unsafe_code)]

mod chains;
mod criteria;
mod list;
mod posted;
mod unexpected;

pub use criteria::Criteria;
pub use list::NodeId;
pub use posted::Posted;
pub use unexpected::Unexpected;

#[cfg(test)]
mod tests;
