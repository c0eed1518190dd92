//! The summary as one page, which needs no other file and runs no script.

use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_text;

use super::plot;
use super::summary::{Cell, Ratio, Row, Summary, digits};

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>pml bench</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
svg { max-width: 100%; height: auto; margin-bottom: 1rem; vertical-align: top }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; vertical-align: top; border-bottom: 1px solid #ddd; white-space: pre-line }
th { font-weight: normal } th:first-child { text-align: left } thead th { position: sticky; top: 0; background: #f4f4f4 }
small { display: block; color: #666 } pre { background: #f4f4f4; padding: .7rem; white-space: pre-wrap }
.warning { background: #fff3cd; padding: .5rem .7rem }
</style>
<h1>pml bench</h1>
"#;

pub(super) fn render(summary: &Summary) -> Result<String> {
    let mut page = String::from(HEAD);
    summary
        .warnings()
        .iter()
        .try_for_each(|text| writeln!(page, r#"<p class="warning">{}"#, encode_text(text)))?;
    summary.notes().iter().try_for_each(|text| writeln!(page, "<p>{}", encode_text(text)))?;

    page += "<h2>Plots</h2>\n<p>Both axes are logarithmic. A band spans the quartiles of the rounds.</p>\n";
    for rows in summary.rows.chunk_by(|one, next| (one.measure, one.unit) == (next.measure, next.unit)) {
        page.extend(plot::render(summary, rows)?);
    }

    page += "<h2>Figures</h2>\n<table>\n<thead><tr><th><th>";
    for place in 0..summary.columns.len() {
        let heading = summary.heading(place);
        write!(
            page,
            "<th><b>{}</b><small>{}</small>",
            encode_text(&heading[0]),
            encode_text(&heading[1..].join("\n"))
        )?;
    }
    page += "</thead>\n";
    for Row { measure, scale, unit, cells } in &summary.rows {
        write!(page, "<tr><th>{}, {scale}<td>{}", encode_text(measure), encode_text(unit))?;
        for cell in cells {
            page += "<td>";
            if let Some(Cell { value, ratio }) = cell {
                page += &digits(value.median);
                if let Some((ratio, spread)) = ratio.map(Ratio::words) {
                    write!(page, "<small>{ratio} ({spread})</small>")?;
                }
            }
        }
        page += "</tr>\n";
    }

    page += "</table>\n<h2>Configurations</h2>\n";
    for (place, column) in
        summary.columns.iter().enumerate().filter(|(_, column)| !column.series.config.is_empty())
    {
        let (title, config) = (summary.title(place), encode_text(&column.series.config));
        writeln!(page, "<details><summary>{}</summary><pre>{config}</pre></details>", encode_text(&title))?;
    }
    Ok(page + "</html>\n")
}
