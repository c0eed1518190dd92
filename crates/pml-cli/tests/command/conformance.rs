//! The conformance suite and the examples, on every fabric.

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::Trial;

use crate::fabrics::{Fabric, fabrics};
use crate::harness::{needing, test};
use crate::{PML, expect, limited, long, pml};

/// Sandia's library prints this whenever it starts.
const SANDIAS_NOTICE: &str = "mmunotify";
const EXAMPLES: [&str; 6] = ["ring", "halo", "cg", "sort", "task_farm", "remote_table"];

fn passes_quietly(check: &mut Command) {
    let text = expect(check, 0, &[" passed, 0 failed"]);
    let lines: Vec<&str> = text.lines().collect();
    let chatter = lines.windows(2).find(|pair| {
        pair[0].starts_with("ok")
            && pair[1].trim_start().starts_with('|')
            && !pair[1].contains(SANDIAS_NOTICE)
    });
    assert_eq!(chatter, None, "a library complained:\n{text}");
}

pub(crate) fn built(name: &str) -> PathBuf {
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
            let mut check = pml(&["check", "--config", &config, "-n", &ranks.to_string()]);
            // The variants are there for their settings, and five ranks for their races.
            check.args((long() && is_main && ranks == 2).then_some("--long"));
            // Each case is a new job, and UCX 1.22's usual way to hook `mmap` takes 0.4 s.
            if name == "ucx-latest" && !long() {
                check.env("UCX_MEM_MMAP_HOOK_MODE", "reloc");
            }
            // The usual run has five ranks on shared memory, and six on a pair of fabrics between hosts.
            let is_rare = matches!(
                (&*name, ranks),
                ("portals4" | "portals4-tiny" | "ucx" | "ucx-tcp", 5)
                    | (
                        "portals4-no-short"
                            | "portals4-sleepy"
                            | "portals4-staged"
                            | "ucx-latest-tcp"
                            | "ucx-wakeups"
                            | "shm-ucx",
                        _
                    )
            );
            let is_due = long() || !is_rare;
            let trial =
                test(format!("conformance::{name}::{ranks}_ranks"), move || passes_quietly(&mut check));
            trials.push(needing("--long", is_due, needing(what, present, trial)));
        }
        if is_main {
            let mut flood =
                pml(&["check", "--config", &config, "-n", "6", "--long", "a_flood_arrives_in_order"]);
            let trial = test(format!("conformance::{name}::five_ranks_flood_one"), move || {
                _ = expect(&mut flood, 0, &["1 passed"])
            });
            trials.push(needing("--long", long(), needing(what, present, trial)));
            let mut count =
                pml(&["check", "--config", &config, "-n", "4", "--long", "ranks_that_add_to_one_counter"]);
            let trial = test(format!("conformance::{name}::four_ranks_add_100_000_times"), move || {
                _ = expect(&mut count, 0, &["1 passed"])
            });
            trials.push(needing("--long", long() || name == "shm", needing(what, present, trial)));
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
