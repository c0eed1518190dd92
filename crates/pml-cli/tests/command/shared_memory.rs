//! Our own shared memory: private, nameless, and happy in a container.

use std::os::unix::process::CommandExt;

use std::process::Child;

use libtest_mimic::Trial;

use crate::fabrics::{Fabric, each_of};
use crate::harness::needing;
use crate::run::{assert_all_end, signal, spawn};
use crate::{PML, expect, limited};

fn lingering_job(fabric: &Fabric) -> (Child, Vec<i32>) {
    let program = std::env::current_exe().unwrap();
    spawn(&["run", "-n", "2", "--config", &fabric.config, "--", program.to_str().unwrap()], "linger", 2)
}

fn kill(mut launcher: Child, ranks: &[i32]) {
    signal(ranks[0], libc::SIGKILL);
    assert!(!launcher.wait().unwrap().success());
    assert_all_end(ranks);
}

fn all_shared_memory_is_nameless_so_a_kill_leaves_no_file(fabric: &Fabric) {
    let (launcher, ranks) = lingering_job(fabric);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", ranks[0])).unwrap();
    kill(launcher, &ranks);
    let shared: Vec<&str> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
    assert!(
        shared.len() >= 2 && shared.iter().all(|line| line.ends_with("/SYSV00000000 (deleted)")),
        "{shared:#?}"
    );
}

/// The permissions of the System V segments that a process has made.
fn segments_of(process: i32) -> Vec<String> {
    let table = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<&str>>());
    rows.filter(|row| row[4] == process.to_string()).map(|row| row[2].into()).collect()
}

fn it_is_its_users_alone_and_ends_with_the_job(fabric: &Fabric) {
    let (launcher, ranks) = lingering_job(fabric);
    let before = segments_of(ranks[0]);
    kill(launcher, &ranks);
    // The first digit says that it is marked for removal.
    assert_eq!((before, segments_of(ranks[0])), (vec!["1600".into()], vec![]));
}

/// What Docker's default profile does to the two calls.
fn deny_cross_process_copies() -> std::io::Result<()> {
    let step = |code: u32, k: u32, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut program = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the program is valid for the call.
    let failed = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } != 0;
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

fn sixty_four_ranks_talk_in_a_container(fabric: &Fabric) {
    let mut command = limited("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs -o size=64m none /dev/shm && "$0" run -n 64 -- "$1""#,
        PML,
    ]);
    command
        .arg(std::env::current_exe().unwrap())
        .env("PML_TEST_ROLE", "crowds all")
        .env("PML_CONFIG", &fabric.config);
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(deny_cross_process_copies) };
    assert_eq!(expect(&mut command, 0, &[]), "done\n".repeat(64));
}

pub(crate) fn trials() -> Vec<Trial> {
    let fabrics = ["shm", "portals4"];
    each_of!(fabrics, sixty_four_ranks_talk_in_a_container)
        .map(|trial| needing("root", *crate::HAS_NAMESPACES, trial))
        .chain(each_of!(
            fabrics,
            all_shared_memory_is_nameless_so_a_kill_leaves_no_file,
            it_is_its_users_alone_and_ends_with_the_job
        ))
        .collect()
}
