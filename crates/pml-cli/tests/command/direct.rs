//! Copies from process to process: when the kernel refuses them, when their receiver has gone, and who makes them.

use std::process::Command;
use std::time::Duration;

use libtest_mimic::Trial;
use pml::bootstrap::{Job, detect};
use pml::{Result, Source};

use crate::fabrics::{Fabric, each_of};
use crate::harness::needing;
use crate::payload::payload;
use crate::{expect, job_with, long};

const LEN: usize = 3 << 20;

/// From now on the system call fails, as a container's filter would have it.
fn forbid(call: libc::c_long) {
    let step = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

/// Messages go both ways, at once and then in turn, and from the third on rank 0 may not make `call`.
fn play_refused(call: libc::c_long) -> Result<()> {
    let pml = pml::init()?;
    let (world, rank) = (pml.world(), pml.world().rank().0);
    for n in 0..20 {
        if (n, rank) == (2, 0) {
            forbid(call);
        }
        let mut buffer = vec![0_u8; LEN + 1];
        world.sendrecv((&payload(n, LEN + 1), 1 - rank, 0), (&mut buffer, 1 - rank, 0))?;
        assert!(buffer == payload(n, LEN + 1), "message {n} is wrong");
        if n % 2 == u64::from(rank) {
            world.send(&buffer, 1 - rank, 1)?;
        } else {
            assert!(world.recv_vec::<u8>(LEN + 1, 1 - rank, 1)?.1 == buffer, "its echo is wrong");
        }
    }
    pml.finalize().map(drop)
}

/// Rank 0 asks for a message's data, and drops its instance before rank 1 has seen that.
fn play_closed() -> Result<()> {
    let (pml, mut job) = (pml::init()?, Job::join(detect()?)?);
    let world = pml.world();
    world.barrier()?;
    if world.rank().0 == 1 {
        let _send = world.isend(payload(0, LEN), 0, 0)?;
        (0..2).try_for_each(|_| job.exchange(&[]).map(drop))?;
        (0..100).try_for_each(|_| pml.progress().map(drop))?;
        return (0..2).try_for_each(|_| job.exchange(&[]).map(drop));
    }
    let (mut buffer, queue) = (vec![0_u8; LEN], world.queue());
    // SAFETY: the buffer outlives the instance.
    unsafe {
        pml.with_engine(|engine| engine.irecv(queue, (&mut buffer[..]).into(), Source::Any, 0.into()))?
    };
    job.exchange(&[])?;
    (0..100).try_for_each(|_| pml.progress().map(drop))?;
    drop((world, pml));
    assert!(buffer[..8] == payload(0, LEN)[..8], "the first piece has not come");
    buffer.fill(0xaa);
    (0..2).try_for_each(|_| job.exchange(&[]).map(drop))?;
    assert!(std::hint::black_box(&mut buffer).iter().all(|&byte| byte == 0xaa));
    println!("untouched");
    job.exchange(&[]).map(drop)
}

/// Rank 1 starts a send, and makes no call until rank 0 has the message.
fn play_away(len: usize) -> Result<()> {
    let (pml, job) = (pml::init()?, Job::join(detect()?)?);
    let (world, mut data) = (pml.world(), vec![0_u8; len]);
    data[len - LEN..].copy_from_slice(&payload(0, LEN));
    let mut send = None;
    if world.rank().0 == 1 {
        send = Some(world.isend(data, 0, 0)?);
    } else {
        let recv = world.irecv(vec![0_u8; len], 1, 0)?.wait_timeout(Duration::from_secs(30));
        assert!(recv.expect("it needs its sender")?.1 == data);
    }
    job.finish()?;
    send.map(|send| send.wait()).transpose()?;
    pml.finalize().map(drop)
}

/// Rank 1 waits in its sends, until it has helped with one.
fn play_waiting() -> Result<()> {
    let pml = pml::init()?;
    let (world, data) = (pml.world(), payload(0, LEN));
    if world.rank().0 == 1 {
        let has_helped = |_| world.send(&data, 0, 0).is_ok() && pml.counters()["shm.shared_copies"] > 0;
        assert!((0..2000).any(has_helped));
        world.send(&data[..0], 0, 0)?;
    } else {
        while let (_, message) = world.recv_vec::<u8>(LEN, 1, 0)?
            && !message.is_empty()
        {
            assert!(message == data);
        }
    }
    pml.finalize().map(drop)
}

pub(crate) fn play(role: &str) -> Result<()> {
    match role {
        "read" => play_refused(libc::SYS_process_vm_readv),
        "write" => play_refused(libc::SYS_process_vm_writev),
        "away" => play_away(LEN),
        // Each half is more than the kernel copies in one call.
        "huge" => play_away((4 << 30) + LEN),
        "waiting" => play_waiting(),
        _ => play_closed(),
    }
}

fn pair(fabric: &Fabric, role: &str) -> Command {
    job_with(&["-n", "2", "--config", &fabric.config], &format!("direct {role}"))
}

fn a_copy_that_the_kernel_refuses_goes_through_the_ring(fabric: &Fabric) {
    for role in ["read", "write"] {
        assert_eq!(expect(&mut pair(fabric, role), 0, &[]), "");
    }
}

fn nothing_is_written_to_an_instance_that_has_been_dropped(fabric: &Fabric) {
    // Neither rank finalizes.
    expect(&mut pair(fabric, "closed"), 1, &["untouched"]);
}

fn a_long_message_arrives_while_its_sender_computes(fabric: &Fabric) {
    expect(&mut pair(fabric, "away"), 0, &[]);
}

fn so_does_one_of_over_four_gibibytes(fabric: &Fabric) {
    expect(&mut pair(fabric, "huge"), 0, &[]);
}

fn a_sender_that_waits_copies_half(fabric: &Fabric) {
    expect(&mut pair(fabric, "waiting"), 0, &[]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let has_two_cores = std::thread::available_parallelism().unwrap().get() > 1;
    each_of!(
        ["shm", "portals4"],
        a_copy_that_the_kernel_refuses_goes_through_the_ring,
        nothing_is_written_to_an_instance_that_has_been_dropped
    )
    .chain(each_of!(["shm"], a_long_message_arrives_while_its_sender_computes))
    .chain(
        each_of!(["shm"], so_does_one_of_over_four_gibibytes).map(|trial| needing("--long", long(), trial)),
    )
    .chain(
        each_of!(["shm"], a_sender_that_waits_copies_half)
            .map(|trial| needing("two cores", has_two_cores, trial)),
    )
    .collect()
}
