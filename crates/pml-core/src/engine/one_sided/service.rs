//! Serving peers' orders on our regions.

use bytemuck::{bytes_of, pod_read_unaligned, try_cast_slice};

use super::active::RECEIPT;
use super::effect::{Accumulation, Effect, copy, runs};
use super::orders::{Order, Receipt};
use super::regions::Region;
use crate::backend::Backend;
use crate::data::{Fragment, Served, Stride, is_word};
use crate::engine::Engine;
use crate::{Error, Peer};

impl<B: Backend> Engine<B> {
    #[inline(never)]
    pub(super) fn on_order(&mut self, origin: Peer, message: &[u8]) {
        let Some((order, rest)) = message.split_at_checked(size_of::<Order>()) else {
            return self.fail_on_malformed();
        };
        let order: Order = pod_read_unaligned(order);
        let answer = self
            .serve(origin, order, rest)
            .unwrap_or_else(|| self.answer(Receipt { is_refused: 1, ..order.receipt }, 0));
        match self.transmit(origin, RECEIPT, answer) {
            Ok(()) | Err(Error::PeerDied(_)) => {}
            Err(error) => self.fail(error),
        }
    }

    /// A receipt, and room behind it.
    fn answer(&mut self, receipt: Receipt, fetched: usize) -> Fragment {
        let mut answer = self.own_fragment(size_of::<Receipt>() + fetched);
        answer.payload_mut()[..size_of::<Receipt>()].copy_from_slice(bytes_of(&receipt));
        answer
    }

    /// Makes every check again, since a descriptor may be stale. `None` if the order is refused, with nothing written.
    fn serve(&mut self, origin: Peer, order: Order, rest: &[u8]) -> Option<Fragment> {
        let (strides, data) = rest.split_at_checked(usize::from(order.strides) * size_of::<Stride>())?;
        let (strides, effect): (&[Stride], _) = (try_cast_slice(strides).ok()?, order.effect()?);
        let len = strides.iter().fold(0, |len, stride| stride.len().saturating_add(len));
        let (fetches, writes) = (order.fetches != 0, !data.is_empty() || matches!(effect, Effect::Atomic(_)));
        let is_sound = len <= self.limits.max_active
            && strides.iter().all(|stride| stride.len() > 0)
            && (data.is_empty() || data.len() == len)
            && len.checked_rem(order.size.into()) == Some(0);
        let region = self.regions.get(Region(order.region)).filter(|_| is_sound)?;
        let (base, is_shared) = (
            region.admit(origin, effect, writes, strides.iter().copied())?,
            region.is(Served::InSharedMemory),
        );

        let mut answer = self.answer(order.receipt, if fetches { len } else { 0 });
        let (fetched, mut runs) =
            (&mut answer.payload_mut()[size_of::<Receipt>()..], runs(base, strides.iter().copied()));
        // SAFETY: the runs are within the region, and as long as the data and the answer.
        unsafe {
            match effect {
                Effect::Copy if writes == fetches => return None,
                Effect::Copy => {
                    copy(runs, if writes { data.as_ptr().cast_mut() } else { fetched.as_mut_ptr() }, writes)
                }
                Effect::Accumulate(id) => {
                    let with = &self.regions.accumulators.get(&id)?.with;
                    (with.elements.size == order.size.into()).then_some(())?;
                    Accumulation { with, is_shared, data, fetched }.apply(runs);
                }
                Effect::Atomic(update) => {
                    let is_its_word = |&(word, size): &(*mut u8, usize)| {
                        size == len && len == update.size && is_word(word.addr(), size)
                    };
                    let old = update.apply(runs.next().filter(is_its_word)?.0);
                    fetched.copy_from_slice(&old.0[..fetched.len()]);
                }
            }
        }
        Some(answer)
    }
}
