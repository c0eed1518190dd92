//! Ranks that are killed, and the ranks that go on.

use std::time::Duration;

use libtest_mimic::Trial;
use pml::one_sided::{Access, Atomic, Descriptor, RemoteLayout};
use pml::{Comm, Error, Mode, Pml, Rank, Result, Source};

use crate::fabrics::{Fabric, each_of};
use crate::payload::payload;
use crate::{expect, job_with, long};

/// The tags between the victim and the others, and among those.
const DOOMED: u32 = 1;
const NEVER: u32 = 2;
const LIVING: u32 = 3;

const PROMPTLY: Duration = Duration::from_secs(2);

fn clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap()
}

/// The kernel sends the signal, so it strikes at any instruction.
fn die_after(delay: Duration) {
    // SAFETY: zero is valid for both structs, and the pointers are valid for the calls.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        let mut setting: libc::itimerspec = std::mem::zeroed();
        setting.it_value.tv_nsec = delay.subsec_nanos().max(1).into();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &setting, std::ptr::null_mut()), 0);
    }
}

fn die() -> ! {
    die_after(Duration::ZERO);
    loop {
        std::thread::park();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    BeforeContact,
    Eager,
    SendingLong,
    ReceivingLong,
    OneSided,
    Finalizing,
}

/// What every rank derives from the seed.
struct Plot {
    moment: Moment,
    victim: Rank,
    delay: Duration,
    len: usize,
    mode: Mode,
    wildcard: bool,
}

impl Plot {
    fn new(seed: u64, size: u32) -> Self {
        use Moment::*;
        let mut random = fastrand::Rng::with_seed(seed);
        let moment =
            [BeforeContact, Eager, SendingLong, ReceivingLong, OneSided, Finalizing][seed as usize % 6];
        let (longest_delay, lens) = match moment {
            BeforeContact | Finalizing => (1500, [8, 3000, 300_000]),
            Eager => (20_000, [8, 4000, 15_000]),
            SendingLong | ReceivingLong | OneSided => (20_000, [40_000, 600_000, 5 << 20]),
        };
        Self {
            moment,
            victim: Rank(random.u32(..size)),
            delay: Duration::from_micros(random.u64(..longest_delay) >> random.u32(..4)),
            len: lens[random.usize(..3)],
            mode: if random.u8(..4) == 0 { Mode::Synchronous } else { Mode::Standard },
            wildcard: random.bool(),
        }
    }

    /// One step of the traffic between the victim and each of `others`, on either side.
    fn step(&self, world: &Comm, others: &[Rank], n: u64) -> Result<()> {
        let is_victim = world.rank() == self.victim;
        let idle = if is_victim { Moment::ReceivingLong } else { Moment::SendingLong };
        let mut sends = Vec::new();
        for &other in others.iter().filter(|_| self.moment != idle) {
            sends.push(world.isend_as(self.mode, payload(n, self.len), other, DOOMED)?);
        }
        let idle = if is_victim { Moment::SendingLong } else { Moment::ReceivingLong };
        for &other in others.iter().filter(|_| self.moment != idle) {
            let source = if self.wildcard && !is_victim { Source::Any } else { other.into() };
            let mut recvs = vec![world.irecv(vec![0_u8; self.len], source, DOOMED)?];
            // Other ranks live, so the wildcard alone would wait for ever.
            recvs.extend((source == Source::Any).then(|| world.irecv(vec![], other, NEVER)).transpose()?);
            let (_, first) = pml::RequestSet::wait_any(&mut recvs).unwrap();
            if first.is_err() {
                recvs.iter().try_for_each(|recv| recv.cancel())?;
                pml::RequestSet::wait_all(&mut recvs);
            }
            assert!(first?.1 == payload(n, self.len), "message {n} is wrong");
        }
        sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
    }

    /// Active messages, puts, gets and atomics both ways, for as long as they work.
    fn reach_across(&self, pml: &Pml, others: &[Rank]) -> Result<()> {
        let world = pml.world();
        pml.set_handler(0, |_, message| assert!(message.payload == payload(7, message.payload.len())));
        let region = pml.allocate(self.len, Access::READ_WRITE)?;
        let mut remotes = Vec::new();
        for &other in others {
            let send = world.isend(region.descriptor().to_bytes(), other, DOOMED)?;
            let theirs = Descriptor::from_bytes(&world.recv_vec(1 << 20, other, DOOMED)?.1)?;
            // SAFETY: no region is ever deregistered.
            remotes.push((world.peers()[other.0 as usize], unsafe { pml.open_remote(&theirs)? }));
            send.wait()?;
        }
        std::mem::forget(region);
        let (data, mut back) = (payload(7, self.len), vec![0_u8; self.len]);
        loop {
            for (peer, remote) in &remotes {
                pml.send_active(*peer, 0, &[], &data[..40_000])?;
                remote.put(0, data.clone())?.wait()?;
                remote.flush()?.wait()?;
                back = remote.get(0, back)?.wait()?.1;
                assert!(back == data);
                assert_eq!(remote.fetch_atomic(0, Atomic::Add(0_u32))?.wait()?.1[0].to_ne_bytes(), data[..4]);
                let gapped =
                    remote.get_at(RemoteLayout::strided(0, 10_000, 1, 2), vec![0_u8; 10_000])?.wait()?.1;
                assert!(gapped.iter().eq(data[..20_000].iter().step_by(2)));
                pml.progress()?;
            }
        }
    }
}

fn talk_among(world: &Comm, living: &[Rank]) -> Result<()> {
    for len in [0, 8, 5000, 200_000] {
        let sends =
            living.iter().map(|&to| Ok(world.isend(payload(world.rank().0.into(), len), to, LIVING)?));
        let sends = sends.collect::<Result<Vec<_>>>()?;
        for &from in living {
            assert!(world.recv_vec::<u8>(len, from, LIVING)?.1 == payload(from.0.into(), len));
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    }
    Ok(())
}

fn play_kill(pml: Pml, seed: u64) -> Result<()> {
    let world = pml.world();
    let plot = Plot::new(seed, world.size());
    let living: Vec<Rank> = (0..world.size()).map(Rank).filter(|&rank| rank != plot.victim).collect();
    let others = if world.rank() == plot.victim { &living[..] } else { &[plot.victim] };
    let traffic = || match plot.moment {
        Moment::OneSided => plot.reach_across(&pml, others),
        _ => (0..).try_for_each(|n| plot.step(&world, others, n)),
    };

    if plot.moment == Moment::Finalizing {
        plot.step(&world, others, 0)
            .or_else(|error| if error == Error::RankDied(plot.victim) { Ok(()) } else { Err(error) })?;
    }
    if world.rank() == plot.victim {
        println!("dies at {}", (clock() + plot.delay).as_micros());
        die_after(plot.delay);
        match plot.moment {
            Moment::BeforeContact => {}
            Moment::Finalizing => drop(pml.finalize()?),
            _ => traffic()?,
        }
        std::thread::sleep(plot.delay);
        die();
    }
    if plot.moment != Moment::Finalizing {
        let error = traffic().unwrap_err();
        println!("learns at {}", clock().as_micros());
        let named = [Error::RankDied(plot.victim), Error::PeerDied(world.peers()[plot.victim.0 as usize])];
        assert!(named[..1 + usize::from(plot.moment == Moment::OneSided)].contains(&error), "{error}");
    }
    talk_among(&world, &living)?;
    pml.finalize()?;
    println!("survived");
    Ok(())
}

/// Rank 2 leaves two messages and dies. Then rank 1 does.
fn play_rules(pml: Pml) -> Result<()> {
    let (world, dead) = (pml.world(), Err(Error::RankDied(Rank(2))));
    let (pair, copy) = (world.split((world.rank().0 != 1).then_some(0), 0)?, world.dup()?);
    if world.rank().0 == 2 {
        (0..2_u8).try_for_each(|n| world.send(&[n], 0, DOOMED))?;
        world.send_as(Mode::Synchronous, &[0_u8], 0, LIVING)?;
        world.recv(&mut [0_u8], 1, LIVING)?;
        die();
    }
    if world.rank().0 == 1 {
        world.recv(&mut [0_u8], 0, LIVING)?;
        world.send(&[0_u8], 2, LIVING)?;
        assert_eq!(world.barrier(), dead);
        assert_eq!(world.probe(2, NEVER).map(drop), dead);
        world.send_as(Mode::Synchronous, &[5_u8], 0, LIVING)?;
        world.recv(&mut [0_u8], 0, LIVING)?;
        die();
    }

    let pair = pair.unwrap();
    let (named, wild) = (world.irecv(vec![0_u8], 2, NEVER)?, world.irecv(vec![0_u8], Source::Any, NEVER)?);
    let (unmatched, mut persistent) =
        (world.isend_as(Mode::Synchronous, vec![0_u8], 2, NEVER)?, world.recv_init(vec![0_u8], 2, NEVER)?);
    world.recv(&mut [0_u8], 2, LIVING)?;
    world.send(&[0_u8], 1, LIVING)?;
    assert_eq!(named.wait().map(drop).map_err(Error::from), dead);
    assert_eq!(unmatched.wait().map(drop).map_err(Error::from), dead);
    assert_eq!((world.dead_ranks(), pair.dead_ranks()), (vec![Rank(2)], vec![Rank(1)]));

    // What had arrived is still there, and nothing else is.
    assert_eq!(world.recv_vec::<u8>(1, 2, DOOMED)?.1, [0]);
    let mut byte = [9_u8];
    world.recv(&mut byte, 2, DOOMED)?;
    assert_eq!(byte, [1]);
    assert_eq!(world.recv(&mut byte, 2, DOOMED).map(drop), dead);
    assert_eq!(world.iprobe(2, DOOMED).map(drop), dead);
    assert_eq!(persistent.start(), dead);
    assert_eq!(world.send(&byte, 2, DOOMED), dead);
    assert_eq!(world.dup().map(drop), dead);
    copy.disconnect()?;

    // A wildcard fails only in a wait, and only when no other rank is left.
    let own = pair.irecv(vec![0_u8], Source::Any, 0)?;
    pml.progress()?;
    pair.send(&[4_u8], 0, 0)?;
    assert_eq!(own.wait()?.1, [4]);
    assert_eq!(pair.recv(&mut byte, Source::Any, 0), Err(Error::RankDied(Rank(1))));
    assert_eq!(pair.probe(Source::Any, 0), Err(Error::RankDied(Rank(1))));
    let awaited = futures_lite::future::block_on(async { pair.irecv(vec![0_u8], Source::Any, 0)?.await });
    assert_eq!(awaited.map(drop).map_err(Error::from), Err(Error::RankDied(Rank(1))));
    world.recv(&mut byte, Source::Any, LIVING)?;
    assert_eq!(byte, [5]);
    world.send(&byte, 1, LIVING)?;
    assert_eq!(wild.wait().map(drop).map_err(Error::from), dead);
    pml.finalize()?;
    println!("survived");
    Ok(())
}

/// Rank 2 dies while rank 0 is in a collective's long send to rank 1, who has given up on it.
fn play_collective(pml: Pml) -> Result<()> {
    let (world, data) = (pml.world(), vec![0_u8; 1 << 20]);
    let (queue, tag) = world.collective_queue();
    // SAFETY: the data outlives the instance.
    let start = || unsafe {
        pml.with_engine(|engine| engine.isend(queue, data[..].into(), Rank(1).into(), tag, Mode::Standard))
    };
    match world.rank().0 {
        0 => {
            let send = start()?;
            world.send(&[0_u8], 2, LIVING)?;
            pml.wait_raw(send)?;
            assert_eq!(world.probe(2, NEVER).map(drop), Err(Error::RankDied(Rank(2))));
            assert_eq!(start().map(drop), Err(Error::RankDied(Rank(2))));
        }
        1 => assert_eq!(world.probe(2, NEVER).map(drop), Err(Error::RankDied(Rank(2)))),
        _ => world.recv(&mut [0_u8], 0, LIVING).map(|_| die())?,
    }
    talk_among(&world, &[Rank(0), Rank(1)])?;
    pml.finalize()?;
    println!("survived");
    Ok(())
}

pub(crate) fn play(role: &str) -> Result<()> {
    match role.parse() {
        Ok(seed) => play_kill(pml::init()?, seed),
        Err(_) if role == "collective" => play_collective(pml::init()?),
        Err(_) if role == "rules" => play_rules(pml::init()?),
        Err(_) if std::env::var("PMI_RANK").unwrap() == "1" => die(),
        Err(_) => {
            println!("init: {}", pml::init().map(drop).unwrap_err());
            Ok(())
        }
    }
}

fn survivors_learn_of_a_random_kill_and_go_on(fabric: &Fabric) {
    let times = |text: &str, prefix: &str| -> Vec<u64> {
        text.lines().filter_map(|line| line.strip_prefix(prefix)?.parse().ok()).collect()
    };
    let mut slowest = Duration::ZERO;
    // UCX 1.13 itself may crash if a peer dies around a put or a get, as the manual says.
    let is_fair = |&seed: &u64| {
        !["ucx", "shm-ucx-tcp"].contains(&&*fabric.name) || Plot::new(seed, 3).moment != Moment::OneSided
    };
    for seed in (0..).filter(is_fair).take(if long() { 200 } else { 18 }) {
        let mut job =
            job_with(&["-n", "3", "--keep-going", "--config", &fabric.config], &format!("deaths {seed}"));
        let victim = Plot::new(seed, 3).victim;
        let text = expect(&mut job, 137, &[&format!("rank {victim} failed (signal: 9")]);
        assert_eq!(
            (text.matches("survived").count(), text.matches("pml: ").count()),
            (2, 1),
            "seed {seed}:\n{text}"
        );
        let delays = times(&text, "learns at ")
            .into_iter()
            .map(|learns| learns.saturating_sub(times(&text, "dies at ")[0]));
        slowest = delays.map(Duration::from_micros).fold(slowest, Duration::max);
        assert!(slowest < PROMPTLY, "seed {seed} took {slowest:?}:\n{text}");
    }
    println!("the slowest learned after {slowest:.0?}");
}

fn what_names_a_dead_rank_fails_and_what_it_had_sent_arrives(fabric: &Fabric) {
    let mut job = job_with(&["-n", "3", "--keep-going", "--config", &fabric.config], "deaths rules");
    let text = expect(&mut job, 137, &["rank 2 failed (signal: 9", "rank 1 failed (signal: 9", "survived"]);
    assert_eq!(text.matches("pml: ").count(), 2, "{text}");
}

fn a_failed_collective_releases_its_living_senders(fabric: &Fabric) {
    let mut job = job_with(&["-n", "3", "--keep-going", "--config", &fabric.config], "deaths collective");
    let text = expect(&mut job, 137, &["rank 2 failed (signal: 9"]);
    assert_eq!(text.matches("survived").count(), 2, "{text}");
}

fn a_rank_that_dies_before_the_start_is_named() {
    let text = expect(&mut job_with(&["-n", "3", "--keep-going"], "deaths early"), 137, &[]);
    assert_eq!(text.matches("init: rank 1 has died").count(), 2, "{text}");
}

fn surviving_on_shared_memory_alone_is_refused(fabric: &Fabric) {
    let mut job = job_with(&["-n", "2", "--keep-going", "--config", &fabric.config], "hello");
    expect(job.env("UCX_TLS", "self,sm"), 3, &["UCX needs a network, such as tcp"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let fabrics = [
        "shm",
        "shm-rings",
        "portals4",
        "portals4-tiny",
        "portals4-eager",
        "ucx",
        "ucx-latest",
        "shm-embedded",
        "shm-ucx-tcp",
    ];
    let mut trials = crate::harness::tests![a_rank_that_dies_before_the_start_is_named];
    trials.extend(each_of!(
        fabrics,
        survivors_learn_of_a_random_kill_and_go_on,
        a_failed_collective_releases_its_living_senders,
        what_names_a_dead_rank_fails_and_what_it_had_sent_arrives
    ));
    trials.extend(each_of!(["ucx", "ucx-latest"], surviving_on_shared_memory_alone_is_refused));
    trials
}
