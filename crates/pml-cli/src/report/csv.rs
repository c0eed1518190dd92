//! The summary for a spreadsheet: one line for each figure.

use anyhow::Result;
use serde::Serialize;

use super::results::Scale;
use super::summary::{Column, Ratio, Summary};

#[derive(Serialize)]
struct Line {
    job: usize,
    hosts: String,
    series: String,
    library: String,
    transport: String,
    measure: String,
    bytes: Option<u64>,
    depth: Option<u64>,
    unit: String,
    median: f64,
    low: f64,
    high: f64,
    against: Option<String>,
    paired: Option<bool>,
    ratio: Option<f64>,
    ratio_low: Option<f64>,
    ratio_high: Option<f64>,
}

/// A spreadsheet would run text that looks like a formula.
fn inert(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}

pub(super) fn render(summary: &Summary) -> Result<Vec<u8>> {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for row in &summary.rows {
        for (&Column { job, run, series, against }, cell) in summary.columns.iter().zip(&row.cells) {
            let Some(cell) = cell else { continue };
            let (ratio, spread) = match cell.ratio {
                Some(Ratio::Paired(spread)) => (Some(spread.median), Some(spread)),
                Some(Ratio::Unpaired(ratio)) => (Some(ratio), None),
                None => (None, None),
            };
            let against = against.filter(|_| ratio.is_some());
            let (number, is_depth) = (row.scale.number(), matches!(row.scale, Scale::Depth(_)));
            writer.serialize(Line {
                job,
                hosts: inert(&run.hosts().join(" ")),
                series: inert(&series.name),
                library: inert(&series.library),
                transport: inert(&series.transport),
                measure: inert(row.measure),
                bytes: (!is_depth).then_some(number),
                depth: is_depth.then_some(number),
                unit: inert(row.unit),
                median: cell.value.median,
                low: cell.value.low,
                high: cell.value.high,
                against: against.map(|(other, _)| inert(&summary.columns[other].series.name)),
                paired: against.map(|(_, paired)| paired),
                ratio,
                ratio_low: spread.map(|spread| spread.low),
                ratio_high: spread.map(|spread| spread.high),
            })?;
        }
    }
    Ok(writer.into_inner()?)
}
