//! The rows of the raw tier, on engines of one process.

use std::hint::black_box;

use pml::bootstrap::Placement;
use pml::raw::{Buffer, Engine, Queue};
use pml::{Config, Context, Fabric, FabricKind, Mode, Peer, Rank, Tag};

use crate::budgets::FABRICS;
use crate::{Result, count};

struct Member {
    engine: Engine<Fabric>,
    queue: Queue,
    peers: Vec<Peer>,
}

/// A first engine, and `others` that know only it. It is rank 0 to all.
fn star(kind: FabricKind, others: u32) -> Result<Vec<Member>> {
    let config = Config::from_env()?;
    let open =
        |size: u32| Ok(Engine::new(Fabric::open(kind, &config, Placement::first_of(size))?, config.core()));
    let engines =
        (0..=others).map(|rank| open(if rank == 0 { others + 1 } else { 2 })).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = engines.iter().map(Engine::address).collect();
    let join = |(mut engine, rank): (Engine<Fabric>, u32)| {
        let peers = engine.add_peers(if rank == 0 { &addresses } else { &addresses[..1] })?;
        Ok(Member { queue: engine.open_queue(Context(0), Rank(rank), peers.clone())?, engine, peers })
    };
    engines.into_iter().zip(0..).map(join).collect()
}

/// Every round reads these afresh, so that none of their checks can be hoisted out of the loop.
struct Arguments {
    queue: Queue,
    source: Rank,
    dest: Rank,
    tag: Tag,
    data: Buffer,
    buffer: Buffer,
}

/// Counts irecv + send + wait, with the send from `sender` if there is one.
fn count_message(row: &str, Member { engine, queue, .. }: &mut Member, sender: Option<&mut Member>) {
    let (sent, mut received) = (*b"8 bytes!", [0_u8; 8]);
    let (data, buffer) = (sent[..].into(), (&mut received[..]).into());
    let arguments = Arguments {
        queue: *queue,
        source: Rank(sender.is_some().into()),
        dest: Rank(0),
        tag: Tag(1),
        data,
        buffer,
    };
    // SAFETY: both have finished by the end of the round.
    unsafe {
        match sender {
            None => count(row, || {
                let &Arguments { queue, source, dest, tag, data, buffer } = black_box(&arguments);
                let request = engine.irecv(queue, buffer, source.into(), tag.into())?;
                engine.send(queue, data, dest.into(), tag, Mode::Standard)?;
                Ok(engine.wait(request).map(drop)?)
            }),
            Some(sender) => count(row, || {
                let &Arguments { queue, source, dest, tag, data, buffer } = black_box(&arguments);
                let request = engine.irecv(queue, buffer, source.into(), tag.into())?;
                sender.engine.send(sender.queue, data, dest.into(), tag, Mode::Standard)?;
                Ok(engine.wait(request).map(drop)?)
            }),
        }
    }
    assert_eq!(received, sent);
}

/// Has every other engine send the first a message, which connects them.
fn greet(members: &mut [Member]) -> Result {
    let (first, others) = members.split_first_mut().ok_or("there is no engine")?;
    for (other, rank) in others.iter_mut().zip(1..) {
        // SAFETY: the buffers are empty.
        unsafe {
            let receive = first.engine.irecv(first.queue, Buffer::EMPTY, rank.into(), 0.into())?;
            let send = other.engine.isend(other.queue, Buffer::EMPTY, 0.into(), Tag(0), Mode::Synchronous)?;
            while other.engine.test(send)?.is_none() {
                first.engine.progress()?;
            }
            first.engine.wait(receive)?;
        }
    }
    Ok(())
}

pub(crate) fn play() -> Result {
    let backend = std::env::var("PML_BACKEND")?;
    let (kind, _) = FABRICS.into_iter().find(|&(_, name)| name == backend).ok_or("no such fabric")?;
    let mut pair = star(kind, 1)?;
    count_message("raw: irecv, send, wait", &mut pair[0], None);
    greet(&mut pair)?;
    let (mut second, mut first) = (pair.remove(1), pair.remove(0));
    count_message("raw: the same between two engines", &mut first, Some(&mut second));
    count("raw: an idle poll, with one peer", || Ok(first.engine.progress().map(drop)?));
    drop(second);
    while !first.engine.is_dead(first.peers[1]) {
        first.engine.progress()?;
    }
    count_message("raw: irecv, send, wait, after a member's death", &mut first, None);

    // UCX has one queue for all its neighbours, and takes a second under callgrind to start each.
    if kind != FabricKind::Ucx {
        let mut crowd = star(kind, 127)?;
        greet(&mut crowd)?;
        count("raw: the same with 127 silent peers", || Ok(crowd[0].engine.progress().map(drop)?));
    }
    Ok(())
}
