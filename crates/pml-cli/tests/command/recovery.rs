//! Programs that lose ranks, shrink and finish.

use libtest_mimic::Trial;

use crate::conformance::built;
use crate::fabrics::{Fabric, each_of};
use crate::harness::needing;
use crate::toolchain::compiled;
use crate::{expect, long, pml};

fn the_example_loses_two_ranks_and_gets_the_serial_answer(fabric: &Fabric) {
    for seed in 0..if long() { 200 } else { 6 } {
        let mut job = pml(&["run", "-n", "5", "--keep-going", "--config", &fabric.config, "--"]);
        job.arg(built("recovery")).arg(seed.to_string());
        let text = expect(&mut job, 137, &["3 ranks got the serial answer"]);
        assert_eq!(text.matches("pml: ").count(), 2, "seed {seed}:\n{text}");
    }
}

fn a_c_program_recovers_with_ulfms_functions(fabric: &Fabric) {
    let mut job = pml(&["run", "-n", "4", "--keep-going", "--config", &fabric.config, "--"]);
    let text =
        expect(job.arg(compiled("crates/pml-mpi/tests/ulfm.c")).env_remove("LD_LIBRARY_PATH"), 137, &[]);
    assert_eq!(text.matches("recovered").count(), 3, "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    // UCX itself now and then aborts as it connects to a rank that has just died, as the manual says.
    let on_ucx = each_of!(["ucx-latest"], the_example_loses_two_ranks_and_gets_the_serial_answer)
        .map(|trial| needing("--long", long(), trial));
    each_of!(["shm", "portals4", "shm-embedded"], the_example_loses_two_ranks_and_gets_the_serial_answer)
        .chain(on_ucx)
        .chain(each_of!(
            ["shm", "portals4", "ucx-latest", "shm-embedded"],
            a_c_program_recovers_with_ulfms_functions
        ))
        .collect()
}
