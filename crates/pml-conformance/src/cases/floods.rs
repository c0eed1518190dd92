//! Nothing but memory limits how many operations are outstanding.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::{Mode, Rank, Result};

use crate::scene::{Timing, assert_message, complete, pattern};
use crate::trial::Trial;

/// Mostly short, some of several kibibytes, and a few long.
fn mixed(n: usize) -> usize {
    match n % 500 {
        0 => 40_000 + n % 7,
        step if step % 50 == 0 => 1000 + step * 9,
        step => step % 97,
    }
}

pub(crate) fn a_flood_arrives_in_order_though_its_last_message_is_awaited_first<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let senders: Vec<u32> = (t.world.size().min(2) - 1..t.world.size()).collect();
    let each = if t.effort.long { 200_000 } else { t.rounds(40_000, 0) } / senders.len();
    let tag = |n: usize| u32::from(n + 1 == each);
    let count = if senders.contains(&t.rank()) { each } else { 0 };
    let sends = (0..count)
        .map(|n| Ok(t.world.isend(pattern(n, mixed(n)), 0, tag(n))?))
        .collect::<Result<Vec<_>>>()?;
    if t.rank() == 0 {
        let mut buffer = vec![0; 50_000];
        for n in std::iter::once(each - 1).chain(0..each - 1) {
            for &from in &senders {
                let status = t.world.recv(&mut buffer, from, tag(n))?;
                assert_message((status, &buffer), Rank(from), tag(n), (n, mixed(n)));
            }
        }
    }
    complete(sends)
}

pub(crate) fn ranks_that_flood_each_other_do_not_deadlock<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (size, each) = (t.world.size(), t.rounds(10_000, 100_000) / t.world.size() as usize);
    let all = || (0..each).flat_map(|n| (0..size).map(move |rank| (n, rank)));
    let mode = |n: usize| if n.is_multiple_of(3) { Mode::Synchronous } else { Mode::Standard };
    let sends = all()
        .map(|(n, to)| Ok(t.world.isend_as(mode(n), pattern(n, mixed(n)), to, 0)?))
        .collect::<Result<Vec<_>>>()?;
    let mut buffer = vec![0; 50_000];
    for (n, from) in all() {
        assert_message((t.world.recv(&mut buffer, from, 0)?, &buffer), Rank(from), 0, (n, mixed(n)));
    }
    complete(sends)
}

fn last_first<B: Backend>(t: &Trial<B>, count: usize, size: usize, timing: Timing) -> Result<()> {
    t.scenes_of(&[size], &[timing], |s| {
        // Whichever side goes second goes backwards.
        let tags =
            |second: bool| (0..count as u32).map(move |n| if second { count as u32 - 1 - n } else { n });
        let data: std::sync::Arc<[u8]> = s.data(0).into();
        let (sends, recvs) = s.start(
            || {
                tags(timing == Timing::Expected)
                    .map(|tag| Ok(t.world.isend(data.clone(), s.to, tag)?))
                    .collect::<Result<Vec<_>>>()
            },
            || match timing {
                Timing::Expected => tags(false).map(|tag| s.irecv(tag)).collect(),
                Timing::Unexpected => {
                    tags(true).try_for_each(|tag| s.expect(Some(s.irecv(tag)?), 0, tag)).map(|()| Vec::new())
                }
            },
        )?;
        recvs.into_iter().flatten().zip(0..).try_for_each(|(recv, tag)| s.expect(Some(recv), 0, tag))?;
        sends.into_iter().flatten().try_for_each(|send| Ok(send.wait().map(drop)?))
    })
}

pub(crate) fn more_receives_than_a_fabric_has_entries_match_last_first<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    last_first(t, t.rounds(5000, 70_000), 8, Timing::Expected)
}

pub(crate) fn more_long_sends_than_a_fabric_has_entries_match_last_first<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    last_first(t, t.rounds(1500, 20_000), 20_000, Timing::Unexpected)
}

pub(crate) fn one_old_message_does_not_hold_up_a_stream<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&[3000], &[Timing::Unexpected], |s| {
        let mut old = Vec::new();
        for n in 0..t.rounds(300, 3000) {
            // Far apart, so that each pins a different piece of whatever holds unexpected messages.
            old.extend(s.sender(|| s.isend(n, 1))?);
            let (sends, recvs) =
                s.start(|| (0..30).map(|_| s.isend(0, 0)).collect::<Result<Vec<_>>>(), || Ok(0..30))?;
            recvs.into_iter().flatten().try_for_each(|_| s.expect(Some(s.irecv(0)?), 0, 0))?;
            complete(sends.into_iter().flatten())?;
        }
        (0..t.rounds(300, 3000)).try_for_each(|n| s.expect(s.receiver(|| s.irecv(1))?, n, 1))?;
        complete(old)
    })
}
