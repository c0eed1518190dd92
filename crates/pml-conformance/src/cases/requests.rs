//! Waiting, testing, starting and freeing.

use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Error, Mode, Persistent, RequestSet, Result, Status, Tag, raw};

use crate::scene::{Timing, complete};
use crate::trial::Trial;

fn is_empty(status: Status) -> bool {
    (status.source(), status.tag(), status.bytes(), status.is_null(), status.is_cancelled())
        == (None, None, 0, false, false)
}

pub(crate) fn testing_in_a_loop_makes_progress<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let (send, recv) = s.start(|| s.isend(0, 0), || s.irecv(0))?;
        for (mut request, received) in
            send.map(|send| (send, false)).into_iter().chain(recv.map(|recv| (recv, true)))
        {
            let (status, buffer) = loop {
                match request.test() {
                    Ok(completed) => break completed?,
                    Err(live) => request = live,
                }
            };
            if received {
                s.check(status, &buffer, 0, 0);
            }
        }
        Ok(())
    })
}

pub(crate) fn a_timeout_leaves_the_request_live<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&[8, 1 << 20], &[Timing::Expected], |s| {
        let (start, timeout) = (t.pml().clock().now(), Duration::from_millis(20));
        let recv =
            s.receiver(|| Ok(s.irecv(0)?.wait_timeout(timeout).expect_err("nothing has been sent")))?;
        assert!(recv.is_none() || t.pml().clock().since(start) >= timeout);
        s.meet()?;
        let send = s.sender(|| s.isend(0, 0))?;
        if let Some(recv) = recv {
            let (status, buffer) = recv.wait_timeout(Duration::MAX).expect("it does not expire")?;
            s.check(status, &buffer, 0, 0);
        }
        complete(send)
    })
}

pub(crate) fn all_any_and_some_complete_just_what_has_finished<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&t.sizes(), &[Timing::Expected], |s| {
        let mut set =
            s.receiver(|| (0..5).map(|tag| s.irecv(tag)).collect::<Result<Vec<_>>>())?.unwrap_or_default();
        let receiving = !set.is_empty();
        // Sends the messages, and returns when their receives have finished.
        let deliver = |tags: &[u32]| {
            s.meet()?;
            complete(
                s.sender(|| tags.iter().map(|&tag| s.isend(tag as usize, tag)).collect::<Result<Vec<_>>>())?
                    .into_iter()
                    .flatten(),
            )?;
            s.meet()
        };
        let tag_of = |completed: pml_core::Completed<Vec<u8>>| {
            let (status, buffer) = completed.expect("the receive succeeds");
            let Tag(tag) = status.tag().expect("a message has a tag");
            s.check(status, &buffer, tag as usize, tag);
            tag
        };

        assert!(
            !receiving
                || (set.test_any().is_none() && set.test_some().is_empty() && set.test_all().is_none())
        );
        deliver(&[3])?;
        assert!(!receiving || set.test_all().is_none());
        assert_eq!(set.wait_any().map(|(index, done)| (index, tag_of(done))), receiving.then_some((3, 3)));
        deliver(&[4, 0])?;
        let mut tags = Vec::new();
        while set.len() > 2 {
            tags.extend(set.wait_some().into_iter().map(|(_, done)| tag_of(done)));
        }
        tags.sort_unstable();
        assert!(!receiving || tags == [0, 4]);
        deliver(&[2, 1])?;
        assert!(set.wait_all().into_iter().map(tag_of).eq([1, 2].into_iter().filter(|_| receiving)));
        assert!(
            set.wait_any().is_none()
                && set.wait_some().is_empty()
                && set.test_all().is_some_and(|none| none.is_empty())
        );
        Ok(())
    })
}

pub(crate) fn raw_sets_pass_over_null_and_inactive_requests<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (me, mut words) = (t.world.rank(), [[0_u32]; 4]);
    // SAFETY: every receive has finished before `words` is read.
    t.raw(|engine, world| unsafe {
        let [a, b, c, d] = words.each_mut().map(|word| raw::Buffer::from(&mut word[..]));
        let idle = engine.recv_init(world, a, me.into(), 0.into())?;
        let mut set = vec![raw::Request::NULL, idle];
        assert!(engine.wait_any(&mut set).is_none());
        for (buffer, tag) in [(b, 1), (c, 2), (d, 3)] {
            set.push(engine.irecv(world, buffer, me.into(), tag.into())?);
        }
        let send = |engine: &mut raw::Engine<B>, tag: u32| {
            engine.send(world, [tag][..].into(), me.into(), Tag(tag), Mode::Synchronous)
        };
        let unreachable = |index: usize, _: Result<Status>| panic!("request {index} has not finished");
        assert!(engine.test_any(&mut set).is_none() && engine.test_some(&mut set, unreachable) == 0);

        send(engine, 2)?;
        assert!(!engine.test_all(&mut set, unreachable));
        assert_eq!(
            engine.wait_any(&mut set).map(|(index, status)| (index, status.map(Status::tag))),
            Some((3, Ok(Some(Tag(2)))))
        );
        send(engine, 3)?;
        assert_eq!(
            engine.wait_some(&mut set, |index, status| assert_eq!(
                (index, status.map(Status::bytes)),
                (4, Ok(4))
            )),
            1
        );
        send(engine, 1)?;
        let mut lengths = Vec::new();
        engine.wait_all(&mut set, |_, status| lengths.push(status.map(Status::bytes)));
        assert_eq!(lengths, [Ok(0), Ok(0), Ok(4), Ok(0), Ok(0)]);
        assert_eq!(
            set,
            [raw::Request::NULL, idle, raw::Request::NULL, raw::Request::NULL, raw::Request::NULL]
        );
        engine.free(idle)
    })?;
    assert_eq!(words, [[0], [1], [2], [3]]);
    Ok(())
}

pub(crate) fn persistent_requests_start_together_any_number_of_times<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    let mut set = [t.world.recv_init(vec![0_usize], left, 0)?, t.world.send_init(vec![0_usize], right, 0)?];
    assert!(is_empty(set[0].wait()?) && set.wait_any().is_none() && set.wait_some().is_empty());
    for round in 0..t.rounds(3000, 300_000) {
        set[1].buffer_mut()?[0] = round;
        Persistent::start_all(&mut set)?;
        assert_eq!(
            (set[0].start(), set[0].buffer().err()),
            (Err(Error::StillActive), Some(Error::StillActive))
        );
        match round % 3 {
            0 => set.wait_all().into_iter().try_for_each(|result| result.map(drop))?,
            1 => while set.wait_any().map(|(_, result)| result).transpose()?.is_some() {},
            _ => while set.test_all().is_none() {},
        }
        assert_eq!(set[0].buffer()?, &[round]);
    }

    // One active request keeps the others from starting.
    set[1].start()?;
    assert_eq!((Persistent::start_all(&mut set), set[0].is_active()), (Err(Error::StillActive), false));
    set[0].start()?;
    let [mut recv, mut send] = set;
    recv = recv.into_buffer().expect_err("it is active");
    recv.wait().and(send.wait())?;
    assert!(recv.into_buffer().is_ok_and(|buffer| buffer.len() == 1));
    Ok(())
}

pub(crate) fn dropping_a_send_does_not_stop_it<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let persistent = || t.world.send_init_as(Mode::Synchronous, s.data(1), s.to, 0)?.start();
        let (_, recvs) = s.start(
            || s.isend(0, 0).map(drop).and_then(|()| persistent()),
            || Ok([s.irecv(0)?, s.irecv(0)?]),
        )?;
        recvs.into_iter().flatten().enumerate().try_for_each(|(seed, recv)| s.expect(Some(recv), seed, 0))
    })
}

pub(crate) fn freeing_a_raw_receive_does_not_stop_it<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let mut buffer = vec![0_u8; s.size];
        let room = raw::Buffer::from(&mut buffer[..]);
        let (send, recv) = s.start(
            || Ok(t.world.isend_as(Mode::Synchronous, s.data(0), s.to, 0)?),
            || {
                t.raw(|engine, world| {
                    // SAFETY: the buffer is next used after the synchronous send has finished.
                    let request = unsafe { engine.irecv(world, room, s.from.into(), 0.into())? };
                    engine.free(request)?;
                    assert_eq!(engine.wait(request), Err(Error::StaleHandle));
                    Ok(())
                })
            },
        )?;
        complete(send)?;
        // A send can finish while its last bytes are on their way, but nothing overtakes them.
        s.meet().and_then(|()| s.meet())?;
        assert!(recv.is_none() || buffer == s.data(0));
        Ok(())
    })
}

pub(crate) fn a_stale_handle_is_an_error<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let me = t.world.rank();
    // SAFETY: the buffers are empty.
    t.raw(|engine, world| unsafe {
        let old = engine.isend(world, raw::Buffer::EMPTY, me.into(), Tag(0), Mode::Standard)?;
        assert_eq!(engine.start(old), Err(Error::NotPersistent));
        engine.wait(old)?;
        // This one takes the old one's slot.
        let (message, _) = engine.mprobe(world, me.into(), 0.into())?;
        let stale = Err(Error::StaleHandle);
        assert_eq!(
            [
                engine.wait(old).map(drop),
                engine.test(old).map(drop),
                engine.cancel(old),
                engine.free(old),
                engine.start(old)
            ],
            [(); 5].map(|()| stale.clone())
        );
        engine.mrecv(message, raw::Buffer::EMPTY)?;
        assert_eq!(
            [engine.mrecv(message, raw::Buffer::EMPTY).map(drop), engine.discard(message)],
            [stale.clone(), stale]
        );
        assert!(is_empty(engine.wait(raw::Request::NULL)?));
        Ok(())
    })
}

pub(crate) fn the_completion_queue_returns_each_word_once<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (left, right) = t.neighbours();
    for len in t.sizes() {
        let (data, mut buffer) = (vec![1_u8; len], vec![0_u8; len]);
        // SAFETY: all have finished before the buffers go.
        t.raw(|engine, world| unsafe {
            let recv = engine.recv_init(world, (&mut buffer[..]).into(), left.into(), 0.into())?;
            engine.notify(recv, 70)?;
            for _ in 0..2 {
                engine.start(recv)?;
                let send = engine.isend(world, data[..].into(), right.into(), Tag(0), Mode::Standard)?;
                engine.notify(send, 80)?;
                let mut seen = Vec::new();
                while seen.len() < 2 {
                    engine.progress()?;
                    seen.extend(engine.completion().map(|done| (done.word, done.result.map(Status::bytes))));
                }
                seen.sort_by_key(|&(word, _)| word);
                assert_eq!((seen, engine.completion().is_none()), (vec![(70, Ok(len)), (80, Ok(0))], true));
            }
            engine.free(recv)
        })?;
        assert!(buffer == data);
    }
    Ok(())
}
