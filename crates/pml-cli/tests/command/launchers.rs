//! Jobs that other launchers start.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use libtest_mimic::Trial;

use crate::endings::{ABORTING, FINALIZING, LATE_FINALIZES};
use crate::harness::{needing, test, tests};
use crate::mpi::{library, needing_mpich};
use crate::run::{assert_all_end, signal};
use crate::{HAS_NAMESPACES, HAS_UCX, PML, expect, hosts, job, limited, long, outcome, pml};

#[derive(Clone, Copy)]
struct Launcher {
    name: &'static str,
    /// What must be installed, and the words before the number of ranks.
    program: &'static str,
    words: &'static [&'static str],
}

const SLURM: &str = "crates/pml-cli/tests/command/slurm.sh";
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "open-mpi",
        program: "/usr/bin/mpirun.openmpi",
        words: &["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n"],
    },
    Launcher { name: "mpich", program: "/usr/bin/mpiexec.mpich", words: &["mpiexec.mpich", "-n"] },
    Launcher {
        name: "slurm-pmi2",
        program: "/usr/sbin/slurmd",
        words: &["sh", SLURM, "srun", "--mpi=pmi2", "-K", "-n"],
    },
    Launcher {
        name: "slurm-pmix",
        program: "/usr/sbin/slurmd",
        words: &["sh", SLURM, "srun", "--mpi=pmix", "-K", "-n"],
    },
];

/// A launcher listens on every device, so it gets a network that has only loopback.
fn isolated(words: &[&str]) -> Command {
    let mut command = limited("unshare");
    command
        .args(["--net", "--uts", "sh", "-c", r#"hostname localhost && ip link set lo up && exec "$@""#, "sh"])
        .args(words);
    command
}

impl Launcher {
    fn start(self, ranks: &str) -> Command {
        isolated(&[self.words, &[ranks]].concat())
    }

    fn playing(self, role: &str) -> Command {
        let mut command = self.start("3");
        command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", role);
        command
    }
}

fn starts_one_world_and_ends_it_on_an_abort(launcher: Launcher) {
    expect(&mut launcher.playing("hello"), 0, &["hello from 0 on shm", "hello from 1", "hello from 2"]);
    let (code, text) = outcome(&mut launcher.playing("abort"));
    // Slurm gives that of a rank that it killed.
    assert!(matches!(code, Some(42 | 137 | 143)), "{code:?}: {text}");
}

/// The jobs that have failed were never finished, which a launcher may hold against the program.
fn passes_on_a_ranks_objection(launcher: Launcher) {
    let (_, text) = outcome(&mut launcher.playing("objections"));
    assert!(text.contains("all have heard"), "{text}");
}

/// The launcher runs on the first of three hosts, and starts two ranks on each.
fn across_hosts(words: &[&str], role: &str) -> Command {
    let mut command = limited("unshare");
    let script = crate::repository().join(hosts::SCRIPT).canonicalize().unwrap();
    command.args(["--net", "sh"]).arg(&script).args(["sh", "-c", r#"exec $ENTER 0 "$@""#, "sh"]);
    command.args(words.iter().map(|word| word.replace("SSH", script.to_str().unwrap())));
    command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", role);
    command
}

fn starts_a_job_on_three_nodes(words: &[&str]) {
    let text = expect(&mut across_hosts(words, "hosts reach"), 0, &["on shm + ucx", "only TCP"]);
    assert_eq!(text.lines().count(), 2, "{text}");
    let (_, text) = outcome(&mut across_hosts(words, "objections"));
    assert!(text.contains("all have heard"), "{text}");
}

const NODES: &str = "192.0.2.1:2,192.0.2.2:2,192.0.2.3:2";

fn open_mpi_starts_a_job_on_three_nodes() {
    let options =
        ["--allow-run-as-root", "--bind-to", "none", "--mca", "plm_rsh_agent", "SSH", "--host", NODES];
    starts_a_job_on_three_nodes(&[&["mpirun.openmpi"], &options[..]].concat());
}

fn mpich_starts_a_job_on_three_nodes() {
    starts_a_job_on_three_nodes(&[
        "mpiexec.mpich",
        "-iface",
        "eth0",
        "-launcher-exec",
        "SSH",
        "-hosts",
        NODES,
    ]);
}

/// Ranks of two nodes on one host must agree on whether they are neighbours, or a message is sent where no receive waits.
fn mpich_may_name_a_host_twice() {
    let mpiexec = ["mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1:1,127.0.0.2:1", PML];
    expect(
        isolated(&mpiexec).args(["check", "--config", "config/shm.toml", "modes::every_mode_delivers"]),
        0,
        &[],
    );

    let nodes = "192.0.2.1:1,192.0.2.2:1,192.0.2.3:1,192.0.2.1:1";
    let mpiexec = ["mpiexec.mpich", "-iface", "eth0", "-launcher-exec", "SSH", "-hosts", nodes];
    expect(&mut across_hosts(&mpiexec, "crowds all"), 0, &[]);
}

fn slurm_lets_a_rank_finish_later_than_its_fences_last() {
    expect(LAUNCHERS[3].playing("dawdle").env("SLURM_PMIX_TIMEOUT", "2"), 0, &[]);
}

/// Runs a shell's `script`, in which `$@` starts three ranks on our MPI library.
fn scripted(launcher: Launcher, script: &str, program: &Path) -> Command {
    // Slurm's cluster is started once, around the script.
    let (around, start) = launcher.words.split_at(if launcher.words[0] == "sh" { 2 } else { 0 });
    let mut command = isolated(&[around, &["sh", "-c", script, "sh"], start, &["3", "env"]].concat());
    command.arg(format!("LD_PRELOAD={}", library().display())).arg(program);
    command
}

fn lets_a_c_program_finalize_at_any_point(launcher: Launcher) {
    let script = format!(r#"for scenario in {}; do "$@" $scenario || exit; done"#, LATE_FINALIZES.join(" "));
    let text = expect(&mut scripted(launcher, &script, &FINALIZING), 0, &[]);
    assert_eq!(text.matches("finalized\n").count(), LATE_FINALIZES.len(), "{text}");
}

fn leaves_no_rank_behind_when_it_is_killed(launcher: Launcher) {
    // `srun` would wait for ever for the daemon that is killed here.
    let mut job = scripted(launcher, r#""$@" orphan & read over; kill -KILL $!"#, &ABORTING);
    let mut job = job.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(job.stdout.as_mut().unwrap()).lines().take(3);
    let ranks: Vec<i32> =
        lines.map(|line| line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()).collect();
    let status = std::fs::read_to_string(format!("/proc/{}/status", ranks[0])).unwrap();
    signal(
        status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap(),
        libc::SIGKILL,
    );
    assert_all_end(&ranks);
    drop(job.stdin.take());
    job.wait().unwrap();
}

fn runs_the_suite_and_the_benchmark_as_its_ranks(launcher: Launcher) {
    let mut check = launcher.start("3");
    check.args([PML, "check", "lifecycle"]);
    let text = expect(
        &mut check,
        0,
        &["on 3 ranks", "rank 0 on localhost to rank 1 on localhost: shared memory", "5 passed, 0 failed"],
    );
    assert_eq!(text.matches("passed").count(), 1, "{text}");
    expect(
        launcher.start("2").args([PML, "bench", "--all", "--seconds", "1", "8 B"]),
        0,
        &["Two ranks, on localhost and localhost"],
    );
}

fn a_launcher_that_offers_no_protocol_is_an_error() {
    let mut command = isolated(&["sh", SLURM, "srun", "--mpi=none", "-n", "2"]);
    command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", "hello");
    let text = expect(&mut command, 3, &["SLURM_STEP_NUM_TASKS=2", "--mpi=pmix"]);
    assert!(!text.contains("hello"), "{text}");
}

fn a_test_that_hangs_within_a_job_fails_alone() {
    let mut command = pml(&["run", "-n", "2", "--", PML, "check", "--timeout", "0", "a_stale_handle"]);
    expect(&mut command, 1, &["FAILED", "still running after", "0 passed, 1 failed"]);
    expect(
        &mut pml(&["run", "-n", "3", "--", PML, "check", "-n", "2"]),
        1,
        &["the launcher, which started 3"],
    );
    expect(&mut pml(&["run", "-n", "3", "--", PML, "bench"]), 1, &["takes 2 ranks"]);
}

fn pmix_without_its_server_is_an_error() {
    let mut command = limited(std::env::current_exe().unwrap().to_str().unwrap());
    expect(command.env("PML_TEST_ROLE", "hello").env("PMIX_RANK", "1"), 3, &["launcher: ", "PMIx"]);
    // Our own launcher goes first.
    expect(job(2, "hello").env("PMIX_RANK", "1"), 0, &["hello from 1"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let installed = |program: &str, trial| {
        needing("root", *HAS_NAMESPACES, needing("launchers", Path::new(program).exists(), trial))
    };
    let mut trials = tests![a_test_that_hangs_within_a_job_fails_alone, pmix_without_its_server_is_an_error];
    trials.extend(
        tests![
            a_launcher_that_offers_no_protocol_is_an_error,
            slurm_lets_a_rank_finish_later_than_its_fences_last
        ]
        .into_iter()
        .map(|trial| installed("/usr/sbin/slurmd", trial)),
    );
    let across = tests![
        open_mpi_starts_a_job_on_three_nodes,
        mpich_starts_a_job_on_three_nodes,
        mpich_may_name_a_host_twice
    ]
    .into_iter()
    .zip([LAUNCHERS[0], LAUNCHERS[1], LAUNCHERS[1]]);
    trials
        .extend(across.map(|(trial, launcher)| installed(launcher.program, needing("ucx", *HAS_UCX, trial))));
    for launcher in LAUNCHERS {
        let bodies = [
            (
                "starts_one_world_and_ends_it_on_an_abort",
                starts_one_world_and_ends_it_on_an_abort as fn(Launcher),
            ),
            ("runs_the_suite_and_the_benchmark_as_its_ranks", runs_the_suite_and_the_benchmark_as_its_ranks),
            ("passes_on_a_ranks_objection", passes_on_a_ranks_objection),
        ];
        let trial = |(name, body): (&str, fn(Launcher))| {
            test(format!("launchers::{}::{name}", launcher.name), move || body(launcher))
        };
        trials.extend(bodies.map(trial).map(|trial| installed(launcher.program, trial)));
        let in_c = [
            (
                "lets_a_c_program_finalize_at_any_point",
                lets_a_c_program_finalize_at_any_point as fn(Launcher),
            ),
            ("leaves_no_rank_behind_when_it_is_killed", leaves_no_rank_behind_when_it_is_killed),
        ];
        // Slurm speaks the same two protocols, and takes longer.
        let is_due = long() || !launcher.name.starts_with("slurm");
        let in_c = in_c.map(trial).map(needing_mpich).map(|trial| needing("--long", is_due, trial));
        trials.extend(in_c.map(|trial| installed(launcher.program, trial)));
    }
    trials
}
