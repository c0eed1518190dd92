//! A peer whose shared memory is overwritten at random: its frames, headers and control puts with it.
//!
//! Messages may then be lost or wrong, and the instance may end. It must not panic or leave a buffer.

use libtest_mimic::Trial;
use pml::backend::Backend;
use pml::bootstrap::Placement;
use pml::raw::{Buffer, Engine};
use pml::{Config, Context, Error, Fabric, FabricKind, Mode, Rank, Source, Tag, TagFilter};
use portals4::{Embedded, Limits, Portal, Provider, Put};

use crate::harness::tests;

const GUARD: usize = 64;
const LENS: [usize; 6] = [0, 8, 41, 3000, 20_000, 70_000];
/// The first ring follows a segment's first page. After its control block come its cells.
const CELLS: usize = 384;
const CELL: usize = 64;

/// A fabric's shared memory, as a peer can reach it.
struct Segment(*mut u8);

impl Segment {
    /// Its address ends with the segment's id.
    fn attach(address: &[u8]) -> Self {
        // SAFETY: the kernel chooses the place.
        let start =
            unsafe { libc::shmat(i32::from_ne_bytes(*address.last_chunk().unwrap()), std::ptr::null(), 0) };
        assert_ne!(start as isize, -1);
        Self(start.cast())
    }

    fn word(&mut self, offset: usize) -> &mut [u8; 4] {
        // SAFETY: these tests stay within the first ring, and the fabric runs in their own thread.
        unsafe { &mut *self.0.add(offset).cast() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: it was attached there.
        unsafe { libc::shmdt(self.0.cast()) };
    }
}

/// The error that the damage caused, if it was noticed.
fn run(kind: FabricKind, seed: u64) -> Option<Error> {
    let mut random = fastrand::Rng::with_seed(seed);
    let protocol = ["rendezvous", "eager", "staged"][random.usize(..3)];
    let config: Config = format!("portals4.long_protocol = '{protocol}'").parse().unwrap();
    let data = vec![7_u8; LENS[5]];
    let mut buffers: Vec<Vec<u8>> =
        (0..16).map(|_| vec![0xAA; LENS[random.usize(..6)] + 2 * GUARD]).collect();

    let fabrics = [0, 1].map(|_| Fabric::open(kind, &config, Placement::first_of(2)).unwrap());
    let mut segments = fabrics.each_ref().map(|fabric| Segment::attach(&fabric.address()));

    let mut engines = fabrics.map(|fabric| Engine::new(fabric, config.core()));
    let addresses = engines.each_ref().map(Engine::address);
    let ends = [0, 1].map(|rank| {
        let peers = engines[rank].add_peers(&addresses).unwrap();
        (engines[rank].open_queue(Context(0), Rank(rank as u32), peers.clone()).unwrap(), peers[1 - rank])
    });

    // SAFETY: this only gives a number.
    let first_cell = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize + CELLS;
    let (mut noticed, mut unposted) = (None, buffers.iter_mut());
    for step in 0..200 {
        let rank = random.usize(..2);
        let (engine, (queue, peer)) = (&mut engines[rank], ends[rank]);
        let message = Buffer::from(&data[..LENS[random.usize(..6)]]);
        let mode = if random.bool() { Mode::Standard } else { Mode::Synchronous };
        // SAFETY: the data and the buffers outlive the engines.
        let outcome = unsafe {
            match random.u8(..if step < 60 { 8 } else { 1 }) {
                1 | 2 => engine.isend(queue, message, Rank(1 - rank as u32).into(), Tag(0), mode).map(drop),
                3 => engine.send_active(peer, 0, &[], data[..LENS[random.usize(..5)]].into()),
                4 | 5 => unposted.next().map_or(Ok(()), |buffer| {
                    let end = buffer.len() - GUARD;
                    engine
                        .irecv(queue, (&mut buffer[GUARD..end]).into(), Source::Any, TagFilter::Any)
                        .map(drop)
                }),
                6 => engine.iprobe(queue, Source::Any, TagFilter::Any).map(drop),
                _ => engine.progress().map(drop),
            }
        };
        noticed = noticed.or(outcome.err());

        // One bit of the newest frame to the other side, past the stamp that announces it.
        let segment = &mut segments[1 - rank];
        let is_written = |&index: &usize| *segment.word(first_cell + index * CELL) != [0; 4];
        if let Some(newest) = (0..128).take_while(is_written).last().filter(|_| random.u8(..12) == 0) {
            segment.word(first_cell + newest * CELL + random.usize(4..48))[0] ^= 1 << random.u8(..8);
        }
    }

    drop(engines);
    assert!(data.iter().all(|&byte| byte == 7));
    assert!(buffers.iter().all(|buffer| {
        buffer[..GUARD].iter().chain(&buffer[buffer.len() - GUARD..]).all(|&byte| byte == 0xAA)
    }));
    noticed
}

fn damage_is_noticed(kind: FabricKind, causes: &[&str]) {
    let seeds = if std::env::var_os("PML_TEST_LONG").is_some() { 30_000 } else { 1500 };
    let play =
        |seed| std::panic::catch_unwind(|| run(kind, seed)).unwrap_or_else(|_| panic!("with seed {seed}"));
    let errors: Vec<String> = (0..seeds).filter_map(play).map(|error| error.to_string()).collect();
    for cause in causes {
        assert!(errors.iter().any(|error| error.contains(cause)), "no damage led to {cause:?}");
    }
}

fn damaged_frames_give_an_error_or_nothing_and_never_a_panic() {
    damage_is_noticed(FabricKind::Shm, &["a malformed frame"]);
}

fn so_do_portals_frames_and_headers() {
    let causes = ["a malformed frame", "a malformed control put", "an answer to no message of ours"];
    damage_is_noticed(FabricKind::EmbeddedPortals, &causes);
}

fn a_staged_send_that_is_answered_between_two_chunks_is_an_error() {
    let error = run(FabricKind::EmbeddedPortals, 4197).unwrap().to_string();
    assert!(error.contains("an answer to no message of ours"), "{error}");
}

fn a_ring_whose_claimant_died_before_announcing_it_hides_no_later_one() {
    /// Where a segment counts the knocks.
    const KNOCKS: usize = 24;
    let [mut ours, mut dying, mut living] =
        [(); 3].map(|()| Embedded::open(Limits { entries: 1, headers: 0, message: 8 }, 2).unwrap());
    let address = ours.address();
    let knock = |from: &mut Embedded| {
        let target = from.add_processes(&[&address]).unwrap()[0];
        let put = Put {
            start: std::ptr::null(),
            len: 0,
            target,
            portal: Portal(0),
            bits: 0,
            offset: 0,
            header: 0,
            ack: false,
            user: 0,
        };
        // SAFETY: it has no data.
        unsafe { from.put(put) }.unwrap();
    };
    knock(&mut dying);
    *Segment::attach(&address).word(KNOCKS) = [0; 4];

    assert!(!ours.progress().unwrap());
    let dead = ours.add_processes(&[&dying.address()]).unwrap()[0];
    ours.abandon(dead).unwrap();

    knock(&mut living);
    assert!(ours.progress().unwrap());
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        damaged_frames_give_an_error_or_nothing_and_never_a_panic,
        so_do_portals_frames_and_headers,
        a_staged_send_that_is_answered_between_two_chunks_is_an_error,
        a_ring_whose_claimant_died_before_announcing_it_hides_no_later_one
    ]
}
