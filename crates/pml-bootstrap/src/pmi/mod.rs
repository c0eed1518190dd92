//! PMI-1: a line of `key=value` words for each request, and one for each reply.
//!
//! Our server offers three extras in its `response_to_init`. With `resumes=1`, a rank that has finalized
//! may send `init` again. With `keeps_going=1`, fences leave out the dead.
//! With `get_all=1`, `cmd=get_all prefix=P` is answered by a `get_all_result` line for every key
//! that starts so, and one with no key, which spares a rank a round trip for each of its peers.

mod client;
mod mapping;
mod server;

pub(crate) use client::Client;
pub(crate) use server::{Server, Stop};

/// No line of the protocol is longer.
const LONGEST_LINE: usize = 4096;

const NOT_FOUND: &str = "key_not_found";

/// The value of `key` in a line. Launchers order their words differently.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}
