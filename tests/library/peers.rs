//! Engines that know each other only by address.

use libtest_mimic::Trial;
use pml::bootstrap::Placement;
use pml::raw::{Engine, Queue};
use pml::{Context, Error, Fabric, FabricKind, Mode, Peer, Rank, Tag};

use crate::harness::{needing, test};
use crate::{engine, has_ucx, on_every_fabric};

/// Two engines that one thread drives.
pub(crate) struct Pair {
    engines: [Engine<Fabric>; 2],
    /// Each engine's queue, in which the other is rank 0.
    queues: [Queue; 2],
    peers: [Peer; 2],
}

impl Pair {
    pub(crate) fn new(kind: FabricKind) -> Self {
        Self::introduce([engine(kind), engine(kind)])
    }

    fn introduce(mut engines: [Engine<Fabric>; 2]) -> Self {
        let addresses = [engines[1].address(), engines[0].address()];
        let peers = [0, 1].map(|side| engines[side].add_peers(&addresses[side..=side]).unwrap()[0]);
        let queues = [0, 1].map(|side| engines[side].open_queue(Context(1), Rank(0), [peers[side]]).unwrap());
        Self { engines, queues, peers }
    }

    /// Moves one message from the first engine to the second, and checks it.
    pub(crate) fn exchange<const LEN: usize>(&mut self, mode: Mode, expected: bool) {
        let ([sender, receiver], [there, here]) = (&mut self.engines, self.queues);
        let (data, mut buffer) = ([7_u8; LEN], [0_u8; LEN]);
        let room = (&mut buffer[..]).into();
        // SAFETY: both have finished before the arrays go.
        unsafe {
            let early = expected.then(|| receiver.irecv(here, room, 0.into(), 0.into()).unwrap());
            let mut send = [sender.isend(there, data[..].into(), 0.into(), Tag(0), mode).unwrap()];
            while !expected && receiver.iprobe(here, 0.into(), 0.into()).unwrap().is_none() {
                sender.progress().unwrap();
            }
            let mut recv = [early.unwrap_or_else(|| receiver.irecv(here, room, 0.into(), 0.into()).unwrap())];
            let succeeded = |_, result: pml::Result<_>| assert!(result.is_ok(), "{result:?}");
            while !(sender.test_all(&mut send, succeeded) & receiver.test_all(&mut recv, succeeded)) {}
        }
        assert!(buffer == data);
    }
}

fn removed_and_added_again(kind: FabricKind) {
    let mut pair = Pair::new(kind);
    for _ in 0..3 {
        pair.exchange::<100_000>(Mode::Standard, false);
        let Pair { mut engines, queues, peers } = pair;
        for side in [0, 1] {
            let (engine, peer) = (&mut engines[side], peers[side]);
            assert_eq!(engine.remove_peers(&[peer]), Err(Error::PeerInUse(peer)));
            engine.close_queue(queues[side]).unwrap();
            engine.remove_peers(&[peer]).unwrap();
            assert_eq!(engine.remove_peers(&[peer]), Err(Error::UnknownPeer(peer)));
            assert_eq!(engine.open_queue(Context(1), Rank(0), [peer]), Err(Error::UnknownPeer(peer)));
        }
        pair = Pair::introduce(engines);
    }
}

fn another_fabrics_address_is_refused_by_name() {
    let (mut portals, ucx) = (engine(FabricKind::EmbeddedPortals), engine(FabricKind::Ucx));
    let refusal = portals.add_peers(&[ucx.address()]).unwrap_err().to_string();
    assert!(refusal.contains("ucx") && refusal.contains("portals4"), "{refusal}");
}

fn more_peers_than_there_is_room_for_are_refused(kind: FabricKind, table: &str) {
    let config = format!("{table}.spare_peers = 1").parse().unwrap();
    let open = || Engine::new(Fabric::open(kind, &config, Placement::first_of(1)).unwrap(), config.core());
    let (mut engine, others) = (open(), [open(), open(), open()]);
    let addresses = others.each_ref().map(Engine::address);
    let refusal = engine.add_peers(&addresses).unwrap_err().to_string();
    assert!(refusal.contains("2 peers, not 3") && refusal.contains("spare_peers"), "{refusal}");
    assert_eq!(engine.add_peers(&addresses[1..]).unwrap().len(), 2);
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::from([(FabricKind::Shm, "shm"), (FabricKind::EmbeddedPortals, "portals4")].map(
        |(kind, table)| {
            test(format!("peers::more_peers_than_there_is_room_for_are_refused::{table}"), move || {
                more_peers_than_there_is_room_for_are_refused(kind, table)
            })
        },
    ));
    trials.extend(on_every_fabric![removed_and_added_again]);
    trials.push(needing(
        "ucx",
        has_ucx(),
        test("peers::another_fabrics_address_is_refused_by_name", another_fabrics_address_is_refused_by_name),
    ));
    trials
}
