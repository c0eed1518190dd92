//! Atomics and accumulates.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};

use pml_core::backend::Backend;
use pml_core::collective::{InPlace, Max, Sum};
use pml_core::one_sided::{Access, Atomic, Descriptor, Remote, RemoteLayout, Word};
use pml_core::raw::Buffer;
use pml_core::{Error, Result};

use super::regions::{contents, exchange, first_descriptor, flush_and_meet, scattered, swap};
use crate::trial::Trial;

/// Adapters may do the first's atomics, and only processors the second's.
const BOTH: [Access; 2] = [Access::READ_WRITE, Access::ACCUMULATE];

/// Opens rank 0's region on every rank.
fn of_first<B: Backend>(t: &Trial<B>, ours: &Descriptor) -> Result<Remote<B>> {
    // SAFETY: the cases flush and meet before a region ends.
    unsafe { t.pml().open_remote(&first_descriptor(&t.side, ours)?) }
}

/// Plays on `len` zeroed bytes that the fabric has allocated, and then on the program's own.
fn on_either_memory<B: Backend>(
    t: &Trial<B>,
    len: usize,
    access: Access,
    play: impl Fn(&Descriptor) -> Result<()>,
) -> Result<()> {
    play(t.pml().allocate(len, access)?.descriptor())?;
    let mut own = vec![0_u64; len.div_ceil(8)];
    // SAFETY: the vector outlives the region.
    let region =
        t.raw(|engine, _| unsafe { engine.register(Buffer::new(own.as_mut_ptr().cast(), len), access) })?;
    play(&t.raw(|engine, _| engine.descriptor(region))?)?;
    t.raw(|engine, _| engine.deregister(region))
}

/// Goes through every operation on the second word of three, and leaves all zero.
fn each_operation<B: Backend, T: Word + PartialEq + Debug>(
    remote: &Remote<B>,
    narrow: fn(u64) -> T,
) -> Result<()> {
    let high = 1 << (8 * size_of::<T>() - 1);
    let script = [
        (Atomic::Swap(narrow(high + 0b1100)), high + 0b1100),
        (Atomic::Add(narrow(u64::MAX)), high + 0b1011),
        (Atomic::And(narrow(high + 0b0110)), high + 0b0010),
        (Atomic::Or(narrow(0b0111)), high + 0b0111),
        (Atomic::Xor(narrow(0b1100)), high + 0b1011),
        (Atomic::CompareSwap { expected: narrow(0b1011), new: narrow(1) }, high + 0b1011),
        (Atomic::CompareSwap { expected: narrow(high + 0b1011), new: narrow(high) }, high),
        (Atomic::Add(narrow(high)), 0),
    ];
    for fetches in [true, false] {
        let mut before = 0;
        for (what, after) in script {
            match fetches {
                true => assert_eq!(
                    remote.fetch_atomic(size_of::<T>(), what)?.wait()?.1,
                    [narrow(before)],
                    "{what:?}"
                ),
                false => _ = remote.atomic(size_of::<T>(), what)?.wait()?,
            }
            assert_eq!(remote.get(0, [narrow(9); 3])?.wait()?.1, [0, after, 0].map(narrow), "{what:?}");
            before = after;
        }
    }
    Ok(())
}

pub(crate) fn each_atomic_changes_just_its_word_and_fetches_the_old_one<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    BOTH.into_iter().try_for_each(|access| {
        on_either_memory(t, 24, access, |ours| {
            // SAFETY: as in `of_first`.
            for remote in [exchange(t, ours)?, unsafe { t.pml().open_remote(ours) }?] {
                each_operation(&remote, |word| word)?;
                each_operation(&remote, |word| word as i32)?;
                each_operation(&remote, |word| word as u16)?;
                each_operation(&remote, |word| word as i8)?;
                flush_and_meet(t, &remote)?;
            }
            Ok(())
        })
    })
}

pub(crate) fn ranks_that_add_to_one_counter_lose_nothing<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (batches, size) = (t.rounds(50, 1000) as u64, u64::from(t.world.size()));
    BOTH.into_iter().try_for_each(|access| {
        on_either_memory(t, 8, access, |ours| {
            let (remote, mut tickets) = (of_first(t, ours)?, 0);
            for _ in 0..batches {
                let adds = (0..100)
                    .map(|_| remote.fetch_atomic(0, Atomic::Add(1_u64)))
                    .collect::<Result<Vec<_>>>()?;
                adds.into_iter().try_for_each(|add| add.wait().map(|(_, [ticket])| tickets += ticket))?;
            }
            let all = 100 * batches * size;
            assert_eq!(
                t.side.allreduce_value(tickets, Sum)?,
                all * (all - 1) / 2,
                "each ticket is given once"
            );
            assert_eq!(remote.fetch_atomic(0, Atomic::Add(0_u64))?.wait()?.1, [all]);
            flush_and_meet(t, &remote)
        })
    })
}

pub(crate) fn accumulates_and_atomics_on_the_same_elements_lose_nothing<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    const LEN: usize = 100;
    let (rounds, size) = (t.rounds(1500, 100_000), t.world.size() as usize);
    let (narrow, wide) = (
        t.pml().set_accumulator::<usize>(1, Sum),
        t.pml().set_accumulator(2, |[a, b, c]: [u32; 3], [x, y, z]: [u32; 3]| [a + x, b + y, c + z]),
    );
    on_either_memory(t, 8 * LEN + 12, Access::ACCUMULATE, |ours| {
        let remote = of_first(t, ours)?;
        for round in 0..rounds {
            drop(remote.accumulate(0, narrow, vec![1; LEN])?);
            drop(remote.atomic(8 * (round % LEN), Atomic::Add(1_usize))?);
            if round % 20 == 0 {
                let (_, old) = remote.fetch_accumulate(8 * LEN, wide, vec![[1; 3]])?.wait()?;
                assert_eq!(old[0], [old[0][0]; 3], "an element is seen whole");
            }
        }
        flush_and_meet(t, &remote)?;
        let expected = (0..LEN).map(|index| size * (rounds + (rounds + LEN - 1 - index) / LEN));
        assert_eq!(remote.get(0, vec![0_usize; LEN])?.wait()?.1, Vec::from_iter(expected));
        assert_eq!(remote.get(8 * LEN, [0_u32; 3])?.wait()?.1, [(size * rounds.div_ceil(20)) as u32; 3]);
        flush_and_meet(t, &remote)
    })
}

pub(crate) fn accumulates_keep_their_order_whatever_their_layouts<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let len = 300 * t.rounds(100, 3000);
    let combine = |old: u32, new: u32| old.wrapping_mul(31).wrapping_add(new);
    let single = t.pml().set_accumulator(1, combine);
    // No processor has an atomic for this, and its runs may end in the middle of one.
    let triple = t.pml().set_accumulator(2, move |old: [u32; 3], new: [u32; 3]| {
        [0, 1, 2].map(|part| combine(old[part], new[part]))
    });
    on_either_memory(t, 8 * len, Access::ACCUMULATE, |ours| {
        let (remote, mut random) = (exchange(t, ours)?, fastrand::Rng::with_seed(t.effort.seed));
        let (mut model, mut fetches) = (vec![0_u32; 2 * len], Vec::new());
        for (step, (count, longest)) in
            [(len, len), (3, 1), (len, 7), (len, 7), (3, 3), (len, 5000), (30, 4)].into_iter().enumerate()
        {
            let runs = scattered(&mut random, count, longest);
            let data = Vec::from_iter((0..count).map(|_| random.u32(..)));
            let update = |(place, &new): (usize, &u32)| {
                let old = model[place];
                model[place] = combine(old, new);
                old
            };
            let old = Vec::from_iter(runs.iter().cloned().flatten().zip(&data).map(update));
            let at = RemoteLayout::from_iter(runs.iter().map(|run| 4 * run.start..4 * run.end));
            match step % 2 {
                0 => drop(remote.accumulate(at, triple, data.as_chunks().0.to_vec())?),
                _ => fetches.push((remote.fetch_accumulate(at, single, data)?, old)),
            }
            drop(remote.atomic(0, Atomic::Xor(step as u32))?);
            model[0] ^= step as u32;
        }
        remote.flush()?.wait()?;
        assert!(remote.get(0, vec![0_u32; 2 * len])?.wait()?.1 == model);
        fetches
            .into_iter()
            .try_for_each(|(fetch, old)| fetch.wait().map(|(_, fetched)| assert!(fetched == old)))?;
        flush_and_meet(t, &remote)
    })
}

pub(crate) fn a_misaligned_or_forbidden_update_is_refused_with_nothing_written<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let largest = t.pml().set_accumulator::<u32>(1, Max);
    // One at a time, since a fabric may have room for few.
    for access in [Access::ACCUMULATE, Access::READ_WRITE, Access::WRITE, Access::READ] {
        let region = t.pml().allocate(20, access)?;
        let remote = exchange(t, region.descriptor())?;
        let add = |offset| remote.atomic(offset, Atomic::Add(1_u64)).err();
        let accumulate = |at| remote.accumulate(at, largest, [1; 2]).err().map(Error::from);
        if access.reads() && access.writes() {
            assert_eq!(add(4), Some(Error::Misaligned { offset: 4, alignment: 8 }));
            assert_eq!(
                remote.fetch_atomic(2, Atomic::Swap(1_u32)).err(),
                Some(Error::Misaligned { offset: 2, alignment: 4 })
            );
            for offset in [16, usize::MAX - 7] {
                assert_eq!(add(offset), Some(Error::OutOfRange { offset, bytes: 8, len: 20 }));
            }
        } else {
            assert_eq!(add(0), Some(Error::Denied(if access.writes() { "read" } else { "write" })));
        }
        if access.accumulates() {
            assert_eq!(
                accumulate(RemoteLayout::strided(0, 2, 4, 6)),
                Some(Error::Misaligned { offset: 0, alignment: 4 })
            );
            assert_eq!(
                accumulate(RemoteLayout::from_iter([0..4, 20..24])),
                Some(Error::OutOfRange { offset: 0, bytes: 24, len: 20 })
            );
        } else if access == Access::READ_WRITE {
            assert_eq!(accumulate(0.into()), Some(Error::Denied("accumulate")));
        }
        flush_and_meet(t, &remote)?;
        assert_eq!(contents(&region)?, [0; 20]);
    }

    // It is the address that must be aligned, and not the offset.
    let mut own = [0_u64; 2];
    let odd = Buffer::new(own.as_mut_ptr().cast::<u8>().wrapping_add(4), 12);
    // SAFETY: the array outlives the region.
    let region = t.raw(|engine, _| unsafe { engine.register(odd, Access::READ_WRITE) })?;
    let remote = exchange(t, &t.raw(|engine, _| engine.descriptor(region))?)?;
    assert_eq!(
        remote.atomic(0, Atomic::Add(1_u64)).err(),
        Some(Error::Misaligned { offset: 0, alignment: 8 })
    );
    remote.atomic(4, Atomic::Add(1_u64))?.wait()?;
    flush_and_meet(t, &remote)?;
    t.raw(|engine, _| engine.sync_region(region).and_then(|()| engine.deregister(region)))?;
    assert_eq!(own, [0, 1]);
    Ok(())
}

pub(crate) fn a_mapped_region_is_read_and_updated_while_its_owner_computes<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (sum, region) = (t.pml().set_accumulator::<f64>(1, Sum), t.pml().allocate(32, Access::ACCUMULATE)?);
    let theirs = swap(t, region.descriptor())?;
    // SAFETY: as in `of_first`.
    let (remote, mut is_far) = unsafe {
        let is_mapped = t.raw(|engine, _| {
            let opened = engine.open_remote(&theirs)?;
            engine.mapped(opened).and_then(|mapped| engine.close_remote(opened).map(|()| mapped.is_some()))
        })?;
        (t.pml().open_remote(&theirs)?, [u8::from(t.rank() == 0 && !is_mapped)])
    };
    region.write(8, &[1.5_f64, 2.5, 3.5])?;
    flush_and_meet(t, &remote)?;
    t.side.allreduce(InPlace, &mut is_far, Max)?;
    if is_far == [1] || t.world.size() == 1 {
        assert!(t.world.size() == 1 || t.pml().description().name != "shm");
        return t.skip("rank 0 does not have rank 1's regions mapped");
    }
    if t.rank() == 0 {
        remote.accumulate(8, sum, [1.0])?.wait()?;
        assert_eq!(remote.get_at(RemoteLayout::strided(8, 2, 8, 16), [0_f64; 2])?.wait()?.1, [2.5, 3.5]);
        assert_eq!(remote.get(16, [0_f64])?.wait()?.1, [2.5]);
        remote.atomic(0, Atomic::Add(1_u64))?.wait()?;
    } else if t.rank() == 1 {
        let start = t.raw(|engine, _| engine.memory(region.id()))?.contiguous().unwrap();
        // SAFETY: the region has that word.
        while unsafe { AtomicU64::from_ptr(start.cast()) }.load(Ordering::Acquire) == 0 {
            std::thread::yield_now();
        }
    }
    flush_and_meet(t, &remote)
}
