//! How C programs end, under our launcher. [`launchers`](crate::launchers) has the others.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use libtest_mimic::Trial;

use crate::fabrics::{Fabric, each_of};
use crate::mpi::{needing_mpich, program};
use crate::{expect, pml};

pub(crate) static FINALIZING: LazyLock<PathBuf> = LazyLock::new(|| program("finalizing"));
pub(crate) static ABORTING: LazyLock<PathBuf> = LazyLock::new(|| program("aborting"));
pub(crate) const LATE_FINALIZES: [&str; 6] =
    ["atexit", "early-atexit", "destructor", "thread", "fork", "exec"];

fn job(fabric: &Fabric, program: &Path, scenario: &str) -> Command {
    let mut command = pml(&["run", "--mpi", "--config", &fabric.config, "-n", "3", "--"]);
    // It saves UCX 1.22 most of its start.
    command.envs((fabric.name == "ucx-latest").then_some(("UCX_MEM_MMAP_HOOK_MODE", "reloc")));
    command.arg(program).arg(scenario);
    command
}

fn finalizing_works_at_any_point_and_frees_the_rank(fabric: &Fabric) {
    for scenario in LATE_FINALIZES {
        expect(&mut job(fabric, &FINALIZING, scenario), 0, &["finalized\n", "WARN pml::unreceived"]);
    }
}

fn a_rank_that_fails_after_finalizing_lets_the_others_finish(fabric: &Fabric) {
    let phrases = ["rank 1 failed (exit status: 3)", "rank 0 has written", "rank 2 has written"];
    expect(&mut job(fabric, &FINALIZING, "fail"), 3, &phrases);
}

fn an_abort_runs_no_exit_handler_and_loses_no_output(fabric: &Fabric) {
    let aborted = (7, "rank 0 aborted the job with code 7");
    for (scenario, (code, phrase)) in [
        ("signal", aborted),
        ("locks", aborted),
        ("finalize", aborted),
        ("fatal", (6, "MPI_Send failed on rank 0: there is no rank 3")),
        ("kill", (137, "SIGKILL")),
    ] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let text = expect(job(fabric, &ABORTING, scenario).env("LOG", log.path()), code, &[phrase]);
        assert!((0..3).all(|rank| text.contains(&format!("rank {rank} is here"))), "{scenario}: {text}");
        assert!(!text.contains("exit handler"), "{scenario}: {text}");
        assert_eq!(std::fs::read_to_string(log).unwrap(), "so far", "{scenario}");
    }
}

fn a_signal_handler_may_abort_in_the_middle_of_a_print() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut job = pml(&["run", "-n", "1", "sh", "-c", r#"ulimit -f 0; exec "$0" >"$1""#]);
    job.arg(std::env::current_exe().unwrap()).arg(file.path()).env("PML_TEST_ROLE", "abort in a print");
    assert_eq!(expect(&mut job, 42, &[]), "pml: rank 0 aborted the job with code 42\n");
}

/// UCX has a thread of its own, which keeps the process alive.
fn exit_handlers_run_when_the_programs_last_thread_ends(fabric: &Fabric) {
    expect(&mut job(fabric, &FINALIZING, "last-thread"), 0, &["finalized\n"]);
}

fn what_a_rank_printed_before_init_survives_its_kill(fabric: &Fabric) {
    expect(&mut job(fabric, &ABORTING, "early"), 7, &["rank 1 starts"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    each_of!(["shm", "portals4", "ucx", "ucx-latest"], finalizing_works_at_any_point_and_frees_the_rank)
        .chain(each_of!(["shm", "portals4", "ucx"], an_abort_runs_no_exit_handler_and_loses_no_output))
        .chain(each_of!(
            ["shm"],
            a_rank_that_fails_after_finalizing_lets_the_others_finish,
            exit_handlers_run_when_the_programs_last_thread_ends,
            what_a_rank_printed_before_init_survives_its_kill
        ))
        .map(needing_mpich)
        .chain(crate::harness::tests![a_signal_handler_may_abort_in_the_middle_of_a_print])
        .collect()
}
