//! What the author of a backend uses.

use std::sync::Arc;
use std::time::Duration;

use pml::backend::*;
use pml::bootstrap::Placement;
use pml::one_sided::Access;
use pml::raw::Buffer;
use pml::{Activity, Error, Limits, Peer, Result};
use pml_conformance::{Options, Ruling, Verdict, check};

use crate::{fields, has, required};

/// Has only what each trait requires.
enum Custom {}

// SAFETY: it is never called.
unsafe impl Backend for Custom {
    required! {
        fn description(&self) -> Description;
        fn limits(&self) -> Limits;
        fn address(&self) -> Vec<u8>;
        unsafe fn connect(&mut self, _: &[(Peer, &[u8])]) -> Result<()>;
        unsafe fn disconnect(&mut self, _: &[Peer], _: Token) -> Result<Posted>;
        unsafe fn send(&mut self, _: SendOp) -> Result<Posted>;
        unsafe fn recv(&mut self, _: Pattern, _: RecvOp) -> Result<()>;
        fn probe(&mut self, _: Pattern) -> Result<Option<Envelope>>;
        fn claim(&mut self, _: Pattern) -> Result<Option<(Envelope, Claim)>>;
        unsafe fn recv_claimed(&mut self, _: Claim, _: RecvOp) -> Result<()>;
        fn cancel_recv(&mut self, _: Token) -> Result<()>;
        fn progress(&mut self, _: &mut Events<'_>) -> Result<Activity>;
        unsafe fn close(&mut self);
    }
}

// SAFETY: as above.
unsafe impl OneSided for Custom {
    required! {
        unsafe fn send_active(&mut self, _: Peer, _: *const [u8], _: Token) -> Result<Posted>;
        unsafe fn register(&mut self, _: Option<*mut u8>, _: usize, _: Access) -> Result<Registration>;
        unsafe fn deregister(&mut self, _: Key, _: Token) -> Result<Posted>;
        unsafe fn open_key(&mut self, _: Peer, _: &[u8]) -> Result<Key>;
        fn close_key(&mut self, _: Key);
        unsafe fn put(&mut self, _: TransferOp) -> Result<Posted>;
        unsafe fn get(&mut self, _: TransferOp) -> Result<Posted>;
        unsafe fn flush(&mut self, _: Peer, _: Token) -> Result<Posted>;
        fn transport(&mut self, _: Peer) -> Result<String>;
    }
}

impl Sleeper for Custom {
    required! { fn sleep(&self, _: Duration); fn wake(&self); }
}

has! {
    Backend::has_contacted => fn(&Custom, Peer) -> bool;
    Backend::watch => fn(&mut Custom, Peer);
    Backend::abandon => fn(&mut Custom, Peer) -> Result<()>;
    Backend::cancel_send => fn(&mut Custom, Token) -> Result<()>;
    Backend::glance => fn(&mut Custom) -> Glance;
    Backend::arm => fn(&mut Custom) -> Armed;
    Backend::doze => fn(&mut Custom) -> bool;
    Backend::inspect => fn(&mut Custom) -> Result<Inspection>;
    Backend::one_sided => fn(&mut Custom) -> Option<&mut dyn OneSided>;
    ACTIVE_PREFIX => usize;
    MatchBits::BACKEND => u64;
    Claim => fn(usize) -> Claim;
    Key => fn(u64) -> Key;
    || (Limits::default(), Inspection::default()) => fn() -> (Limits, Inspection);
    [Posted::Done, Posted::Pending] => [Posted; 2];
    |sleeper| [Armed::Ready(sleeper), Armed::Busy, Armed::Unable] => fn(Arc<dyn Sleeper>) -> [Armed; 3];
    |token, it| [Glance::Received(token, it), Glance::Nothing, Glance::Unsure] => fn(Token, Envelope) -> [Glance; 3];
    |it| [Outcome::Received(it), Outcome::Done, Outcome::Cancelled] => fn(Envelope) -> [Outcome; 3];
    Outcome::Severed => fn(Option<MatchBits>) -> Outcome;
    Outcome::Failed => fn(Box<Error>) -> Outcome;
    check => fn(&Options, fn(Placement) -> Result<Custom>) -> std::io::Result<Vec<Ruling>>;
    Options::default => fn() -> Options;
    [Verdict::Passed, Verdict::Skipped, Verdict::Failed] => [Verdict; 3];

    Description::new => fn(String, String) -> Description;
    Envelope::new => fn(MatchBits, usize) -> Envelope;
    Envelope::bits => fn(Envelope) -> MatchBits;
    Envelope::bytes => fn(Envelope) -> usize;
    Events::reborrow => for<'a> fn(&'a mut Events<'static>) -> Events<'a>;
    Events::finish => fn(&mut Events<'static>, Token, Outcome);
    Events::died => fn(&mut Events<'static>, Peer);
    Events::active => fn(&mut Events<'static>, &[u8]);
    MatchBits::from_wire => fn(u64) -> MatchBits;
    MatchBits::get => fn(MatchBits) -> u64;
    Pattern::accepts => fn(Pattern, MatchBits) -> bool;
    Pattern::bits => fn(Pattern) -> MatchBits;
    Pattern::ignore => fn(Pattern) -> u64;
    RecvOp::buffer => fn(&RecvOp) -> Buffer;
    RecvOp::token => fn(&RecvOp) -> Token;
    Registration::new => fn(Key, *mut u8, Vec<u8>) -> Registration;
    SendOp::buffer => fn(&SendOp) -> Buffer;
    SendOp::bits => fn(&SendOp) -> MatchBits;
    SendOp::peer => fn(&SendOp) -> Peer;
    SendOp::token => fn(&SendOp) -> Token;
    SendOp::is_synchronous => fn(&SendOp) -> bool;
    SendOp::is_throttled => fn(&SendOp) -> bool;
    SendOp::is_blocking => fn(&SendOp) -> bool;
    Token::index => fn(Token) -> usize;
    Token::from_index => fn(usize) -> Token;
}

fields! {
    Description { name: String, wire: String, version: String, transports: Vec<String> }
    Description { thresholds: Vec<usize>, spins_a_thread: bool }
    Inspection { unexpected: Option<Vec<Envelope>>, counters: Vec<(&'static str, u64)> }
    TransferOp { local: *mut [u8], peer: Peer, key: Key, offset: usize, token: Token }
    Options { ranks: u32, filter: String, long: bool, seed: u64, timeout: Duration }
    Ruling { name: &'static str, verdict: Verdict, time: Duration, details: String }
}
