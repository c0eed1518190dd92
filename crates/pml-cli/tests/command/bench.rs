//! What `pml bench` measures, and what `pml report` makes of it.

use std::path::Path;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{needing, tests};
use crate::{HAS_PORTALS, HAS_UCX, PML, config_file, expect, limited, long, pml};

fn text_of(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Runs the benchmark, and gives what it printed and its series.
fn bench(arguments: &[&str], phrases: &[&str]) -> (String, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command =
        pml(&[&["bench", "--seconds", "1", "--json", text_of(file.path())], arguments].concat());
    let text = expect(
        command.env("PML_CONFIG", config_file("without-ucx", "ucx.library = '/no/libucp.so'")),
        0,
        phrases,
    );
    let results: Value = serde_json::from_reader(file).unwrap();
    (text, results["runs"][0]["series"].as_array().unwrap().clone())
}

fn every_measure_has_fifteen_rounds_beside_the_bare_fabrics() {
    let configs = ["--config", "config/portals4.toml", "--config", "config/ucx-tcp.toml"];
    let (_, series) = bench(
        &[&configs[..], &["--all", "--full"][..1 + usize::from(long())]].concat(),
        &["ratio to [3]", "×"],
    );
    let columns: Vec<Value> =
        series.iter().map(|series| json!([series["name"], series["against"]])).collect();
    let expected = json!([
        ["portals4 (embedded), portals4.toml", null],
        ["bare Portals", 0],
        ["ucx, ucx-tcp.toml", 0],
        ["bare UCP", 2],
        ["bare memory", 0]
    ]);
    assert_eq!((json!(columns), &series[2]["transport"]), (expected, &json!("tcp/lo")));

    let figures = |place: usize| series[place]["figures"].as_array().unwrap();
    for figure in (0..5).flat_map(figures) {
        let samples = figure["samples"].as_array().unwrap();
        let is_sound = |sample: &Value| sample.as_f64().unwrap() > 0.0 || figure["unit"] == "%";
        assert!(samples.len() == 15 && samples.iter().all(is_sound), "{figure}");
    }
    // A row that a busy machine made too slow is named instead.
    let rows = |place: usize| {
        let medians = figures(place).iter().filter(|figure| {
            !["latency p99", "strided, of contiguous"].contains(&figure["measure"].as_str().unwrap())
        });
        medians.count() + series[place]["skipped"].as_array().unwrap().len()
    };
    assert_eq!([0, 1, 2, 3, 4].map(rows), if long() { [155, 18, 155, 79, 79] } else { [35, 5, 35, 13, 13] });
}

fn a_sites_library_takes_turns_with_another_fabric() {
    let configs = ["--config", "config/portals4.toml", "--config", "config/portals4-system.toml", "8 B"];
    let (_, series) = bench(&configs, &[]);
    let mut bare = series.iter().filter(|series| series["name"] == "bare Portals");
    assert!(bare.nth(1).is_some_and(|series| series["figures"][0]["bytes"] == 8), "{series:?}");
}

fn no_rank_goes_on_while_the_other_needs_its_calls() {
    for (name, setting) in [("credits", "portals4.credits = 4"), ("short", "portals4.short_limit = 64")] {
        let config = config_file(name, &format!("backend = 'portals4'\n{setting}"));
        bench(&["--config", &config, "bandwidth"], &["bandwidth, 1 MiB"]);
    }
}

fn on_one_core_the_bare_fabrics_are_left_out() {
    let mut command = limited("taskset");
    command.args(["-c", "0", PML, "bench", "--config", "config/portals4.toml", "--all", "latency, 8 B"]);
    assert!(!expect(&mut command, 0, &["the ranks share a core"]).contains("bare memory"));
}

fn a_filter_picks_rows_and_absent_fabrics_are_explained() {
    let (text, series) =
        bench(&["--all", "latency, 8 B"], &["latency p99, 8 B", "ucx is unavailable", "apt install libucx0"]);
    assert!(!text.contains("bandwidth") && series[0]["figures"].as_array().unwrap().len() == 2, "{text}");
    expect(&mut pml(&["bench", "16 MiB"]), 1, &["no row's name contains", "--full has more"]);
}

fn an_output_that_cannot_be_written_or_would_destroy_something_is_refused_first() {
    expect(&mut pml(&["bench", "--html", "/no/such/report.html"]), 1, &["cannot write /no/such/report.html"]);
    let (config, folder) = (config_file("precious", "backend = 'portals4'"), tempfile::tempdir().unwrap());
    expect(&mut pml(&["bench", "--config", &config, "--csv", &config]), 1, &["would be overwritten"]);
    assert_eq!(std::fs::read_to_string(config).unwrap(), "backend = 'portals4'");
    let both = folder.path().join("both");
    expect(&mut pml(&["bench", "--json", text_of(&both), "--csv", text_of(&both)]), 1, &["named twice"]);
    assert!(!both.exists());
}

/// A job of two series, whose rounds' ratios are 2, 3 and 4 while their medians' ratio is 4.
fn job(name: &str, processor: &str, scale: f64) -> String {
    let figures = |samples: [f64; 3]| {
        [0, 1024].map(|bytes| json!({ "measure": "latency", "bytes": bytes, "unit": "µs", "samples": samples.map(|sample| sample * scale) }))
    };
    let series = json!([
        { "name": name, "config": name, "figures": figures([10.0, 1.0, 2.0]) },
        { "name": "second", "against": 0, "figures": figures([20.0, 3.0, 8.0]) }
    ]);
    let machines = json!([{ "host": "a", "processor": processor, "cores": 2, "kernel": "6" }]);
    let run = json!({ "version": "0.1.0", "started": "2026-01-01T00:00:00Z", "machines": machines, "series": series });
    format!("{:#}", json!({ "format": "pml-bench/1", "runs": [run] }))
}

/// The exit code must be `code`. Gives the table, the CSV, the page and the JSON.
fn report(jobs: &[&str], code: i32) -> [String; 4] {
    let folder = tempfile::tempdir().unwrap();
    let mut command = pml(&["report", "--all"]);
    for (number, job) in jobs.iter().enumerate() {
        let path = folder.path().join(format!("résultat {number}.json"));
        std::fs::write(&path, job).unwrap();
        command.arg(path);
    }
    let paths = ["csv", "html", "json"].map(|kind| (format!("--{kind}"), folder.path().join(kind)));
    paths.iter().for_each(|(flag, path)| _ = command.arg(flag).arg(path));
    let table = expect(&mut command, code, &[]);
    let [csv, page, json] = paths.map(|(_, path)| std::fs::read_to_string(path).unwrap_or_default());
    [table, csv, page, json]
}

fn a_ratio_is_the_median_of_the_rounds_ratios() {
    let [table, csv, page, _] = report(&[&job("first", "x", 1.0)], 0);
    assert!(
        table.contains("8.00  3.00×") && table.contains("2.50–3.50") && !table.contains("unpaired"),
        "{table}"
    );
    assert_eq!(csv.lines().nth(2), Some("1,a,second,,,latency,0,,µs,8.0,5.5,14.0,first,true,3.0,2.5,3.5"));
    assert!(
        page.matches("<svg").count() == 2 && page.contains("3.00× (2.50–3.50)") && !page.contains("src=")
    );
}

fn separate_jobs_merge_unpaired_and_other_hardware_is_flagged() {
    let (one, same, other) = (job("first", "x", 1.0), job("first", "x", 5.0), job("first", "y", 5.0));
    let [table, _, page, merged] = report(&[&one, &same], 0);
    assert!(page.contains("5.00× (unpaired)") && table.contains("Separate jobs are unpaired"), "{table}");
    assert!(!table.contains("different hardware"));
    assert_eq!(report(&[&merged, &one], 0)[0], table);
    let [table, _, page, _] = report(&[&one, &other], 0);
    assert!(table.contains("different hardware") && page.contains("different hardware"));
}

fn names_stay_text() {
    let [table, csv, page, _] = report(&[&job("=1+1</pre><script>\x1b[2J", "<script>", 1.0)], 0);
    assert!(!table.contains('\x1b') && csv.contains(",'=1+1") && !csv.contains(",=1+1"));
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
}

fn a_file_as_an_editor_saves_it_is_read_and_a_wrong_one_is_named() {
    let clean = job("first", "x", 1.0);
    assert_eq!(report(&[&format!("\u{feff}{}", clean.replace('\n', "\r\n"))], 0), report(&[&clean], 0));
    for (wrong, cause) in [
        (clean[..200].to_owned(), "not the JSON of `pml bench`"),
        (clean.replace("pml-bench/1", "pml-check/1"), "its format is \"pml-check/1\""),
        (clean.replace("\"against\": 0", "\"against\": 2"), "against no series"),
        (clean.replace("20.0", "-1"), "out of range"),
    ] {
        let [message, csv, ..] = report(&[&wrong], 1);
        assert!(
            message.contains("résultat 0.json") && message.contains(cause) && csv.is_empty(),
            "{message}"
        );
    }
}

fn input_past_a_limit_is_refused_in_little_memory() {
    let figure = |measure: String| json!({ "measure": measure, "bytes": 8, "unit": "s", "samples": [1] });
    let series = |name: &str, figures: Vec<Value>| json!({ "name": name, "figures": figures });
    let file = |series: Vec<Value>| {
        let run = json!({ "version": "", "started": "", "machines": [], "series": series });
        json!({ "format": "pml-bench/1", "runs": [run] }).to_string()
    };
    let each_its_own_row =
        |count: usize| (0..count).map(|row| series("", vec![figure(row.to_string())])).collect();
    let rows = (0..150).map(|row| figure(format!("{row}{}", "\n".repeat(500)))).collect();
    let mut tall = vec![series(&"x".repeat(500), vec![]); 500];
    tall.push(series("", rows));
    let one = file(each_its_own_row(1));

    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("large.json");
    let refuses = |path: &std::path::Path, limit: &str| {
        expect(limited("prlimit").args(["--data=100000000", PML, "report", "--all"]).arg(path), 1, &[limit]);
    };
    refuses("/dev/zero".as_ref(), "at most 16 MiB");
    for (text, limit) in [
        (file(vec![series(&"x\n".repeat(20_000), vec![])]), "at most 512"),
        (file(each_its_own_row(3000)), "at most 512 series"),
        (file(each_its_own_row(500)), "at most 100000 cells"),
        (file(tall), "at most 8000000"),
        (
            one.replace("\"series\":[", &format!("\"series\":[{}", "{},".repeat(5_000_000))),
            "200000 other values",
        ),
        (one.replace("[1]", &format!("[{}1]", "1,".repeat(8_000_000))), "1000000 numbers"),
    ] {
        std::fs::write(&path, text).unwrap();
        refuses(&path, limit);
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = tests![
        no_rank_goes_on_while_the_other_needs_its_calls,
        on_one_core_the_bare_fabrics_are_left_out,
        a_filter_picks_rows_and_absent_fabrics_are_explained,
        an_output_that_cannot_be_written_or_would_destroy_something_is_refused_first,
        a_ratio_is_the_median_of_the_rounds_ratios,
        separate_jobs_merge_unpaired_and_other_hardware_is_flagged,
        names_stay_text,
        input_past_a_limit_is_refused_in_little_memory,
        a_file_as_an_editor_saves_it_is_read_and_a_wrong_one_is_named,
    ];
    let on_ucx = tests![every_measure_has_fifteen_rounds_beside_the_bare_fabrics];
    trials.extend(on_ucx.into_iter().map(|trial| needing("ucx", *HAS_UCX, trial)));
    let on_portals = tests![a_sites_library_takes_turns_with_another_fabric];
    trials.extend(on_portals.into_iter().map(|trial| needing("portals4", *HAS_PORTALS, trial)));
    trials
}
