//! Telling apart the rounds of a machine that has two speeds.
//!
//! A virtual machine's cores may move between dies, which makes every fabric several times slower at once. If that happens in about half
//! the rounds, one column's median may come from the fast rounds and its neighbour's from the slow ones.

use super::summary::{Ratio, Row, Summary};

pub(super) const EXPLANATION: &str = "The machine had two speeds, as when its cores move between dies.";

/// The rounds are split where the columns together are this much slower or faster.
const GAP: f64 = 1.5;

/// By round, whether it is of the larger regime. `None` unless each has a fifth of the rounds, and at least two.
fn majority(columns: &[&[f64]]) -> Option<Vec<bool>> {
    let rounds = columns
        .first()
        .map(|first| first.len())
        .filter(|&rounds| columns.iter().all(|samples| samples.len() == rounds))?;
    let level =
        |round| columns.iter().map(|samples| f64::ln(samples[round])).sum::<f64>() / columns.len() as f64;
    let levels = Vec::from_iter((0..rounds).map(level));
    let mut sorted = levels.clone();
    sorted.sort_by(f64::total_cmp);
    let (fewest, gap) = (rounds.div_ceil(5).max(2), |below: usize| sorted[below] - sorted[below - 1]);
    let below =
        (fewest..=rounds.checked_sub(fewest)?).max_by(|&one, &other| gap(one).total_cmp(&gap(other)))?;
    let is_low = |round: usize| levels[round] < sorted[below];
    // One column that has two speeds is a fabric's own trouble.
    let shifts = |samples: &&&[f64]| {
        let group = |low| {
            Vec::from_iter((0..rounds).filter(|&round| is_low(round) == low).map(|round| samples[round]))
        };
        Ratio::of(&group(false), &group(true), false).is_some_and(|ratio| ratio.spread().median > GAP.sqrt())
    };
    (gap(below) > GAP.ln() && 2 * columns.iter().filter(shifts).count() > columns.len())
        .then(|| (0..rounds).map(|round| is_low(round) == (2 * below >= rounds)).collect())
}

/// The row itself or, if a job's rounds fall into two regimes, a row for the larger and one for the smaller.
pub(super) fn split<'a>(Summary { columns, runs, .. }: &Summary<'a>, row: &Row<'a>) -> Vec<Row<'a>> {
    let job_of =
        |place: usize| Some(columns[place].job - 1).filter(|_| columns[place].series.unpaired.is_none());
    let mut by_job = vec![Vec::new(); runs.len()];
    for (place, samples) in row.samples.iter().enumerate().filter(|(_, samples)| !samples.is_empty()) {
        job_of(place).inspect(|&job| by_job[job].push(&samples[..]));
    }
    let majorities = Vec::from_iter(by_job.iter().map(|columns| majority(columns)));
    if row.unit == "%" || majorities.iter().all(Option::is_none) {
        return vec![row.clone()];
    }
    let part = |(is_larger, name)| {
        let samples = row.samples.iter().enumerate().map(|(place, samples)| {
            let majority = job_of(place).and_then(|job| majorities[job].as_deref()).unwrap_or_default();
            let belongs = |round: usize| majority.get(round).copied().unwrap_or(true) == is_larger;
            (0..samples.len()).filter(|&round| belongs(round)).map(|round| samples[round]).collect()
        });
        Row { regime: Some(name), ..row.with(samples.collect(), columns) }
    };
    [(true, "most rounds"), (false, "other rounds")].map(part).into()
}
