//! Closing a fabric whose peers or adapter reach our buffers without our calls.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::{Clock, Token};
use crate::clock::nap_after;

/// How long a buffer that could be leaked is waited for, and one that could not.
const UNTIL_LEAK: Duration = Duration::from_millis(200);
const UNTIL_ABORT: Duration = Duration::from_secs(10);

/// The unfinished operations whose buffers the fabric might touch even after it has been closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exposed {
    /// These, and no others.
    Only(Vec<Token>),
    /// Any of them.
    All,
}

impl Exposed {
    /// None of them.
    pub const NONE: Self = Self::Only(Vec::new());
}

/// Whose buffers are still exposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// Nobody's.
    None,
    /// Only ones that can be leaked.
    Leakable,
    /// One that the program is about to get back.
    Lent,
}

/// Asks `exposure` until there is none, or only what can be leaked. If the program's buffers stay exposed,
/// it aborts the process: going on would corrupt memory or a message.
pub fn wait_while_exposed(clock: Clock, mut exposure: impl FnMut() -> Exposure) {
    let began = clock.now();
    loop {
        match (exposure(), clock.since(began)) {
            (Exposure::None, _) => return,
            (Exposure::Leakable, waited) if waited > UNTIL_LEAK => return,
            (Exposure::Lent, waited) if waited > UNTIL_ABORT => {
                eprintln!(
                    "pml: aborting: an instance has ended in mid-transfer, its peer has not answered for \
                     {UNTIL_ABORT:?}, and the fabric could still touch the program's buffer"
                );
                std::process::abort();
            }
            (_, waited) => clock.sleep(nap_after(waited)),
        }
    }
}
