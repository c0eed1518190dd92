//! What safe code may pass to the raw tier: handles that it was never given, and values past a backend's limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libtest_mimic::Trial;
use pml::backend::Backend;
use pml::bootstrap::{Job, Placement, Solo};
use pml::raw::{Engine, Request};
use pml::{Context, Error, Fabric, FabricKind, Pml, Rank, Source, Tag, TagFilter};

use crate::harness::tests;
use crate::narrowed::Narrowed;
use crate::{engine, loopback, on_every_fabric};

fn a_request_of_the_engines_own_has_no_handle(kind: FabricKind) {
    let (mut sender, mut receiver, intact) = (engine(kind), engine(kind), Arc::new(AtomicUsize::new(0)));
    let addresses = [sender.address(), receiver.address()];
    let (peer, counted) = (sender.add_peers(&addresses).unwrap()[1], intact.clone());
    receiver.add_peers(&addresses).unwrap();
    receiver.set_handler(0, move |_, message| {
        _ = counted.fetch_add((message.payload == [1; 60_000]).into(), Relaxed)
    });
    for _ in 0..200 {
        let mut fragment = sender.fragment(b"", 60_000).unwrap();
        fragment.payload_mut().fill(1);
        sender.send_fragment(peer, 0, fragment).unwrap();
    }
    assert!(sender.counters()["pending.transfers"] > 0, "none has had to wait");

    for forged in (0..256).flat_map(|index| [index, index | 1 << 32]).map(Request::from_bits) {
        let outcomes = [
            sender.free(forged),
            sender.free_with(forged, ()),
            sender.notify(forged, 0),
            sender.cancel(forged),
        ];
        assert_eq!(outcomes, [const { Err(Error::StaleHandle) }; 4]);
    }
    while sender.counters()["active.sent"] > receiver.counters()["active.handled"] {
        sender.progress().and(receiver.progress()).unwrap();
    }
    assert_eq!(intact.load(Relaxed), 200);
}

fn another_engines_handle_names_no_closed_queue(kind: FabricKind) {
    let [mut other, mut closed, mut ended] = [kind; 3].map(engine);
    let open = |engine: &mut Engine<Fabric>| engine.open_queue(Context(1), Rank(0), []).unwrap();
    let foreign = [(); 4].map(|()| {
        let queue = open(&mut other);
        other.close_queue(queue).map(|_| queue).unwrap()
    });
    let queue = open(&mut closed);
    closed.close_queue(queue).unwrap();
    open(&mut ended);
    ended.finalize(|_| Ok(())).unwrap();
    for queue in foreign {
        assert_eq!(closed.close_queue(queue), Err(Error::Closed));
        assert_eq!(ended.iprobe(queue, Source::Any, TagFilter::Any), Err(Error::Finalized));
    }
}

fn narrowed(tag: u32, rank: u32, context: u32) -> Narrowed {
    let fabric = Fabric::open(FabricKind::EmbeddedPortals, &loopback(), Placement::first_of(1)).unwrap();
    let mut limits = fabric.limits();
    (limits.max_tag, limits.max_rank, limits.max_context) = (Tag(tag), Rank(rank), Context(context));
    Narrowed(fabric, limits)
}

fn a_backends_narrower_limits_are_enforced() {
    let job = Job::join(Box::new(Solo::default())).unwrap();
    let pml: Pml<Narrowed> = Pml::start(narrowed(1, 3, 2), job, loopback().core()).unwrap();
    let (world, refused) = (pml.world(), Some(Error::InvalidTag(Tag(2))));
    world.sendrecv((&[0_u8], 0, 1), (&mut [0_u8], 0, 1)).unwrap();
    assert_eq!(world.send(&[0_u8], 0, 2).err(), refused);
    assert_eq!(world.recv(&mut [0_u8], 0, 2).err(), refused);
    assert_eq!(world.iprobe(0, 2).err(), refused);
    assert_eq!(world.send_init([0_u8], 0, 2).err().map(Error::from), refused);
    let comms = [world.dup().unwrap(), world.dup().unwrap()];
    assert_eq!(world.dup().err(), Some(Error::OutOfContexts));
    drop(comms);
    pml.finalize().unwrap();

    let mut engine = Engine::new(narrowed(1, 3, 2), loopback().core());
    let us = engine.add_peers(&[engine.address()]).unwrap()[0];
    let no_such_rank = Err(Error::InvalidRank { rank: Rank(4), size: 4 });
    assert_eq!(engine.open_queue(Context(3), Rank(0), [us]), Err(Error::InvalidContext(Context(3))));
    assert_eq!(engine.open_queue(Context(2), Rank(4), [us]), no_such_rank);
    assert_eq!(engine.open_queue(Context(2), Rank(0), [us; 5]), no_such_rank);
    engine.open_queue(Context(2), Rank(3), [us; 4]).unwrap();
}

fn a_backend_cannot_widen_what_the_match_bits_hold() {
    let limits = Engine::new(narrowed(u32::MAX, u32::MAX, u32::MAX), loopback().core()).limits();
    let widest = pml::Limits::default();
    assert_eq!(
        (limits.max_tag, limits.max_rank, limits.max_context),
        (widest.max_tag, widest.max_rank, widest.max_context)
    );
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials =
        tests![a_backends_narrower_limits_are_enforced, a_backend_cannot_widen_what_the_match_bits_hold];
    trials.extend(on_every_fabric![
        a_request_of_the_engines_own_has_no_handle,
        another_engines_handle_names_no_closed_queue,
    ]);
    trials
}
