//! Instances that end in mid-transfer, in processes that live on.
//!
//! The ranks signal to each other through a first instance, and it is a second that ends.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use libtest_mimic::Trial;
use pml::{Comm, Config, Error, Fabric, Mode, Pml, Result, Shared, Strided};

use crate::fabrics::{self, each_of};
use crate::harness::{needing, test};
use crate::payload::payload;
use crate::{config_file, expect, job_with, long};

const LEN: usize = 1 << 20;

struct Signals(Comm<Fabric, Shared>);

impl Signals {
    fn meet(&self) -> Result<()> {
        self.0.barrier()
    }
}

/// A panic in a handler ends the instance, and leaves its handles alive.
fn end(pml: &Pml) {
    let world = pml.world();
    pml.set_handler(0, |_, _| resume_unwind(Box::new(())));
    pml.send_active(world.peers()[world.rank().0 as usize], 0, b"", &[0_u8; 0]).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| pml.wait_until(|| false))).is_err());
}

/// Rank 0 starts a send in some `form`, or none, and drops everything.
fn sender_leaves(pml: Pml, signals: &Signals, form: &str) -> Result<()> {
    let (world, data) = (pml.world(), payload(0, LEN));
    if world.rank().0 == 0 {
        match form {
            "attached" => pml.attach(vec![0; LEN])?,
            "growing" => pml.attach_growing()?,
            "owned" => drop(world.isend(data.clone(), 1, 7)?),
            "strided" => {
                let spread = data.chunks(64).flat_map(|block| block.repeat(2)).collect::<Vec<u8>>();
                drop(world.isend(
                    Strided { data: spread, first: 0, count: LEN / 64, block: 64, stride: 128 },
                    1,
                    7,
                )?);
            }
            _ => {}
        }
        if matches!(form, "attached" | "growing") {
            world.send_as(Mode::Buffered, &data, 1, 7)?;
        }
        drop((world, pml));
        // If a buffer has been freed, these take its place.
        let _unrelated = std::hint::black_box(vec![vec![2_u8; LEN]; 8]);
        return signals.meet().and_then(|()| signals.meet());
    }
    signals.meet()?;
    let mut buffer = vec![0_u8; LEN];
    match world.recv(&mut buffer, 0, 7) {
        Ok(_) => assert!(buffer == data, "the message is wrong"),
        Err(error) => assert!(error.to_string().starts_with("rank 0 has died"), "{error}"),
    }
    signals.meet()
}

/// One rank's instance ends under a request that it still holds, while the other stays away for `absence`.
fn buffer_comes_back(pml: Pml, signals: &Signals, is_sender_ending: bool, absence: Duration) -> Result<()> {
    let (world, data) = (pml.world(), payload(0, LEN));
    let is_sender = world.rank().0 == 0;
    let send = is_sender.then(|| world.isend(data.clone(), 1, 7)).transpose()?;
    if is_sender != is_sender_ending {
        signals.meet()?;
        std::thread::sleep(absence);
        let request = send.map_or_else(|| world.irecv(vec![0_u8; LEN], 0, 7), Ok)?;
        if let Ok((_, buffer)) = request.wait() {
            assert!(buffer == data, "the message is wrong");
        }
        return signals.meet();
    }
    signals.meet()?;
    let request = match send {
        Some(send) => send,
        None => world.probe(0, 7).and_then(|_| Ok(world.irecv(vec![0_u8; LEN], 0, 7)?))?,
    };
    end(&pml);
    let mut buffer = request.wait().map_or_else(|failed| failed.buffer, |(_, buffer)| buffer);
    buffer.fill(2);
    signals.meet()?;
    assert!(
        std::hint::black_box(&buffer).iter().all(|&byte| byte == 2),
        "it was written after it had come back"
    );
    assert_eq!(pml.progress(), Err(Error::Panicked));
    Ok(())
}

pub(crate) fn play(role: &str) -> Result<()> {
    let job = pml::init_shared()?;
    let pml: Pml = pml::open_with(&Config::from_env()?, job.world().dup()?.into_bootstrap())?;
    let (signals, world) = (Signals(job.world()), pml.world());
    let other = 1 - world.rank().0;
    // Gets UCX's handshake over with.
    let greeting = world.isend_as(Mode::Synchronous, [0_u8], other, 0)?;
    world.recv(&mut [0_u8], other, 0).and_then(|_| Ok(greeting.wait()?))?;
    world.barrier()?;
    drop(world);
    match role {
        "receiver ends" => buffer_comes_back(pml, &signals, false, Duration::from_millis(2500)),
        "sender ends" => buffer_comes_back(pml, &signals, true, Duration::from_millis(500)),
        "nobody answers" => buffer_comes_back(pml, &signals, true, Duration::from_secs(600)),
        form => sender_leaves(pml, &signals, form),
    }?;
    job.finalize().map(drop)
}

fn run(config: &str, role: &str, code: i32, phrases: &[&str]) {
    expect(&mut job_with(&["-n", "2", "--config", config], &format!("departures {role}")), code, phrases);
}

fn a_receive_from_a_sender_that_has_left_is_right_or_fails(fabric: &fabrics::Fabric) {
    for form in ["attached", "growing", "owned", "strided", "nothing"] {
        run(&fabric.config, form, 0, &[]);
    }
}

fn a_buffer_that_has_come_back_is_left_alone(fabric: &fabrics::Fabric) {
    run(&fabric.config, "sender ends", 0, &[]);
    // With this option, it is the sender that copies a long message on UCX.
    let text = std::fs::read_to_string(crate::repository().join(&fabric.config)).unwrap();
    run(
        &config_file("put-zcopy", &format!("ucx.options.RNDV_SCHEME = 'put_zcopy'\n{text}")),
        "receiver ends",
        0,
        &[],
    );
}

pub(crate) fn trials() -> Vec<Trial> {
    let abort = test("departures::a_buffer_that_ucx_will_not_let_go_of_aborts_the_process", || {
        run(
            "config/ucx.toml",
            "nobody answers",
            128 + libc::SIGABRT,
            &["could still touch the program's buffer"],
        );
    });
    let fabrics = ["shm", "portals4", "ucx", "ucx-latest"];
    each_of!(
        ["shm", "portals4", "ucx", "ucx-latest", "ucx-tcp", "portals4-system"],
        a_receive_from_a_sender_that_has_left_is_right_or_fails
    )
    .chain(each_of!(fabrics, a_buffer_that_has_come_back_is_left_alone))
    .chain([needing("--long", long(), needing("ucx", *crate::HAS_UCX, abort))])
    .collect()
}
