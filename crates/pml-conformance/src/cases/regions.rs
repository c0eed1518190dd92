//! Registered memory, put and get. Each rank works on the region of the rank on its right.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_lite::future::block_on;
use pml_core::backend::Backend;
use pml_core::one_sided::{Access, Atomic, Descriptor, Region, Remote, RemoteLayout};
use pml_core::raw::Buffer;
use pml_core::{Comm, Error, Result, Strided, UninitVec};

use crate::mapping::{CONSTANT, Mapping};
use crate::scene::{complete, pattern};
use crate::trial::Trial;

/// Gives `ours` to the rank on the left, and takes that of the rank on the right.
pub(super) fn swap<B: Backend>(t: &Trial<B>, ours: &Descriptor) -> Result<Descriptor> {
    let (left, right) = t.neighbours();
    let send = t.side.isend(ours.to_bytes(), left, 0)?;
    let theirs = Descriptor::from_bytes(&t.side.recv_vec(usize::MAX, right, 0)?.1)?;
    complete([send]).map(|()| theirs)
}

/// Rank 0's.
pub(super) fn first_descriptor<B: Backend>(comm: &Comm<B>, ours: &Descriptor) -> Result<Descriptor> {
    let mut bytes = ours.to_bytes();
    let mut len = [bytes.len()];
    comm.broadcast(&mut len, 0)?;
    bytes.resize(len[0], 0);
    comm.broadcast(&mut bytes, 0).and_then(|()| Descriptor::from_bytes(&bytes))
}

/// Swaps descriptors, and opens the one that comes.
pub(super) fn exchange<B: Backend>(t: &Trial<B>, ours: &Descriptor) -> Result<Remote<B>> {
    // SAFETY: the cases flush and meet before a region ends, unless the fabric guards it.
    unsafe { t.pml().open_remote(&swap(t, ours)?) }
}

pub(super) fn contents<B: Backend>(region: &Region<B>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.descriptor().bytes()];
    region.read(0, &mut bytes).map(|()| bytes)
}

/// Every rank's puts are in place after this.
pub(super) fn flush_and_meet<B: Backend>(t: &Trial<B>, remote: &Remote<B>) -> Result<()> {
    remote.flush()?.wait()?;
    t.side.barrier()
}

pub(crate) fn puts_and_gets_move_just_their_bytes_at_any_offset<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    // Past the fabric's largest transfer too.
    let mut sizes = t.sizes();
    sizes.extend(t.thresholds().last());
    let region = t.pml().allocate(sizes.iter().max().unwrap() + 11, Access::READ_WRITE)?;
    // SAFETY: as in `exchange`.
    for remote in [exchange(t, region.descriptor())?, unsafe { t.pml().open_remote(region.descriptor())? }] {
        for &len in &sizes {
            let (data, offset) = (pattern(len, len), 1 + len % 10);
            region.write(0, &vec![0xee_u8; len + 11])?;
            t.side.barrier()?;
            assert_eq!(remote.put(offset, data.clone())?.wait()?.0.bytes(), len);
            flush_and_meet(t, &remote)?;
            let mut seen = vec![0; len + 11];
            region.read(0, &mut seen)?;
            assert!(
                seen == [&vec![0xee; offset][..], &data, &vec![0xee; 11 - offset]].concat(),
                "{len} bytes"
            );

            let (status, got) = block_on(remote.get(offset, UninitVec::<u8>::with_capacity(len)?)?)?;
            assert!(status.bytes() == len && got.0 == data, "{len} bytes");
            flush_and_meet(t, &remote)?;
        }
    }
    Ok(())
}

pub(crate) fn a_flush_covers_every_put_before_it_and_so_does_finalizing<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (count, len) = (t.rounds(2000, 50_000), 300);
    let (whole, mut memory) = (pattern(1, 2 * count * len), vec![0_u8; 2 * count * len]);
    let start = memory.as_mut_ptr();
    let descriptor = t.raw(|engine, _| {
        // SAFETY: the vector outlives the instance, and is read only where no put is under way.
        let region = unsafe { engine.register(Buffer::new(start, whole.len()), Access::WRITE)? };
        engine.descriptor(region)
    })?;
    let (remote, half) = (exchange(t, &descriptor)?, count * len);
    let put = |offset: usize| remote.put(offset, whole[offset..][..len].to_vec()).map(drop);
    (0..half).step_by(len).try_for_each(put)?;
    flush_and_meet(t, &remote)?;
    // SAFETY: as above.
    assert!(unsafe { std::slice::from_raw_parts(start, half) } == &whole[..half]);

    (half..2 * half).step_by(len).try_for_each(put)?;
    assert_eq!(t.finalize()?.total(), 0);
    assert!(memory == whole);
    assert_eq!(remote.flush().err(), Some(Error::Finalized));
    Ok(())
}

pub(crate) fn a_bad_range_right_or_descriptor_is_refused_with_nothing_written<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    for len in [1 << 60, usize::MAX] {
        assert_eq!(t.pml().allocate(len, Access::READ).err(), Some(Error::OutOfMemory(len)));
    }
    let (readable, writable) = (t.pml().allocate(100, Access::READ)?, t.pml().allocate(100, Access::WRITE)?);
    let (from, to) = (exchange(t, readable.descriptor())?, exchange(t, writable.descriptor())?);
    for (offset, bytes) in [(0, 101), (100, 1), (101, 0), (usize::MAX, 2), (usize::MAX - 50, 60)] {
        let refusal = Some(Error::OutOfRange { offset, bytes, len: 100 });
        assert_eq!(to.put(offset, vec![1_u8; bytes]).err().map(Error::from), refusal);
        assert_eq!(from.get(offset, vec![1_u8; bytes]).err().map(Error::from), refusal);
        assert_eq!(readable.write(offset, &vec![1_u8; bytes]).err(), refusal);
    }
    assert_eq!(from.put(0, [1_u8]).err().map(Error::from), Some(Error::Denied("write")));
    assert_eq!(to.get(0, [1_u8]).err().map(Error::from), Some(Error::Denied("read")));
    let beyond = RemoteLayout::strided(90, 2, 1, 10);
    assert_eq!(
        to.put_at(beyond.clone(), [1_u8; 2]).err().map(Error::from),
        Some(Error::OutOfRange { offset: 90, bytes: 11, len: 100 })
    );
    assert!(matches!(from.get_at(beyond, [1_u8; 3]).err().map(Error::from), Some(Error::Layout(_))));
    let mut damaged = readable.descriptor().to_bytes();
    damaged[12] ^= 1;
    assert!(matches!(Descriptor::from_bytes(&damaged), Err(Error::Descriptor(_))));

    to.put(100, [0_u8; 0])?.wait()?;
    flush_and_meet(t, &to)?;
    assert_eq!([contents(&readable)?, contents(&writable)?], [[0; 100]; 2]);
    Ok(())
}

pub(crate) fn a_guarded_region_refuses_strangers_and_stale_descriptors<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let only_left = Access::READ_WRITE.only(t.neighbouring_peers().0);
    if !t.pml().limits().guards_regions {
        assert!(matches!(t.pml().allocate(8, only_left), Err(Error::Unsupported(_))));
        return t.skip("this fabric does not guard regions");
    }
    let refuses = |remote: &Remote<B>| {
        [8, 100_000].into_iter().try_for_each(|len| {
            assert_eq!(remote.put(0, vec![9_u8; len])?.wait().err().map(Error::from), Some(Error::Refused));
            assert_eq!(remote.get(0, vec![9_u8; len])?.wait().err().map(Error::from), Some(Error::Refused));
            let gapped = RemoteLayout::strided(0, len / 2, 1, 2);
            assert_eq!(
                remote.put_at(gapped, vec![9_u8; len / 2])?.wait().err().map(Error::from),
                Some(Error::Refused)
            );
            assert_eq!(
                remote.fetch_atomic(0, Atomic::Swap(9_u32))?.wait().err().map(Error::from),
                Some(Error::Refused)
            );
            Result::<()>::Ok(())
        })
    };
    let region = t.pml().allocate(100_000, only_left)?;
    let remote = exchange(t, region.descriptor())?;
    if t.world.size() > 1 {
        // SAFETY: the fabric guards it.
        refuses(&unsafe { t.pml().open_remote(region.descriptor())? })?;
    }
    remote.put(1, [5_u8])?.wait()?;
    flush_and_meet(t, &remote)?;
    assert_eq!(contents(&region)?[..3], [0, 5, 0]);

    region.deregister()?;
    // This one may well get the same memory.
    let successor = t.pml().allocate(100_000, Access::READ_WRITE)?;
    t.side.barrier()?;
    refuses(&remote)?;
    flush_and_meet(t, &remote)?;
    assert!(contents(&successor)?.iter().all(|&byte| byte == 0));
    let remote = exchange(t, successor.descriptor())?;
    assert_eq!(remote.get(0, [9_u8])?.wait()?.1, [0]);
    t.side.barrier()
}

pub(crate) fn regions_come_and_go_up_to_their_limit<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let most = t.pml().limits().max_regions;
    for life in 1..3 {
        let regions =
            (0..if most <= 2000 { most } else { 20 }).rev().map(|len| t.pml().allocate(len, Access::READ));
        let regions: Vec<Region<B>> = regions.collect::<Result<_>>()?;
        if regions.len() == most {
            assert_eq!(t.pml().allocate(1, Access::READ).err(), Some(Error::TooManyRegions(most)));
        }
        regions[0].write(0, &[life])?;
        let remote = exchange(t, regions[0].descriptor())?;
        assert_eq!(remote.get(0, [0_u8])?.wait()?.1, [life]);
        flush_and_meet(t, &remote)?;
        regions.into_iter().try_for_each(Region::deregister)?;
    }
    Ok(())
}

pub(crate) fn every_peer_says_how_it_is_reached<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    for &peer in t.world.peers() {
        let (reach, known) = (t.pml().reach(peer)?, t.pml().description().transports);
        assert!(reach.same_host || peer != t.peer(t.rank()));
        assert!(
            reach.transport.split(", ").all(|name| known.iter().any(|known| known == name)),
            "{reach:?} is not of {known:?}"
        );
    }
    Ok(())
}

pub(crate) fn constants_and_read_only_pages_can_be_put<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let region = t.pml().allocate(CONSTANT.len(), Access::READ_WRITE)?;
    let theirs = swap(t, region.descriptor())?;
    // SAFETY: as in `exchange`.
    let opened = t.raw(|engine, _| unsafe { engine.open_remote(&theirs) })?;
    for len in [8, 400, 2049, 20_000, CONSTANT.len()] {
        for data in [&CONSTANT[..len], Mapping::read_only(&pattern(len, len)).as_ref()] {
            // SAFETY: the put is waited for.
            t.raw(|engine, _| unsafe {
                engine.put(opened, 0, data.into()).and_then(|put| engine.wait(put))
            })?;
            t.raw(|engine, _| engine.flush(opened).and_then(|flush| engine.wait(flush)))?;
            t.side.barrier()?;
            assert!(contents(&region)?.starts_with(data), "{len} bytes");
            t.side.barrier()?;
        }
    }
    t.raw(|engine, _| engine.close_remote(opened))
}

/// Random runs of up to `longest` bytes that add up to `len`, in any order, within twice that.
pub(super) fn scattered(random: &mut fastrand::Rng, len: usize, longest: usize) -> Vec<Range<usize>> {
    let (mut runs, mut taken) = (Vec::new(), 0);
    while taken < len {
        let run = random.usize(1..=longest).min(len - taken);
        runs.push(2 * taken..2 * taken + run);
        taken += run;
    }
    random.shuffle(&mut runs);
    runs
}

pub(crate) fn either_side_of_a_put_or_a_get_may_have_gaps<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (len, mut random) = (1000 * t.rounds(300, 5000), fastrand::Rng::with_seed(t.effort.seed));
    let (mut own, access) = (vec![0_u8; 2 * len], Access::READ_WRITE);
    let own_start = own.as_mut_ptr();
    // SAFETY: the vector outlives the region.
    let registered =
        t.raw(|engine, _| unsafe { engine.register(Buffer::new(own_start, 2 * len), access) })?;
    let allocated = t.pml().allocate(2 * len, access)?;
    for descriptor in [&t.raw(|engine, _| engine.descriptor(registered))?, allocated.descriptor()] {
        let remote = exchange(t, descriptor)?;
        let strided =
            |block: usize| Vec::from_iter((0..len / block).map(|run| 2 * run * block..(2 * run + 1) * block));
        let places = [
            strided(len),
            strided(8),
            strided(4000),
            scattered(&mut random, len, 30),
            scattered(&mut random, len, 9000),
        ];
        for (runs, block) in places.iter().flat_map(|runs| [len, 25, 4000].map(|block| (runs, block))) {
            let (at, data) =
                (RemoteLayout::from_iter(runs.iter().cloned()), pattern(random.usize(..), 2 * len));
            let gapped = |data| Strided { data, first: 0, count: len / block, block, stride: 2 * block };
            let mut expected = remote.get(0, vec![0_u8; 2 * len])?.wait()?.1;
            let sent = data.chunks(block).step_by(2).flatten();
            runs.iter().cloned().flatten().zip(sent).for_each(|(place, &byte)| expected[place] = byte);
            drop(remote.put_at(at.clone(), gapped(data.clone()))?);
            remote.flush()?.wait()?;
            assert!(
                remote.get(0, vec![0_u8; 2 * len])?.wait()?.1 == expected,
                "{} runs from blocks of {block}",
                runs.len()
            );

            let (status, got) = remote.get_at(at, gapped(vec![0; 2 * len]))?.wait()?;
            let is_right = |(index, (got, data)): (usize, (&[u8], &[u8]))| {
                if index % 2 == 0 { got == data } else { got.iter().all(|&byte| byte == 0) }
            };
            assert!(
                status.bytes() == len
                    && got.data.chunks(block).zip(data.chunks(block)).enumerate().all(is_right)
            );
        }
        flush_and_meet(t, &remote)?;
    }
    t.raw(|engine, _| engine.deregister(registered))
}

pub(crate) fn a_dynamic_region_has_just_what_is_attached<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let mut memory = [0_u64; 4];
    let (start, (left, right)) = (memory.as_mut_ptr().cast::<u8>(), t.neighbours());
    let word = |index: usize| Buffer::new(start.wrapping_add(8 * index), 8);
    let (region, descriptor) = t.raw(|engine, _| {
        let region = engine.register_dynamic(Access::READ_WRITE)?;
        // SAFETY: the array outlives the region, and is read only afterwards.
        unsafe {
            [0, 1, 3].into_iter().try_for_each(|index| engine.attach_memory(region, word(index)))?;
            assert!(matches!(
                engine.attach_memory(region, Buffer::new(start.wrapping_add(20), 5)),
                Err(Error::Layout(_))
            ));
        }
        engine.descriptor(region).map(|descriptor| (region, descriptor))
    })?;
    let (remote, mut base) = (exchange(t, &descriptor)?, [0]);
    t.side.sendrecv((&[start.addr()], left, 0), (&mut base, right, 0))?;
    let ([base], refused) = (base, Some(Error::Refused));
    remote.put_at(RemoteLayout::from_iter([base..base + 16, base + 24..base + 32]), [1_u64, 2, 4])?.wait()?;
    assert_eq!(remote.put(base + 8, [9_u64; 2])?.wait().err().map(Error::from), refused);
    assert_eq!(remote.fetch_atomic(base + 24, Atomic::Add(1_u64))?.wait()?.1, [4]);
    flush_and_meet(t, &remote)?;
    t.raw(|engine, _| engine.detach_memory(region, start))?;
    t.side.barrier()?;
    assert_eq!(remote.get(base, [0_u64])?.wait().err().map(Error::from), refused);
    flush_and_meet(t, &remote)?;
    t.raw(|engine, _| engine.deregister(region))?;
    assert_eq!(memory, [1, 2, 0, 5]);
    Ok(())
}

pub(crate) fn neighbours_map_a_shared_region_and_need_nothing_of_its_owner<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    assert!(matches!(t.pml().allocate_shared(8, Access::READ), Err(Error::Unsupported(_))));
    assert!(matches!(t.pml().allocate(8, Access::READ_WRITE)?.descriptor().map(), Err(Error::Descriptor(_))));
    let (host, region) = (t.world.split_by_host()?, t.pml().allocate_shared(24, Access::READ_WRITE)?);
    let first = first_descriptor(&host, region.descriptor())?;
    // SAFETY: as in `exchange`.
    let (mapping, remote) = (first.map()?, unsafe { t.pml().open_remote(&first) }?);
    // SAFETY: it has three aligned words, which no two ranks copy at once.
    let [count, stored, put] = unsafe { &*mapping.memory().cast::<[AtomicU64; 3]>() };
    host.barrier()?;
    if host.rank().0 + 1 == host.size() {
        stored.store(7, Ordering::Relaxed);
        remote.put(16, remote.get(8, [0_u64])?.wait()?.1)?.wait()?;
    }
    remote.atomic(0, Atomic::Add(1_u64))?.wait()?;
    while count.load(Ordering::Acquire) < host.size().into() {
        std::thread::yield_now();
    }
    assert_eq!(put.load(Ordering::Relaxed), 7);
    flush_and_meet(t, &remote)
}
