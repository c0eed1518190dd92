//! The manual's reference of the configuration, and its TOML, against the code.

use std::collections::BTreeSet;

use libtest_mimic::Trial;
use pml::Config;
use toml::Value;

use crate::harness::tests;

struct Row {
    /// With its table's name.
    key: String,
    default: &'static str,
    allowed: &'static str,
}

fn rows() -> Vec<Row> {
    let mut table = String::new();
    let row = |line: &'static str| {
        if let Some(name) = line.strip_prefix("## [") {
            table = name.replace(']', ".");
        }
        let cells: Vec<&str> = line.strip_prefix("| `")?.split(" | ").collect();
        let key = format!("{table}{}", cells[0].trim_matches('`'));
        Some(Row { key, default: cells[1].trim_matches('`'), allowed: cells[2] })
    };
    include_str!("../../docs/configuration.md").lines().filter_map(row).collect()
}

fn set(key: &str, value: &str) -> pml::Result<Config> {
    format!("{key} = {value}").parse()
}

fn in_effect(config: &Config) -> Value {
    Value::Table(config.to_string().parse().unwrap())
}

fn the_reference_has_every_key_and_its_default() {
    let mut keys = BTreeSet::new();
    for (name, value) in in_effect(&Config::default()).as_table().unwrap() {
        match value.as_table() {
            Some(table) => keys.extend(table.keys().map(|key| format!("{name}.{key}"))),
            None => keys.extend([name.clone()]),
        }
    }
    assert_eq!(rows().into_iter().map(|row| row.key).collect::<BTreeSet<_>>(), keys);
    for Row { key, default, .. } in rows() {
        assert_eq!(set(&key, default), Ok(Config::default()), "{key}");
    }
}

fn the_reference_says_what_each_key_allows() {
    for Row { key, allowed, .. } in rows() {
        let refusal = set(&key, "[[0]]").unwrap_err().to_string();
        if let Some((least, most)) = allowed.split_once("` to `") {
            for (end, beyond) in [(least, -1), (most, 1)] {
                let settings = in_effect(&set(&key, end.trim_matches('`')).unwrap());
                let end = key.split('.').fold(&settings, |table, key| &table[key]).as_integer().unwrap();
                assert!(set(&key, &(end + beyond).to_string()).is_err(), "{key} goes beyond {end}");
            }
        } else if allowed.starts_with('`') {
            assert!(refusal.ends_with(&format!("one of {}", allowed.replace('`', ""))), "{refusal}");
        } else {
            let sample = match allowed {
                "text" => "'a'",
                "true or false" => "true",
                "a list of text" => "['a', 'b']",
                "a list of numbers" => "[0, 1]",
                "a table" => "{ A = 1 }",
                _ => panic!("{key} allows {allowed}"),
            };
            assert!(set(&key, sample).is_ok(), "{key}");
        }
    }
}

fn the_configurations_that_it_shows_are_accepted() {
    for page in [include_str!("../../docs/clusters.md"), include_str!("../../docs/ucx.md")] {
        let shown: Vec<&str> = page.split("```").filter_map(|block| block.strip_prefix("toml")).collect();
        assert!(!shown.is_empty());
        shown.into_iter().for_each(|text| assert_ne!(text.parse::<Config>().unwrap(), Config::default()));
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        the_reference_has_every_key_and_its_default,
        the_reference_says_what_each_key_allows,
        the_configurations_that_it_shows_are_accepted,
    ]
}
