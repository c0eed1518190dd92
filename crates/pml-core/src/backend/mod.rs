//! What the core asks of a fabric.

mod closing;
mod events;
mod one_sided;
mod ops;
mod sleep;

#[doc(hidden)]
pub use closing::{Exposed, Exposure, wait_while_exposed};
pub use events::{Events, Glance};
#[doc(hidden)]
pub use one_sided::{AtomicOp, Words};
pub use one_sided::{Key, MAX_ACTIVE, OneSided, Registration, TransferOp};
#[doc(hidden)]
pub use ops::RecvDetails;
pub use ops::{Claim, Posted, RecvOp, SendOp};
pub use sleep::{Armed, Sleeper};

pub use crate::bits::{MatchBits, Pattern};
#[doc(hidden)]
pub use crate::clock::{Clock, VirtualTime};
pub use crate::data::{ACTIVE_PREFIX, Buffer};
#[doc(hidden)]
pub use crate::data::{AtomicKind, Value};
pub use crate::envelope::{Envelope, Peer};
pub use crate::slots::{Outcome, Token};
use crate::{Activity, Limits, Result};

/// A fabric that moves messages between peers and matches them on 64 bits.
///
/// One thread drives a backend at a time, and a backend never calls into the core. An operation
/// that does not finish at once is named by its [`Token`], and is finished exactly once, through
/// the [`Events`] of a later [`progress`](Self::progress) or by a [`glance`](Self::glance). One that
/// returns an error did nothing.
///
/// # Matching
///
/// A message goes to the earliest posted receive that accepts it. A receive or probe takes the
/// oldest waiting message that it accepts. Messages from one peer are matched in the order in which
/// they were sent, whatever their bits. Nothing but memory may limit how many operations wait.
///
/// # Later releases
///
/// Methods that later releases add will have defaults, and the core will ask for new kinds of operation
/// only of a backend whose [`limits`](Self::limits) offer them.
///
/// # Safety
///
/// The safe API lends its buffers on this trait's word. A backend must touch a buffer only inside
/// its bounds, must not write to a send's, and must be done with it once the operation has finished
/// or [`close`](Self::close) has returned. When it reports a message that fits, it must have written
/// that many bytes: the buffer may have been uninitialised.
pub unsafe trait Backend: Send + 'static {
    /// Names the fabric, for people and for the address.
    fn description(&self) -> Description;

    /// [`Limits::default`], narrowed or widened to what this fabric does.
    fn limits(&self) -> Limits;

    /// What a peer's [`connect`](Self::connect) needs to reach us.
    fn address(&self) -> Vec<u8>;

    /// Learns of new peers, perhaps including ourselves: all of them or, on an error, none. A job
    /// names all its ranks here, unless [`WireUp`] says otherwise, so whatever is costly should wait for a peer's first use.
    ///
    /// # Safety
    ///
    /// Each address must be what [`address`](Self::address) gave on a backend with the same `wire`, since
    /// a library may trust it blindly.
    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()>;

    /// What a neighbour needs besides, to reach us through shared memory. It is apart, so that any other peer need not know
    /// whether we have that.
    #[doc(hidden)]
    fn nearby_address(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Comes before each `connect`, with the same peers and their [`nearby_address`](Self::nearby_address)es.
    #[doc(hidden)]
    fn connect_nearby(&mut self, _peers: &[(Peer, &[u8])]) -> Result<()> {
        Ok(())
    }

    /// Whether anything may have been sent to `peer`. Finalizing waits to hear from these peers.
    fn has_contacted(&self, _peer: Peer) -> bool {
        true
    }

    /// Lets go of peers that no send names any more, once what was sent to them has left.
    ///
    /// # Safety
    ///
    /// The token must be that of whoever calls `progress`, and name no other operation. That goes for
    /// every method that starts one.
    unsafe fn disconnect(&mut self, peers: &[Peer], token: Token) -> Result<Posted>;

    /// Says that an operation has been waiting for `peer`, whose death the core cannot see for itself.
    /// A fabric that notices deaths only on its connections should have one. It is said repeatedly.
    #[doc(alias = "keepalive")]
    fn watch(&mut self, _peer: Peer) {}

    /// Gives up on a dead peer: takes in what has arrived from it, and finishes what can never finish
    /// as [`Outcome::Severed`], then and later. Nothing more is sent to it, though it may still be
    /// disconnected, or be on its way to that. The core cancels the receives that name it.
    ///
    /// An operation whose buffer the fabric might yet touch must be left unfinished. The core then
    /// closes the backend, a second later.
    #[doc(alias = "peer failure")]
    fn abandon(&mut self, _peer: Peer) -> Result<()> {
        Ok(())
    }

    /// Starts a send. It finishes when the buffer may be reused and, if it is synchronous, a
    /// receive has matched it. A probe or a claim is not a receive.
    ///
    /// # Safety
    ///
    /// The peer must have been connected, and the buffer must stay readable and unchanged until the send
    /// finishes.
    unsafe fn send(&mut self, op: SendOp) -> Result<Posted>;

    /// Posts a receive. A message that does not fit is still consumed, still succeeds at its
    /// sender, and is reported with its full length.
    ///
    /// # Safety
    ///
    /// The buffer must stay writable, and otherwise unused, until the receive finishes.
    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()>;

    /// Reports the message that a receive posted now would get, and changes nothing.
    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>>;

    /// Like `probe`, but takes the message out of matching.
    #[doc(alias = "mprobe")]
    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>>;

    /// Receives a claimed message. An empty buffer discards it.
    ///
    /// # Safety
    ///
    /// As for [`recv`](Self::recv). The claim must be this backend's, and is used only once.
    unsafe fn recv_claimed(&mut self, claim: Claim, op: RecvOp) -> Result<()>;

    /// Asks that an unfinished receive take no message. It finishes as cancelled or as usual.
    fn cancel_recv(&mut self, token: Token) -> Result<()>;

    /// Asks that an unfinished send never be received. It finishes as cancelled or as usual.
    fn cancel_send(&mut self, _token: Token) -> Result<()> {
        Ok(())
    }

    /// Moves what can be moved without blocking, and reports what has finished. An error means
    /// that the fabric is gone: the core calls `close` next.
    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity>;

    /// The fast path of `progress`, for a waiter's first polls, when the only news is one finished
    /// receive. It may be called any number of times in place of `progress`, so it must say when that has work.
    #[inline(always)]
    #[doc(alias = "fast path")]
    fn glance(&mut self) -> Glance {
        Glance::Unsure
    }

    /// Prepares to sleep until `progress` has work again. It does not block.
    #[doc(alias = "doorbell")]
    fn arm(&mut self) -> Armed {
        Armed::Unable
    }

    /// For a fabric that cannot arm, but can wait inside its own library: waits there for work, for
    /// about a millisecond at most, and returns true.
    #[doc(alias = "blocking poll")]
    fn doze(&mut self) -> bool {
        false
    }

    /// Says what it holds, for dumps and counters. No message may be consumed or change its turn.
    fn inspect(&mut self) -> Result<Inspection> {
        Ok(Inspection::default())
    }

    /// The fabric's active messages and remote memory, if it has them.
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        None
    }

    /// What a simulated fabric gives its engine in place of a host.
    #[doc(hidden)]
    fn simulation(&self) -> Option<Simulation> {
        None
    }

    /// Ends what can be ended, and says which buffers `close` could not take back from the fabric. Once
    /// it has been asked, the caller answers for those, and `close` does not wait for them.
    ///
    /// # Safety
    ///
    /// Only this and `close` may be called afterwards.
    #[doc(hidden)]
    unsafe fn stop(&mut self) -> Exposed {
        Exposed::NONE
    }

    /// Stops for good, abandoning unfinished operations. If a peer or an adapter could still touch a
    /// buffer, it must wait until they cannot, or abort the process.
    ///
    /// # Safety
    ///
    /// Only `description`, `limits` and `address` may be called afterwards.
    unsafe fn close(&mut self);
}

/// What a fabric says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The label for logs and figures, such as `portals4 (embedded)`.
    pub name: String,
    /// Backend, provider and wire version, on one line. Peers must have the same.
    pub wire: String,
    /// The version of the library underneath.
    pub version: String,
    /// The transports that it may use.
    pub transports: Vec<String>,
    /// Message lengths at which the protocol changes, as far as they are known.
    pub thresholds: Vec<usize>,
    /// Whether its library has a thread that keeps a core busy.
    pub spins_a_thread: bool,
    /// When it needs the addresses of a job's ranks.
    pub wire_up: WireUp,
}

/// When a backend needs the addresses of a job's ranks. The later that is, the faster a large job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("modex", "add_procs"))]
pub enum WireUp {
    /// All at the start. It then gets progress, and nothing is sent, until every rank has them.
    Together,
    /// All at the start. A message may come before its sender's address does.
    AtStart,
    /// Those of this host at the start, and each other before any call names that peer. So peers are connected in any
    /// order. One that never is must be able to send to us all the same, and if it dies in mid-message, the backend must fail
    /// that receive by itself.
    OnFirstUse,
}

impl Description {
    /// A description with only the parts that every fabric needs.
    pub fn new(name: impl Into<String>, wire: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            wire: wire.into(),
            version: String::new(),
            transports: Vec::new(),
            thresholds: Vec::new(),
            spins_a_thread: false,
            wire_up: WireUp::Together,
        }
    }
}

/// What [`Backend::inspect`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inspection {
    /// Every message that waits for a receive, oldest first. With `None`, the core probes for them.
    pub unexpected: Option<Vec<Envelope>>,
    /// The fabric's own counters, with names such as `portals4.credit_stalls`.
    pub counters: Vec<(&'static str, u64)>,
}

/// All that an engine would otherwise take from its host, so that a simulated run can be replayed.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    pub clock: Clock,
    /// The engine's name, which is otherwise random.
    pub name: u64,
    /// Whether its host has more ranks than cores.
    pub is_crowded: bool,
}
