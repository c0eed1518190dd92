//! Active messages.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pml_core::backend::Backend;
use pml_core::{Error, Peer, Pieces, Result, Shared, Sharing, Strided};

use crate::scene::pattern;
use crate::trial::Trial;

/// Room for three of the messages that have no handler, and not for four.
pub(crate) const KEPT: usize = 3500;

/// Source, header and payload.
type Entry = (Peer, Vec<u8>, Vec<u8>);
type Log = Arc<Mutex<Vec<Entry>>>;

fn record<B: Backend, S: Sharing>(t: &Trial<B, S>, id: u8) -> Log {
    let log = Log::default();
    let writer = log.clone();
    t.pml().set_handler(id, move |_, message| {
        writer.lock().unwrap().push((message.source, message.header.into(), message.payload.into()));
    });
    log
}

fn take<B: Backend, S: Sharing>(t: &Trial<B, S>, log: &Log, count: usize) -> Result<Vec<Entry>> {
    t.pml().wait_until(|| log.lock().unwrap().len() >= count)?;
    Ok(log.lock().unwrap().drain(..count).collect())
}

fn number(header: &[u8]) -> usize {
    usize::from_ne_bytes(header.try_into().expect("the header is one number"))
}

pub(crate) fn a_message_of_any_length_and_layout_reaches_its_handler<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (pml, limits, (left, right)) = (t.pml(), t.pml().limits(), t.neighbouring_peers());
    assert!(limits.max_active - limits.max_active_header >= 64 << 10);
    let me = t.peer(t.rank());
    for (id, from, to) in [(0, left, right), (u8::MAX, me, me)] {
        let log = record(t, id);
        for header in [0, 5, limits.max_active_header].map(|len| pattern(1, len)) {
            let longest = limits.max_active - header.len();
            for data in t
                .sizes()
                .into_iter()
                .filter(|&len| len < longest)
                .chain([longest])
                .map(|len| pattern(len, len))
            {
                let spread: Vec<u8> = data.iter().flat_map(|&byte| [0, byte]).collect();
                let (front, back) = data.split_at(data.len() / 3);
                pml.send_active(to, id, &header, &data)?;
                pml.send_active(to, id, &header, &Pieces(vec![front, back]))?;
                pml.send_active(
                    to,
                    id,
                    &header,
                    &Strided { data: &spread, first: 1, count: data.len(), block: 1, stride: 2 },
                )?;
                let mut fragment = pml.fragment(&header, longest.min(data.len() + 9))?;
                fragment.payload_mut()[..data.len()].copy_from_slice(&data);
                fragment.truncate(data.len());
                pml.send_fragment(to, id, fragment)?;
                let expected = (from, header.clone(), data);
                assert!(take(t, &log, 4)?.iter().all(|got| *got == expected), "{} bytes", expected.2.len());
            }
            let refused = pml.send_active(to, id, &header, &vec![0_u8; longest + 1]);
            assert_eq!(refused, Err(Error::TooLong { bytes: limits.max_active + 1, max: limits.max_active }));
        }
        let refused = pml.fragment(&vec![0; limits.max_active_header + 1], 0).map(drop);
        assert!(matches!(refused, Err(Error::TooLong { max, .. }) if max == limits.max_active_header));
    }
    assert!(["active.free_small", "active.free_large"].iter().all(|name| pml.counters()[name] > 0));
    Ok(())
}

pub(crate) fn floods_keep_each_senders_order_and_every_message_is_answered<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (pml, count) = (t.pml(), t.rounds(1500, 30_000));
    let len = |serial: usize| if serial.is_multiple_of(50) { 40_000 } else { serial % 7 * 100 };
    let (answers, mut next) = (record(t, 1), vec![0; t.world.size() as usize]);
    let peers = t.world.peers().to_vec();
    pml.set_handler(0, move |instance, message| {
        let next = &mut next[peers.iter().position(|&peer| peer == message.source).unwrap()];
        assert!(number(message.header) == *next && message.payload == pattern(*next, len(*next)));
        *next += 1;
        instance.send_active(message.source, 1, message.header, b"").unwrap();
    });
    // A flood is more than can be kept for a handler that has yet to be set.
    t.side.barrier()?;
    // One rank is away at first, so that the others run out of everything.
    t.pause(Duration::from_millis(if t.rank() == 0 { 30 } else { 0 }));
    for serial in 0..count {
        let data = pattern(serial, len(serial));
        t.world
            .peers()
            .iter()
            .try_for_each(|&peer| pml.send_active(peer, 0, &serial.to_ne_bytes(), &data))?;
    }
    let answers = take(t, &answers, count * t.world.peers().len())?;
    for peer in t.world.peers() {
        assert!(
            answers.iter().filter(|answer| answer.0 == *peer).map(|answer| number(&answer.1)).eq(0..count)
        );
    }
    Ok(())
}

pub(crate) fn messages_wait_for_their_handler_within_a_bound_and_are_then_reported<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ((left, right), mark) = (t.neighbouring_peers(), record(t, 0));
    for serial in 0..5 {
        t.pml().send_active(right, 7, &[], &pattern(serial, 1000))?;
    }
    t.pml().send_active(right, 8, b"never", b"")?;
    t.pml().send_active(right, 0, &[], b"")?;
    take(t, &mark, 1)?;
    assert_eq!(t.pml().counters()["active.kept"], 4);

    let late = take(t, &record(t, 7), 3)?;
    assert!(late.into_iter().eq((0..3).map(|serial| (left, Vec::new(), pattern(serial, 1000)))));
    let report = t.finalize()?;
    let lost = report.unhandled().iter().map(|lost| (lost.source, lost.id, lost.bytes));
    assert!(lost.eq([(7, 1000), (7, 1000), (8, 5)].map(|(id, bytes)| (Some(left), id, bytes))), "{report}");
    Ok(())
}

pub(crate) fn finalizing_waits_for_messages_that_handlers_keep_passing_on<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ((_, right), laps, seen) =
        (t.neighbouring_peers(), t.rounds(50, 1000), Arc::new(AtomicUsize::new(0)));
    let count = seen.clone();
    t.pml().set_handler(0, move |instance, message| {
        count.fetch_add(1, Ordering::Relaxed);
        if let Some(hops) = number(message.header).checked_sub(1) {
            instance.send_active(right, 0, &hops.to_ne_bytes(), message.payload).unwrap();
        }
    });
    if t.rank() == 0 {
        let hops = laps * t.world.size() as usize - 1;
        [8, 30_000]
            .into_iter()
            .try_for_each(|len| t.pml().send_active(right, 0, &hops.to_ne_bytes(), &vec![0_u8; len]))?;
    }
    assert_eq!((t.finalize()?.total(), seen.load(Ordering::Relaxed)), (0, 2 * laps));
    Ok(())
}

pub(crate) fn every_thread_sends_and_waits_for_its_own_handler<B: Backend>(
    t: &mut Trial<B, Shared>,
) -> Result<()> {
    let (t, (_, right), count) = (&*t, t.neighbouring_peers(), t.rounds(400, 10_000));
    let logs = [0, 1, 2].map(|id| (id, record(t, id)));
    t.side.barrier()?;
    thread::scope(|scope| {
        let play = |(id, log): (u8, Log)| {
            scope.spawn(move || {
                (0..count).try_for_each(|serial| {
                    t.pml().send_active(right, id, &serial.to_ne_bytes(), &[id; 500])
                })?;
                let messages = take(t, &log, count)?;
                assert!(
                    messages
                        .iter()
                        .enumerate()
                        .all(|(serial, got)| number(&got.1) == serial && got.2 == [id; 500])
                );
                Ok(())
            })
        };
        logs.map(play).into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
