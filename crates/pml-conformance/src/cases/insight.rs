//! Counters and dumps.

#![forbid(unsafe_code)]

use std::time::Duration;

use futures_lite::future::block_on;
use pml_core::backend::Backend;
use pml_core::{Activity, Mode, Rank, Result, Source, Tag, TagFilter};

use crate::scene::complete;
use crate::trial::Trial;

pub(crate) const STALL: Duration = Duration::from_millis(30);

pub(crate) fn counters_follow_messages_bytes_and_requests<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (me, before) = (t.rank(), t.pml().counters());
    let change = |names: [&str; 3]| names.map(|name| t.pml().counters()[name] - before[name]);
    let sends =
        [t.world.isend(vec![0; 30], me, 0)?, t.world.isend_as(Mode::Synchronous, vec![0; 100_000], me, 1)?];
    let in_vain = t.world.irecv(vec![0_u8], me, 2)?;
    t.world.probe(me, 1)?;
    assert_eq!(change(["sent.messages", "sent.bytes", "received.messages"]), [2, 100_030, 0]);
    assert_eq!(change(["pending.receives", "freelist.in_use", "discarded.messages"]), [1, 3, 0]);
    assert!(t.pml().counters()["unexpected.bytes"] >= 30);

    t.world.recv_vec::<u8>(usize::MAX, me, 1)?;
    t.world.recv(&mut [0_u8; 99], me, 0)?;
    complete(sends)?;
    in_vain.cancel()?;
    in_vain.wait()?;
    assert_eq!(change(["received.messages", "received.bytes", "sent.messages"]), [2, 100_030, 2]);
    assert_eq!(change(["pending.receives", "pending.sends", "freelist.in_use"]), [0; 3]);
    Ok(())
}

pub(crate) fn a_dump_shows_what_waits_and_consumes_nothing<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let ((left, right), comm) = (t.neighbours(), t.world.dup()?);
    let mut persistent = comm.recv_init(vec![0_u16; 5], left, 7)?;
    persistent.start()?;
    let sends = [(1, 10), (2, 200_000), (3, 30)]
        .map(|(tag, len)| comm.isend_as(Mode::Synchronous, vec![tag as u8; len], right, tag));
    let wild = t.world.irecv(vec![0_u8; 4], Source::Any, TagFilter::Any)?;
    comm.probe(left, 3)?;
    let claimed = comm.mprobe(left, 1)?;

    let dump = t.pml().dump();
    let queue = |context| {
        dump.queues.iter().find(|queue| queue.context == context && !queue.internal).expect("it is open")
    };
    let (ours, world) = (queue(comm.context()), queue(t.world.context()));
    assert_eq!(ours.place, Some((comm.rank(), comm.size())));
    let receives = |queue: &pml_core::QueueDump| {
        queue.receives.iter().map(|recv| (recv.source, recv.tag, recv.capacity)).collect::<Vec<_>>()
    };
    assert_eq!(receives(ours), [(left.into(), 7.into(), 10)]);
    assert_eq!(receives(world), [(Source::Any, TagFilter::Any, 4)]);
    let mut sent: Vec<(Tag, Rank, usize)> =
        ours.sends.iter().map(|send| (send.tag, send.dest, send.bytes)).collect();
    sent.sort_unstable();
    assert_eq!(sent, [(Tag(1), right, 10), (Tag(2), right, 200_000), (Tag(3), right, 30)]);
    assert!(ours.claimed.iter().map(|message| message.tag).eq([Tag(1)]));
    let unexpected: Vec<_> =
        ours.unexpected.iter().map(|message| (message.source, message.tag, message.bytes)).collect();
    // It shows the oldest at least, and lists the rest as omitted.
    let all = [(left, Tag(2), 200_000), (left, Tag(3), 30)];
    assert_eq!(unexpected, all[..if dump.omitted.is_empty() { 2 } else { 1 }]);
    let text = dump.to_string();
    for line in [
        format!("send: 200000 bytes to rank {right} with tag 2 (Synchronous)"),
        "from any rank with any tag".into(),
    ] {
        assert!(text.contains(&line), "{text}");
    }

    t.side.barrier()?;
    assert_eq!(claimed.recv_vec::<u8>(10)?.1, [1; 10]);
    for tag in [2, 3] {
        assert_eq!(comm.recv_vec::<u8>(usize::MAX, left, TagFilter::Any)?.1[0], tag);
    }
    wild.cancel()?;
    assert!(wild.wait()?.0.is_cancelled());
    complete(sends.into_iter().collect::<Result<Vec<_>, _>>()?)
}

pub(crate) fn a_wait_that_stalls_is_reported_once<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let me = t.rank();
    for awaited in [false, true] {
        let (world, before) = (t.pml().world(), t.pml().counters()["stalls"]);
        let recv = t.world.irecv(vec![0_u8], me, 0)?;
        let clock = t.pml().clock();
        let (mut turns, mut turns_since, mut start) = (0, 0, clock.now());
        // It sends when there has been time for several reports, and turns in which to make them.
        t.pml().set_hook(move || {
            turns += 1;
            // A wait first looks at the clock after a burst of turns.
            if turns <= 140 {
                start = clock.now();
            }
            turns_since += u32::from(clock.since(start) > 4 * STALL);
            if turns_since == 3 {
                world.send(&[0_u8], me, 0).expect("the hook's send succeeds");
            }
            Activity::when(turns <= 140)
        });
        if awaited { block_on(recv) } else { recv.wait() }?;
        assert_eq!(t.pml().counters()["stalls"], before + 1);
    }
    Ok(())
}
