//! The portal table: the matching of §3.12, and its limits.

use matching::{NodeId, Posted, Unexpected};
use shmem::copy_any;

use super::events::EventQueue;
use super::memory::Cursor;
use crate::{
    Criteria, Entry, EntryHandle, Error, Event, EventKind, Failure, Limits, List, Options, Portal, Process,
    Result, Search, Unlinked, Unmatched,
};

/// A frame has one byte for the portal.
const PORTALS: usize = 256;

/// A put, as the target first sees it.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) initiator: Process,
    pub(super) portal: Portal,
    pub(super) bits: u64,
    pub(super) header: u64,
    pub(super) offset: usize,
    pub(super) len: usize,
}

/// A put that has been matched, and whose data may still be coming.
pub(super) struct Landing {
    pub(super) event: Event,
    /// Where the data goes.
    pub(super) memory: Cursor,
    pub(super) list: List,
    /// The entry, if it is still on the priority list.
    pub(super) entry: Option<EntryHandle>,
    /// The entry, if this put has used it up.
    reserved: Option<EntryHandle>,
    reported: bool,
    /// The unexpected header that waits for the data.
    header: Option<(Portal, NodeId)>,
}

/// A linked entry. A locally managed one shrinks from the front. The length is always in bytes.
#[derive(Clone, Copy, Default)]
struct Linked {
    start: *mut u8,
    len: usize,
    min_free: usize,
    user: u64,
    options: Options,
}

impl Linked {
    #[inline(always)]
    fn memory(&self) -> Cursor {
        match self.options {
            options if options.contains(Options::IOVEC) => Cursor::list(self.start.cast()),
            options if options.contains(Options::PACKER) => Cursor::packed(self.start.cast(), 0),
            _ => Cursor::contiguous(self.start),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Header {
    event: Event,
    /// Whether all its data has landed.
    whole: bool,
}

#[derive(Default)]
struct Lists {
    priority: Posted<Process, Linked>,
    overflow: Posted<Process, Linked>,
    unexpected: Unexpected<Process, Header>,
    unmatched: Unmatched,
    disabled: bool,
}

pub(super) struct Table {
    first: u32,
    portals: Vec<Lists>,
    free_entries: usize,
    free_headers: usize,
    pub(super) events: EventQueue,
    /// Headers that were taken before their data had landed. An initiator has one at most.
    taken_early: Vec<Event>,
}

#[inline(always)]
fn handle(portal: Portal, node: NodeId) -> EntryHandle {
    EntryHandle(u64::from(portal.0) << 32 | u64::from(node.0))
}

/// The handle of an entry that was consumed as it was appended, or is on the overflow list.
const NO_ENTRY: EntryHandle = EntryHandle(u64::MAX);

#[cold]
fn no_such(portal: Portal) -> Error {
    Error::Failed(format!("portal {} is not open", portal.0))
}

impl Table {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            first: 0,
            portals: Vec::new(),
            free_entries: limits.entries,
            free_headers: limits.headers,
            events: EventQueue::default(),
            taken_early: Vec::new(),
        }
    }

    pub(super) fn open(
        &mut self,
        first: Portal,
        portals: &[Unmatched],
        events: usize,
    ) -> Result<Vec<Portal>> {
        let count = portals.len();
        if first.0 as usize + count > PORTALS {
            return Err(Error::Failed(format!(
                "{count} portals from index {} on do not fit a table of {PORTALS}",
                first.0
            )));
        }
        (self.first, self.events) = (first.0, EventQueue::new(events));
        self.portals = portals.iter().map(|&unmatched| Lists { unmatched, ..Lists::default() }).collect();
        Ok((first.0..).take(count).map(Portal).collect())
    }

    #[inline(always)]
    fn index(&self, portal: Portal) -> usize {
        portal.0.wrapping_sub(self.first) as usize
    }

    #[inline(always)]
    pub(super) fn append(&mut self, portal: Portal, list: List, entry: Entry) -> Result<EntryHandle> {
        let Entry { start, len, criteria, options, min_free, user } = entry;
        let (index, linked) = (self.index(portal), Linked { start, len, min_free, user, options });
        if let Some(lists) = self.portals.get_mut(index)
            && list == List::Priority
            && lists.unexpected.is_empty()
            && !options.contains(Options::REPORT_LINK)
            && lists.priority.has_room()
            && let Some(left) = self.free_entries.checked_sub(1)
        {
            self.free_entries = left;
            let node = lists.priority.push(criteria, linked);
            return Ok(handle(portal, node));
        }
        // In registers: a struct would be built on the stack even when this is not called.
        let Criteria { bits, ignore, source } = criteria;
        self.append_anywhere((portal, list), (bits, ignore), source, (start, len), (min_free, user), options)
    }

    #[cold]
    #[inline(never)]
    fn append_anywhere(
        &mut self,
        (portal, list): (Portal, List),
        (bits, ignore): (u64, u64),
        source: Option<Process>,
        (start, len): (*mut u8, usize),
        (min_free, user): (usize, u64),
        options: Options,
    ) -> Result<EntryHandle> {
        let (index, criteria) = (self.index(portal), Criteria { bits, ignore, source });
        self.portals.get(index).ok_or_else(|| no_such(portal))?;
        if self.free_entries == 0 {
            return Err(Error::NoSpace);
        }
        if list == List::Priority && self.take_headers(index, criteria, options, user) {
            return Ok(NO_ENTRY);
        }
        self.free_entries -= 1;
        let (lists, linked) = (&mut self.portals[index], Linked { start, len, min_free, user, options });
        let handle = match list {
            List::Priority => handle(portal, lists.priority.push(criteria, linked)),
            List::Overflow => {
                lists.overflow.push(criteria, linked);
                NO_ENTRY
            }
        };
        if options.contains(Options::REPORT_LINK) {
            self.events.push(Event::bare(EventKind::Link, user));
        }
        Ok(handle)
    }

    /// Gives a new entry the unexpected headers that it accepts, and says whether that used it up.
    #[inline]
    fn take_headers(&mut self, index: usize, criteria: Criteria, options: Options, user: u64) -> bool {
        while let Some(node) = self.portals[index].unexpected.find(&criteria, |_| true) {
            let Header { event, whole } = self.portals[index].unexpected.remove(node);
            self.free_headers += 1;
            let event = Event { kind: EventKind::PutOverflow, user, ..event };
            if whole {
                self.events.push(event)
            } else {
                self.taken_early.push(event)
            }
            if options.contains(Options::USE_ONCE) {
                return true;
            }
        }
        false
    }

    /// Has a linked entry refuse every further operation.
    pub(super) fn revoke(&mut self, entry: EntryHandle) {
        let (index, node) = self.place(entry);
        self.portals[index].priority.item(node).options = Options::empty();
    }

    fn place(&self, entry: EntryHandle) -> (usize, NodeId) {
        (self.index(Portal((entry.0 >> 32) as u32)), NodeId(entry.0 as u32))
    }

    pub(super) fn unlink(&mut self, entry: EntryHandle) -> Unlinked {
        let (index, node) = self.place(entry);
        match self.portals.get_mut(index) {
            Some(lists) if lists.priority.contains(node) => {
                lists.priority.remove(node);
                self.free_entries += 1;
                Unlinked::Yes
            }
            _ => Unlinked::InUse,
        }
    }

    #[inline]
    pub(super) fn search(
        &mut self,
        portal: Portal,
        criteria: Criteria,
        search: Search,
        user: u64,
    ) -> Result<()> {
        let index = self.index(portal);
        let unexpected = &mut self.portals.get_mut(index).ok_or_else(|| no_such(portal))?.unexpected;
        let seen = match search {
            Search::Only => unexpected.find(&criteria, |_| true).map(|node| unexpected.item(node).event),
            Search::Delete if self.take_headers(index, criteria, Options::USE_ONCE, user) => return Ok(()),
            Search::Delete => None,
        };
        self.events.push(seen.map_or(Event::bare(EventKind::NotFound, user), |event| Event {
            kind: EventKind::Found,
            user,
            ..event
        }));
        Ok(())
    }

    /// Matches a put whose data is all at hand, and lands it.
    ///
    /// # Safety
    ///
    /// `data` must have `arrival.len` readable bytes.
    #[inline(always)]
    pub(super) unsafe fn deliver(&mut self, arrival: Arrival, data: *const u8) -> Result<List, Failure> {
        // SAFETY: the caller's promise.
        if let Some(event) = unsafe { self.deliver_expected(arrival, data, |event| Some(*event)) } {
            self.events.push(event);
            return Ok(List::Priority);
        }
        let Arrival { initiator, portal, bits, header, offset, len } = arrival;
        // SAFETY: the caller's promise.
        unsafe { self.deliver_anywhere((initiator, portal), (bits, header), (offset, len), data) }
    }

    /// The same, only if the oldest entry is a plain receive that accepts it and `pick` wants the event,
    /// which is not queued.
    ///
    /// # Safety
    ///
    /// As for [`deliver`](Self::deliver).
    #[inline(always)]
    pub(super) unsafe fn deliver_expected<T>(
        &mut self,
        arrival: Arrival,
        data: *const u8,
        pick: impl Fn(&Event) -> Option<T>,
    ) -> Option<T> {
        const RECEIVE: Options = Options::PUT.union(Options::USE_ONCE).union(Options::REPORT_PUTS);
        let index = self.index(arrival.portal);
        let lists = self.portals.get_mut(index).filter(|lists| !lists.disabled && arrival.offset == 0)?;
        let (start, picked) = lists.priority.pop_if(arrival.initiator, arrival.bits, |entry| {
            let event = Event { kept: arrival.len, ..arrival.landing_in(entry) };
            (entry.options == RECEIVE && arrival.len <= entry.len)
                .then(|| Some((entry.start, pick(&event)?)))?
        })?;
        self.free_entries += 1;
        // SAFETY: the data fits the entry.
        unsafe { copy_any(data, start, arrival.len) };
        Some(picked)
    }

    /// It takes pairs, which go in registers. An `Arrival` would be stored on the path above too.
    #[cold]
    #[inline(never)]
    unsafe fn deliver_anywhere(
        &mut self,
        (initiator, portal): (Process, Portal),
        (bits, header): (u64, u64),
        (offset, len): (usize, usize),
        data: *const u8,
    ) -> Result<List, Failure> {
        let arrival = Arrival { initiator, portal, bits, header, offset, len };
        // A put that is packed into a block which is expecting it, and that does not fill it.
        const BLOCK: Options = Options::PUT.union(Options::MANAGE_LOCAL).union(Options::REPORT_PUTS);
        let index = self.index(arrival.portal);
        if let Some(lists) = self.portals.get_mut(index)
            && !lists.disabled
            && let Some(block) = lists.priority.first_if(arrival.initiator, arrival.bits)
            && block.options.difference(Options::REPORT_LINK) == BLOCK
            && let Some(left) = block.len.checked_sub(arrival.len).filter(|&left| left >= block.min_free)
        {
            let event = arrival.landing_in(block);
            (block.start, block.len) = (block.start.wrapping_add(arrival.len), left);
            self.events.push(event);
            // SAFETY: the data fits the block.
            unsafe { std::ptr::copy_nonoverlapping(data, event.start, arrival.len) };
            return Ok(List::Priority);
        }
        // SAFETY: the caller's promise.
        unsafe { self.admit_and_land(arrival, data) }
    }

    #[inline(never)]
    unsafe fn admit_and_land(&mut self, arrival: Arrival, data: *const u8) -> Result<List, Failure> {
        let mut landing = self.admit(arrival, true)?;
        // SAFETY: `kept` is within both the entry and the data.
        unsafe { landing.memory.write(data, landing.event.kept) };
        Ok(self.finish_put(landing))
    }

    /// Matches a put. Its data, unless it is `whole` at once, may take several calls to land.
    #[inline(always)]
    pub(super) fn admit(&mut self, arrival: Arrival, whole: bool) -> Result<Landing, Failure> {
        let (index, Arrival { initiator, portal, bits, .. }) = (self.index(arrival.portal), arrival);
        let lists = self.portals.get_mut(index).ok_or(Failure::Dropped)?;
        if lists.disabled {
            return Err(Failure::Disabled);
        }
        let (list, entries, node) = match lists.priority.find(initiator, bits) {
            Some(node) => (List::Priority, &mut lists.priority, node),
            None => match lists.overflow.find(initiator, bits) {
                Some(node) if self.free_headers > 0 => (List::Overflow, &mut lists.overflow, node),
                _ => return Err(self.refuse(index)),
            },
        };

        let linked = entries.item(node);
        let (mut event, options, mut memory) = (arrival.landing_in(linked), linked.options, linked.memory());
        if !options.contains(Options::PUT) {
            return Err(Failure::Violation);
        }
        let mut spent = options.contains(Options::USE_ONCE);
        if options.contains(Options::MANAGE_LOCAL) {
            (linked.start, linked.len) = (linked.start.wrapping_add(event.kept), linked.len - event.kept);
            spent |= linked.len < linked.min_free;
        } else if let offset @ 1.. = arrival.offset.min(linked.len) {
            // SAFETY: the offset is within the entry.
            unsafe { memory.advance(offset, |_, _| ()) };
            (event.start, event.kept) =
                (event.start.wrapping_add(offset), event.kept.min(linked.len - offset));
        }
        // Its owner learns that it is spent only when all the data has landed, and may try to unlink it
        // until then. So its handle must not come to name another.
        let reserved = (spent && !whole && list == List::Priority).then(|| handle(portal, node));
        match reserved {
            Some(_) => entries.remove_reserving(node),
            None if spent => _ = entries.remove(node),
            None => {}
        }
        self.free_entries += usize::from(spent);

        let mut header = None;
        if list == List::Overflow {
            let whole = whole || event.kept == 0;
            self.free_headers -= 1;
            let node = lists.unexpected.push(initiator, bits, Header { event, whole });
            header = (!whole).then_some((portal, node));
        }
        let entry = (list == List::Priority && !spent).then(|| handle(portal, node));
        Ok(Landing {
            event,
            memory,
            list,
            entry,
            reserved,
            reported: options.contains(Options::REPORT_PUTS),
            header,
        })
    }

    /// Ends a put whose data has all landed.
    #[inline(always)]
    pub(super) fn finish_put(&mut self, landing: Landing) -> List {
        if landing.reported {
            self.events.push(landing.event);
        }
        if let Some((index, node)) = landing.reserved.map(|entry| self.place(entry)) {
            self.portals[index].priority.release(node);
        }
        if let Some((portal, node)) = landing.header {
            let index = self.index(portal);
            match self.taken_early.iter().position(|event| event.initiator == landing.event.initiator) {
                Some(taken) => {
                    let event = self.taken_early.swap_remove(taken);
                    self.events.push(event);
                }
                None => self.portals[index].unexpected.item(node).whole = true,
            }
        }
        landing.list
    }

    /// Matches a get, and gives the memory to read.
    pub(super) fn expose(
        &mut self,
        initiator: Process,
        portal: Portal,
        (bits, needs): (u64, Options),
        offset: usize,
        len: usize,
    ) -> Result<(Cursor, usize, EntryHandle), Failure> {
        let index = self.index(portal);
        let lists = self.portals.get_mut(index).ok_or(Failure::Dropped)?;
        if lists.disabled {
            return Err(Failure::Disabled);
        }
        let Some(node) = lists.priority.find(initiator, bits) else { return Err(self.refuse(index)) };
        let linked = *lists.priority.item(node);
        // An entry that one get used up could never say when its memory is free.
        if linked.options & (needs | Options::USE_ONCE) != needs {
            return Err(Failure::Violation);
        }
        let (offset, mut memory) = (offset.min(linked.len), linked.memory());
        // SAFETY: the offset is within the entry.
        unsafe { memory.advance(offset, |_, _| ()) };
        Ok((memory, len.min(linked.len - offset), handle(portal, node)))
    }

    #[cold]
    fn refuse(&mut self, index: usize) -> Failure {
        if self.portals[index].unmatched == Unmatched::Drop {
            return Failure::Dropped;
        }
        self.portals[index].disabled = true;
        self.events.push(Event::bare(EventKind::Failed(Failure::Disabled), 0));
        Failure::Disabled
    }
}

impl Arrival {
    #[inline(always)]
    fn landing_in(&self, entry: &Linked) -> Event {
        let Self { initiator, bits, header, len, .. } = *self;
        Event {
            kind: EventKind::Put,
            user: entry.user,
            initiator,
            bits,
            header,
            start: entry.start,
            kept: len.min(entry.len),
            sent: len,
        }
    }
}
