//! Operations that this processor does within the call, on a region that is ours or is mapped here.

use std::sync::atomic::{Ordering, fence};

use super::effect::{Accumulation, Effect, copy, runs};
use super::regions::Region;
use super::transfers::Operation;
use crate::backend::Backend;
use crate::data::{Cursor, Served, is_word};
use crate::engine::Engine;

/// How much of a buffer with gaps is packed at a time. It stays in the first cache.
const STAGE: usize = 16 << 10;

impl<B: Backend> Engine<B> {
    /// Says whether it has been done. If the region ends meanwhile it has not, and its owner gets to refuse it.
    ///
    /// # Safety
    ///
    /// Its buffers must be those of an unfinished operation.
    #[inline(always)]
    pub(super) unsafe fn try_directly(&mut self, op: &Operation) -> bool {
        let (target, is_copy) = (&op.target, matches!(op.effect, Effect::Copy));
        // Atomics and accumulates keep their order.
        if !is_copy && (op.is_for_adapter() || self.pipelines.is_busy(target.peer)) {
            return false;
        }
        let is_ours = self.peers.ours == Some(target.peer);
        let base = if is_ours { self.own_memory(op) } else { self.mapped_memory(op) };
        let Some(base) = base else { return false };
        // SAFETY: the caller's promise, and the runs are within the region.
        unsafe {
            match (op.effect, op.local().contiguous()) {
                (Effect::Atomic(update), _) => {
                    let word = base.add(op.at.offset().expect("a word is one run"));
                    if !is_word(word.addr(), update.size) {
                        return false;
                    }
                    op.fetched.unpack(0, &update.apply(word).0);
                }
                (Effect::Copy, Some(local)) => copy(runs(base, op.at.strides()), local, !op.data.is_empty()),
                _ => self.through_a_stage(op, base),
            }
        }
        fence(Ordering::Acquire);
        is_ours || self.mapping(target.remote).is_some()
    }

    #[inline(never)]
    fn own_memory(&self, op: &Operation) -> Option<*mut u8> {
        let region = self.regions.get(Region(op.target.terms.region))?;
        region.admit(op.target.peer, op.effect, op.writes(), op.at.strides())
    }

    #[inline(always)]
    fn mapped_memory(&mut self, op: &Operation) -> Option<*mut u8> {
        let memory = self.mapping(op.target.remote)?;
        // Any other element is atomic only among those that the owner updates.
        let is_atomic =
            |size| is_word(0, size) && op.at.strides().all(|stride| stride.is_aligned(memory.addr(), size));
        (!matches!(op.effect, Effect::Accumulate(_)) || is_atomic(op.element)).then_some(memory.cast())
    }

    #[inline(never)]
    unsafe fn through_a_stage(&mut self, op: &Operation, base: *mut u8) {
        let (len, mut cursor) = (op.len(), Cursor::default());
        let most = len.min(STAGE - STAGE % op.element);
        let mut stage = self.own_fragment(2 * most);
        let (data, fetched) = stage.payload_mut().split_at_mut(most);
        for at in (0..len).step_by(most) {
            let mut left = most.min(len - at);
            let fetched = &mut fetched[..left.min(op.fetched.len())];
            let strides = std::iter::from_fn(|| {
                (left > 0).then(|| op.at.take(&mut cursor, left)).inspect(|taken| left -= taken.len())
            });
            // SAFETY: as for `try_directly`.
            unsafe {
                let packed = op.data.pack(at, data);
                match op.effect {
                    Effect::Accumulate(id) => {
                        let (with, is_shared) = (
                            &self.regions.accumulators[&id].with,
                            op.target.terms.is(Served::InSharedMemory),
                        );
                        Accumulation { with, is_shared, data: &data[..packed], fetched }
                            .apply(runs(base, strides));
                    }
                    _ if packed > 0 => copy(runs(base, strides), data.as_mut_ptr(), true),
                    _ => copy(runs(base, strides), fetched.as_mut_ptr(), false),
                }
                op.fetched.unpack(at, fetched);
            }
        }
        self.slots.inbox.fragments.give_back(stage);
    }
}
