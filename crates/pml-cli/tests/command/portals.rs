//! Ranks that are not calling in, which a library without a processor of its own finds hard.

use libtest_mimic::Trial;

use crate::harness::{needing, test};
use crate::{HAS_PORTALS, expect, job};

fn play(role: &str, code: i32, config: &str) {
    let folder = tempfile::tempdir().unwrap();
    expect(
        job(2, role).env("PML_CONFIG", format!("config/{config}.toml")).env("PML_TEST_FOLDER", folder.path()),
        code,
        &[],
    );
}

pub(crate) fn trials() -> Vec<Trial> {
    let rules = [
        ("a_finished_exchange_needs_no_further_call", "exchange and leave", 0),
        ("a_first_contact_that_is_answered_late_delivers_each_message_once", "answer late", 0),
        ("non_blocking_calls_do_not_wait_for_a_rank_that_is_away", "send and leave", 0),
        ("a_rank_that_fails_in_mid_transfer_exits", "fail in mid-transfer", 101),
    ];
    let on = |config: &'static str| {
        rules.map(|(rule, role, code)| {
            test(format!("portals::{rule}::{config}"), move || play(role, code, config))
        })
    };
    on("portals4")
        .into_iter()
        .chain(on("portals4-system").map(|trial| needing("portals4", *HAS_PORTALS, trial)))
        .collect()
}
