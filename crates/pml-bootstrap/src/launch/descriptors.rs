//! Making room for a job's file descriptors.

#![forbid(unsafe_code)]

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The launcher has a socket, a pidfd and two streams for each rank. A rank, which inherits the limit, has a
/// pidfd and up to two sockets for each neighbour.
const FOR_A_RANK: u64 = 4;
const SPARE: u64 = 128;

/// Raises this process's limit as far as `ranks` need, or as it may.
pub(super) fn raise_limit(ranks: usize) {
    let (wanted, Rlimit { current, maximum }) =
        (FOR_A_RANK * ranks as u64 + SPARE, getrlimit(Resource::Nofile));
    let raise = |to: u64| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(to), maximum: maximum.map(|hard| hard.max(to)) })
    };
    if current.is_some_and(|current| current < wanted) && raise(wanted).is_err() {
        // Whatever then runs out says so.
        let _ = maximum.map(raise);
    }
}
