//! The memory of an active message, and its freelists.
//!
//! ```text
//! ┌────────┬────────┬─────────┐
//! │ Prefix │ header │ payload │
//! └────────┴────────┴─────────┘
//! ```

use std::fmt;

use crate::Peer;

/// How many bytes of its own the core puts before an active message.
pub const ACTIVE_PREFIX: usize = 16;

pub(crate) const MAX_HEADER: usize = 1024;
/// The small size class. The large one holds the fabric's longest message.
const SMALL: usize = 1024;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Prefix {
    pub(crate) sender: u64,
    /// Counts, and wraps, for each pair of engines.
    pub(crate) sequence: u32,
    pub(crate) header_len: u16,
    pub(crate) id: u8,
    pub(crate) kind: u8,
}

const _: () = assert!(size_of::<Prefix>() == ACTIVE_PREFIX);

/// An active message that is being written in place. Its payload starts as leftovers from earlier
/// messages, so fill all of it. Dropping it sends nothing.
pub struct Fragment {
    /// Never shorter than a prefix, or than `len`.
    memory: Box<[u64]>,
    /// In bytes, with the prefix. It is at least that and the header.
    len: usize,
}

impl Fragment {
    /// The payload. It is aligned to 8 bytes if the header's length is a multiple of 8.
    #[inline]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        let start = ACTIVE_PREFIX + usize::from(self.prefix().header_len);
        &mut self.bytes_mut()[start..]
    }

    /// Shortens the payload to at most `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.len -= self.payload_mut().len().saturating_sub(len);
    }

    #[inline(always)]
    pub(crate) fn prefix(&self) -> Prefix {
        // SAFETY: the memory always has room for one, and is aligned for it.
        unsafe { *self.memory.as_ptr().cast() }
    }

    #[inline(always)]
    pub(crate) fn prefix_mut(&mut self) -> &mut Prefix {
        // SAFETY: as above.
        unsafe { &mut *self.memory.as_mut_ptr().cast() }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the length is within the memory.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.len) }
    }

    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.len) }
    }

    /// Whether one that has arrived holds its prefix and its header.
    #[inline(always)]
    pub(crate) fn is_whole(&self) -> bool {
        self.len >= ACTIVE_PREFIX + usize::from(self.prefix().header_len)
    }

    #[inline]
    pub(crate) fn as_message(&self, source: Peer) -> ActiveMessage<'_> {
        let (header, payload) = self.bytes()[ACTIVE_PREFIX..].split_at(self.prefix().header_len.into());
        ActiveMessage { source, header, payload }
    }

    /// A copy that takes no more memory than it needs.
    pub(crate) fn compact(&self) -> Self {
        Self { memory: self.memory[..self.len.max(ACTIVE_PREFIX).div_ceil(8)].into(), len: self.len }
    }
}

impl fmt::Debug for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fragment({} bytes)", self.len - ACTIVE_PREFIX)
    }
}

/// What a handler is given.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ActiveMessage<'a> {
    /// Who sent it.
    pub source: Peer,
    /// Its header, which is aligned to 8 bytes.
    pub header: &'a [u8],
    /// Its payload, which follows the header in memory.
    pub payload: &'a [u8],
}

/// A freelist for each size class.
pub(crate) struct Fragments {
    /// In words.
    sizes: [usize; 2],
    free: [Vec<Box<[u64]>>; 2],
    most_free: usize,
}

impl Fragments {
    pub(crate) fn new(max_active: usize, most_free: usize) -> Self {
        let sizes = [SMALL, SMALL.max(ACTIVE_PREFIX + max_active)].map(|bytes| bytes.div_ceil(8));
        Self { sizes, free: Default::default(), most_free }
    }

    /// Room for `len` bytes, with the prefix.
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Fragment {
        match (len <= SMALL).then(|| self.free[0].pop()).flatten() {
            Some(memory) => Fragment { memory, len },
            None => self.take_any(len),
        }
    }

    #[inline(never)]
    fn take_any(&mut self, len: usize) -> Fragment {
        let (class, words) = (usize::from(len > SMALL), len.div_ceil(8));
        // A peer's limit may be above ours.
        let free = self.free[class].pop_if(|memory| memory.len() >= words);
        Fragment { memory: free.unwrap_or_else(|| vec![0; self.sizes[class].max(words)].into()), len }
    }

    #[inline(always)]
    pub(crate) fn give_back(&mut self, Fragment { memory, .. }: Fragment) {
        let class = usize::from(memory.len() > self.sizes[0]);
        if memory.len() == self.sizes[class] && self.free[class].len() < self.most_free {
            self.free[class].push(memory);
        }
    }

    pub(crate) fn free(&self) -> [usize; 2] {
        self.free.each_ref().map(Vec::len)
    }
}
