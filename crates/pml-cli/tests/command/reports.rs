//! What `check` and `info` print.

use libtest_mimic::Trial;

use crate::harness::tests;
use crate::{config_file, expect, pml};

fn without_ucx() -> String {
    config_file("without-ucx", "ucx.library = '/no/libucp.so'")
}

fn every_command_refuses_a_named_fabric_that_is_missing_once() {
    let config = config_file("missing-ucx", "backend = 'ucx'\nucx.library = '/no/libucp.so'");
    for command in ["bench", "check", "info"] {
        assert_eq!(
            expect(&mut pml(&[command, "--config", &config]), 1, &["/no/libucp.so"]).matches("pml: ").count(),
            1
        );
    }
}

fn check_filters_by_name() {
    expect(&mut pml(&["check", "probes::a_probe"]), 0, &["2 passed, 0 failed, 0 skipped"]);
    expect(&mut pml(&["check", "gibibytes"]), 0, &["it needs --long", "0 passed, 0 failed, 1 skipped"]);
    expect(&mut pml(&["check", "no such rule"]), 1, &["no test's name contains"]);
}

fn check_fails_a_test_that_outlasts_its_time_and_runs_the_rest() {
    let text = expect(&mut pml(&["check", "probes::a_probe", "--timeout", "0"]), 1, &["0 passed, 2 failed"]);
    assert_eq!(text.matches("still running after").count(), 2);
}

fn info_shows_each_fabric_and_the_configuration() {
    let phrases = [
        "shm: available",
        "portals4 (embedded): available",
        "shared memory",
        "tag 16777215",
        "ucx: unavailable",
        "library = \"/no/libucp.so\"",
    ];
    expect(&mut pml(&["info", "--config", &without_ucx()]), 0, &phrases);
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        every_command_refuses_a_named_fabric_that_is_missing_once,
        check_filters_by_name,
        check_fails_a_test_that_outlasts_its_time_and_runs_the_rest,
        info_shows_each_fabric_and_the_configuration,
    ]
}
