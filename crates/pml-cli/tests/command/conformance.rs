//! The conformance suite and the examples, on every fabric.

use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::harness::{needing, test};
use crate::{HAS_PORTALS, HAS_UCX, PML, config_file, expect, limited, long, pml};

/// Sandia's library prints this whenever it starts.
const SANDIAS_NOTICE: &str = "mmunotify";
const EXAMPLES: [&str; 4] = ["ring", "halo", "task_farm", "remote_table"];

struct Fabric {
    name: String,
    config: String,
    ranks: &'static [u32],
    /// What it needs, and whether that is here.
    needs: (&'static str, bool),
}

fn fabrics() -> Vec<Fabric> {
    let fabric =
        |name: &str, config: String, ranks, needs| Fabric { name: name.into(), config, ranks, needs };
    let file =
        |path: &str, needs| fabric(path.rsplit('/').next().unwrap(), format!("{path}.toml"), &[2, 5], needs);
    let variant = |name: &str, text: &str, needs| fabric(name, config_file(name, text), &[3], needs);
    let portals = |name: &str, setting: &str| {
        variant(name, &format!("[portals4]\nprovider = 'embedded'\n{setting}"), ("", true))
    };

    let latest = std::env::var("PML_TEST_UCX_LATEST").ok();
    let on_latest = format!("backend = 'ucx'\nucx.library = {:?}\n", latest.as_deref().unwrap_or_default());
    let (ucx, ucx_latest) = (("ucx", *HAS_UCX), ("ucx-latest", latest.is_some()));
    let library = ("portals4", *HAS_PORTALS);
    let system = |name: &str, settings: &str| {
        variant(name, &format!("[portals4]\nprovider = 'system'\n{settings}"), library)
    };
    vec![
        file("config/portals4", ("", true)),
        file("tests/configs/portals4-tiny", ("", true)),
        file("config/ucx", ucx),
        file("config/ucx-tcp", ucx),
        fabric("portals4-alone", "config/portals4.toml".into(), &[1], ("", true)),
        portals("portals4-eager", "long_protocol = 'eager'"),
        portals("portals4-staged", "long_protocol = 'staged'"),
        portals("portals4-software", "matching = 'software'"),
        portals("portals4-no-short", "short_limit = 0\nfirst_portal = 200"),
        // Waits that sleep at once find a lost wake-up as a hang or a crawl.
        portals(
            "portals4-sleepy",
            "[core]\nspin_micros = 0\nyield_micros = 0\nrequests_initial = 1\nrequests_growth = 1",
        ),
        file("config/portals4-system", library),
        system(
            "portals4-system-logical",
            "addressing = 'logical'\nlong_protocol = 'eager'\nfirst_portal = 20\ninterfaces = [0]",
        ),
        system(
            "portals4-system-scarce",
            "entries = 36\nheaders = 48\nspare_peers = 0\noverflow_size = '64 KiB'\noverflow_block = '16 KiB'\nmax_transfer = '64 KiB'",
        ),
        variant("ucx-wakeups", "backend = 'ucx'\nucx.wakeups = true\ncore.yield_micros = 50", ucx),
        variant("ucx-latest", &on_latest, ucx_latest),
        variant("ucx-latest-tcp", &format!("{on_latest}ucx.transports = ['tcp']"), ucx_latest),
    ]
}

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
            // The variants are there for their settings, and five ranks for their races.
            let (config, long) = (config.clone(), long() && is_main && ranks == 2);
            trials.push(needing(
                what,
                present,
                test(format!("conformance::{name}::{ranks}_ranks"), move || check(&config, ranks, long)),
            ));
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
