//! Opening, deriving and closing communicators.

use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Comm, Context, Error, Mode, Rank, Result, Source, Tag, TagFilter};

use crate::scene::{assert_message, complete, pattern};
use crate::trial::Trial;

pub(crate) fn communicators_never_see_each_others_messages<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let twin = t.world.dup()?;
    t.scenes(|s| {
        let anything = |comm: &Comm<B>| comm.irecv(vec![0; s.size], Source::Any, TagFilter::Any);
        let (sends, recvs) = s.start(
            || Ok([twin.isend(s.data(1), s.to, 0)?, s.isend(0, 0)?]),
            || Ok([anything(&t.world)?, anything(&twin)?]),
        )?;
        recvs.into_iter().flatten().enumerate().try_for_each(|(seed, recv)| s.expect(Some(recv), seed, 0))?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn no_wildcard_sees_internal_traffic<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let anything = t.world.irecv(vec![0_u8; 1024], Source::Any, TagFilter::Any)?;
    for _ in 0..10 {
        t.world.barrier()?;
        t.world.dup()?.split(Some(0), 0)?;
        assert_eq!(t.world.iprobe(Source::Any, TagFilter::Any)?, None);
    }
    anything.cancel()?;
    assert!(anything.wait()?.0.is_cancelled());
    Ok(())
}

pub(crate) fn nobody_leaves_a_barrier_before_everyone_has_entered<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    for late in 0..t.world.size() {
        if t.rank() == late {
            let early = t
                .side
                .irecv(vec![0_u8], Source::Any, 2)?
                .wait_timeout(Duration::from_millis(20))
                .expect_err("a rank has left the barrier");
            t.world.barrier()?;
            let send = t.side.isend(vec![0_u8], late, 2)?;
            early.wait()?;
            (1..t.world.size()).try_for_each(|_| t.side.recv(&mut [0_u8], Source::Any, 2).map(drop))?;
            complete([send])?;
        } else {
            t.world.barrier()?;
            t.side.send(&[0_u8], late, 2)?;
        }
    }
    Ok(())
}

pub(crate) fn split_groups_by_color_and_orders_by_key<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let color = |rank: u32| (rank != 3).then_some(rank % 2);
    for key in [|_: u32| 0, |rank: u32| -(rank as i32)] {
        let mut members: Vec<u32> =
            (0..t.world.size()).filter(|&rank| color(rank) == color(t.rank())).collect();
        members.sort_by_key(|&rank| key(rank));
        let Some(part) = t.world.split(color(t.rank()), key(t.rank()))? else {
            assert_eq!(color(t.rank()), None);
            continue;
        };
        assert_eq!((part.size() as usize, members[part.rank().0 as usize]), (members.len(), t.rank()));
        let (left, right) =
            ((part.rank().0 + part.size() - 1) % part.size(), (part.rank().0 + 1) % part.size());
        let mut theirs = [0];
        let status = part.dup()?.sendrecv((&[t.rank()], right, 0), (&mut theirs, Source::Any, 0))?;
        assert_eq!((status.source(), theirs), (Some(Rank(left)), [members[left as usize]]));
    }
    Ok(())
}

pub(crate) fn ranks_that_have_used_different_ids_agree_on_one<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let alone = t.world.split(Some(t.rank()), 0)?.expect("every rank has a color");
    let own = (0..3 * t.rank()).map(|_| alone.dup()).collect::<Result<Vec<_>>>()?;
    let (shared, (left, right), mut theirs) = (t.world.dup()?, t.neighbours(), [0]);
    shared.sendrecv((&[shared.context().0], right, 0), (&mut theirs, left, 0))?;
    assert_eq!(theirs, [shared.context().0]);
    assert!(own.iter().chain([&alone]).all(|earlier| earlier.context() < shared.context()), "ids rise");
    Ok(())
}

pub(crate) fn a_message_may_arrive_before_its_communicator_exists<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let (data, mut buffer) = (s.data(0), vec![0_u8; s.size]);
        let open = || t.raw(|engine, _| engine.open_queue(Context(5000), t.world.rank(), t.world.peers()));
        let (early, _) = s.start(
            || {
                let queue = open()?;
                // SAFETY: the send has finished before the data goes.
                t.raw(|engine, _| unsafe {
                    engine.isend(queue, data[..].into(), s.to.into(), Tag(0), Mode::Standard)
                })
                .map(|send| (queue, send))
            },
            || Ok(()),
        )?;
        let queue = early.map_or_else(open, |(queue, _)| Ok(queue))?;
        let room = (&mut buffer[..]).into();
        if let Some(status) = s.receiver(|| {
            // SAFETY: the receive has finished when it returns.
            t.raw(|engine, _| unsafe { engine.recv(queue, room, Source::Any, TagFilter::Any) })
        })? {
            s.check(status, &buffer, 0, 0);
        }
        t.raw(|engine, _| {
            early.map(|(_, send)| engine.wait(send)).transpose()?;
            assert_eq!(engine.close_queue(queue)?.total(), 0);
            assert_eq!(engine.iprobe(queue, Source::Any, TagFilter::Any), Err(Error::Closed));
            Ok(())
        })
    })
}

pub(crate) fn closing_lets_pending_operations_finish<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (left, right) = t.neighbours();
    for len in t.sizes() {
        let (early, late) = (t.world.dup()?, t.world.dup()?);
        let recv = early.irecv(vec![0_u8; len], left, 0)?;
        let mut send = early.send_init_as(Mode::Synchronous, pattern(0, len), right, 0)?;
        let mut again = late.recv_init(vec![0_u8; len], left, 0)?;
        let late_send = late.isend(pattern(1, len), right, 0)?;
        t.side.barrier()?;
        assert_eq!((early.close()?.total(), late.close()?.total()), (0, 0));

        send.start().and(again.start())?;
        let (status, buffer) = recv.wait()?;
        assert_message((status, &buffer), left, 0, (0, len));
        assert_message((again.wait()?, again.buffer()?), left, 0, (1, len));
        send.wait().and(complete([late_send]))?;
    }
    Ok(())
}

pub(crate) fn closing_reports_what_was_never_received_and_releases_its_sender<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    for len in t.sizes() {
        let comm = t.world.dup()?;
        let (context, send) = (comm.context(), comm.isend_as(Mode::Synchronous, pattern(0, len), right, 8)?);
        comm.probe(left, 8)?;
        let report = comm.close()?;
        let listed: Vec<_> = report
            .unreceived()
            .iter()
            .map(|lost| (lost.context, lost.source, lost.tag, lost.bytes))
            .collect();
        assert_eq!((report.total(), listed), (1, vec![(context, left, Tag(8), len)]));
        complete([send])?;
    }
    Ok(())
}

pub(crate) fn a_send_to_a_rank_that_has_closed_is_released_and_reported<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    if t.world.size() == 1 {
        return t.skip("it takes two ranks");
    }
    let comm = Some(t.world.dup()?).filter(|_| t.rank() != 1);
    t.side.barrier()?;
    if let Some(comm) = comm.as_ref().filter(|_| t.rank() == 0) {
        comm.send_as(Mode::Synchronous, &pattern(0, 100_000), 1, 0)?;
    }
    t.side.barrier()?;
    assert_eq!(t.finalize()?.total(), u64::from(t.rank() == 1));
    Ok(())
}

/// How many ids the next two cases have. The trial's own communicator takes one.
pub(crate) const FEW_IDS: u32 = 6;

pub(crate) fn running_out_of_contexts_fails_on_every_rank_until_some_are_closed<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    for _ in 0..3 {
        let comms = (1..FEW_IDS).map(|_| t.world.dup()).collect::<Result<Vec<_>>>()?;
        assert_eq!(
            (t.world.dup().err(), t.world.split(Some(0), 0).err()),
            (Some(Error::OutOfContexts), Some(Error::OutOfContexts))
        );
        comms.iter().try_for_each(Comm::barrier)?;
    }
    Ok(())
}

pub(crate) fn a_reused_context_holds_no_message_of_its_last_life<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let ((left, right), rounds) = (t.neighbours(), t.rounds(30, 20_000));
    let mut reported = 0;
    for round in 0..rounds {
        let comm = t.world.dup()?;
        let mut theirs = [0];
        let status = comm.sendrecv((&[round], right, 0), (&mut theirs, Source::Any, TagFilter::Any))?;
        assert_eq!((status.source(), status.tag(), theirs), (Some(left), Some(Tag(0)), [round]));
        // Nobody receives this one, and it may well arrive after the close.
        drop(comm.isend(vec![round], right, 1)?);
        reported += comm.close()?.total();
    }
    assert_eq!(reported + t.finalize()?.total(), rounds as u64);
    Ok(())
}
