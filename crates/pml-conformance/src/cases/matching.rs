//! Which receive gets which message.

use std::collections::VecDeque;

use pml_core::backend::Backend;
use pml_core::raw::Buffer;
use pml_core::{Dest, Mode, Rank, Result, Source, Status, Tag, TagFilter};

use crate::scene::{Timing, assert_message, complete, pattern};
use crate::trial::Trial;

pub(crate) fn a_message_arrives_whole_with_its_source_tag_and_length<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let sizes: Vec<usize> = t.sizes().into_iter().chain(t.thresholds()).collect();
    t.scenes_of(&sizes, &[Timing::Expected, Timing::Unexpected], |s| {
        let roomy = || Ok(t.world.irecv(vec![0xee_u8; s.size + 9], s.from, 3)?);
        let (send, recv) = s.start(|| s.isend(s.size, 3), roomy)?;
        if let Some(recv) = recv {
            let (status, buffer) = recv.wait()?;
            s.check(status, &buffer, s.size, 3);
            assert_eq!(buffer[s.size..], [0xee; 9], "bytes past the message were written");
        }
        complete(send)
    })
}

pub(crate) fn messages_from_one_sender_never_overtake<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    // Every long message is followed by a short one, which would be quicker.
    let sizes = t.sizes();
    let lengths: Vec<usize> =
        sizes.iter().rev().zip(&sizes).flat_map(|(&long, &short)| [long, short]).collect();
    let room = sizes[sizes.len() - 1];
    t.pairs(|s| {
        for wildcard in [false, true] {
            let (source, tag) =
                if wildcard { (Source::Any, TagFilter::Any) } else { (s.from.into(), 1.into()) };
            let (sends, recvs) = s.start(
                || {
                    lengths
                        .iter()
                        .enumerate()
                        .map(|(n, &len)| Ok(t.world.isend(pattern(n, len), s.to, 1)?))
                        .collect::<Result<Vec<_>>>()
                },
                || {
                    lengths
                        .iter()
                        .map(|_| Ok(t.world.irecv(vec![0_u8; room], source, tag)?))
                        .collect::<Result<Vec<_>>>()
                },
            )?;
            for (n, recv) in recvs.into_iter().flatten().enumerate() {
                let (status, buffer) = recv.wait()?;
                assert_message((status, &buffer), s.from, 1, (n, lengths[n]));
            }
            complete(sends.into_iter().flatten())?;
        }
        Ok(())
    })
}

pub(crate) fn the_earliest_posted_receive_wins<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let (exact, tagged) = (Source::from(s.from), TagFilter::from(2));
        let mut patterns =
            [(exact, tagged), (Source::Any, tagged), (exact, TagFilter::Any), (Source::Any, TagFilter::Any)];
        patterns.rotate_left(s.size % 4);
        let (sends, recvs) = s.start(
            || (0..4).map(|n| s.isend(n, 2)).collect::<Result<Vec<_>>>(),
            || {
                patterns
                    .iter()
                    .map(|&(source, tag)| Ok(t.world.irecv(vec![0; s.size], source, tag)?))
                    .collect::<Result<Vec<_>>>()
            },
        )?;
        recvs.into_iter().flatten().enumerate().try_for_each(|(n, recv)| s.expect(Some(recv), n, 2))?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_receive_takes_only_its_own_tag<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    const TAGS: [u32; 7] = [3, 6, 0, 5, 1, 4, 2];
    t.scenes(|s| {
        let (sends, recvs) = s.start(
            || (0..7).map(|tag| s.isend(tag as usize, tag)).collect::<Result<Vec<_>>>(),
            || TAGS.iter().map(|&tag| s.irecv(tag)).collect::<Result<Vec<_>>>(),
        )?;
        recvs
            .into_iter()
            .flatten()
            .zip(TAGS)
            .try_for_each(|(recv, tag)| s.expect(Some(recv), tag as usize, tag))?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_receive_takes_only_its_own_source<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    for len in t.sizes() {
        let seed = t.rank() as usize;
        let sends = (0..t.world.size())
            .map(|to| Ok(t.world.isend(pattern(seed, len), to, 0)?))
            .collect::<Result<Vec<_>>>()?;
        let mut buffer = vec![0; len];
        for from in (0..t.world.size()).rev() {
            let status = t.world.recv(&mut buffer, from, TagFilter::Any)?;
            assert_message((status, &buffer), Rank(from), 0, (from as usize, len));
        }
        complete(sends)?;
    }
    Ok(())
}

pub(crate) fn a_wildcard_gets_every_senders_messages_in_order<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (sizes, mut next) = (t.sizes(), vec![0; t.world.size() as usize]);
    let send = |(n, &len): (usize, &usize)| Ok(t.world.isend(pattern(n, len), 0, n as u32)?);
    let sends = sizes.iter().enumerate().map(send).collect::<Result<Vec<_>>>()?;
    if t.rank() == 0 {
        let mut buffer = vec![0; sizes[sizes.len() - 1]];
        for _ in 0..sizes.len() * next.len() {
            let status = t.world.recv(&mut buffer, Source::Any, TagFilter::Any)?;
            let source = status.source().expect("a message has a source");
            let n = &mut next[source.0 as usize];
            assert_message((status, &buffer), source, *n as u32, (*n, sizes[*n]));
            *n += 1;
        }
    }
    complete(sends)
}

pub(crate) fn an_empty_message_never_touches_its_pointer<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.pairs(|s| {
        for pointer in [std::ptr::null_mut(), std::ptr::dangling_mut()] {
            for mode in [Mode::Standard, Mode::Synchronous, Mode::Buffered] {
                let nothing = Buffer::new(pointer, 0);
                let (send, recv) = s.start(
                    || {
                        // SAFETY: the rule under test.
                        t.raw(|engine, world| unsafe {
                            engine.isend(world, nothing, s.to.into(), Tag(4), mode)
                        })
                    },
                    || {
                        // SAFETY: the rule under test.
                        t.raw(|engine, world| unsafe {
                            engine.irecv(world, nothing, s.from.into(), TagFilter::Any)
                        })
                    },
                )?;
                if let Some(recv) = recv {
                    s.check(t.raw(|engine, _| engine.wait(recv))?, &[], 0, 4);
                }
                send.map(|send| t.raw(|engine, _| engine.wait(send))).transpose()?;
            }
        }
        Ok(())
    })
}

pub(crate) fn the_null_process_completes_at_once_in_every_form<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let null = |status: Status| {
        assert!(
            status.is_null() && (status.source(), status.tag(), status.bytes()) == (None, None, 0),
            "{status}"
        )
    };
    let (world, mut buffer) = (&t.world, [7_u8; 4]);
    for mode in [Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready] {
        world.send_as(mode, &buffer, Dest::Null, 0)?;
        world.isend_as(mode, vec![1_u8], Dest::Null, 0)?.test().expect("it has finished")?;
        let mut send = world.send_init_as(mode, vec![1_u8], Dest::Null, 0)?;
        send.start()?;
        assert!(send.test()?.is_some());
    }
    null(world.recv(&mut buffer, Source::Null, 0)?);
    null(world.irecv(vec![0_u8], Source::Null, 0)?.test().expect("it has finished")?.0);
    null(world.sendrecv((&[1_u8], Dest::Null, 0), (&mut buffer, Source::Null, 0))?);
    let mut recv = world.recv_init(vec![0_u8], Source::Null, TagFilter::Any)?;
    for _ in 0..2 {
        recv.start()?;
        null(recv.test()?.expect("it has finished"));
    }
    null(world.probe(Source::Null, 0)?);
    null(world.iprobe(Source::Null, 0)?.expect("it is always there"));
    null(world.mprobe(Source::Null, 0)?.recv(&mut buffer)?);
    let message = world.improbe(Source::Null, 0)?.expect("it is always there");
    null(message.status());
    null(message.irecv(vec![0_u8])?.wait()?.0);
    assert_eq!(buffer, [7; 4]);
    Ok(())
}

pub(crate) fn a_message_of_over_four_gibibytes_arrives_whole<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    const WORDS: usize = (1 << 29) + 3;
    let (to, word) =
        (t.world.size().min(2) - 1, |index: usize| (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let send = (t.rank() == 0)
        .then(|| t.world.isend((0..WORDS).map(word).collect::<Vec<u64>>(), to, 0))
        .transpose()?;
    if t.rank() == to {
        assert_eq!(t.world.probe(0, 0)?.bytes(), WORDS * 8);
        let mut buffer = vec![0_u64; WORDS];
        assert_eq!(t.world.recv(&mut buffer, 0, 0)?.bytes(), WORDS * 8);
        assert_eq!(buffer.iter().enumerate().position(|(index, &got)| got != word(index)), None);
    }
    send.map(|send| send.wait()).transpose()?;
    Ok(())
}

/// A backend may match a communicator in another way for as long as it has wildcards.
pub(crate) fn order_holds_while_wildcards_come_and_go<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    const BURST: usize = 90;
    let (size, mut random) = (t.world.size(), fastrand::Rng::with_seed(t.effort.seed));
    let mut next = vec![0; size as usize];
    for round in 0..t.rounds(6, 200).max(2) {
        let sends = (round * BURST..(round + 1) * BURST).map(|number| t.world.isend(vec![number], 0, 0));
        let sends = sends.collect::<Result<Vec<_>, _>>()?;
        // The last few from each rank are left to wildcards. Those are posted behind the named receives, or once they are done.
        let (named, ahead) = (BURST - random.usize(..3), [0, 1, 20][round % 3]);
        let sources = (0..named as u32 * size).map(|index| Source::Rank(Rank(index % size)));
        let mut posted = VecDeque::new();
        for source in sources
            .chain(std::iter::repeat(Source::Any))
            .take(BURST * size as usize)
            .map(Some)
            .chain([None])
            .filter(|_| t.rank() == 0)
        {
            posted.extend(source.map(|source| t.world.irecv(vec![0_usize], source, 0)).transpose()?);
            while posted.len() > source.map_or(0, |_| ahead) {
                let (status, number) = posted.pop_front().expect("it is not empty").wait()?;
                let expected = &mut next[status.source().expect("it is a message").0 as usize];
                assert_eq!(number, [*expected], "{status}");
                *expected += 1;
            }
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        t.side.barrier()?;
    }
    Ok(())
}
