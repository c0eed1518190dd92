//! Memory that neighbours map, so that they reach it with plain loads and stores.
//!
//! ```text
//! ┌──────┬──────────┬──────┬────────────────┬───
//! │ seal │ a region │ seal │ another region │ …    an arena; each part starts a page
//! └──────┴──────────┴──────┴────────────────┴───
//! ```
//!
//! A host has room for few segments, so regions are cut from larger ones, the *arenas*. No part of an arena is used
//! twice. A neighbour that still has an old region mapped therefore reaches only pages that nobody reads, and the
//! broken seal tells it so.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use rustix::mm::{Advice, madvise};
use rustix::param::page_size;

use crate::segment::Mapping;

const ARENA: usize = 64 << 20;

/// What a region's owner says of it. A neighbour maps the region only if it is told the same.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Seal {
    /// Never zero, and no other region's.
    pub name: u64,
    /// In bytes.
    pub len: u64,
    /// What neighbours may do, in the caller's own terms.
    pub rights: u64,
}

impl Seal {
    fn words(self) -> [u64; 3] {
        bytemuck::cast(self)
    }

    /// The bytes of the region and of the page before it.
    fn span(self) -> Option<usize> {
        (self.len as usize).checked_next_multiple_of(page_size())?.checked_add(page_size())
    }
}

/// Where a region lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Place {
    arena: i32,
    page: u32,
}

impl Place {
    /// Of a region that cannot be mapped.
    pub const NOWHERE: Self = Self { arena: -1, page: 0 };

    fn offset(self) -> usize {
        self.page as usize * page_size()
    }
}

/// # Safety
///
/// `page` must start a page that stays mapped for `'a`.
unsafe fn seal_at<'a>(page: *mut u8) -> &'a [AtomicU64; 3] {
    // SAFETY: the caller's promise.
    unsafe { &*page.cast() }
}

/// Makes regions.
#[derive(Default)]
pub struct Arenas {
    /// The arena that is being cut up, and where its free part starts.
    current: Option<(Arc<Mapping>, Place)>,
}

impl Arenas {
    /// A zeroed region.
    pub fn allocate(&mut self, seal: Seal) -> io::Result<OwnRegion> {
        let span = seal.span().ok_or(io::ErrorKind::OutOfMemory)?;
        let (arena, place) = match self.current.take_if(|(arena, free)| arena.len() - free.offset() >= span) {
            Some(current) => current,
            None => {
                let (arena, mapping) = Mapping::create(span.max(ARENA), 0)?;
                (Arc::new(mapping), Place { arena, page: 0 })
            }
        };
        if span < ARENA {
            self.current =
                Some((arena.clone(), Place { page: place.page + (span / page_size()) as u32, ..place }));
        }
        let region = OwnRegion { arena, place, span };
        region.seal().iter().zip(seal.words()).for_each(|(word, value)| word.store(value, Ordering::Release));
        Ok(region)
    }
}

/// A region of ours. Dropping it breaks its seal, and frees its pages.
pub struct OwnRegion {
    arena: Arc<Mapping>,
    place: Place,
    span: usize,
}

impl OwnRegion {
    /// What a neighbour needs, with the seal, to map it.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.first_page().wrapping_add(page_size())
    }

    fn first_page(&self) -> *mut u8 {
        self.arena.start.as_ptr().wrapping_add(self.place.offset())
    }

    fn seal(&self) -> &[AtomicU64; 3] {
        // SAFETY: we hold the arena.
        unsafe { seal_at(self.first_page()) }
    }
}

impl Drop for OwnRegion {
    fn drop(&mut self) {
        self.seal()[0].store(0, Ordering::SeqCst);
        // SAFETY: the pages are this region's alone. If this fails, they last as long as the arena.
        let _ = unsafe { madvise(self.first_page().cast(), self.span, Advice::LinuxRemove) };
    }
}

/// A neighbour's region.
pub struct MappedRegion {
    pages: Mapping,
    start: *mut u8,
    seal: Seal,
}

// SAFETY: as for its pages, which `start` is in.
unsafe impl Send for MappedRegion {}
// SAFETY: as above.
unsafe impl Sync for MappedRegion {}

impl MappedRegion {
    /// `None` unless the process `owner` has a region with this `seal` at `place`, and it can be mapped here.
    pub fn open(owner: u32, place: Place, seal: Seal) -> Option<Self> {
        let (mut arena, span) = (Mapping::attach_made_by(owner, place.arena).ok()?, seal.span()?);
        place.offset().checked_add(span).filter(|&end| end <= arena.len())?;
        let mut pages = arena.split_off(place.offset());
        drop(pages.split_off(span));
        let region = Self { start: pages.start.as_ptr().wrapping_add(page_size()), pages, seal };
        let found = region.words().each_ref().map(|word| word.load(Ordering::Acquire));
        (seal.name != 0 && found == seal.words()).then_some(region)
    }

    fn words(&self) -> &[AtomicU64; 3] {
        // SAFETY: we hold the pages.
        unsafe { seal_at(self.pages.start.as_ptr()) }
    }

    /// Its bytes.
    #[inline]
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.seal.len as usize)
    }

    /// The same, while they are its owner's.
    #[inline]
    pub fn live_memory(&self) -> Option<*mut [u8]> {
        (self.words()[0].load(Ordering::Acquire) == self.seal.name).then(|| self.memory())
    }

    /// Lends `copy` the address of the `len` bytes at `offset`. Says whether they lie within the region, and that was
    /// its owner's from before the copy until after it.
    #[inline]
    pub fn reach(&self, offset: usize, len: usize, copy: impl FnOnce(*mut u8)) -> bool {
        let is_sealed = || self.live_memory().is_some();
        if !is_sealed() || offset.checked_add(len).is_none_or(|end| end as u64 > self.seal.len) {
            return false;
        }
        copy(self.start.wrapping_add(offset));
        fence(Ordering::Acquire);
        is_sealed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_reached_only_under_its_own_seal_and_while_it_lasts() {
        let (owner, mut arenas) = (std::process::id(), Arenas::default());
        let seal = Seal { name: 7, len: 5000, rights: 1 };
        let region = arenas.allocate(seal).unwrap();
        for forged in [Seal { name: 8, ..seal }, Seal { len: 5001, ..seal }, Seal { rights: 3, ..seal }] {
            assert!(MappedRegion::open(owner, region.place(), forged).is_none());
        }
        assert!(MappedRegion::open(owner, Place { page: u32::MAX, ..region.place() }, seal).is_none());

        let mapped = MappedRegion::open(owner, region.place(), seal).unwrap();
        // SAFETY: it is lent a byte.
        let write = |byte: *mut u8| unsafe { byte.write(9) };
        assert!(
            mapped.reach(4999, 1, write)
                && !mapped.reach(5000, 1, write)
                && !mapped.reach(usize::MAX, 2, write)
        );
        // SAFETY: the region has that many.
        assert_eq!(unsafe { region.start().add(4999).read() }, 9);
        assert!(!mapped.reach(0, 1, |_| drop(region)), "it ended during the copy");
        let _successor = arenas.allocate(Seal { name: 8, ..seal }).unwrap();
        assert!(!mapped.reach(0, 1, |_| unreachable!()));
    }
}
