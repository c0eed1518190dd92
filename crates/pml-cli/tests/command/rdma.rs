//! UCX on verbs, in an emulated machine with soft-RoCE.

use std::process::Command;

use libtest_mimic::Trial;

use crate::harness::{needing, tests};
use crate::{PML, config_file, expect, limited, long};

/// The cases where an adapter differs most from shared memory and TCP.
const SELECTION: &str =
    "memory:: regions:: modes::every_mode_delivers a_message_arrives_whole lifecycle::finalizing";

fn latest(settings: &str) -> String {
    let library = std::env::var("PML_TEST_UCX_LATEST").unwrap();
    config_file("rdma", &format!("backend = 'ucx'\nucx.library = {library:?}\n{settings}"))
}

/// Runs a shell's `script` there, with our command as `$PML` and this program as `$ROLE`.
fn in_guest(script: &str, config: &str) -> Command {
    let mut command = limited("scripts/rdma-guest");
    let role = format!("ROLE={}", std::env::current_exe().unwrap().display());
    command.args(["env", &format!("PML={PML}"), &role, &format!("PML_CONFIG={config}"), "sh", "-ec", script]);
    command
}

fn check(filters: &str, config: &str) -> String {
    let script = format!("for filter in {filters}; do $PML check --timeout 600 $filter; done");
    let text = expect(&mut in_guest(&script, config), 0, &["rc_verbs/rxe0:1"]);
    // The reason for a skip is shown as a rank's output is.
    let remarks = text.lines().filter(|line| line.trim_start().starts_with('|')).count();
    let skips = text.lines().filter(|line| line.starts_with("skipped")).count();
    assert_eq!(remarks, skips, "UCX has complained:\n{text}");
    text
}

fn the_selection_passes() {
    check(SELECTION, &latest(""));
}

fn so_do_the_kinds_of_memory_on_the_systems_ucx() {
    check("memory:: read_only_pages_can_be_put", "config/ucx.toml");
}

fn so_does_a_pair_of_fabrics() {
    let text = check("a_wildcard_gets order_holds regions::puts_and_gets", &latest("neighbours = 'shm'"));
    assert!(text.contains("shm + ucx") && text.contains("shared memory"), "{text}");
}

fn too_little_locked_memory_is_named() {
    // Root may lock any amount. The second limit lets a worker start, and UCX's usual queues then outgrow it.
    let run = "setpriv --bounding-set -ipc_lock timeout 100 $PML run -n 2 env PML_TEST_ROLE='crowds all' $ROLE || true";
    let usual = "unset UCX_IB_RX_QUEUE_LEN UCX_IB_RX_BUFS_GROW";
    let script = format!("(ulimit -l 64; {run}); ({usual}; ulimit -l 16384; {run})");
    let advice =
        [64, 16384].map(|limit| format!("more than {limit} KiB of memory for its adapter: set `ulimit -l"));
    expect(&mut in_guest(&script, &latest("")), 0, &[&advice[0], &advice[1]]);
}

fn a_peers_death_is_survived() {
    let script = "for seed in 1 2 3; do $PML run -n 3 --keep-going env PML_TEST_ROLE=\"deaths $seed\" $ROLE || true; done";
    let text = expect(&mut in_guest(script, &latest("")), 0, &[]);
    assert_eq!(text.matches("survived").count(), 6, "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    let trials = tests![
        the_selection_passes,
        so_do_the_kinds_of_memory_on_the_systems_ucx,
        so_does_a_pair_of_fabrics,
        too_little_locked_memory_is_named,
        a_peers_death_is_survived,
    ];
    let has_latest = std::env::var_os("PML_TEST_UCX_LATEST").is_some();
    trials
        .into_iter()
        .map(|trial| needing("--long", long(), needing("ucx-latest", has_latest, trial)))
        .collect()
}
