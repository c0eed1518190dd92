//! Collectives: each operation in each form, several at once, and calls that go wrong.

use std::ops::Range;
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::collective::{
    And, Collective, Commutative, InPlace, Max, Min, Operator, Or, Product, Sum, Xor,
};
use pml_core::{AnyRequest, Comm, Context, Error, Rank, RequestSet, Result, raw};

use crate::trial::Trial;

/// Where the cases that need it have data turn long.
pub(crate) const LONG_FROM: usize = 256;

type Words = Vec<u64>;
type Combine = fn(u64, u64) -> u64;

/// What rank `from` has for rank `to`.
fn words(from: u32, to: u32, len: usize) -> Words {
    (0..len as u64)
        .map(|index| (u64::from(from * 1000 + to) << 20 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        .collect()
}

/// Each word is a function `ax + b`. Composing them is associative, and shows any change of order.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|word| ((word >> 32) as u32 | 1, word as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

fn combined(ranks: Range<u32>, data: impl Fn(u32) -> Words, with: Combine) -> Option<Words> {
    ranks
        .map(data)
        .reduce(|left, right| left.into_iter().zip(right).map(|(left, right)| with(left, right)).collect())
}

/// Nothing, short, long, and in segments.
fn lengths<B: Backend>(t: &Trial<B>) -> Vec<usize> {
    if t.rounds(2, 2) == 1 {
        vec![1, LONG_FROM * 2 / 3]
    } else {
        vec![0, 1, LONG_FROM / 8 + 1, LONG_FROM * 2 / 3]
    }
}

/// Runs a collective, as a request or else as a persistent one, and gives its buffer.
macro_rules! buffer_of {
    ($world:expr, $is_persistent:expr, $collective:expr) => {
        match ($collective, $is_persistent) {
            (collective, false) => $world.start(collective)?.wait()?.1.1,
            (collective, true) => {
                let mut request = $world.init(collective)?;
                request.start().and_then(|()| request.wait())?;
                request.into_buffer().ok().expect("it is inactive").1
            }
        }
    };
}

pub(crate) fn broadcast_gather_and_scatter_work_from_any_root<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (world, rank, size) = (&t.world, t.rank(), t.world.size());
    for (len, root) in lengths(t).into_iter().zip((0..size).rev().cycle()) {
        let (ours, mut buffer) = (words(rank, 0, len), words(rank, 0, len));
        world.broadcast(&mut buffer, root)?;
        assert_eq!(buffer, words(root, 0, len));

        let whole: Words = (0..size).flat_map(|rank| words(rank, 0, len)).collect();
        let at_root = |all: Words| if rank == root { all } else { Words::new() };
        let mut all = at_root(vec![0; whole.len()]);
        world.gather(&ours, &mut all, root)?;
        assert_eq!(all, at_root(whole.clone()));
        world.scatter(&all, &mut buffer, root)?;
        assert_eq!(buffer, ours);

        let mut only = if rank == root { whole.clone() } else { vec![0; len] };
        world.scatter(InPlace, &mut only, root)?;
        assert_eq!(&only, if rank == root { &whole } else { &ours });
        only.iter_mut()
            .enumerate()
            .filter(|(index, _)| rank == root && index / len != root as usize)
            .for_each(|(_, word)| *word = 0);
        world.gather(InPlace, &mut only, root)?;
        assert_eq!(&only, if rank == root { &whole } else { &ours });

        // Backwards, with a gap after each.
        let place = |rank: u32| {
            (size - 1 - rank) as usize * (len + 9)
                ..(size - 1 - rank) as usize * (len + 9) + len + rank as usize % 8
        };
        let blocks: Vec<Range<usize>> = (0..size).filter(|_| rank == root).map(place).collect();
        let (ours, mut expected) = (words(rank, 1, place(rank).len()), vec![7; blocks.len() * (len + 9)]);
        let all =
            buffer_of!(world, false, Collective::gatherv(ours.clone(), expected.clone(), &blocks, root));
        (0..)
            .zip(&blocks)
            .for_each(|(rank, block)| expected[block.clone()].copy_from_slice(&words(rank, 1, block.len())));
        assert_eq!(all, expected);
        assert_eq!(
            buffer_of!(world, true, Collective::scatterv(all, vec![0; ours.len()], &blocks, root)),
            ours
        );
    }
    Ok(())
}

pub(crate) fn allgather_and_alltoall_put_every_block_in_its_place<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (world, rank, size) = (&t.world, t.rank(), t.world.size());
    let join = |block: &dyn Fn(u32) -> Words| -> Words { (0..size).flat_map(block).collect() };
    for (len, is_persistent) in lengths(t).into_iter().zip([true, false].into_iter().cycle()) {
        let (whole, mut all) = (join(&|from| words(from, 0, len)), vec![0; size as usize * len]);
        world.allgather(words(rank, 0, len), &mut all)?;
        assert_eq!(all, whole);
        let counts: Vec<usize> = (0..size).map(|rank| len * (rank as usize % 3)).collect();
        let block = |from: u32| words(from, 0, counts[from as usize]);
        let mut all = join(&|from| if from == rank { block(from) } else { vec![0; counts[from as usize]] });
        world.allgatherv(InPlace, &mut all, &counts)?;
        assert_eq!(all, join(&block));

        let (mut ours, theirs) = (join(&|to| words(rank, to, len)), join(&|from| words(from, rank, len)));
        assert_eq!(
            buffer_of!(world, is_persistent, Collective::alltoall(ours.clone(), vec![0; ours.len()])),
            theirs
        );
        world.alltoall(InPlace, &mut ours)?;
        assert_eq!(ours, theirs);
        let block = |from: u32, to: u32| words(from, to, len * ((2 * from + to) as usize % 3));
        let (sent, received): (Vec<usize>, Vec<usize>) =
            (0..size).map(|other| (block(rank, other).len(), block(other, rank).len())).unzip();
        let mut all = vec![0; received.iter().sum()];
        world.alltoallv(join(&|to| block(rank, to)), &mut all, &sent, &received)?;
        assert_eq!(all, join(&|from| block(from, rank)));
    }
    Ok(())
}

pub(crate) fn neighbours_exchange_in_the_order_of_their_lists<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (rank, (left, right), mut theirs) = (t.rank(), t.neighbours(), [0; 3]);
    t.world.neighbour_alltoall(
        [rank, 99, rank + 50],
        &mut theirs,
        &[Some(right), None, Some(right)],
        &[None, Some(left), Some(left)],
    )?;
    assert_eq!(theirs, [0, left.0, left.0 + 50]);
    t.world.neighbour_alltoallv(
        [rank],
        &mut theirs,
        &[left, right],
        &[0..1, 0..1],
        &[right.0, left.0],
        &[2..3, 0..1],
    )?;
    assert_eq!(theirs, [left.0, left.0, right.0]);
    Ok(())
}

pub(crate) fn reductions_combine_in_rank_order<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (world, rank, size) = (&t.world, t.rank(), t.world.size());
    for (len, root) in lengths(t).into_iter().zip((0..size).rev().cycle()) {
        let data = |rank: u32| words(rank, 0, len);
        let (up_to, mut result) = (|end: u32| combined(0..end, data, compose), vec![0; len]);
        world.allreduce(data(rank), &mut result, compose)?;
        assert_eq!(Some(&result), up_to(size).as_ref());
        world.scan(data(rank), &mut result, compose)?;
        assert_eq!(Some(result), up_to(rank + 1));
        let mut only = data(rank);
        world.reduce(InPlace, &mut only, compose, root)?;
        assert_eq!(only, up_to(size).filter(|_| rank == root).unwrap_or(data(rank)));
        let only = buffer_of!(world, false, Collective::exclusive_scan(InPlace, data(rank), compose));
        assert_eq!(only, up_to(rank).unwrap_or(data(0)));

        let all = |rank: u32| (0..size).flat_map(|to| words(rank, to, len)).collect::<Words>();
        let sums = buffer_of!(
            world,
            true,
            Collective::allreduce(InPlace, all(rank), Commutative(u64::wrapping_add))
        );
        assert_eq!(Some(sums), combined(0..size, all, u64::wrapping_add));
        let (ours, mut only) = (combined(0..size, |from| words(from, rank, len), compose), all(rank));
        world.reduce_scatter(InPlace, &mut only, compose)?;
        assert_eq!(Some(&only[..len]), ours.as_deref());
        let counts: Vec<usize> = (0..size).map(|to| if to == root { len } else { 0 }).collect();
        let mut result = vec![0; counts[rank as usize]];
        world.reduce_scatterv(data(rank), &mut result, &counts, compose)?;
        assert_eq!(result, up_to(size).filter(|_| rank == root).unwrap_or_default());
    }
    Ok(())
}

pub(crate) fn the_usual_operations_give_every_rank_the_same_bits<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (world, rank, size) = (&t.world, t.rank(), t.world.size());
    let data = |rank: u32| words(rank, 0, 30_001);
    let operations: [(raw::Reduction, Combine); 7] = [
        (Operator::<u64>::reduction(Sum), u64::wrapping_add),
        (Operator::<u64>::reduction(Product), u64::wrapping_mul),
        (Operator::<u64>::reduction(Min), u64::min),
        (Operator::<u64>::reduction(Max), u64::max),
        (Operator::<u64>::reduction(And), |a, b| a & b),
        (Operator::<u64>::reduction(Or), |a, b| a | b),
        (Operator::<u64>::reduction(Xor), |a, b| a ^ b),
    ];
    for (index, (with, serial)) in operations.into_iter().enumerate() {
        let data = |rank: u32| if index == 0 { data(rank) } else { words(rank, 0, 37) };
        let (what, mut ours) = (raw::Collective::Allreduce { with }, data(rank));
        // SAFETY: the buffer outlives the call.
        t.raw(|engine, queue| unsafe { engine.collective(queue, &what, None, (&mut ours[..]).into()) })?;
        assert!(Some(ours) == combined(0..size, data, serial), "operation {index}");
    }
    let odd = f64::from_bits(f64::NAN.to_bits() | u64::from(rank + 1));
    let mut sums = [[0.1 * f64::from(rank + 1).powi(9), odd, -0.0]; 9];
    world.allreduce(InPlace, sums.as_flattened_mut(), Sum)?;
    let bits = sums.map(|sums| sums.map(f64::to_bits));
    assert_eq!(buffer_of!(world, false, Collective::broadcast(bits, 0)), bits);
    let last = if rank == size - 1 { f32::NAN } else { 1.0 };
    assert!(world.allreduce_value(last, Min)?.is_nan() && world.allreduce_value(last, Max)?.is_nan());
    Ok(())
}

pub(crate) fn several_advance_at_once_in_any_wait_and_after_their_communicator_closes<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (comm, rank, size) = (t.world.dup()?, t.rank(), t.world.size());
    let start =
        |seed: u32| comm.start(Collective::allreduce(InPlace, words(rank, seed, 1 << (seed % 9)), compose));
    let mut requests = (0..t.rounds(40, 400) as u32 + 2).map(start).collect::<Result<Vec<_>, _>>()?;
    drop(comm.start(Collective::barrier())?);
    drop(comm);
    // Rank 0 can finish only if the others' advance inside their receives.
    if rank != 0 {
        t.side.recv(&mut [0_u8; 0], 0, 0)?;
    }
    while let Some(request) = requests.pop() {
        let seed = requests.len() as u32;
        assert_eq!(
            Some(request.wait()?.1.1),
            combined(0..size, |rank| words(rank, seed, 1 << (seed % 9)), compose)
        );
    }
    (1..size).filter(|_| rank == 0).try_for_each(|other| t.side.send(&[0_u8; 0], other, 0))?;
    // Finalizing sees it through.
    t.world.start(Collective::allreduce(InPlace, words(rank, 0, 999), compose)).map(drop).map_err(Error::from)
}

pub(crate) fn persistent_ones_start_in_any_order_on_what_their_buffers_hold<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (rank, size) = (t.rank(), t.world.size());
    let (mut sum, mut most) = (0, [0]);
    t.world.scope(|scope| {
        let mut adding = scope.init(Collective::allreduce(0, &mut sum, Sum))?;
        let mut finding = scope.init(Collective::allreduce(vec![0], &mut most, Max))?;
        for round in 1..4 {
            (adding.buffer_mut()?.0, finding.buffer_mut()?.0) = (round, vec![round * rank]);
            if (rank + round) % 2 == 0 {
                adding.start().and(finding.start())?
            } else {
                finding.start().and(adding.start())?
            }
            t.world.barrier()?;
            [&mut adding as &mut dyn AnyRequest, &mut finding]
                .wait_all()
                .into_iter()
                .try_for_each(|done| done.map(drop))?;
            assert_eq!((*adding.buffer()?.1, *finding.buffer()?.1), (round * size, [round * (size - 1)]));
        }
        finding.buffer_mut()?.0.push(0);
        assert!(matches!(finding.start(), Err(Error::Collective(_))));
        // The scope waits for it.
        adding.buffer_mut()?.0 = 100;
        adding.start()
    })?;
    assert_eq!(sum, 100 * size);
    Ok(())
}

pub(crate) fn bad_arguments_start_nothing_and_lengths_that_disagree_are_an_error<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (world, rank, size) = (&t.world, t.rank(), t.world.size());
    let (count, mut room) = (size as usize, vec![0_u32; 2 * size as usize + 2]);
    for refused in [
        world.allreduce([1, 2], &mut room, Sum),
        world.allgatherv([1], &mut room, &vec![1; count + 1]),
        world.allgatherv([1], &mut room, &vec![usize::MAX; count]),
        world.neighbour_alltoallv([1], &mut room, &[Rank(0)], &[1], &[Rank(0); 2], &[0..2, 1..3]),
        world.neighbour_alltoall([1, 2, 3], &mut room, &[Rank(0); 2], &[Rank(0); 2]),
        world.neighbour_alltoall(InPlace, &mut room, &[Rank(0)], &[Rank(0)]),
    ] {
        assert!(matches!(refused, Err(Error::Collective(_))), "{refused:?}");
    }
    assert_eq!(world.broadcast(&mut room, size), Err(Error::InvalidRank { rank: Rank(size), size }));

    for len in [1, 3] {
        room.fill(0);
        let gathered =
            world.gather(vec![7; if rank == size - 1 { len } else { 2 }], &mut room[..2 * count], 0);
        let mismatch = Error::Mismatch { rank: Rank(size - 1), bytes: 4 * len, expected: 8 };
        // Among more ranks, the one that sees it may be on the way to the root.
        assert!(rank != 0 || size > 3 || gathered == Err(mismatch), "{gathered:?}");
        assert!(world.allreduce_value(u8::from(gathered.is_err()), Max)? > 0);
        assert_eq!(room[2 * count..], [0, 0]);
    }
    // One has twice the segments of the others, and its first are as long as theirs.
    for is_longer in [rank == 0, rank != 0].into_iter().filter(|_| size == 2) {
        let mut ours = vec![0_u8; (4 * LONG_FROM + 1) << (1 + u32::from(is_longer))];
        let reduced = world.reduce(InPlace, &mut ours, Sum, 0);
        assert!(rank != 0 || matches!(reduced, Err(Error::Mismatch { .. })), "{reduced:?}");
    }
    // Each of these differs from another in one thing that its schedule depends on.
    for round in 0..2 * size {
        assert_eq!(world.allreduce_value(1, Sum)?, size);
        assert_eq!(world.allreduce_value(1_u64, Sum)?, size.into());
        let (root, mut ours) = (round % size, [rank]);
        world.broadcast(&mut ours, root)?;
        world.scan(InPlace, &mut ours, Sum)?;
        assert_eq!(ours, [root * (rank + 1)]);
    }
    Ok(())
}

pub(crate) fn one_that_is_cancelled_releases_its_senders_and_cannot_start_again<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let mut sharing = t.world.init(Collective::broadcast(vec![0_u8; 300 << 10], 0))?;
    // The others have given up before the root begins.
    if t.rank() != 0 {
        sharing.start().and(sharing.cancel())?;
        assert!(sharing.wait()?.is_cancelled());
        assert!(matches!(sharing.start().and_then(|()| sharing.wait()), Err(Error::Collective(_))));
    }
    t.side.barrier()?;
    if t.rank() == 0 {
        sharing.start().and_then(|()| sharing.wait())?;
    }
    t.side.barrier()
}

pub(crate) fn gathers_to_a_slow_root_stay_within_the_allowance<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    const LEN: usize = 4 << 10;
    let (allowance, size) = (super::allowances::ALLOWANCE, t.world.size() as usize);
    let mut all = vec![0_u8; LEN * size];
    if t.rank() == 0 {
        _ = t.side.irecv(vec![0_u8], 0, 0)?.wait_timeout(Duration::from_millis(100));
        let waiting = t.pml().counters()["unexpected.bytes"] as usize;
        assert!(waiting <= size * (allowance + 2 * LEN), "{waiting} bytes wait");
    }
    (0..3 * allowance / LEN).try_for_each(|_| t.world.gather([1_u8; LEN], &mut all, 0))
}

pub(crate) fn the_raw_tier_has_them_on_its_own_queues_and_among_some_ranks<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (rank, size, (_, tag)) = (t.rank(), t.world.size(), t.world.collective_queue());
    let in_order = raw::Reduction::of_bytes(8, |left, right| {
        let read = |bytes: &[u8]| u64::from_ne_bytes(bytes.try_into().expect("it is a whole element"));
        for (left, right) in left.chunks(8).zip(right.chunks_mut(8)) {
            let composed = compose(read(left), read(right));
            right.copy_from_slice(&composed.to_ne_bytes());
        }
    });
    let (what, mut ours, mut first) =
        (raw::Collective::Allreduce { with: in_order }, words(rank, 0, 3), [rank]);
    let alike: Vec<Rank> = (0..size).rev().filter(|other| other % 2 == rank % 2).map(Rank).collect();
    // SAFETY: the buffers outlive the waits.
    t.raw(|engine, _| unsafe {
        let queue = engine.open_queue(Context(1), Rank(rank), t.world.peers())?;
        let whole = engine.icollective(queue, &what, None, (&mut ours[..]).into())?;
        let broadcast = raw::Collective::Broadcast { root: Rank(0) };
        let part = engine.icollective_among(queue, &alike, tag, &broadcast, None, (&mut first[..]).into())?;
        engine.close_queue(queue).and(engine.wait(part)).and(engine.wait(whole))
    })?;
    assert_eq!((Some(ours), first), (combined(0..size, |rank| words(rank, 0, 3), compose), [alike[0].0]));
    assert!(t.pml().dump().queues.iter().all(|queue| queue.context != Context(1)));
    Ok(())
}

pub(crate) fn buffers_with_gaps_and_two_groups_work_on_the_raw_tier<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (rank, size, with) = (t.rank(), t.world.size(), raw::Reduction::new(compose));
    let spaced = |words: &[u64]| -> Words { words.iter().flat_map(|&word| [word, 7]).collect() };
    let layout = |words: &mut Words| raw::Layout::strided(words.as_mut_ptr().cast(), words.len() / 2, 8, 16);
    let check = |what: raw::Collective, data: Words, expected: Words| -> Result<()> {
        let (mut data, mut buffer) = (spaced(&data), spaced(&vec![0; expected.len()]));
        let (sent, received) = (layout(&mut data)?, layout(&mut buffer)?);
        // SAFETY: the buffers and their layouts outlive the call.
        t.raw(|engine, queue| unsafe {
            engine.collective(queue, &what, Some(sent.buffer()), received.buffer())
        })?;
        assert!(buffer == spaced(&expected), "{what:?}");
        Ok(())
    };
    for len in lengths(t) {
        let data = |rank: u32| words(rank, 0, len);
        let allreduce = raw::Collective::Allreduce { with: with.clone() };
        let allgather = raw::Collective::Allgather { blocks: None };
        let border = size / 2;
        let between = |what: &raw::Collective| raw::Collective::Between {
            border: Rank(border),
            what: what.clone().into(),
        };
        let reduced = |ranks: Range<u32>| combined(ranks, data, compose).unwrap_or_default();
        if border > 0 {
            let others = if rank < border { border..size } else { 0..border };
            check(between(&allreduce), data(rank), reduced(others.clone()))?;
            check(between(&allgather), data(rank), others.flat_map(data).collect())?;
        }
        check(allreduce, data(rank), reduced(0..size))?;
        check(allgather, data(rank), (0..size).flat_map(data).collect())?;
    }
    Ok(())
}

pub(crate) fn communicators_are_duplicated_in_the_background_and_split_by_host<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    // Odd ranks start theirs in the other order.
    let mut parents = [&t.world, &t.side];
    parents.rotate_left(t.rank() as usize % 2);
    let mut pending = [parents[0].idup()?, parents[1].idup()?];
    pending.rotate_left(t.rank() as usize % 2);
    let (third, [first, second]) = (t.world.dup()?, pending);
    let made: [Comm<B>; 3] = [second.wait()?, first.wait()?, third];
    for (index, comm) in made.iter().enumerate() {
        assert!(made[..index].iter().all(|other| other.context() != comm.context()));
        assert_eq!(comm.allreduce_value(comm.context().0, Min)?, comm.context().0);
    }
    let host = t.world.split_by_host()?;
    let leaders = t.world.allreduce_value(if host.is_rank(0) { host.size() } else { 0 }, Sum)?;
    assert_eq!(
        (leaders, host.allreduce_value(t.rank(), Min)? == t.rank()),
        (t.world.size(), host.is_rank(0))
    );
    Ok(())
}
