//! PMI-1: a line of `key=value` words for each request, and one for each reply.

mod client;
mod server;

pub(crate) use client::Client;
pub(crate) use server::{Server, Stop};

/// No line of the protocol is longer.
const LONGEST_LINE: usize = 4096;

/// The value of `key` in a line. Launchers order their words differently.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}
