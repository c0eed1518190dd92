//! The embedded provider's copies from process to process: when the kernel refuses them, and when their
//! receiver has gone.

use libtest_mimic::Trial;
use pml::bootstrap::{Job, detect};
use pml::{Result, Source};

use crate::harness::tests;
use crate::payload::payload;
use crate::{expect, job_with};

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

/// Messages go both ways, and from the third on rank 0 may not make `call`.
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

pub(crate) fn play(role: &str) -> Result<()> {
    match role {
        "read" => play_refused(libc::SYS_process_vm_readv),
        "write" => play_refused(libc::SYS_process_vm_writev),
        _ => play_closed(),
    }
}

const ON_EMBEDDED: [&str; 4] = ["-n", "2", "--config", "config/portals4.toml"];

fn a_copy_that_the_kernel_refuses_goes_through_the_ring() {
    for role in ["direct read", "direct write"] {
        assert_eq!(expect(&mut job_with(&ON_EMBEDDED, role), 0, &[]), "");
    }
}

fn nothing_is_written_to_an_instance_that_has_been_dropped() {
    // Neither rank finalizes.
    expect(&mut job_with(&ON_EMBEDDED, "direct closed"), 1, &["untouched"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        a_copy_that_the_kernel_refuses_goes_through_the_ring,
        nothing_is_written_to_an_instance_that_has_been_dropped
    ]
}
