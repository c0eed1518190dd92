//! Which fabric is faster: the fabrics alone, on the rows that programs feel, with every ratio one of speeds.

use std::collections::BTreeMap;

use super::regimes;
use super::summary::{Ratio, Row, Spread, Summary, digits};

const KEY_ROWS: [&str; 12] = [
    "latency, 8 B",
    "latency, 4 KiB",
    "latency, 64 KiB",
    "message rate, 8 B",
    "bandwidth, 64 KiB",
    "bandwidth, 1 MiB",
    "two-way bandwidth, 1 MiB",
    "strided bandwidth, 1 MiB",
    "halo, 2 KiB",
    "halo, 32 KiB",
    "allreduce, 8 B",
    "allreduce, 1 MiB",
];

/// Keeps a size with its unit.
pub(super) const NO_BREAK: &str = "\u{a0}";

/// A ratio that is nearer to 1 than this decides nothing: if it has enough rounds that alternated, and if not.
const PAIRED_NOISE: f64 = 1.05;
const UNPAIRED_NOISE: f64 = 1.5;
const ENOUGH_ROUNDS: usize = 3;

/// A reader who divides the figures, and is this far from the ratio, is told why.
const AT_ODDS: f64 = 1.5;

/// How many times as fast as another a fabric is.
#[derive(Clone, Copy)]
pub(super) struct Speed {
    pub(super) ratio: Ratio,
    pub(super) is_noise: bool,
    is_at_odds: bool,
}

pub(super) struct Verdict<'a> {
    pub(super) summary: &'a Summary<'a>,
    /// The columns that are not bare fabrics. Speeds are to the first, which is UCX if there is one.
    pub(super) fabrics: Vec<usize>,
    /// Each has just its larger regime.
    pub(super) rows: Vec<Row<'a>>,
}

/// Such as "a, b and c". Semicolons part items that have commas of their own, outside their brackets.
fn in_words(items: &[String]) -> String {
    let has_comma = |item: &String| item.split('(').next().is_some_and(|name| name.contains(','));
    match items {
        [first @ .., last] if !first.is_empty() => {
            format!("{} and {last}", first.join(if items.iter().any(has_comma) { "; " } else { ", " }))
        }
        only => only.concat(),
    }
}

/// Such as "latency (8 B, 4 KiB) and halo (2 KiB)".
fn listed(rows: &[&Row]) -> String {
    let group = |rows: &[&Row]| {
        let scales = rows.iter().map(|row| row.scale.to_string().replace(' ', NO_BREAK));
        format!("{} ({})", rows[0].measure, Vec::from_iter(scales).join(", "))
    };
    in_words(&Vec::from_iter(rows.chunk_by(|one, next| one.measure == next.measure).map(group)))
}

impl<'a> Verdict<'a> {
    pub(super) fn of(summary: &'a Summary<'a>) -> Self {
        let name = |place: usize| &summary.columns[place].series.name;
        let mut fabrics =
            Vec::from_iter((0..summary.columns.len()).filter(|&place| !name(place).starts_with("bare ")));
        if let Some(ucx) = fabrics.iter().position(|&place| name(place).starts_with("ucx")) {
            fabrics[..=ucx].rotate_right(1);
        }
        let key = KEY_ROWS.iter().filter_map(|&key| summary.rows.iter().find(|row| row.name() == key));
        // A filter may have left few rows, or none of those.
        let rows = match Vec::from_iter(key) {
            key if key.is_empty() || summary.rows.len() <= KEY_ROWS.len() => {
                summary.rows.iter().take(KEY_ROWS.len()).collect()
            }
            key => key,
        };
        let rows = rows.into_iter().map(|row| regimes::split(summary, row).swap_remove(0)).collect();
        Self { summary, fabrics, rows }
    }

    /// As short as still tells it from the others: its fabric, or else its file too, or else its number too.
    pub(super) fn name(&self, place: usize) -> String {
        let whole = |place: usize| &*self.summary.columns[place].series.name;
        let fabric = |place: usize| match whole(place).split_once(", ") {
            Some((fabric, file)) if file.ends_with(".toml") => fabric,
            _ => whole(place),
        };
        let ways: [&dyn Fn(usize) -> &'a str; 2] = [&fabric, &whole];
        let is_ours_alone = |way: &&dyn Fn(usize) -> &'a str| {
            self.fabrics.iter().filter(|&&other| way(other) == way(place)).count() == 1
        };
        ways.into_iter()
            .find(is_ours_alone)
            .map_or_else(|| self.summary.title(place), |way| way(place).into())
    }

    /// `None` for a share, which has no speed.
    pub(super) fn speed(&self, row: &Row, ours: usize, theirs: usize) -> Option<Speed> {
        let (above, below) = match row.unit {
            "%" => return None,
            rate if rate.ends_with("/s") => (ours, theirs),
            _ => (theirs, ours),
        };
        let are_paired = self.summary.columns[ours].is_paired_with(&self.summary.columns[theirs]);
        let ratio =
            Ratio::of(&row.samples[above], &row.samples[below], are_paired).filter(|_| ours != theirs)?;
        let (Spread { low, median, high }, noise) = (
            ratio.spread(),
            if are_paired && row.samples[ours].len() >= ENOUGH_ROUNDS {
                PAIRED_NOISE
            } else {
                UNPAIRED_NOISE
            },
        );
        // The figures that stand beside it must say the same.
        let of_medians = row.cells[above]?.value.median / row.cells[below]?.value.median;
        let is_clear = (median > noise && low.min(of_medians) > 1.0)
            || (median < 1.0 / noise && high.max(of_medians) < 1.0);
        let is_at_odds = (median / of_medians).max(of_medians / median) > AT_ODDS;
        Some(Speed { ratio, is_noise: !is_clear, is_at_odds })
    }

    /// By how much, if `ours` is clearly the faster.
    fn lead(&self, row: &Row, ours: usize, theirs: usize) -> Option<f64> {
        let speed = self.speed(row, ours, theirs).filter(|speed| !speed.is_noise)?;
        Some(speed.ratio.spread().median).filter(|&ratio| ratio > 1.0)
    }

    /// Those of `among` that the fastest does not clearly beat, and its lead over the next, if there is a next.
    fn leaders(&self, row: &Row, among: &[usize]) -> Option<(Vec<usize>, Option<f64>)> {
        let time = |place: usize| {
            row.cells[place]
                .map(|cell| if row.unit.ends_with("/s") { -cell.value.median } else { cell.value.median })
        };
        let timed = Vec::from_iter(among.iter().filter_map(|&place| Some((place, time(place)?))));
        let &(fastest, _) = timed.iter().min_by(|one, other| one.1.total_cmp(&other.1))?;
        let leads = timed.iter().map(|&(place, _)| (place, self.lead(row, fastest, place)));
        let leaders = leads.clone().filter(|(_, lead)| lead.is_none()).map(|(place, _)| place).collect();
        (row.unit != "%" && timed.len() > 1)
            .then(|| (leaders, leads.filter_map(|(_, lead)| lead).reduce(f64::min)))
    }

    /// Who, of `among`, is ahead on which rows: first those that win alone, and last the rows where all are level.
    fn winners(&self, among: &[usize]) -> String {
        let mut groups = BTreeMap::<_, (Vec<&Row>, f64)>::new();
        for (row, (leaders, lead)) in
            self.rows.iter().filter_map(|row| Some((row, self.leaders(row, among)?)))
        {
            let order = |leader| among.iter().position(|place| place == leader);
            let key = lead.map(|_| (leaders.len(), Vec::from_iter(leaders.iter().filter_map(order))));
            let (rows, most) = groups.entry((key.is_none(), key)).or_default();
            rows.push(row);
            *most = most.max(lead.unwrap_or_default());
        }
        let sentences = groups.into_iter().map(|((_, leaders), (rows, most))| {
            let up_to = if rows.len() > 1 { "up to " } else { "" };
            let rows = match rows.len() {
                count if count == 1 || count < self.rows.len() => listed(&rows),
                count if count < self.summary.rows.len() => format!("all {count} main rows"),
                _ => "every row".into(),
            };
            let Some((count, leaders)) = leaders else { return format!("Within the noise: {rows}.") };
            let names = in_words(&Vec::from_iter(leaders.iter().map(|&leader| self.name(among[leader]))));
            let (verb, over) = (
                if count > 1 { "share the lead on" } else { "wins" },
                if among.len() > 2 { " over the next" } else { "" },
            );
            format!("{names} {verb} {rows}, by {up_to}{}×{over}.", digits(most))
        });
        Vec::from_iter(sentences).join(" ")
    }

    /// A paragraph on all the fabrics, and one on Portals against UCX: a site's library, if there is one.
    pub(super) fn paragraphs(&self) -> Vec<String> {
        let name = |place: usize| &self.summary.columns[place].series.name;
        let named = |fabric: &'static str| {
            self.fabrics.iter().copied().filter(move |&place| name(place).starts_with(fabric))
        };
        let portals = named("portals4").min_by_key(|&place| name(place).contains("(embedded)"));
        let pair = portals.zip(named("ucx").next()).filter(|_| self.fabrics.len() > 2);
        let pair = pair.map(|pair| self.winners(&<[usize; 2]>::from(pair))).filter(|text| !text.is_empty());
        let pair = pair.map(|text| format!("Portals against UCX: {text}"));
        [self.winners(&self.fabrics)].into_iter().chain(pair).filter(|text| !text.is_empty()).collect()
    }

    /// The table's cells, under a line of headings.
    pub(super) fn cells(&self) -> Vec<Vec<String>> {
        let headings = [String::new(), String::new()]
            .into_iter()
            .chain(self.fabrics.iter().map(|&place| self.name(place)));
        let line = |row: &Row| {
            let cell = |&place: &usize| {
                let figure = row.cells[place].map(|cell| digits(cell.value.median)).unwrap_or_default();
                let speed =
                    self.speed(row, place, self.fabrics[0]).map(|Speed { ratio, is_noise, .. }| {
                        format!(" {:>6}", format!("{}{}", if is_noise { "~" } else { "" }, ratio.words().0))
                    });
                figure + &speed.unwrap_or_default()
            };
            let (scale, mark) =
                (row.scale.to_string().replace(' ', NO_BREAK), if row.regime.is_some() { "*" } else { "" });
            let name = format!("{}, {scale}{mark}", row.measure);
            [name, row.unit.into()].into_iter().chain(self.fabrics.iter().map(cell)).collect()
        };
        [headings.collect()].into_iter().chain(self.rows.iter().map(line)).collect()
    }

    /// How to read the table.
    pub(super) fn key(&self) -> String {
        let ratios = (self.fabrics.len() > 1 && self.rows.iter().any(|row| row.unit != "%")).then(|| {
            format!(
                "A ratio is speed against {}: above 1 is faster, and ~ is within the noise.",
                self.name(self.fabrics[0])
            )
        });
        let split = self
            .rows
            .iter()
            .any(|row| row.regime.is_some())
            .then(|| format!("{} Rows with * show the commoner one.", regimes::EXPLANATION));
        let is_unsteady = |row| {
            self.fabrics
                .iter()
                .filter_map(|&place| self.speed(row, place, self.fabrics[0]))
                .any(|speed| speed.is_at_odds)
        };
        let unsteady = self.rows.iter().any(is_unsteady).then(|| {
            "The rounds varied so much that some ratios disagree with their figures: is the machine busy?"
                .into()
        });
        let blank = self.fabrics.iter().any(|&place| self.rows.iter().any(|row| row.cells[place].is_none()));
        let blank = blank.then(|| "A blank was too slow, or was not measured.".into());
        Vec::from_iter(ratios.into_iter().chain(split).chain(unsteady).chain(blank)).join(" ")
    }
}
