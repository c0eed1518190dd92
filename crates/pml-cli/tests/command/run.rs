//! `pml run`, and starting a job.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;

use crate::harness::{needing, tests};
use crate::{HAS_NAMESPACES, HAS_UCX, PML, config_file, expect, job, limited, pml};

fn shell(ranks: &str, script: &str) -> Command {
    pml(&["run", "-n", ranks, "--", "sh", "-c", script])
}

/// Starts `pml` itself, with no `timeout` in between, and reads `lines` process ids from its ranks.
pub(crate) fn spawn(arguments: &[&str], role: &str, lines: usize) -> (Child, Vec<i32>) {
    let mut command = Command::new(PML);
    // A shell's background job ignores interrupts, and so would a launcher that it starts.
    // SAFETY: `signal` may be called after a fork.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut launcher = command
        .args(arguments)
        .current_dir(crate::repository())
        .env("PML_TEST_ROLE", role)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let ids = BufReader::new(launcher.stdout.as_mut().unwrap())
        .lines()
        .take(lines)
        .map(|line| line.unwrap().parse().unwrap())
        .collect();
    (launcher, ids)
}

pub(crate) fn signal(process: i32, signal: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

pub(crate) fn assert_all_end(processes: &[i32]) {
    let running = |id: &i32| {
        std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let start = Instant::now();
    while processes.iter().any(running) {
        assert!(start.elapsed() < Duration::from_secs(30), "some of {processes:?} are still running");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn output_and_arguments_pass_through_and_rank_0_reads_the_input() {
    let mut command =
        shell("2", r#"read line; echo "$PMI_RANK/$PMI_SIZE [$line] $1"; echo "error $PMI_RANK" >&2"#);
    let mut launcher = command
        .args(["sh", "$(a b) --c"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    launcher.stdin.take().unwrap().write_all(b"typed\n").unwrap();
    let output = launcher.wait_with_output().unwrap();
    let sorted = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes).lines().map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(sorted(&output.stdout).iter().eq(["0/2 [typed] $(a b) --c", "1/2 [] $(a b) --c"]));
    assert!(sorted(&output.stderr).iter().eq(["error 0", "error 1"]));
}

fn ranks_get_cores_of_their_own_only_when_there_are_enough() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let masks = |ranks: usize| {
        let text = expect(&mut shell(&ranks.to_string(), "grep Cpus_allowed: /proc/self/status"), 0, &[]);
        text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!(masks(cores), cores);
    assert_eq!(
        masks(std::fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor\t").count() + 1),
        1
    );
}

fn a_failing_rank_is_named_and_ends_the_rest() {
    let rest = "trap '' TERM; sleep 600";
    expect(
        &mut shell("3", &format!("[ $PMI_RANK = 1 ] && exit 7; {rest}")),
        7,
        &["rank 1 failed (exit status: 7)"],
    );
    expect(
        &mut shell("3", &format!("[ $PMI_RANK = 2 ] && kill -KILL $$; {rest}")),
        137,
        &["rank 2 failed", "SIGKILL"],
    );
    expect(&mut job(3, "abort"), 42, &["rank 2 aborted the job with code 42"]);
    expect(&mut job(3, "forget to finalize"), 1, &["rank 2 exited without finalizing"]);
    expect(&mut pml(&["run", "-n", "2", "/no/program"]), 127, &["cannot start \"/no/program\""]);
}

fn a_rank_that_never_joins_does_not_hang_the_others() {
    let mut command = shell("2", r#"[ $PMI_RANK = 0 ] || exec "$0""#);
    expect(
        command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", "hello"),
        1,
        &["rank 0 exited"],
    );
}

fn signals_are_forwarded() {
    let script = "trap 'exit 0' USR1; echo $$; for i in $(seq 600); do sleep 0.1; done; exit 1";
    let (mut launcher, _) = spawn(&["run", "-n", "2", "--", "sh", "-c", script], "", 2);
    signal(launcher.id() as i32, libc::SIGUSR1);
    assert_eq!(launcher.wait().unwrap().code(), Some(0));
}

fn a_second_interrupt_ends_ranks_that_ignore_the_first() {
    let script = "trap 'echo $$' INT; echo $$; while :; do sleep 0.1; done";
    let (mut launcher, ids) = spawn(&["run", "-n", "2", "--", "sh", "-c", script], "", 2);
    signal(launcher.id() as i32, libc::SIGINT);
    assert_eq!(BufReader::new(launcher.stdout.as_mut().unwrap()).lines().take(2).count(), 2);
    std::thread::sleep(Duration::from_millis(200));
    signal(launcher.id() as i32, libc::SIGINT);
    assert_all_end(&ids);
    assert_eq!(launcher.wait().unwrap().code(), Some(130));
}

fn it_raises_its_descriptor_limit_for_a_large_job() {
    let mut command = limited("prlimit");
    command.args(["--nofile=256:4096", PML, "run", "-n", "512", "sh", "-c", "ulimit -n"]);
    assert_eq!(expect(&mut command, 0, &[]), "2176\n".repeat(512));
}

fn a_start_that_is_killed_leaves_no_file() {
    let script = r#"mount -t tmpfs none /dev/shm
        for delay in 01 02 03 05 08 13; do timeout -s KILL 0.$delay "$0" run -n 16 --config config/ucx.toml "$1"; done
        sleep 0.5; echo "files: $(ls -A /dev/shm)""#;
    let mut command = limited("unshare");
    command.args(["--mount", "--ipc", "sh", "-c", script, PML]).arg(std::env::current_exe().unwrap());
    expect(command.env("PML_TEST_ROLE", "linger"), 0, &["files: \n"]);
}

fn a_private_segment_is_removed_only_after_a_failure() {
    let script = r#"for code in 0 3; do "$0" run -n 1 perl -e "shmget 0, 409$code, 0600; exit $code"; done
        awk 'NR > 1 { print "left", $4 }' /proc/sysvipc/shm"#;
    let text = expect(limited("unshare").args(["--ipc", "sh", "-c", script, PML]), 0, &["left 4090"]);
    assert!(!text.contains("left 4093"), "{text}");
}

fn no_rank_or_child_of_one_outlives_the_launcher() {
    for ending in [libc::SIGKILL, libc::SIGTERM] {
        let (mut launcher, ids) = spawn(
            &["run", "-n", "2", "--", "timeout", "60", "sh", "-c", "sleep 60 & echo $!; echo $$; wait"],
            "",
            4,
        );
        signal(launcher.id() as i32, ending);
        assert!(!launcher.wait().unwrap().success());
        assert_all_end(&ids);
    }
}

fn a_signal_that_was_ignored_at_start_stays_ignored() {
    let script = r#"trap '' HUP; exec "$0" run -n 2 -- sh -c 'kill -HUP $PPID $$; sleep 0.2; echo alive'"#;
    assert_eq!(expect(limited("sh").args(["-c", script, PML]), 0, &[]), "alive\nalive\n");
}

fn a_configuration_that_only_one_process_could_read_is_refused() {
    expect(
        limited("sh").args(["-c", r#"echo 'backend = "ucx"' | "$0" run -n 2 --config /dev/stdin true"#, PML]),
        1,
        &["not a regular file"],
    );
}

fn ranks_that_disagree_all_fail_and_name_both_choices() {
    let mut command = shell("3", r#"[ $PMI_RANK = 2 ] && export PML_BACKEND=ucx; "$0" 2>&1 || true"#);
    command
        .arg(std::env::current_exe().unwrap())
        .env("PML_TEST_ROLE", "hello")
        .env("PML_CONFIG", "config/portals4.toml");
    let text = expect(&mut command, 1, &[]);
    assert_eq!(text.matches("rank 0 asks for portals4 (embedded), and rank 2 for ucx").count(), 3, "{text}");
}

fn ranks_whose_collectives_would_differ_are_refused() {
    let mut command = shell("3", r#"[ $PMI_RANK = 2 ] && export PML_CONFIG="$1"; "$0" 2>&1 || true"#);
    command.arg(std::env::current_exe().unwrap()).arg(config_file("segment", "core.segment = 4096"));
    let text = expect(command.env("PML_TEST_ROLE", "hello"), 1, &[]);
    assert!(text.contains("has other thresholds for collectives in [core]"), "{text}");
}

fn a_fabric_that_one_rank_lacks_fails_them_all() {
    let (good, bad) = (
        config_file("fits", "portals4.provider = 'embedded'"),
        config_file("cannot-fit", "portals4.provider = 'embedded'\nportals4.headers = 1"),
    );
    let mut command = shell("2", r#"[ $PMI_RANK = 1 ] && export PML_CONFIG="$1"; "$0" 2>&1 || true"#);
    command
        .arg(std::env::current_exe().unwrap())
        .arg(bad)
        .env("PML_TEST_ROLE", "hello")
        .env("PML_CONFIG", good);
    assert_eq!(
        expect(&mut command, 1, &[])
            .matches("line 2 (`portals4.headers = 1`): 2 ranks and 8 spare peers do not fit")
            .count(),
        2
    );
}

fn auto_logs_what_it_chose_and_why() {
    expect(job(2, "hello").env("PML_LOG", "info"), 0, &["using shm, the first of", "hello from 1 on shm"]);
}

fn no_launcher_is_a_world_of_one_and_a_foreign_one_is_an_error() {
    let alone = || {
        let mut command = limited(std::env::current_exe().unwrap().to_str().unwrap());
        command.env("PML_TEST_ROLE", "hello");
        command
    };
    expect(&mut alone(), 0, &["hello from 0"]);
    expect(alone().env("OMPI_COMM_WORLD_SIZE", "4"), 3, &["OMPI_COMM_WORLD_SIZE=4"]);
    expect(
        alone().envs([("PMI_FD", "99"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")]),
        3,
        &["PMI_FD=99 is not an open socket"],
    );
    expect(alone().env("PML_BACKEND", "verbs"), 3, &["PML_BACKEND", "\"portals4\""]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = tests![
        output_and_arguments_pass_through_and_rank_0_reads_the_input,
        ranks_get_cores_of_their_own_only_when_there_are_enough,
        a_failing_rank_is_named_and_ends_the_rest,
        a_rank_that_never_joins_does_not_hang_the_others,
        signals_are_forwarded,
        a_signal_that_was_ignored_at_start_stays_ignored,
        a_configuration_that_only_one_process_could_read_is_refused,
        no_rank_or_child_of_one_outlives_the_launcher,
        ranks_that_disagree_all_fail_and_name_both_choices,
        ranks_whose_collectives_would_differ_are_refused,
        a_fabric_that_one_rank_lacks_fails_them_all,
        auto_logs_what_it_chose_and_why,
        no_launcher_is_a_world_of_one_and_a_foreign_one_is_an_error,
        a_second_interrupt_ends_ranks_that_ignore_the_first,
        it_raises_its_descriptor_limit_for_a_large_job,
    ];
    let killed =
        tests![a_start_that_is_killed_leaves_no_file, a_private_segment_is_removed_only_after_a_failure]
            .into_iter();
    trials.extend(killed.map(|trial| needing("root", *HAS_NAMESPACES, needing("ucx", *HAS_UCX, trial))));
    trials
}
