//! The trait that every implementation of Portals is reached through.

use crate::{
    Atomic, Criteria, Entry, EntryHandle, Event, Get, Limits, List, Portal, Process, Put, Result, Search,
    Sent, Unlinked, Unmatched,
};

/// One matching network interface, with one event queue.
///
/// Messages from one process to one portal are matched in the order in which they were sent.
///
/// # Safety
///
/// A provider must touch memory only within the entries, puts and gets that it was given, only until
/// their last event or their unlinking, and never after [`close`](Self::close) unless [`stop`](Self::stop) has
/// said so. An event's `start` and `kept` must lie within the entry that the message landed in.
pub unsafe trait Provider: Send + 'static {
    /// Names the provider, and gives what it granted.
    fn info(&self) -> Info;

    /// Whether every put must ask for an ack, so that the window bounds them all.
    #[inline(always)]
    fn needs_acks(&self) -> bool {
        false
    }

    /// What another process's [`add_processes`](Self::add_processes) needs to reach this one.
    fn address(&self) -> Vec<u8>;

    /// Numbers the processes at `addresses`. One that is known keeps its number.
    fn add_processes(&mut self, addresses: &[&[u8]]) -> Result<Vec<Process>>;

    /// Allocates the event queue, with room for `events`, and one portal for each of `portals`, at the
    /// first free indexes from `first` on. It is called once.
    fn open_portals(&mut self, first: Portal, portals: &[Unmatched], events: usize) -> Result<Vec<Portal>>;

    /// Appends an entry to a list (`PtlMEAppend`).
    ///
    /// # Safety
    ///
    /// The memory must stay valid for the operations that the entry allows, until the entry is
    /// unlinked and its messages have been reported.
    unsafe fn append(&mut self, portal: Portal, list: List, entry: Entry) -> Result<EntryHandle>;

    /// Unlinks an entry of a priority list (`PtlMEUnlink`). A handle is reused as soon as its entry's
    /// last event is queued, so empty the queue first, and never unlink an entry that is known to have
    /// been consumed.
    fn unlink(&mut self, entry: EntryHandle) -> Result<Unlinked>;

    /// Searches a portal's unexpected headers (`PtlMESearch`). Exactly one event answers.
    fn search(&mut self, portal: Portal, criteria: Criteria, search: Search, user: u64) -> Result<()>;

    /// Starts a put (`PtlPut`).
    ///
    /// # Safety
    ///
    /// The data must stay readable until the put is done with it.
    unsafe fn put(&mut self, put: Put) -> Result<Sent>;

    /// A put without an ack that is [`Sent::Now`], or else not made at all. Says which.
    ///
    /// # Safety
    ///
    /// The data must be readable during the call, and within the interface's largest message.
    #[inline(always)]
    unsafe fn put_at_once(&mut self, _put: Put) -> bool {
        false
    }

    /// Starts a get (`PtlGet`).
    ///
    /// # Safety
    ///
    /// The memory must stay writable until the get's event.
    unsafe fn get(&mut self, get: Get) -> Result<()>;

    /// Starts an atomic (`PtlAtomic`, `PtlFetchAtomic` or `PtlSwap`).
    ///
    /// # Safety
    ///
    /// Its three words here must stay valid until its event, and not overlap.
    unsafe fn atomic(&mut self, atomic: Atomic) -> Result<()>;

    /// Lets the processor see what atomics have done to our memory (`PtlAtomicSync`).
    fn sync_atomics(&mut self) -> Result<()> {
        Ok(())
    }

    /// Moves data, if the provider has no processor of its own, and gathers events. Says whether
    /// anything happened.
    fn progress(&mut self) -> Result<bool>;

    /// Takes the next of the events that have been gathered (`PtlEQGet`).
    fn event(&mut self) -> Result<Option<&Event>>;

    /// `progress` and `event` in one, for a waiter's first polls. It takes an event only if that is all
    /// there is to do and `pick` wants it, and otherwise changes nothing.
    #[inline(always)]
    fn glance<T>(&mut self, _pick: impl Fn(&Event) -> Option<T>) -> Glance<T>
    where
        Self: Sized,
    {
        Glance::Unsure
    }

    /// Prepares to sleep until there is work, as `PtlEQWait` does.
    fn arm(&mut self) -> Armed;

    /// Waits inside the library for at most a millisecond (`PtlEQPoll`), if it can, and says so.
    fn doze(&mut self) -> bool {
        false
    }

    /// Gives up on a dead process, if the provider can: takes in what has arrived from it, and fails
    /// the puts and gets that await it, and any put of its own that has half landed, as
    /// [`Undeliverable`](crate::Failure::Undeliverable). Portals has no such call.
    fn abandon(&mut self, _process: Process) -> Result<()> {
        Ok(())
    }

    /// Ends what can be ended, and says whether [`close`](Self::close) would then leave all memory alone. If
    /// not, whoever closes all the same must leak it. No other call follows but these two.
    fn stop(&mut self) -> bool {
        true
    }

    /// Stops the interface. No other call follows but `info` and `address`.
    fn close(&mut self);
}

/// What a provider says of itself.
#[derive(Clone, Debug)]
pub struct Info {
    /// The label for logs and figures.
    pub name: String,
    /// Names the wire format. Processes must have the same.
    pub wire: String,
    /// The implementation's version, or its place.
    pub version: String,
    /// What carries the messages.
    pub transport: String,
    /// What it granted.
    pub limits: Limits,
    /// The most iovecs in one entry. Zero if the library cannot be trusted with any.
    pub iovecs: usize,
    /// Whether it takes a [`Packer`](crate::Packer) for memory.
    pub packs: bool,
    /// How many puts and gets may safely await their events at once.
    pub window: usize,
    /// How many of those may be with one process.
    pub peer_window: usize,
    /// The longest put that lands without further calls by its sender. Deleting a longer one's header
    /// would wait for them.
    pub unaided_put: usize,
    /// Whether a put can ask for an ack without making its target depend on the sender's calls.
    pub acks_are_free: bool,
    /// Whether addressing is logical. The first processes that are added are then the only ones,
    /// must be the same for all, and must be added before any entry is appended.
    pub has_rank_map: bool,
    /// Whether a job's processes must all have added each other before any sends.
    pub adds_together: bool,
    /// Whether an entry can be unlinked while a message may be about to match it.
    pub unlinks_safely: bool,
    /// Whether it has a thread that keeps a core busy.
    pub spins_a_thread: bool,
}

/// The answer to [`Provider::glance`].
pub enum Glance<T> {
    /// `progress` would find nothing.
    Nothing,
    /// What `pick` made of an event, which has been taken.
    Picked(T),
    /// Only `progress` can tell.
    Unsure,
}

/// The answer to [`Provider::arm`].
pub enum Armed {
    /// Sleep on this segment's doorbell.
    Ready(std::sync::Arc<shmem::Segment>, shmem::Armed),
    /// There is work already.
    Busy,
    /// The provider has to be polled.
    Unable,
}
