//! The specification's nouns.

/// An index into the portal table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Portal(pub u32);

/// What a portal does with a message that no entry accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unmatched {
    /// It takes no more, and both sides hear of it: flow control (§2.7).
    #[default]
    Disable,
    /// It drops that one, and only an initiator that waits for an answer hears of it.
    Drop,
}

/// A process that a provider has been told of, or has heard from. They are numbered densely.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process(pub u32);

impl Process {
    /// The number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An interface's resources (§3.6.1): asked for when it is opened, and then as granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Match entries, on all lists together.
    pub entries: usize,
    /// Unexpected headers.
    pub headers: usize,
    /// The longest put or get.
    pub message: usize,
}

/// A portal's two lists of entries. A message tries the priority list first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// Entries that expect a message. Appending one first searches the unexpected headers.
    Priority,
    /// Entries that hold messages which nobody expected. Each such message leaves a header.
    Overflow,
}

/// The messages that an entry or a search accepts.
pub type Criteria = matching::Criteria<Process>;

bitflags::bitflags! {
    /// What an entry allows and reports (§3.12.1). Unlinking and freeing are never reported.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Options: u8 {
        /// Accepts puts.
        const PUT = 1;
        /// Accepts gets, which it does not report.
        const GET = 1 << 1;
        /// Is unlinked by its first message.
        const USE_ONCE = 1 << 2;
        /// Packs messages end to end, and is unlinked once less than `min_free` is left.
        const MANAGE_LOCAL = 1 << 3;
        /// Reports puts that land in it.
        const REPORT_PUTS = 1 << 4;
        /// Reports when it has been linked.
        const REPORT_LINK = 1 << 5;
        /// Its `start` points to a list of `len` [`IoVec`]s, which must live as long as its memory.
        /// Only for the priority list, and up to [`Info::iovecs`](crate::Info::iovecs).
        const IOVEC = 1 << 6;
        /// Its `start` points to a [`Packer`], which must live as long as its memory. Only with `GET`
        /// alone, and if the provider [`packs`](crate::Info::packs).
        const PACKER = 1 << 7;
    }
}

/// Stands for a list of iovecs that would take longer to write than to copy. Given an offset, an address
/// and a length, it copies that stretch of the message to the address or, for a get, from it.
pub struct Packer(pub Box<dyn Fn(usize, *mut u8, usize) + Send>);

/// One stretch of an entry's memory (`ptl_iovec_t`).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IoVec {
    /// Its first byte.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
}

/// A match entry (`ptl_me_t`). It is open to our own user id only, and truncates what is too long.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The memory's first byte.
    pub start: *mut u8,
    /// The memory's length.
    pub len: usize,
    /// What it accepts.
    pub criteria: Criteria,
    /// What it allows and reports.
    pub options: Options,
    /// See [`Options::MANAGE_LOCAL`]. Zero never unlinks.
    pub min_free: usize,
    /// Comes back in its events. Entries that are linked at the same time need different words.
    pub user: u64,
}

impl Entry {
    /// # Safety
    ///
    /// As for [`Provider::append`](crate::Provider::append).
    #[inline(always)]
    pub(crate) unsafe fn iovecs(&self) -> Option<&[IoVec]> {
        // SAFETY: the caller's promise.
        self.options
            .contains(Options::IOVEC)
            .then(|| unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) })
    }
}

/// The name of a linked entry. It may name another as soon as its own has been consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryHandle(pub(crate) u64);

/// What came of unlinking an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlinked {
    /// It is gone, and its memory is free.
    Yes,
    /// A message has consumed it, or is using it.
    InUse,
}

/// What a search does with the oldest header that it accepts (§3.12.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// Reports it as [`EventKind::Found`].
    Only,
    /// Removes it, and reports it as [`EventKind::PutOverflow`].
    Delete,
}

/// A put (§3.15.2), from a descriptor that spans all memory.
#[derive(Clone, Copy, Debug)]
pub struct Put {
    /// The data's first byte.
    pub start: *const u8,
    /// The data's length.
    pub len: usize,
    /// The process that it goes to.
    pub target: Process,
    /// The target's portal.
    pub portal: Portal,
    /// What the target matches on.
    pub bits: u64,
    /// Where to start in the target's entry, unless that is locally managed.
    pub offset: usize,
    /// Comes out in the target's event.
    pub header: u64,
    /// Whether to report [`EventKind::Ack`], and then not [`EventKind::Sent`].
    pub ack: bool,
    /// Comes back in our event.
    pub user: u64,
}

/// When a put is done with its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// Already, as with a volatile descriptor. No event follows. Never so if an ack was asked for.
    Now,
    /// When its one event comes.
    Later,
}

/// A get (§3.15.3), into a descriptor that spans all memory. It ends in [`EventKind::Reply`].
#[derive(Clone, Copy, Debug)]
pub struct Get {
    /// Where the data goes.
    pub start: *mut u8,
    /// What takes the data in place of `start`, and from which of its offsets on. Only if the provider
    /// [`packs`](crate::Info::packs).
    pub packer: Option<(*const Packer, usize)>,
    /// How much to read.
    pub len: usize,
    /// The process to read from.
    pub target: Process,
    /// The target's portal.
    pub portal: Portal,
    /// What the target matches on.
    pub bits: u64,
    /// Where to start in the target's entry.
    pub offset: usize,
    /// Comes back in our event.
    pub user: u64,
}

/// What an atomic does to its word (`ptl_op_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Adds the operand.
    Sum,
    /// Keeps the operand's bits.
    And,
    /// Sets them.
    Or,
    /// Flips them.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores it if the word is what is expected.
    CompareSwap,
}

/// An atomic on an unsigned word of 4 or 8 bytes (§3.15.4). Its entry must accept both puts and gets.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// Where the word is, and where it goes as it was.
    pub word: Get,
    /// Whether that is wanted. It ends in [`EventKind::Reply`] if so, and otherwise in that or in [`EventKind::Ack`].
    pub fetches: bool,
    /// What it does.
    pub operation: Operation,
    /// The operand, which is as long as the word.
    pub operand: *const u8,
    /// The same for what a compare-and-swap expects.
    pub expected: *const u8,
}

/// What happened (§3.13.1). Events need not come in the order in which messages were matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventKind {
    /// A put has landed in an entry.
    #[default]
    Put,
    /// An append or a search took an unexpected header. The data is still at `start`.
    PutOverflow,
    /// A search saw a header.
    Found,
    /// A search saw none.
    NotFound,
    /// An entry has been linked.
    Link,
    /// Our put is done with its data.
    Sent,
    /// Our put has landed on this list.
    Ack(List),
    /// Our get has its data: `kept` bytes of it.
    Reply,
    /// The operation, or the portal, failed.
    Failed(Failure),
}

/// Why an operation failed (`ptl_ni_fail_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The target cannot be reached.
    #[error("the target cannot be reached")]
    Undeliverable,
    /// No entry accepted the message.
    #[error("no entry accepted the message")]
    Dropped,
    /// The portal ran out of entries or headers, and was disabled.
    #[error("the portal ran out of entries or headers, and was disabled")]
    Disabled,
    /// The entry does not allow the operation or the user, or its memory is not accessible.
    #[error("the entry does not allow the operation, the user or the address")]
    Violation,
}

/// An entry of the event queue. The fields after `user` describe a message, where there is one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The word of the entry, search, put or get.
    pub user: u64,
    /// Who sent the message.
    pub initiator: Process,
    /// Its match bits.
    pub bits: u64,
    /// Its header data.
    pub header: u64,
    /// Where it landed, unless that was in iovecs.
    pub start: *mut u8,
    /// How much of it landed there (`mlength`).
    pub kept: usize,
    /// How long it was (`rlength`).
    pub sent: usize,
}

// SAFETY: `start` is only an address.
unsafe impl Send for Event {}

impl Event {
    /// An event about no message.
    #[inline]
    pub(crate) fn bare(kind: EventKind, user: u64) -> Self {
        Self { kind, user, ..Self::default() }
    }
}
