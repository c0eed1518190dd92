//! What `bench`, `check` and `info` print.

use libtest_mimic::Trial;

use crate::harness::{needing, test, tests};
use crate::{HAS_UCX, config_file, expect, pml};

fn without_ucx() -> String {
    config_file("without-ucx", "ucx.library = '/no/libucp.so'")
}

/// How many positive figures each of the table's nine rows has.
fn assert_columns(text: &str, columns: usize) {
    let rows =
        text.lines().filter_map(|line| ["µs", "GB/s", "msg/s"].iter().find_map(|unit| line.split_once(unit)));
    let figures = rows.map(|(_, figures)| {
        figures.split_whitespace().filter(|word| word.parse::<f64>().is_ok_and(|figure| figure > 0.0)).count()
    });
    assert_eq!(figures.collect::<Vec<_>>(), [columns; 9], "{text}");
}

fn bench_measures_what_is_present_and_says_how_to_get_the_rest() {
    let phrases = [
        "portals4 (embedded)",
        "latency, 8 B",
        "bandwidth, 1 MiB",
        "message rate",
        "ucx is absent",
        "apt install libucx0",
    ];
    let text = expect(pml(&["bench", "--seconds", "1"]).env("PML_CONFIG", without_ucx()), 0, &phrases);
    assert_columns(&text, 1 + usize::from(!text.contains("(system) is absent")));
}

fn bench_compares_configurations_side_by_side() {
    let mut command = pml(&[
        "bench",
        "--seconds",
        "1",
        "--config",
        "config/portals4.toml",
        "--config",
        "config/ucx.toml",
        "--config",
        "config/ucx-tcp.toml",
    ]);
    assert_columns(&expect(&mut command, 0, &["portals4.toml", "ucx-tcp.toml", "×"]), 3);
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
        "portals4 (embedded): available",
        "shared memory",
        "tag 16777215",
        "ucx: unavailable",
        "library = \"/no/libucp.so\"",
    ];
    expect(&mut pml(&["info", "--config", &without_ucx()]), 0, &phrases);
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = tests![
        bench_measures_what_is_present_and_says_how_to_get_the_rest,
        every_command_refuses_a_named_fabric_that_is_missing_once,
        check_filters_by_name,
        check_fails_a_test_that_outlasts_its_time_and_runs_the_rest,
        info_shows_each_fabric_and_the_configuration,
    ];
    trials.push(needing(
        "ucx",
        *HAS_UCX,
        test(
            "reports::bench_compares_configurations_side_by_side",
            bench_compares_configurations_side_by_side,
        ),
    ));
    trials
}
