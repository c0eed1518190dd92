//! The embedded provider: a matching interface for the processes of one host.
//!
//! Each process owns a [`Segment`] of shared memory, in which every process that talks to it claims a ring. The
//! [`table`] of entries is private, and the target does the matching, inside its own calls. Data travels through
//! the rings, unless a long get can be a [`single_copy`].

mod abandon;
mod atomics;
mod events;
mod frame;
mod inbound;
mod memory;
mod outbound;
mod single_copy;
mod table;

use std::time::Duration;

use rustc_hash::FxHashMap;
use shmem::{Address, PollSet, Segment};

use self::inbound::Inbound;
use self::memory::Cursor;
use self::outbound::Outbound;
use self::table::{Arrival, Table};
use crate::{
    Armed, Atomic, Criteria, Entry, EntryHandle, Error, Event, EventKind, Failure, Get, Glance, Info, Limits,
    List, Options, Portal, Process, Provider, Put, Result, Search, Sent, Unlinked, Unmatched,
};

/// This process, whose messages to itself go straight to its table.
const LOOPBACK: Process = Process(0);

/// The most iovecs in an entry.
const IOVECS: usize = 1024;

/// Portals over shared memory.
pub struct Embedded {
    table: Table,
    limits: Limits,

    /// By process.
    outbound: Vec<Outbound>,
    numbers: FxHashMap<Address, Process>,
    /// The processes whose rings were too full for what we have to send them.
    congested: Vec<Process>,
    inbound: PollSet<Inbound>,
    uses_single_copy: bool,
    armed_since: Duration,
}

// SAFETY: the pointers inside are to shared memory that it owns, and to memory that the callers of
// its unsafe methods have lent it. Neither belongs to a thread.
unsafe impl Send for Embedded {}

impl Embedded {
    /// Opens an interface that `processes` others can talk to. It grants `limits` exactly, and
    /// enforces them.
    pub fn open(limits: Limits, processes: usize) -> Result<Self> {
        let segment = Segment::create(processes)
            .map_err(|error| Error::Unavailable(format!("cannot create shared memory: {error}")))?;
        let mut provider = Self {
            table: Table::new(limits),
            limits,
            outbound: Vec::new(),
            numbers: FxHashMap::default(),
            congested: Vec::new(),
            inbound: PollSet::new(segment),
            uses_single_copy: false,
            armed_since: Duration::ZERO,
        };
        provider.number(provider.inbound.segment().address());
        Ok(provider)
    }

    fn number(&mut self, address: Address) -> Process {
        number(&mut self.numbers, &mut self.outbound, address)
    }

    /// # Safety
    ///
    /// The data must be readable.
    #[inline(always)]
    unsafe fn put_here(&mut self, put: Put) -> Result<List, Failure> {
        let Put { portal, bits, header, offset, len, start, .. } = put;
        // SAFETY: the caller's promise.
        unsafe {
            self.table.deliver(Arrival { initiator: LOOPBACK, portal, bits, header, offset, len }, start)
        }
    }

    #[inline(always)]
    fn check_length(&self, len: usize) -> Result<()> {
        if len > self.limits.message { Err(self.too_long(len)) } else { Ok(()) }
    }

    #[cold]
    fn too_long(&self, len: usize) -> Error {
        Error::Failed(format!(
            "a transfer of {len} bytes is above the interface's largest, {}",
            self.limits.message
        ))
    }
}

/// The process at `address`, which becomes the next if it is new.
fn number(
    numbers: &mut FxHashMap<Address, Process>,
    outbound: &mut Vec<Outbound>,
    address: Address,
) -> Process {
    *numbers.entry(address).or_insert_with(|| {
        outbound.push(Outbound::new(address));
        Process(outbound.len() as u32 - 1)
    })
}

// SAFETY: the table clamps every message to its entry, and forgets an entry when it is unlinked.
// Only a single copy moves anything outside our own calls, and closing waits for those.
unsafe impl Provider for Embedded {
    fn info(&self) -> Info {
        Info {
            name: "embedded".into(),
            wire: format!("embedded-{}", shmem::VERSION),
            version: env!("CARGO_PKG_VERSION").into(),
            transport: "shared memory".into(),
            limits: self.limits,
            iovecs: IOVECS,
            packs: true,
            window: 1 << 20,
            peer_window: 4096,
            unaided_put: self.inbound.segment().largest_chunk(),
            acks_are_free: true,
            has_rank_map: false,
            unlinks_safely: true,
            adds_together: false,
            spins_a_thread: false,
        }
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.inbound.segment().address()).to_vec()
    }

    fn add_processes(&mut self, addresses: &[&[u8]]) -> Result<Vec<Process>> {
        let ours = self.inbound.segment().address();
        let parsed: Vec<Address> = addresses
            .iter()
            .map(|address| ours.neighbour(address))
            .collect::<Result<_, _>>()
            .map_err(|why| Error::Address(format!("the embedded provider {why}")))?;
        Ok(parsed.into_iter().map(|address| self.number(address)).collect())
    }

    fn open_portals(&mut self, first: Portal, portals: &[Unmatched], events: usize) -> Result<Vec<Portal>> {
        self.table.open(first, portals, events)
    }

    #[inline(always)]
    unsafe fn append(&mut self, portal: Portal, list: List, mut entry: Entry) -> Result<EntryHandle> {
        // SAFETY: the caller's promise.
        if let Some(iovecs) = unsafe { entry.iovecs() } {
            if iovecs.len() > IOVECS || list == List::Overflow {
                return Err(Error::Unsupported("link an entry with these iovecs"));
            }
            entry.len = iovecs.iter().map(|iovec| iovec.len).sum();
        }
        if entry.options.contains(Options::PACKER | Options::PUT) {
            return Err(Error::Unsupported("put to a packer"));
        }
        self.table.append(portal, list, entry)
    }

    fn unlink(&mut self, entry: EntryHandle) -> Result<Unlinked> {
        let read = self.congested.iter().any(|process| self.outbound[process.index()].reads(entry));
        if read || self.inbound.states().any(|inbound| inbound.uses(entry)) {
            // Otherwise a busy entry could never be unlinked.
            self.table.revoke(entry);
            return Ok(Unlinked::InUse);
        }
        Ok(self.table.unlink(entry))
    }

    #[inline]
    fn search(&mut self, portal: Portal, criteria: Criteria, search: Search, user: u64) -> Result<()> {
        self.table.search(portal, criteria, search, user)
    }

    unsafe fn put(&mut self, put: Put) -> Result<Sent> {
        self.check_length(put.len)?;
        if put.target != LOOPBACK {
            // SAFETY: the caller's promise.
            return unsafe { self.put_remote(put) };
        }
        // SAFETY: the caller's promise.
        let landed = unsafe { self.put_here(put) };
        if !put.ack {
            return Ok(Sent::Now);
        }
        self.table.events.push(Event::bare(landed.map_or_else(EventKind::Failed, EventKind::Ack), put.user));
        Ok(Sent::Later)
    }

    #[inline(always)]
    unsafe fn put_at_once(&mut self, put: Put) -> bool {
        debug_assert!(put.len <= self.limits.message);
        // SAFETY: the caller's promise.
        unsafe {
            match put.target {
                LOOPBACK => {
                    // A put that fails without an ack has nobody to tell.
                    let _ = self.put_here(put);
                    true
                }
                _ => self.push_at_once(put),
            }
        }
    }

    unsafe fn get(&mut self, get: Get) -> Result<()> {
        self.check_length(get.len)?;
        if get.target != LOOPBACK {
            return self.offer_single_copy(&get).and_then(|single_copy| self.get_remote(get, single_copy));
        }
        let event =
            match self.table.expose(LOOPBACK, get.portal, (get.bits, Options::GET), get.offset, get.len) {
                Ok((source, kept, _)) => {
                    // SAFETY: `kept` is within both the entry and the caller's memory.
                    unsafe { source.copy_to(Cursor::of(&get), kept) };
                    Event { kept, ..Event::bare(EventKind::Reply, get.user) }
                }
                Err(failure) => Event::bare(EventKind::Failed(failure), get.user),
            };
        self.table.events.push(event);
        Ok(())
    }

    unsafe fn atomic(&mut self, atomic: Atomic) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_atomic(atomic) }
    }

    #[inline(always)]
    fn progress(&mut self) -> Result<bool> {
        let mut moved = false;
        if self.inbound.is_stale() {
            self.update_rings(PollSet::update);
        }
        for index in 0..self.inbound.polled().len() {
            if self.inbound.polled()[index].consumer.has_input() {
                self.receive(index)?;
                moved = true;
            }
        }
        if !self.congested.is_empty() {
            moved |= self.flush_congested();
        }
        Ok(moved)
    }

    #[inline(always)]
    fn event(&mut self) -> Result<Option<&Event>> {
        self.table.events.pop()
    }

    #[inline(always)]
    fn glance<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Glance<T> {
        if !self.table.events.is_empty() {
            return self.table.events.glance(pick);
        }
        if self.inbound.is_stale() || !self.congested.is_empty() {
            return Glance::Unsure;
        }
        self.glance_at_rings(pick)
    }

    fn arm(&mut self) -> Armed {
        // A receiver that makes room in a ring rings no doorbell.
        if !self.congested.is_empty() {
            return Armed::Unable;
        }
        let armed = self.inbound.segment().doorbell().arm(&mut self.armed_since);
        let busy = !self.table.events.is_empty() || self.inbound.has_input();
        if busy { Armed::Busy } else { Armed::Ready(self.inbound.segment().clone(), armed) }
    }

    fn abandon(&mut self, process: Process) -> Result<()> {
        self.abandon_process(process)
    }

    fn close(&mut self) {
        self.inbound.close();
        self.outbound.clear();
        self.congested.clear();
        self.table = Table::new(self.limits);
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.inbound.close();
    }
}
