//! Programs that lose ranks, shrink and finish.

use libtest_mimic::Trial;

use crate::conformance::built;
use crate::fabrics::{Fabric, each_of};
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

/// Runs a C program that loses one rank, and whose others each print `word`.
fn loses_a_rank(fabric: &Fabric, source: &str, ranks: usize, word: &str) {
    let mut job = pml(&["run", "-n", &ranks.to_string(), "--keep-going", "--config", &fabric.config, "--"]);
    let text = expect(job.arg(compiled(source)).env_remove("LD_LIBRARY_PATH"), 137, &[]);
    assert_eq!(text.matches(word).count(), ranks - 1, "{text}");
}

fn a_c_program_recovers_with_ulfms_functions(fabric: &Fabric) {
    loses_a_rank(fabric, "crates/pml-mpi/tests/ulfm.c", 4, "recovered");
}

fn a_peer_that_dies_as_tcp_connects_to_it_is_survived(fabric: &Fabric) {
    loses_a_rank(fabric, "crates/pml-mpi/tests/dies_on_contact.c", 3, "survived");
}

pub(crate) fn trials() -> Vec<Trial> {
    each_of!(
        ["shm", "portals4", "ucx-latest", "shm-embedded"],
        the_example_loses_two_ranks_and_gets_the_serial_answer,
        a_c_program_recovers_with_ulfms_functions
    )
    .chain(each_of!(["ucx-latest"], a_peer_that_dies_as_tcp_connects_to_it_is_survived))
    .collect()
}
