//! Partitioned sends and receives.

use pml_core::backend::Backend;
use pml_core::{Dest, Error, Rank, Result, Source, TagFilter, raw};

use crate::scene::{Timing, assert_message, pattern};
use crate::trial::Trial;

const EITHER: [Timing; 2] = [Timing::Expected, Timing::Unexpected];

pub(crate) fn each_side_has_its_own_partitions_and_they_leave_in_any_order<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(t.effort.seed);
    t.scenes_of(&[0, 60, 60 * 100, 60 * 5000], &EITHER, |s| {
        for (sent, received) in [(12, 5), (1, 60), (60, 1)] {
            let (mut send, mut recv) = s.start(
                || Ok(t.world.psend_init(vec![0_u8; s.size], sent, s.to, 3)?),
                || Ok(t.world.precv_init(vec![0_u8; s.size], received, s.from, 3)?),
            )?;
            for seed in 0..2 {
                s.start(
                    || {
                        let (send, data) = (send.as_mut().unwrap(), s.data(seed));
                        send.start()?;
                        let mut partitions = Vec::from_iter(send.partitions());
                        random.shuffle(&mut partitions);
                        for mut partition in partitions {
                            let (start, len) = (partition.index() * partition.len(), partition.len());
                            partition.copy_from_slice(&data[start..][..len]);
                            partition.ready();
                        }
                        Ok(())
                    },
                    || recv.as_mut().unwrap().start(),
                )?;
                if let Some(recv) = &mut recv {
                    s.check(recv.wait()?, recv.buffer_mut()?, seed, 3);
                }
                send.as_mut().map(|send| send.wait()).transpose()?;
            }
        }
        Ok(())
    })
}

pub(crate) fn a_ready_partition_arrives_without_the_others<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&[4 * 8, 4 * 100_000], &EITHER, |s| {
        let (mut send, mut recv) = s.start(
            || {
                let mut send = t.world.psend_init(s.data(0), 4, s.to, 0)?;
                send.start()?;
                send.partitions().nth(2).unwrap().ready();
                Ok(send)
            },
            || {
                let mut recv = t.world.precv_init(vec![0_u8; s.size], 4, s.from, 0)?;
                recv.start().map(|()| recv)
            },
        )?;
        if let Some(recv) = &mut recv {
            while recv.arrived(2)?.is_none() {}
            assert!(recv.arrived(2)? == s.data(0).chunks(s.size / 4).nth(2));
            assert_eq!([recv.arrived(0)?, recv.arrived(1)?, recv.arrived(3)?], [None; 3]);
            assert_eq!((recv.test()?, recv.buffer_mut()), (None, Err(Error::StillActive)));
        }
        s.meet()?;
        if let Some(send) = &mut send {
            assert!(send.partitions().map(|partition| partition.index()).eq([0, 1, 3]));
            send.wait()?;
        }
        if let Some(recv) = &mut recv {
            s.check(recv.wait()?, recv.buffer_mut()?, 0, 0);
        }
        Ok(())
    })
}

pub(crate) fn an_empty_partition_waits_for_its_sender_too<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let mut send = t.world.psend_init(Vec::<u8>::new(), 2, t.rank(), 0)?;
    let mut recv = t.world.precv_init(Vec::<u8>::new(), 2, t.rank(), 0)?;
    recv.start().and(send.start())?;
    assert_eq!(recv.arrived(1)?, None);
    send.wait()?;
    while recv.arrived(1)?.is_none() {}
    recv.wait().map(drop)
}

pub(crate) fn they_match_in_the_order_of_their_making_and_no_plain_receive<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ((left, right), tags) = (t.neighbours(), [5, 6, 5]);
    let wildcard = t.world.irecv(vec![0_u8; 64], Source::Any, TagFilter::Any)?;
    let sends =
        tags.iter().enumerate().map(|(seed, &tag)| t.world.psend_init(pattern(seed, 64), 2, right, tag));
    let mut sends = sends.collect::<Result<Vec<_>, _>>()?;
    let recvs = [1, 0, 2].map(|seed| Ok((seed, t.world.precv_init(vec![0_u8; 64], 2, left, tags[seed])?)));
    let mut recvs = recvs.into_iter().collect::<Result<Vec<_>>>()?;
    recvs.iter_mut().rev().try_for_each(|(_, recv)| recv.start())?;
    for send in sends.iter_mut().rev() {
        send.start().and_then(|()| send.wait())?;
    }
    for (seed, mut recv) in recvs {
        assert_message((recv.wait()?, recv.buffer_mut()?), left, tags[seed], (seed, 64));
    }
    wildcard.cancel()?;
    assert!(wildcard.wait()?.0.is_cancelled());
    Ok(())
}

pub(crate) fn either_buffer_may_have_gaps_and_a_short_one_is_truncated<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    for (count, room) in [(16, 16), (4096, 4096), (4096, 1024), (1024, 4096)] {
        let (mut data, mut buffer) = (Vec::from_iter(0..2 * count as u64), vec![7_u64; 3 * room]);
        let sent = raw::Layout::strided(data.as_mut_ptr().cast(), count, 8, 16)?;
        let received = raw::Layout::strided(buffer.as_mut_ptr().cast(), room, 8, 24)?;
        // SAFETY: the buffers and their layouts outlive the requests.
        let result = t.raw(|engine, queue| unsafe {
            let send = engine.psend_init(queue, sent.buffer(), 4, right.into(), 0.into())?;
            let recv = engine.precv_init(queue, received.buffer(), 2, left.into(), 0.into())?;
            engine.start_all(&[send, recv])?;
            engine.pready(send, 1..4).and(engine.pready(send, 0..1))?;
            let result = engine.wait(recv);
            engine.wait(send).and(engine.free(send)).and(engine.free(recv)).map(|()| result)
        })?;
        match result {
            Ok(status) => assert!(count <= room && status.bytes() == 8 * count),
            Err(error) => assert!(count > room && matches!(error, Error::Truncated { .. }), "{error}"),
        }
        let expected = (0..room).flat_map(|index| [if index < count { 2 * index as u64 } else { 7 }, 7, 7]);
        assert!(expected.eq(buffer));
    }
    Ok(())
}

pub(crate) fn a_bad_partition_is_refused_and_marks_nothing<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let refused = |result: Result<()>| assert!(matches!(result, Err(Error::Partition(_))), "{result:?}");
    for partitions in [0, 3] {
        let failed = t.world.psend_init(vec![1_u8; 4], partitions, Dest::Null, 0).unwrap_err();
        assert_eq!(failed.buffer, [1; 4]);
        refused(Err(failed.error));
    }
    refused(t.world.precv_init(vec![0_u8], 1, Source::Any, 0).map(drop).map_err(Error::from));
    assert!(t.world.precv_init(vec![0_u8], 1, Rank(t.world.size()), 0).is_err());
    let (data, mut buffer) = ([1_u8; 4], [0_u8; 4]);
    // SAFETY: the buffers outlive the requests.
    t.raw(|engine, queue| unsafe {
        let send = engine.psend_init(queue, data[..].into(), 4, Dest::Null, 0.into())?;
        let recv = engine.precv_init(queue, (&mut buffer[..]).into(), 4, Source::Null, 0.into())?;
        refused(engine.pready(send, 0..1));
        engine.start_all(&[send, recv]).and(engine.pready(send, 1..2))?;
        for (request, partitions) in [(send, 0..2), (send, 3..5), (recv, 0..1)] {
            refused(engine.pready(request, partitions));
        }
        refused(engine.parrived(send, 0).map(drop));
        refused(engine.parrived(recv, 4).map(drop));
        engine.pready(send, 2..4)?;
        assert!(engine.test(send)?.is_none() && engine.parrived(recv, 3)?);
        engine.pready(send, 0..1).and(engine.wait(send))?;
        assert_eq!(engine.wait(recv)?.source(), None);
        engine.free(send).and(engine.free(recv))
    })
}
