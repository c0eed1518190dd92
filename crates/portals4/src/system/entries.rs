//! The library's handles of our linked entries.
//!
//! A library reuses a handle as soon as its entry is gone, even for another instance's entry, and
//! unlinking by it then removes the wrong one. So a handle is forgotten when its entry is consumed.

use std::ops::Range;

use portals4_sys::*;
use rustc_hash::FxHashMap;

use crate::{Entry, Event, EventKind, Options};

struct Linked {
    handle: ptl_handle_me_t,
    use_once: bool,
    /// The library may read them for as long as the entry is linked.
    _iovecs: Vec<ptl_iovec_t>,
}

/// A locally managed entry, which is unlinked by the message that ends past `full`.
struct Block {
    memory: Range<usize>,
    full: usize,
}

/// By the entries' user words.
#[derive(Default)]
pub(super) struct Entries {
    linked: FxHashMap<u64, Linked>,
    blocks: FxHashMap<u64, Block>,
}

pub(super) fn options(options: Options) -> u32 {
    let unless = |option: Options, flag: u32| if options.contains(option) { 0 } else { flag };
    let when = |option: Options, flag: u32| flag - unless(option, flag);
    PML_ME_EVENT_UNLINK_DISABLE
        | when(Options::PUT, PML_ME_OP_PUT)
        | when(Options::GET, PML_ME_OP_GET)
        | when(Options::USE_ONCE, PML_ME_USE_ONCE)
        | when(Options::MANAGE_LOCAL, PML_ME_MANAGE_LOCAL)
        | when(Options::IOVEC, PML_IOVEC)
        | unless(Options::REPORT_PUTS, PML_ME_EVENT_COMM_DISABLE)
        | unless(Options::REPORT_LINK, PML_ME_EVENT_LINK_DISABLE)
}

/// The entry's iovecs, if it has any, as the library lays them out.
///
/// # Safety
///
/// As for [`Provider::append`](crate::Provider::append).
#[inline]
pub(super) unsafe fn iovecs(entry: &Entry) -> Vec<ptl_iovec_t> {
    // SAFETY: the caller's promise.
    let ours = unsafe { entry.iovecs() }.unwrap_or_default();
    ours.iter()
        .map(|iovec| ptl_iovec_t {
            iov_base: iovec.start.cast(),
            iov_len: iovec.len as _,
            ..Default::default()
        })
        .collect()
}

impl Entries {
    #[inline]
    pub(super) fn appended(&mut self, entry: &Entry, handle: ptl_handle_me_t, _iovecs: Vec<ptl_iovec_t>) {
        self.linked.insert(
            entry.user,
            Linked { handle, use_once: entry.options.contains(Options::USE_ONCE), _iovecs },
        );
        if entry.options.contains(Options::MANAGE_LOCAL) {
            let memory = entry.start as usize..entry.start as usize + entry.len;
            self.blocks.insert(entry.user, Block { full: memory.end.saturating_sub(entry.min_free), memory });
        }
    }

    /// Forgets the entries that this message shows to be gone.
    #[inline]
    pub(super) fn landed(&mut self, event: &Event) {
        if self.linked.get(&event.user).is_some_and(|linked| linked.use_once) {
            self.linked.remove(&event.user);
        }
        let (start, end) = (event.start as usize, event.start as usize + event.kept);
        if event.kind == EventKind::Put && self.blocks.get(&event.user).is_some_and(|block| end > block.full)
        {
            self.linked.remove(&event.user);
        }
        if event.kind == EventKind::PutOverflow
            && event.kept > 0
            && let Some((user, _)) =
                self.blocks.iter().find(|(_, block)| end > block.full && block.memory.contains(&start))
        {
            self.linked.remove(user);
        }
    }

    pub(super) fn handle(&self, user: u64) -> Option<ptl_handle_me_t> {
        self.linked.get(&user).map(|linked| linked.handle)
    }

    pub(super) fn unlinked(&mut self, user: u64) {
        self.linked.remove(&user);
    }

    pub(super) fn users(&self) -> Vec<u64> {
        self.linked.keys().copied().collect()
    }
}
