//! Too few descriptors, too little memory, and launchers that die or babble.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use libtest_mimic::Trial;
use pml::Result;

use crate::fabrics::{Fabric, each_of};
use crate::harness::tests;
use crate::{limited, outcome, pml};

/// Says what went wrong, and exits with 3.
pub(crate) fn play() -> Result<()> {
    // A small allocation that fails aborts, as the manual says. So the heap gets their room first, and keeps it.
    // SAFETY: it only sets a threshold.
    unsafe { libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX) };
    drop(std::hint::black_box([(); 24].map(|()| Vec::<u8>::with_capacity(100_000))));
    let job = || {
        let pml = pml::init()?;
        crate::crowds::all_to_all(&pml.world())?;
        pml.finalize()
    };
    job().map(drop).inspect_err(|error| {
        println!("error: {error}");
        std::process::exit(3)
    })
}

/// Runs jobs under rising limits until one succeeds. Each failure must be an error that has one of `causes`.
fn starve(
    fabric: &Fabric,
    options: &[&str],
    resource: &str,
    limits: impl Iterator<Item = usize>,
    causes: &[&str],
) {
    for (failures, limit) in limits.enumerate() {
        let mut job = pml(&["run", "--config", &fabric.config]);
        job.args(options).args(["--", "prlimit", &format!("--{resource}={limit}")]);
        let (code, text) =
            outcome(job.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", "scarcity job"));
        if code == Some(0) {
            return assert!(failures > 0, "{limit} was enough already");
        }
        let is_named =
            |line: &str| line.starts_with("error: ") && causes.iter().any(|cause| line.contains(cause));
        assert!(
            code == Some(3) && text.lines().any(is_named) && !text.contains("panicked"),
            "{resource} {limit}: {code:?}\n{text}"
        );
    }
    panic!("no limit was enough");
}

fn too_few_descriptors_are_named(fabric: &Fabric) {
    let causes = ["Too many open files"];
    starve(fabric, &["-n", "3"], "nofile", 4..100, &causes);
    starve(fabric, &["-n", "24", "--keep-going"], "nofile", (20..200).step_by(25), &causes);
}

fn too_little_memory_is_named(fabric: &Fabric) {
    let causes = ["Cannot allocate memory", "cannot allocate", "Out of memory", "failed to map segment"];
    starve(fabric, &["-n", "3"], "as", (17..1000).step_by(3).map(|mebibytes| mebibytes << 20), &causes);
}

/// What a lone rank says when its launcher gives `replies` and then goes.
fn served(replies: &[&str]) -> String {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut rank = limited(std::env::current_exe().unwrap().to_str().unwrap());
    rank.envs([("PML_TEST_ROLE", "scarcity job"), ("PMI_FD", "0"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
    let child = rank.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).spawn().unwrap();
    drop(rank);
    for (reply, _request) in replies.iter().zip(BufReader::new(ours.try_clone().unwrap()).lines()) {
        writeln!(ours, "{reply}").unwrap();
    }
    drop(ours);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    String::from_utf8(output.stdout).unwrap()
}

const REPLIES: [&str; 5] = [
    "cmd=response_to_init rc=0",
    "cmd=my_kvsname kvsname=k",
    "cmd=get_result rc=-1",
    "cmd=put_result rc=0",
    "cmd=barrier_out",
];

fn a_launcher_that_dies_at_any_step_is_named() {
    for step in 0..=REPLIES.len() {
        let text = served(&REPLIES[..step]);
        assert!(text.starts_with("error: launcher: it has gone"), "{text}");
    }
}

fn a_malformed_reply_at_any_step_is_quoted() {
    for step in 0..=REPLIES.len() {
        let text = served(&[&REPLIES[..step], &["cmd=what rc=0"]].concat());
        assert!(text.starts_with("error: launcher: expected") && text.contains("cmd=what"), "{text}");
    }
    let text = served(&[&REPLIES[..], &["cmd=get_result value=xyz."]].concat());
    assert!(text.contains("what rank 0 published") && text.contains("malformed"), "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials =
        tests![a_launcher_that_dies_at_any_step_is_named, a_malformed_reply_at_any_step_is_quoted];
    trials.extend(each_of!(
        ["shm", "portals4", "ucx", "ucx-latest"],
        too_few_descriptors_are_named,
        too_little_memory_is_named
    ));
    trials
}
