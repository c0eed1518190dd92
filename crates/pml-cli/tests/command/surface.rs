//! What scripts rely on: flags, exit codes, stored results, help and completions.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::harness::tests;
use crate::{PML, config_file, expect, limited, pml, repository};

/// Add to this list, and never take from it.
const RELEASED: [(&str, &str); 7] = [
    ("run", "-n, --ranks --config --no-bind --keep-going --label --mpi"),
    ("bench", "--config --full --seconds --between-hosts --all --json --csv --html"),
    ("report", "--all --json --csv --html"),
    ("check", "--config -n, --ranks --between-hosts --json --long --seed --timeout --wrapper"),
    ("info", "--config"),
    ("completions", ""),
    ("mpi-header", ""),
];
const STORED: &str = "tests/released/bench-1.json";

fn printed_json(arguments: &[&str]) -> (Value, String) {
    let output = pml(arguments).output().unwrap();
    (serde_json::from_slice(&output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn each_command_has_its_flags_and_examples_and_is_in_the_manual() {
    let manual = std::fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    for (command, flags) in RELEASED {
        let help = expect(&mut pml(&[command, "--help"]), 0, &["Examples:"]);
        let section =
            manual.split("\n## ").find(|text| text.starts_with(&format!("pml {command}\n"))).unwrap();
        let shown = help.lines().skip_while(|line| *line != "Options:").take_while(|line| !line.is_empty());
        let shown = shown.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        assert_eq!(shown.collect::<Vec<_>>().join(" "), format!("{flags} -h, --help").trim());
        for flag in flags.split_whitespace() {
            assert!(section.contains(flag.trim_end_matches(',')), "the manual lacks {command} {flag}");
        }
    }
}

fn bad_usage_is_two_and_any_other_failure_one() {
    expect(&mut pml(&["info", "--no-such-flag"]), 2, &["Usage:"]);
    expect(&mut pml(&["run", "-n", "0", "true"]), 2, &["--ranks"]);
    expect(&mut pml(&["info", "--config", "nowhere"]), 2, &["share/fabric-pml/nowhere.toml is not"]);
    expect(&mut pml(&["info", "--config", "nowhere.toml"]), 1, &["cannot read nowhere.toml"]);
}

fn released_results_open_whole() {
    for path in [STORED, "tests/released/bench-1-verdict.json"] {
        let stored: Value = serde_json::from_slice(&std::fs::read(repository().join(path)).unwrap()).unwrap();
        assert_eq!(printed_json(&["report", path, "--json", "-"]).0, stored);
    }
}

fn results_on_standard_output_have_it_to_themselves() {
    for name in ["-", "/dev/stdout"] {
        let (results, table) = printed_json(&["report", STORED, "--json", name]);
        assert!(results["format"] == "pml-bench/1" && table.contains("latency"), "{table}");
    }
    let (results, progress) = printed_json(&["check", "probes::a_probe", "--json", "-"]);
    assert!(results["format"] == "pml-check/1" && progress.contains("2 passed"), "{progress}");
    expect(
        &mut pml(&["report", STORED, "--csv", "-", "--json", "-"]),
        1,
        &["standard output is named twice"],
    );
}

fn the_csv_starts_with_the_released_columns() {
    let columns = "job,hosts,series,library,transport,measure,bytes,depth,unit,median,low,high,against,paired,ratio,ratio_low,ratio_high";
    assert!(expect(&mut pml(&["report", STORED, "--csv", "-"]), 0, &[]).starts_with(columns));
}

fn no_output_replaces_the_environments_configuration() {
    let config = config_file("precious", "backend = 'portals4'");
    for command in ["bench", "check"] {
        expect(pml(&[command, "--json", &config]).env("PML_CONFIG", &config), 1, &["would be overwritten"]);
    }
    assert_eq!(std::fs::read_to_string(config).unwrap(), "backend = 'portals4'");
}

fn check_writes_the_released_fields() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (arguments, verdict) in [
        (&["probes::a_probe"][..], "passed"),
        (&["gibibytes"], "skipped"),
        (&["probes::a_probe", "--timeout", "0"], "failed"),
    ] {
        pml(&["check", "--json"]).arg(file.path()).args(arguments).output().unwrap();
        let report: Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
        assert_eq!(report["tests"][0]["verdict"], verdict);
        let fields = "format fabric library config hosts/1 pairs/0/ranks/1 pairs/0/hosts/1 pairs/0/transport \
                      tests/0/name tests/0/seconds tests/0/details";
        fields
            .split(' ')
            .for_each(|field| assert!(report.pointer(&format!("/{field}")).is_some(), "{field}"));
    }
    expect(&mut pml(&["check", "--json", "/no/check.json"]), 1, &["cannot write /no/check.json"]);
}

fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(pml "$@") COMP_CWORD=$#
        _pml pml "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let complete = |words: &[&str]| expect(limited("bash").args(["-c", script, PML]).args(words), 0, &[]);
    assert_eq!(complete(&["ben"]), "bench\n");
    assert_eq!(complete(&["run", "--keep"]), "--keep-going\n");
}

fn an_installed_configuration_is_found_by_name_unless_a_file_has_it() {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let at = |path: &str| prefix.path().join(path);
    ["bin", "share/fabric-pml"].into_iter().for_each(|folder| std::fs::create_dir_all(at(folder)).unwrap());
    std::fs::hard_link(PML, at("bin/pml")).unwrap();
    std::fs::write(at("share/fabric-pml/site.toml"), "core.spin_micros = 7").unwrap();
    let mut run = limited(at("bin/pml").to_str().unwrap());
    run.current_dir(prefix.path()).args(["run", "-n", "1", "--config", "site", PML, "info"]);
    expect(&mut run, 0, &["spin_micros = 7\n"]);
    std::fs::write(at("site"), "core.spin_micros = 8").unwrap();
    expect(&mut run, 0, &["spin_micros = 8\n"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        each_command_has_its_flags_and_examples_and_is_in_the_manual,
        bad_usage_is_two_and_any_other_failure_one,
        released_results_open_whole,
        results_on_standard_output_have_it_to_themselves,
        the_csv_starts_with_the_released_columns,
        no_output_replaces_the_environments_configuration,
        check_writes_the_released_fields,
        bash_completes_commands_and_flags,
        an_installed_configuration_is_found_by_name_unless_a_file_has_it,
    ]
}
