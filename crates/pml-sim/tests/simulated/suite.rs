//! The conformance suite, which has the random model programs.

use std::rc::Rc;

use pml_conformance::Options;
use pml_conformance::internal::Case;
use pml_core::Tuning;
use pml_sim::{Fabric, Process, for_seeds};

use crate::{job, ranks};

/// A simulated rank has no threads (which futures need too), no regions, and no memory of its own to watch.
const LEFT_OUT: [&str; 9] = [
    "threads::",
    "background::",
    "futures::",
    "a_wait_that_stalls",
    "every_thread",
    "regions::",
    "atomics::",
    "memory::",
    "mebibytes",
];

/// Runs each case whose name contains `filter`. Only the fabric wakes a sleeper, so a lost wake-up is a hang.
pub(crate) fn run_cases(filter: &str, seeds: u64) {
    for case in Case::<Fabric>::matching(filter).unwrap().into_iter().map(Rc::new) {
        if !(case.is_long() || LEFT_OUT.iter().any(|part| case.name().contains(part))) {
            println!("{}", case.name());
            for_seeds(seeds, |seed| {
                let (case, mut options) = (case.clone(), Options::default());
                options.seed = seed << 8;
                job(seed, ranks(seed, 1), move |Process { fabric, job, config }| {
                    // An idle hook gets its turns from the timeouts.
                    let config =
                        if case.name().contains("hook") { config } else { config.without_timeouts() };
                    case.run(fabric, job, &config, &options)
                });
            });
        }
    }
}

#[test]
fn random_programs_give_what_the_model_of_matching_allows() {
    run_cases("model::", 400);
}

#[test]
fn every_rule_holds() {
    run_cases("", 6);
}

#[test]
fn collectives_give_the_serial_result() {
    run_cases("collectives::", 20);
}

#[test]
fn cancelling_loses_nothing() {
    run_cases("cancel::", 30);
}
