//! The conformance suite and the examples, on every fabric.

use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::fabrics::{Fabric, fabrics};
use crate::harness::{needing, test};
use crate::{PML, expect, limited, long, pml};

/// Sandia's library prints this whenever it starts.
const SANDIAS_NOTICE: &str = "mmunotify";
const EXAMPLES: [&str; 4] = ["ring", "halo", "task_farm", "remote_table"];

fn check(config: &str, ranks: u32, long: bool) {
    let mut command = pml(&["check", "--config", config, "-n", &ranks.to_string()]);
    let text = expect(command.args(long.then_some("--long")), 0, &[" passed, 0 failed"]);
    let lines: Vec<&str> = text.lines().collect();
    let chatter = lines.windows(2).find(|pair| {
        pair[0].starts_with("ok")
            && pair[1].trim_start().starts_with('|')
            && !pair[1].contains(SANDIAS_NOTICE)
    });
    assert_eq!(chatter, None, "a library complained:\n{text}");
}

fn built(name: &str) -> PathBuf {
    let program = Path::new(PML).with_file_name("examples").join(name);
    assert!(program.exists(), "build the examples first, as `cargo test` does for the whole workspace");
    program
}

fn example(name: &str, config: &str) {
    let text = expect(pml(&["run", "-n", "4", "--config", config]).arg(built(name)), 0, &[]);
    assert!(text.lines().filter(|line| !line.contains(SANDIAS_NOTICE)).eq(["ok"]), "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = vec![test("examples::custom_backend", || {
        expect(&mut limited(built("custom_backend").to_str().unwrap()), 0, &[" passed, 0 failed"]);
    })];
    for Fabric { name, config, ranks, needs: (what, present) } in fabrics() {
        let is_main = ranks.len() > 1;
        for &ranks in ranks {
            // It takes over a minute, and its library and its transport each have a run of their own.
            let is_due = long() || name != "ucx-latest-tcp";
            // The variants are there for their settings, and five ranks for their races.
            let (config, long) = (config.clone(), long() && is_main && ranks == 2);
            let trial =
                test(format!("conformance::{name}::{ranks}_ranks"), move || check(&config, ranks, long));
            trials.push(needing("--long", is_due, needing(what, present, trial)));
        }
        if is_main {
            let mut flood =
                pml(&["check", "--config", &config, "-n", "6", "--long", "a_flood_arrives_in_order"]);
            let trial = test(format!("conformance::{name}::five_ranks_flood_one"), move || {
                _ = expect(&mut flood, 0, &["1 passed"])
            });
            trials.push(needing(what, present, trial));
        }
        for program in EXAMPLES.into_iter().filter(|_| is_main) {
            let config = config.clone();
            trials.push(needing(
                what,
                present,
                test(format!("examples::{program}::{name}"), move || example(program, &config)),
            ));
        }
    }
    trials
}
