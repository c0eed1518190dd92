//! Ranks in user namespaces, undumpable ones, a file-size limit, and floating-point traps.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use libtest_mimic::Trial;

use crate::fabrics::{Fabric, each_of};
use crate::harness::needing;
use crate::mpi::{needing_mpich, program};
use crate::{HAS_NAMESPACES, expect, outcome, pml};

static CONFINED: LazyLock<PathBuf> = LazyLock::new(|| program("confined"));

fn job(fabric: &Fabric, wrapper: &[&str], scenario: &str) -> Command {
    let mut command = pml(&["run", "--mpi", "--config", &fabric.config, "-n", "2", "--"]);
    command.args(wrapper).arg(&*CONFINED).arg(scenario);
    command
}

fn every_message_arrives_and_nothing_is_said(fabric: &Fabric) {
    for scenario in ["undumpable", "undumpable-unconnected", "undumpable-later", "file-size", "traps"] {
        assert_eq!(outcome(&mut job(fabric, &[], scenario)), (Some(0), String::new()), "{scenario}");
    }
}

fn each_rank_may_have_its_own_user_namespace(fabric: &Fabric) {
    let mut job = job(fabric, &["unshare", "--user", "--map-current-user"], "free");
    assert_eq!(expect(job.env("UCX_TLS", "self,sm"), 0, &[]), "");
}

fn what_ucx_cannot_do_is_an_error_and_no_abort(fabric: &Fabric) {
    expect(&mut job(fabric, &[], "undumpable-in-mid-send"), 42, &["UCX_TLS=^cma"]);
    expect(job(fabric, &[], "file-size").env("UCX_TLS", "self,posix"), 16, &["ulimit -f", "allow sysv"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let fabrics = ["shm", "portals4", "ucx", "ucx-latest"];
    each_of!(fabrics, each_rank_may_have_its_own_user_namespace)
        .map(|trial| needing("root", *HAS_NAMESPACES, trial))
        .chain(each_of!(fabrics, every_message_arrives_and_nothing_is_said))
        .chain(each_of!(["ucx", "ucx-latest"], what_ucx_cannot_do_is_an_error_and_no_abort))
        .map(needing_mpich)
        .collect()
}
