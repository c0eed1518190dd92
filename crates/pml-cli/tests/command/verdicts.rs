//! What a report concludes.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::tests;
use crate::{expect, pml};

/// A measure of 8 B, its unit, and each series' samples.
type Row<'a> = (&'a str, &'a str, &'a [&'a [f64]]);

/// What is printed, with single spaces between its words.
fn report(names: &[&str], rows: &[Row], options: &[&str]) -> String {
    let series = |(place, name): (usize, _)| {
        let figure = |(measure, unit, samples): &Row| json!({ "measure": measure, "bytes": 8, "unit": unit, "samples": samples[place] });
        json!({ "name": name, "against": (place > 0).then_some(0), "figures": Value::from_iter(rows.iter().map(figure)) })
    };
    let series = Value::from_iter(names.iter().enumerate().map(series));
    let run = json!({ "version": "", "started": "", "machines": [], "series": series });
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &json!({ "format": "pml-bench/1", "runs": [run] })).unwrap();
    Vec::from_iter(expect(pml(&["report"]).arg(file.path()).args(options), 0, &[]).split_whitespace())
        .join(" ")
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    assert_eq!(phrases.iter().find(|phrase| !text.contains(*phrase)), None, "{text}");
}

fn every_ratio_is_speed_against_ucx_and_noise_wins_nothing() {
    let names = ["portals4 (embedded)", "ucx", "shm", "bare memory"];
    let rows: [Row; 3] = [
        ("latency", "µs", &[&[2.0; 3], &[4.0; 3], &[1.0; 3], &[0.1; 3]]),
        ("message rate", "M msg/s", &[&[2.0; 3], &[6.0; 3], &[3.0; 3], &[9.0; 3]]),
        ("halo", "µs", &[&[0.5, 0.8, 2.0], &[1.0; 3], &[1.02; 3], &[0.1; 3]]),
    ];
    let phrases = [
        "latency, 8 B µs 4.00 2.00 2.00× 1.00 4.00×",
        "M msg/s 6.00 2.00 0.33× 3.00 0.50×",
        "0.800 ~1.25× 1.02 ~0.98×",
        "ucx wins message rate (8 B), by 2.00× over the next. shm wins latency (8 B), by 2.00× over the next. Within the noise: halo (8 B).",
        "Portals against UCX: portals4 (embedded) wins latency (8 B), by 2.00×. ucx wins message rate (8 B), by 3.00×. Within the noise: halo",
    ];
    assert_has(&report(&names, &rows, &[]), &phrases);
    let page = report(&names, &rows, &["--html", "-"]);
    assert!(
        page.find(phrases[3]).unwrap() < page.find("<table").unwrap()
            && page.contains("speed against ucx </text>")
    );
}

fn fabrics_that_share_a_lead_are_named_without_their_files() {
    let names = ["ucx, a.toml", "ucx, b.toml", "shm, c.toml", "portals4, d.toml"];
    let rows: [Row; 3] = [
        ("latency", "µs", &[&[3.0; 3], &[4.0; 3], &[1.0; 3], &[1.01; 3]]),
        ("bandwidth", "GB/s", &[&[1.0; 3], &[2.0; 3], &[4.0; 3], &[4.1; 3]]),
        ("halo", "µs", &[&[1.0; 3], &[9.0; 3], &[2.0; 3], &[2.0; 3]]),
    ];
    let phrase = "ucx, a.toml wins halo (8 B), by 2.00× over the next. \
        shm and portals4 share the lead on latency (8 B) and bandwidth (8 B), by up to 3.00× over the next.";
    assert_has(&report(&names, &rows, &[]), &[phrase]);
    let shares = report(&names, &[("overlap", "%", &[&[1.0], &[2.0], &[3.0], &[4.0]])], &[]);
    assert!(!shares.contains("against"), "{shares}");
}

/// The machine is three times slower in five rounds for one fabric, and in four for the other. So their medians are 3 and 1.1.
fn a_machine_with_two_speeds_has_its_regimes_reported_apart() {
    let samples: [&[f64]; 2] =
        [&[1.0, 1.0, 1.0, 1.0, 3.0, 3.0, 3.0, 3.0, 3.0], &[1.1, 1.1, 1.1, 1.1, 1.1, 3.3, 3.3, 3.3, 3.3]];
    let printed = |options| report(&["ucx", "shm"], &[("latency", "µs", &samples)], options);
    assert_has(&printed(&[]), &["latency, 8 B* µs 3.00 3.30 0.91×", "two speeds"]);
    assert_has(
        &printed(&["--all"]),
        &["(most rounds) µs 3.00 3.30", "(other rounds) µs 1.00 1.10", "two speeds"],
    );
}

fn one_unsteady_fabric_or_one_round_proves_nothing() {
    let samples: [&[f64]; 2] = [&[1.0, 1.0, 1.0, 3.0, 3.0], &[1.5; 5]];
    assert!(!report(&["ucx", "shm"], &[("latency", "µs", &samples)], &[]).contains("two speeds"));
    assert!(!report(&["ucx", "shm"], &[("latency", "µs", &[&[1.0], &[1.2]])], &[]).contains("wins"));
}

/// Other work strikes each fabric in rounds of its own, so there are no regimes to tell apart.
fn a_ratio_that_disagrees_with_its_figures_is_explained() {
    let printed = |samples: [&[f64]; 2]| report(&["ucx", "shm"], &[("latency", "µs", &samples)], &[]);
    let busy = printed([&[1.0, 1.0, 1.0, 3.0, 3.0], &[3.0, 1.0, 3.0, 1.0, 3.0]]);
    assert_has(&busy, &["1.00 3.00 ~1.00×", "disagree with their figures"]);
    assert!(!printed([&[1.0; 5], &[3.0; 5]]).contains("disagree"));
}

fn a_sweep_claims_only_the_rows_that_were_judged() {
    let (won, lost): (&[&[f64]], &[&[f64]]) = (&[&[1.0; 3], &[2.0; 3]], &[&[2.0; 3], &[1.0; 3]]);
    let mut rows = vec![("latency", "µs", won), ("allreduce", "µs", won)];
    assert_has(&report(&["ucx", "shm"], &rows, &["--all"]), &["ucx wins every row, by"]);
    let others = Vec::from_iter((0..11).map(|nth| format!("other {nth}")));
    rows.extend(others.iter().map(|measure| (measure.as_str(), "µs", lost)));
    assert_has(&report(&["ucx", "shm"], &rows, &["--all"]), &["ucx wins all 2 main rows, by"]);
}

fn a_default_run_fits_a_small_terminal() {
    let text = expect(
        &mut pml(&["report", "tests/released/bench-1-verdict.json"]),
        0,
        &["halo, 2 KiB", "allreduce, 1 MiB", "--all"],
    );
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        every_ratio_is_speed_against_ucx_and_noise_wins_nothing,
        fabrics_that_share_a_lead_are_named_without_their_files,
        a_machine_with_two_speeds_has_its_regimes_reported_apart,
        one_unsteady_fabric_or_one_round_proves_nothing,
        a_ratio_that_disagrees_with_its_figures_is_explained,
        a_sweep_claims_only_the_rows_that_were_judged,
        a_default_run_fits_a_small_terminal,
    ]
}
