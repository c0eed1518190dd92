//! When a send completes.

use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Comm, Error, Limits, Mode, Result};

use crate::scene::{Scene, Timing, assert_message, complete, pattern};
use crate::trial::Trial;

/// Ready mode is for a receive that is known to be posted.
pub(crate) fn modes<B: Backend>(scene: &Scene<'_, B>) -> &'static [Mode] {
    let all = &[Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready];
    if scene.timing == Timing::Expected { all } else { &all[..3] }
}

pub(crate) fn every_mode_delivers_when_blocking_and_frees_the_buffer<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.pml().attach_growing()?;
    t.scenes(|s| {
        for &mode in modes(s) {
            let send = || {
                let mut data = s.data(1);
                t.world.send_as(mode, &data, s.to, 0)?;
                data.fill(0);
                Ok(std::hint::black_box(data))
            };
            if s.timing == Timing::Expected {
                s.expect(s.start(send, || s.irecv(0))?.1, 1, 0)?;
            } else if s.from != s.to || mode == Mode::Buffered {
                s.sender(send)?;
                s.receiver(|| {
                    let mut buffer = vec![0; t.world.probe(s.from, 0)?.bytes()];
                    t.world.recv(&mut buffer, s.from, 0).map(|status| s.check(status, &buffer, 1, 0))
                })?;
            }
        }
        Ok(())
    })
}

pub(crate) fn every_mode_delivers_when_non_blocking<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.pml().attach_growing()?;
    t.scenes(|s| {
        for &mode in modes(s) {
            let (send, recv) = s.start(|| Ok(t.world.isend_as(mode, s.data(2), s.to, 0)?), || s.irecv(0))?;
            if let Some(send) = send {
                let (_, mut data) = send.wait()?;
                assert!(data == s.data(2), "the send changed its buffer");
                data.fill(0);
            }
            s.expect(recv, 2, 0)?;
        }
        Ok(())
    })
}

pub(crate) fn every_mode_sends_what_the_buffer_holds_at_each_start<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.pml().attach_growing()?;
    t.scenes(|s| {
        for &mode in modes(s) {
            let mut send = t.world.send_init_as(mode, vec![0_u8; s.size], s.to, 5)?;
            let mut recv = t.world.recv_init(vec![0_u8; s.size], s.from, 5)?;
            for seed in 0..2 {
                send.buffer_mut()?.copy_from_slice(&s.data(seed));
                s.start(|| send.start(), || recv.start())?;
                s.sender(|| send.wait())?;
                if let Some(status) = s.receiver(|| recv.wait())? {
                    s.check(status, recv.buffer()?, seed, 5);
                }
            }
        }
        Ok(())
    })
}

pub(crate) fn a_synchronous_send_waits_for_a_receive_and_not_for_a_probe<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let send = s.sender(|| Ok(t.world.isend_as(Mode::Synchronous, s.data(3), s.to, 0)?))?;
        let message = s.receiver(|| t.world.probe(s.from, 0).and_then(|_| t.world.mprobe(s.from, 0)))?;
        // Twice, so that anything the probes made the receiver say has come back.
        s.meet().and_then(|()| s.meet())?;
        let send = send
            .map(|send| send.wait_timeout(Duration::from_millis(1)).expect_err("nothing has received it"));
        s.meet()?;
        s.expect(message.map(|message| message.irecv(vec![0; s.size])).transpose()?, 3, 0)?;
        complete(send)
    })
}

pub(crate) fn a_buffered_send_needs_no_receive_and_copies_at_once<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        s.sender(|| {
            t.pml().attach(vec![0; 2 * s.size])?;
            t.world.send_as(Mode::Buffered, &s.data(0), s.to, 0)?;
            let (_, mut data) =
                t.world.isend_as(Mode::Buffered, s.data(1), s.to, 0)?.test().expect("it has been copied")?;
            data.fill(0);
            Ok(std::hint::black_box(data))
        })?;
        s.meet()?;
        let recvs = [s.receiver(|| s.irecv(0))?, s.receiver(|| s.irecv(0))?];
        s.sender(|| {
            let mut buffer = t.pml().detach().expect("one was attached");
            assert_eq!(buffer.len(), 2 * s.size);
            // Had detaching not waited, this would spoil what has yet to leave.
            buffer.fill(0);
            Ok(std::hint::black_box(buffer))
        })?;
        recvs.into_iter().enumerate().try_for_each(|(seed, recv)| s.expect(recv, seed, 0))
    })
}

pub(crate) fn a_buffered_send_without_room_says_what_it_needs<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (left, right) = t.neighbours();
    let bsend = |len: usize| t.world.send_as(Mode::Buffered, &pattern(0, len), right, 0);
    assert_eq!(bsend(8), Err(Error::BufferFull { needed: 8, free: 0 }));
    assert_eq!(t.pml().detach(), None);

    t.pml().attach(vec![0; 100])?;
    assert_eq!(
        t.pml().attach(vec![0; 7]).map_err(|failed| (failed.error, failed.buffer.len())),
        Err((Error::BufferAttached, 7))
    );
    assert_eq!(bsend(101), Err(Error::BufferFull { needed: 101, free: 100 }));
    let mut persistent = t.world.send_init_as(Mode::Buffered, vec![0_u8; 101], right, 0)?;
    assert_eq!(persistent.start(), Err(Error::BufferFull { needed: 101, free: 100 }));
    assert!(!persistent.is_active());

    // The room comes back, however often it is used.
    for _ in 0..t.rounds(100, 10_000) {
        bsend(100)?;
        let mut buffer = [0; 100];
        assert_message((t.world.recv(&mut buffer, left, 0)?, &buffer), left, 0, (0, 100));
        let attached = t.pml().detach().expect("one was attached");
        t.pml().attach(attached)?;
    }
    Ok(())
}

pub(crate) fn a_queue_may_have_its_own_pool_whose_flush_waits_for_earlier_messages<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    const LEN: usize = 300 << 10;
    let ((left, right), mut room, mut incoming) = (t.neighbours(), vec![0_u8; 2 * LEN], vec![0; LEN]);
    // SAFETY: it is detached below.
    let pool = t.raw(|engine, _| unsafe { engine.attach_pool(Some((&mut room[..]).into())) })?;
    t.raw(|engine, queue| engine.use_pool(queue, Some(pool)))?;
    let bsend =
        |comm: &Comm<B>, tag: u32| comm.send_as(Mode::Buffered, &pattern(tag as usize, LEN), right, tag);
    let no_room = Err(Error::BufferFull { needed: LEN, free: 0 });
    assert_eq!(bsend(&t.side, 0), no_room);

    bsend(&t.world, 0)?;
    let flush = t.raw(|engine, _| engine.flush_pool(Some(pool)));
    bsend(&t.world, 1)?;
    t.world.recv(&mut incoming, left, 0)?;
    t.pml().wait_raw(flush)?;
    t.side.barrier()?;

    let (second, detach) = (t.world.irecv(incoming, left, 1)?, t.raw(|engine, _| engine.detach_pool(pool)));
    assert_eq!(bsend(&t.world, 2), no_room);
    t.pml().wait_raw(detach)?;
    // Had detaching not waited, this would spoil what has yet to leave.
    std::hint::black_box(&mut room).fill(0);
    assert!(second.wait()?.1 == pattern(1, LEN));
    Ok(())
}

pub(crate) fn a_buffered_send_fits_whenever_the_unsent_messages_leave_room<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    // Each is too long to leave before it has been received.
    const UNIT: usize = Limits::LONGEST_BUFFERED + 1;
    let me = t.rank();
    let bsend = |tag: u32, units: usize| {
        t.world.send_as(Mode::Buffered, &pattern(tag as usize, units * UNIT), me, tag)
    };
    let receive = |tag: u32, units: usize| {
        let (status, message) = t.world.recv_vec(usize::MAX, me, tag)?;
        assert_message((status, &message), me.into(), tag, (tag as usize, units * UNIT));
        // The send learns of it a little later.
        while t.pml().counters()["pending.sends"] > 2 {
            t.pml().progress()?;
        }
        Result::<()>::Ok(())
    };
    t.pml().attach(vec![0; 5 * UNIT])?;
    [(0, 2), (1, 1), (2, 1)].into_iter().try_for_each(|(tag, units)| bsend(tag, units))?;
    receive(0, 2)?;
    // Two units are free at the front, and one at the back.
    assert_eq!(bsend(3, 4), Err(Error::BufferFull { needed: 4 * UNIT, free: 3 * UNIT }));
    bsend(3, 3)?;
    assert_eq!(bsend(4, 1), Err(Error::BufferFull { needed: UNIT, free: 0 }));
    [(1, 1), (2, 1), (3, 3)].into_iter().try_for_each(|(tag, units)| receive(tag, units))
}

pub(crate) fn a_ring_of_sendrecvs_does_not_deadlock<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (left, right) = t.neighbours();
    for len in t.sizes() {
        let mut buffer = vec![0; len];
        let status =
            t.world.sendrecv((&pattern(t.rank() as usize, len), right, 6), (&mut buffer, left, 6))?;
        assert_message((status, &buffer), left, 6, (left.0 as usize, len));
    }
    Ok(())
}
