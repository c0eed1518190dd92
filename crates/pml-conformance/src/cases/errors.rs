//! Failures are typed, name their cause, and leave the instance usable.

use pml_core::backend::Backend;
use pml_core::raw::{Address, Buffer};
use pml_core::{Context, Dest, Error, Mode, Rank, Result, Source, Tag};

use crate::scene::{Scene, complete};
use crate::trial::Trial;

#[track_caller]
fn assert_truncated<B: Backend>(scene: &Scene<'_, B>, error: Option<Error>, room: usize) {
    let Some(Error::Truncated { status, capacity }) = error else {
        panic!("expected truncation, and got {error:?}")
    };
    assert_eq!(
        (status.source(), status.tag(), status.bytes(), capacity),
        (Some(scene.from), Some(Tag(9)), scene.size, room)
    );
}

pub(crate) fn a_message_that_does_not_fit_is_consumed_and_reported_in_full<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes(|s| {
        let rooms = s
            .size
            .checked_sub(1)
            .map(|nearly| [(0, Mode::Standard), (s.size / 2, Mode::Synchronous), (nearly, Mode::Standard)]);
        for (room, mode) in rooms.into_iter().flatten() {
            let mut buffer = vec![0xee_u8; s.size];
            let front = Buffer::from(&mut buffer[..room]);
            let (sends, recv) = s.start(
                || Ok([t.world.isend_as(mode, s.data(0), s.to, 9)?, s.isend(1, 9)?]),
                // SAFETY: the receive has finished before the buffer is used again.
                || t.raw(|engine, world| unsafe { engine.irecv(world, front, s.from.into(), 9.into()) }),
            )?;
            if let Some(recv) = recv {
                assert_truncated(s, t.raw(|engine, _| engine.wait(recv)).err(), room);
                assert!(
                    buffer[room..] == vec![0xee; s.size - room],
                    "bytes past the buffer's end were written"
                );
                s.expect(Some(s.irecv(9)?), 1, 9)?;
            }
            complete(sends.into_iter().flatten())?;
        }
        Ok(())
    })
}

pub(crate) fn every_receive_form_reports_truncation_and_gives_its_buffer_back<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let Some(room) = s.size.checked_sub(1) else { return Ok(()) };
        let (sends, _) = s.start(
            || (0..4).map(|seed| s.isend(seed, 9)).collect::<Result<Vec<_>>>(),
            || {
                let failed = t.world.irecv(vec![0_u8; room], s.from, 9)?.wait().expect_err("it does not fit");
                let mut buffer = failed.buffer;
                assert_truncated(s, Some(failed.error), buffer.len());
                assert_truncated(s, t.world.recv(&mut buffer, s.from, 9).err(), room);
                assert_truncated(s, t.world.mprobe(s.from, 9)?.recv(&mut buffer).err(), room);
                let mut persistent = t.world.recv_init(buffer, s.from, 9)?;
                persistent.start()?;
                assert_truncated(s, persistent.wait().err(), room);
                assert!(!persistent.is_active());
                Ok(())
            },
        )?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_bad_rank_or_tag_is_refused_before_anything_is_sent<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (world, me, size) = (&t.world, t.world.rank(), t.world.size());
    let too_high = Tag(t.pml().limits().max_tag.0 + 1);
    for (rank, tag, error) in [
        (Rank(size), Tag(0), Error::InvalidRank { rank: Rank(size), size }),
        (me, too_high, Error::InvalidTag(too_high)),
    ] {
        let failed = world.isend(vec![1_u8], rank, tag).expect_err("it is refused");
        assert_eq!((&failed.error, failed.buffer), (&error, vec![1]));
        let refusals = [
            world.send(&[1_u8], rank, tag).err(),
            world.recv(&mut [0_u8], rank, tag).err(),
            world.irecv(vec![0_u8], rank, tag).err().map(Error::from),
            world.send_init(vec![0_u8], rank, tag).err().map(Error::from),
            world.recv_init(vec![0_u8], rank, tag).err().map(Error::from),
            world.iprobe(rank, tag).err(),
            world.mprobe(rank, tag).err(),
            world.sendrecv((&[1_u8], me, 0), (&mut [0_u8], rank, tag)).err(),
            world.sendrecv((&[1_u8], rank, tag), (&mut [0_u8], me, 0)).err(),
        ];
        assert_eq!(refusals, [(); 9].map(|()| Some(error.clone())));
    }
    assert_eq!(world.send(&[1_u8], Dest::Null, too_high), Err(Error::InvalidTag(too_high)));
    // Finalizing would report any message that had gone all the same.
    Ok(())
}

pub(crate) fn the_largest_tag_rank_and_context_work_and_one_more_is_refused<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (limits, (left, right), peers) = (t.pml().limits(), t.neighbours(), t.world.peers());
    // Everyone sends as the last rank. So that is the left neighbour, and every other is the right one.
    let mut table = vec![peers[right.0 as usize]; limits.max_rank.0 as usize + 1];
    table[limits.max_rank.0 as usize] = peers[left.0 as usize];
    t.raw(|engine, _| {
        let beyond = Context(limits.max_context.0 + 1);
        assert_eq!(engine.open_queue(beyond, Rank(0), peers), Err(Error::InvalidContext(beyond)));
        assert_eq!(engine.open_queue(Context(0), Rank(0), peers), Err(Error::ContextInUse(Context(0))));
        assert!(matches!(
            engine.open_queue(limits.max_context, Rank(limits.max_rank.0 + 1), peers),
            Err(Error::InvalidRank { .. })
        ));
        assert!(matches!(
            engine.open_queue(limits.max_context, Rank(0), [&table[..], &peers[..1]].concat()),
            Err(Error::InvalidRank { .. })
        ));

        let queue = engine.open_queue(limits.max_context, limits.max_rank, table)?;
        let (ours, mut theirs) = ([t.rank()], [u32::MAX]);
        for source in [Source::from(limits.max_rank), Source::Any] {
            let outgoing =
                (ours[..].into(), Rank(limits.max_rank.0.saturating_sub(1)).into(), limits.max_tag);
            // SAFETY: both have finished when it returns.
            let status = unsafe {
                engine.sendrecv(queue, outgoing, ((&mut theirs[..]).into(), source, limits.max_tag.into()))?
            };
            assert_eq!(
                (status.source(), status.tag(), theirs),
                (Some(limits.max_rank), Some(limits.max_tag), [left.0])
            );
        }
        engine.close_queue(queue).map(drop)
    })
}

pub(crate) fn a_malformed_address_is_refused<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.raw(|engine, _| {
        let ours = engine.address();
        let ours = ours.as_bytes();
        let foreign = [b"pml/0", &ours[5..]].concat();
        for bytes in [&[][..], b"junk", &foreign, &ours[..ours.len() - 1], &ours[..ours.len() / 2]] {
            let refusal = engine.add_peers(&[Address::from_bytes(bytes.to_vec())]);
            assert!(matches!(refusal, Err(Error::Address(_) | Error::Unsupported(_))), "{refusal:?}");
        }
    });
    t.world.barrier()
}
