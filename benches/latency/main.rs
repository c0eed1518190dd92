//! What the layer costs: 8-byte latency on the raw tier, beside a bare UCP loop in the same two
//! processes, in alternating rounds; and a shared instance beside an unshared one.
//!
//! ```sh
//! cargo bench --bench latency
//! cargo bench --bench latency --features portals4-system   # also beside a bare Portals loop
//! ```

#[cfg(feature = "portals4-system")]
mod bare_portals;
mod bare_ucp;

use std::process::Command;
use std::time::{Duration, Instant};

use pml::bootstrap::{Job, detect};
use pml::{Comm, Config, Fabric, FabricKind, Mode, Pml, Rank, Shared, Sharing, Tag};
use pml_bootstrap::launch::{Launch, Plan};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 101;
const TRIPS: u32 = 10_000;

/// One end of a ping-pong.
trait Player {
    fn send(&mut self, data: &[u8; 8]);
    fn recv(&mut self, buffer: &mut [u8; 8]);
}

/// Half a round trip, in microseconds.
fn ping_pong(player: &mut impl Player, first: bool, trips: u32) -> f64 {
    let (mut buffer, mut start) = ([0; 8], Instant::now());
    for trip in 0..=trips {
        // The first trip only brings the two ends together.
        if trip == 1 {
            start = Instant::now();
        }
        let data = u64::from(trip).to_ne_bytes();
        if first {
            player.send(&data);
        }
        player.recv(&mut buffer);
        if !first {
            player.send(&data);
        }
    }
    let elapsed = start.elapsed();
    assert_eq!(u64::from_ne_bytes(buffer), u64::from(trips));
    elapsed.as_secs_f64() * 1e6 / f64::from(2 * trips)
}

struct Ours<'a> {
    engine: &'a mut pml::raw::Engine<pml::Fabric>,
    world: pml::raw::Queue,
    other: Rank,
}

impl Player for Ours<'_> {
    #[inline(always)]
    fn send(&mut self, data: &[u8; 8]) {
        // SAFETY: it has finished when it returns.
        unsafe { self.engine.send(self.world, data[..].into(), self.other.into(), Tag(0), Mode::Standard) }
            .expect("send");
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8; 8]) {
        // SAFETY: it has finished when it returns.
        unsafe { self.engine.recv(self.world, (&mut buffer[..]).into(), self.other.into(), 0.into()) }
            .expect("recv");
    }
}

fn through(pml: &Pml, trips: u32) -> f64 {
    let (world, rank) = (pml.world().queue(), pml.world().rank().0);
    // SAFETY: the engine is not replaced.
    unsafe {
        pml.with_engine(|engine| {
            ping_pong(&mut Ours { engine, world, other: Rank(1 - rank) }, rank == 0, trips)
        })
    }
}

impl<S: Sharing> Player for (Comm<Fabric, S>, u32) {
    #[inline(always)]
    fn send(&mut self, data: &[u8; 8]) {
        self.0.send(data, self.1, 0).expect("send");
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8; 8]) {
        self.0.recv(buffer, self.1, 0).expect("recv");
    }
}

fn safely<S: Sharing>(pml: &Pml<Fabric, S>) -> f64 {
    let rank = pml.world().rank().0;
    ping_pong(&mut (pml.world(), 1 - rank), rank == 0, TRIPS)
}

/// What sharing an instance costs one thread, on the safe tier.
fn beside_shared(first: bool, unshared: &Pml, config: &Config) -> Outcome<()> {
    let (shared, name) = (pml::open_with::<Shared>(config, detect()?)?, unshared.description().name);
    compare(
        first,
        &mut [
            (format!("{name}, safe"), &mut || safely(unshared)),
            (format!("{name}, shared"), &mut || safely(&shared)),
        ],
    );
    Ok(shared.finalize().map(drop)?)
}

/// The median, and the quartiles.
fn summary(samples: impl Iterator<Item = f64>) -> String {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]);
    format!("{median:.3} ({low:.3} to {high:.3})")
}

/// Runs the contestants in alternating rounds, and compares each with the one before it.
fn compare(first: bool, contestants: &mut [(String, &mut dyn FnMut() -> f64)]) {
    let mut samples = vec![Vec::new(); contestants.len()];
    for round in 0..ROUNDS {
        for index in (0..samples.len()).map(|turn| (turn + round) % contestants.len()).collect::<Vec<usize>>()
        {
            samples[index].push(contestants[index].1());
        }
    }
    for (index, (name, _)) in contestants.iter().enumerate().filter(|_| first) {
        print!("{name:28} {} µs", summary(samples[index].iter().copied()));
        if let Some(before) = index.checked_sub(1) {
            print!(
                ", {}× the line above",
                summary(samples[index].iter().zip(&samples[before]).map(|(ours, theirs)| ours / theirs))
            );
        }
        println!();
    }
}

fn play() -> Outcome<()> {
    let config = Config::from_env()?;
    let ucx = pml::open(&config.clone().with_fabric(FabricKind::Ucx))?;
    let embedded = pml::open(&config.clone().with_fabric(FabricKind::EmbeddedPortals))?;
    let mut job = Job::join(detect()?)?;
    let first = job.rank() == Rank(0);
    let mut bare = bare_ucp::BareUcp::connect(&mut job)?;
    compare(
        first,
        &mut [
            (format!("bare UCP {}", ucx.description().version), &mut || ping_pong(&mut bare, first, TRIPS)),
            (ucx.description().name, &mut || through(&ucx, TRIPS)),
            (embedded.description().name, &mut || through(&embedded, TRIPS)),
        ],
    );
    beside_shared(first, &ucx, &config.clone().with_fabric(FabricKind::Ucx))?;
    beside_shared(first, &embedded, &config.with_fabric(FabricKind::EmbeddedPortals))?;
    ucx.finalize().and(embedded.finalize())?;
    #[cfg(feature = "portals4-system")]
    beside_bare_portals(&mut job)?;
    Ok(job.finish()?)
}

#[cfg(feature = "portals4-system")]
fn beside_bare_portals(job: &mut Job) -> Outcome<()> {
    let (first, system) =
        (job.rank() == Rank(0), pml::open(&Config::from_env()?.with_fabric(FabricKind::SystemPortals))?);
    if system.limits().adds_peers_later {
        system.world().barrier()?;
        let mut bare = bare_portals::BarePortals::connect(job)?;
        compare(
            first,
            &mut [
                ("bare Portals".into(), &mut || ping_pong(&mut bare, first, TRIPS / 20)),
                (system.description().name, &mut || through(&system, TRIPS / 20)),
            ],
        );
    } else if first {
        println!("bare Portals: skipped: the loop needs physical addressing");
    }
    Ok(system.finalize().map(drop)?)
}

fn main() -> Outcome<()> {
    if std::env::var_os("PMI_FD").is_some() {
        return play();
    }
    let program = std::env::current_exe()?;
    Ok(Launch::start(Plan::of(2), || Command::new(&program))?.wait(Some(Duration::from_secs(600)), |_| ())?)
}
