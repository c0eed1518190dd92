//! The system provider: the site's `libportals`. `docs/portals4.md` lists each library's traps.

// The library's integer types are whatever its header says, so a cast that is needless for one is
// needed for another. Its structs may have fields beyond the specification's, which are left zero.
#![allow(clippy::unnecessary_cast, clippy::needless_update)]

mod closing;
mod entries;
mod events;
mod handshake;
mod interface;
mod library;
mod processes;
mod resources;
mod transfers;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::time::Duration;

use portals4_sys::*;
use rustc_hash::FxHashMap;

use self::entries::Entries;
use self::handshake::Handshake;
use self::interface::{Physical, Share};
use self::library::{VENDOR, check};
use self::processes::Processes;
use self::resources::Resources;
use self::transfers::Transfer;
use crate::{
    Armed, Atomic, Criteria, Entry, EntryHandle, Error, Event, Get, Info, Limits, List, Options, Portal,
    Process, Provider, Put, Result, Search, Sent, Unlinked, Unmatched,
};

/// How long greeting waits for its answers, and closing for transfers that are under way.
const TIMEOUT: Duration = Duration::from_secs(2);

/// What fits one packet of Bull's library. More than two at a time overflow the peer's socket, and
/// each loss costs a timeout of at least 20 ms.
const PACKET: usize = 60 << 10;

/// Portals on the library that this program was built against.
pub struct System {
    /// `None` once closed.
    live: Option<Live>,
    info: Info,
    address: Physical,
    processes: Processes,
    /// By process: whether its connection is known to be safe. The others' transfers are held.
    connected: Vec<bool>,
    held: FxHashMap<Process, VecDeque<Transfer>>,
    /// By process: our transfers to it since its last put to us.
    unanswered: Vec<usize>,
    /// Puts and gets whose events have yet to come.
    in_flight: usize,
    /// Packets that Bull's library has queued and a peer may be waiting for. It sends one in each
    /// call that finds the event queue empty.
    unsent: usize,
    /// Events that have left the library's queue, and the one that the caller is looking at.
    events: VecDeque<Event>,
    current: Event,
    /// What went wrong in a call that could not say so.
    failure: Option<Error>,
    /// Whether closing has had its time to empty the portals.
    is_stopped: bool,
}

/// In the order of their release.
struct Live {
    entries: Entries,
    /// With logical addressing, nothing can be allocated before the rank map is set.
    resources: Option<Resources>,
    queue_size: usize,
    unmatched: Vec<Unmatched>,
    share: Share,
}

// SAFETY: the library's calls are thread-safe, and the pointers in events belong to no thread.
unsafe impl Send for System {}

impl Live {
    #[inline]
    fn library(&self) -> &'static Portals {
        self.share.interface.portals
    }

    #[inline]
    fn resources(&self) -> &Resources {
        self.resources.as_ref().expect("the portals are open, and any rank map is set")
    }

    #[inline]
    fn queue(&self) -> ptl_handle_eq_t {
        self.resources().queue
    }

    fn allocate(&mut self) -> Result<()> {
        let interface = &self.share.interface;
        let portals = self.share.portals.iter().copied().zip(self.unmatched.iter().copied());
        let resources = self.resources.insert(Resources::allocate(interface, portals, self.queue_size)?);
        let mut handshake = interface.handshake();
        if PML_IS_BULL && handshake.is_none() {
            *handshake = Some(Handshake::new(
                interface,
                Processes::new(interface.logical).id(None),
                resources.user_id,
            )?);
        }
        Ok(())
    }
}

impl System {
    /// Opens `interface`, or the default one, and takes as much of `wishes` as is left on it. Unless
    /// `logical` says, addressing is physical where the library has that.
    pub fn open(wishes: Limits, interface: Option<u32>, logical: Option<bool>) -> Result<Self> {
        if PML_IS_SANDIA && logical == Some(false) {
            return Err(Error::Unsupported(
                "use physical addressing: on Sandia's library it reaches no other local process",
            ));
        }
        let logical = logical.unwrap_or(PML_IS_SANDIA);
        let share = Share::take(interface, logical, wishes)?;
        let addressing = if logical { "logical" } else { "physical" };
        let info = Info {
            name: VENDOR.into(),
            wire: format!("{VENDOR}-{addressing}"),
            version: LIBRARY.into(),
            transport: format!(
                "{} with {addressing} addressing",
                interface.map_or("the default interface".into(), |number| format!("interface {number}"))
            ),
            limits: Limits {
                message: if PML_IS_BULL { share.limits.message.min(PACKET) } else { share.limits.message },
                ..share.limits
            },
            // On Sandia's, an iovec that is used from an offset inside it moves nothing.
            iovecs: if PML_IS_SANDIA { 0 } else { share.interface.granted.max_iovecs as usize },
            packs: false,
            // Sandia's calls spin for ever once two processes have used up their send buffers.
            window: if PML_IS_SANDIA { 64 } else { 1024 },
            peer_window: if PML_IS_BULL { 2 } else { 256 },
            unaided_put: usize::MAX,
            // On Bull's, an append or search that meets an acked put waits for its sender to call in.
            acks_are_free: !PML_IS_BULL,
            has_rank_map: logical,
            // Bull's needs its peers to answer their hellos.
            adds_together: logical || PML_IS_BULL,
            // Sandia's unlink may abort, or claim an entry that a message has just consumed.
            unlinks_safely: !PML_IS_SANDIA,
            spins_a_thread: PML_IS_SANDIA,
        };
        Ok(Self {
            info,
            address: share.interface.address,
            processes: Processes::new(logical),
            connected: Vec::new(),
            held: FxHashMap::default(),
            unanswered: Vec::new(),
            in_flight: 0,
            unsent: 0,
            events: VecDeque::new(),
            current: Event::default(),
            failure: None,
            is_stopped: false,
            live: Some(Live {
                entries: Entries::default(),
                resources: None,
                queue_size: 0,
                unmatched: Vec::new(),
                share,
            }),
        })
    }

    #[inline]
    fn live(&mut self) -> &mut Live {
        self.live.as_mut().expect("the provider has been closed")
    }

    #[inline]
    fn match_entry(&mut self, criteria: Criteria, options: Options) -> ptl_me_t {
        ptl_me_t {
            ct_handle: pml_ct_none(),
            uid: self.live().resources().user_id,
            options: entries::options(options),
            match_id: self.processes.id(criteria.source),
            match_bits: criteria.bits,
            ignore_bits: criteria.ignore,
            ..Default::default()
        }
    }

    /// Looks addresses up in the rank map, which the first of them set.
    fn ranks_of(&mut self, addresses: &[Physical]) -> Result<Vec<Process>> {
        for address in self.live().share.interface.map(addresses)? {
            self.processes.number(address);
        }
        if self.live().resources.is_none() {
            self.live().allocate()?;
        }
        let known: Option<Vec<Process>> =
            addresses.iter().map(|&address| self.processes.known(address)).collect();
        known.ok_or(Error::Unsupported("add a peer that is not in the rank map: use physical addressing"))
    }
}

// SAFETY: the library keeps to the specification, and closing takes every entry off its lists.
unsafe impl Provider for System {
    fn info(&self) -> Info {
        self.info.clone()
    }

    /// On Sandia's library a put holds a send buffer until the target has seen it.
    #[inline]
    fn needs_acks(&self) -> bool {
        PML_IS_SANDIA
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn add_processes(&mut self, addresses: &[&[u8]]) -> Result<Vec<Process>> {
        let addresses: Result<Vec<Physical>, _> =
            addresses.iter().map(|address| bytemuck::try_pod_read_unaligned(address)).collect();
        let addresses =
            addresses.map_err(|_| Error::Address("the system provider cannot parse it".into()))?;
        let processes = if self.processes.logical {
            self.ranks_of(&addresses)?
        } else {
            addresses.into_iter().map(|address| self.processes.number(address)).collect()
        };
        if PML_IS_BULL {
            self.shake_hands(&processes)?;
        }
        Ok(processes)
    }

    fn open_portals(&mut self, first: Portal, portals: &[Unmatched], events: usize) -> Result<Vec<Portal>> {
        let live = self.live();
        (live.queue_size, live.unmatched) = (events, portals.to_vec());
        live.share.reserve_portals(first, portals.len())?;
        if !live.share.interface.logical {
            live.allocate()?;
        }
        Ok(live.share.portals.clone())
    }

    #[inline]
    unsafe fn append(&mut self, portal: Portal, list: List, entry: Entry) -> Result<EntryHandle> {
        // SAFETY: the caller's promise.
        let mut iovecs = unsafe { entries::iovecs(&entry) };
        let raw = ptl_me_t {
            start: if iovecs.is_empty() { entry.start.cast() } else { iovecs.as_mut_ptr().cast() },
            length: entry.len as _,
            min_free: entry.min_free as _,
            ..self.match_entry(entry.criteria, entry.options)
        };
        let list = if list == List::Priority { PML_PRIORITY_LIST } else { PML_OVERFLOW_LIST };
        let (live, mut handle) = (self.live(), Default::default());
        let interface = &live.share.interface;
        let no_unlink = interface.check_usable().map(|()| interface.reservations())?;
        // SAFETY: the caller's promise.
        match unsafe {
            interface.portals.PtlMEAppend(
                interface.handle,
                portal.0 as _,
                &raw,
                list as _,
                entry.user as *mut c_void,
                &mut handle,
            )
        } {
            PML_NO_SPACE | PML_LIST_TOO_LONG => return Err(Error::NoSpace),
            code => check("PtlMEAppend", code)?,
        }
        drop(no_unlink);
        live.entries.appended(&entry, handle, iovecs);
        // A long send leaves once its buffer is linked, and its caller may not be back for a long time.
        if entry.options.contains(Options::GET | Options::REPORT_LINK) {
            self.failure = self.pull_until_empty().err().or(self.failure.take());
        }
        Ok(EntryHandle(entry.user))
    }

    fn unlink(&mut self, EntryHandle(user): EntryHandle) -> Result<Unlinked> {
        let interface = self.live().share.interface.clone();
        // While no instance appends, a handle that the queue does not show consumed is not reused.
        let _no_append = interface.reservations();
        self.pull_until_empty()?;
        let Some(handle) = self.live().entries.handle(user) else { return Ok(Unlinked::InUse) };
        // SAFETY: the handle names our entry, or nothing.
        match unsafe { interface.portals.PtlMEUnlink(handle) } {
            PML_IN_USE | PML_ARG_INVALID => return Ok(Unlinked::InUse),
            code => check("PtlMEUnlink", code)?,
        }
        self.live().entries.unlinked(user);
        Ok(Unlinked::Yes)
    }

    fn search(&mut self, portal: Portal, criteria: Criteria, search: Search, user: u64) -> Result<()> {
        let raw = self.match_entry(criteria, Options::PUT | Options::USE_ONCE | Options::REPORT_PUTS);
        let search = if search == Search::Only { PML_SEARCH_ONLY } else { PML_SEARCH_DELETE };
        let interface = &self.live().share.interface;
        interface.check_usable()?;
        // SAFETY: a search has no memory.
        check("PtlMESearch", unsafe {
            interface.portals.PtlMESearch(
                interface.handle,
                portal.0 as _,
                &raw,
                search as _,
                user as *mut c_void,
            )
        })
    }

    #[inline]
    unsafe fn put(&mut self, put: Put) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(put.target, Transfer::Put(put)) }
    }

    unsafe fn get(&mut self, get: Get) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(get.target, Transfer::Get(get)) }.map(drop)
    }

    unsafe fn atomic(&mut self, atomic: Atomic) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(atomic.word.target, Transfer::Atomic(atomic)) }.map(drop)
    }

    fn sync_atomics(&mut self) -> Result<()> {
        self.live().share.interface.check_usable()?;
        // SAFETY: the library has been initialised.
        check("PtlAtomicSync", unsafe { self.live().library().PtlAtomicSync() })
    }

    #[inline]
    fn progress(&mut self) -> Result<bool> {
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.held.is_empty() {
            self.release_held()?;
        }
        if !PML_IS_BULL {
            return self.pull_until_empty();
        }
        // Finding the queue empty costs a system call there, so a lone event goes up at once.
        let pulled = self.pull()?;
        self.flush().map(|()| pulled)
    }

    #[inline]
    fn event(&mut self) -> Result<Option<&Event>> {
        Ok(self.events.pop_front().map(|event| {
            self.current = event;
            &self.current
        }))
    }

    fn arm(&mut self) -> Armed {
        if self.events.is_empty() { Armed::Unable } else { Armed::Busy }
    }

    /// A library may move data only while we are inside it, and no event shows that.
    fn doze(&mut self) -> bool {
        // Sandia's wait spins.
        if !PML_IS_SANDIA {
            self.failure = self.pull_within(true).and_then(|_| self.flush()).err().or(self.failure.take());
        }
        !PML_IS_SANDIA
    }

    fn stop(&mut self) -> bool {
        self.try_to_vacate()
    }

    fn close(&mut self) {
        self.release();
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.close();
    }
}
