//! The summary as one page, which needs no other file and runs no script.

use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_text;

use super::summary::{Cell, METHOD, Ratio, digits};
use super::verdict::Verdict;
use super::{plot, regimes};

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>pml bench</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; max-width: 640px; height: auto }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1rem }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(34rem, 100%), 1fr)); gap: 1rem; align-items: start }
.scroll { overflow-x: auto } .verdict { font-size: 1.15em; max-width: 60rem }
@media (min-width: 40rem) { .pair :is(td, tbody th) { white-space: pre } }
@media (max-width: 40rem) { table { font-size: 12px } table :is(th, td) { padding: .2rem } .pair td { word-spacing: 100vw } .pair td:nth-child(2) { word-spacing: 0 } }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; vertical-align: top; border-bottom: 1px solid #ddd; white-space: pre-line }
th { font-weight: normal } th:first-child { text-align: left } thead th { background: #f4f4f4 }
small { display: block; color: #666 } pre { background: #f4f4f4; padding: .7rem; white-space: pre-wrap }
.warning { background: #fff3cd; padding: .5rem .7rem }
</style>
<h1>pml bench</h1>
"#;

fn paragraphs(page: &mut String, class: &str, texts: Vec<String>) -> std::fmt::Result {
    texts.iter().try_for_each(|text| writeln!(page, r#"<p class="{class}">{}"#, encode_text(text)))
}

fn opening(page: &mut String, verdict: &Verdict) -> Result<()> {
    paragraphs(page, "verdict", verdict.paragraphs())?;
    paragraphs(page, "warning", verdict.summary.warnings())?;
    *page += r#"</p><div class="pair"><div class="scroll"><table><thead>"#;
    for (number, line) in verdict.cells().iter().enumerate() {
        *page += "<tr>";
        for (place, cell) in line.iter().enumerate() {
            write!(page, "<{}>{}", if number == 0 || place == 0 { "th" } else { "td" }, encode_text(cell))?;
        }
        *page += if number == 0 { "<tbody>\n" } else { "\n" };
    }
    writeln!(page, "</table></div>{}</div>", plot::speeds(verdict)?.unwrap_or_default())?;
    Ok(paragraphs(
        page,
        "note",
        [vec![verdict.key()], verdict.summary.notes(), verdict.summary.omissions()].concat(),
    )?)
}

pub(super) fn render(verdict @ Verdict { summary, .. }: &Verdict) -> Result<String> {
    let mut page = String::from(HEAD);
    opening(&mut page, verdict)?;

    page += "<h2>Plots</h2>\n<p>Both axes are logarithmic. A band spans the quartiles of the rounds.</p>\n<div class=\"grid\">";
    for rows in summary.rows.chunk_by(|one, next| (one.measure, one.unit) == (next.measure, next.unit)) {
        page.extend(plot::sizes(summary, rows)?);
    }

    let rows = Vec::from_iter(summary.rows.iter().flat_map(|row| regimes::split(summary, row)));
    let split = if rows.len() > summary.rows.len() { regimes::EXPLANATION } else { "" };
    writeln!(
        page,
        "</div><h2>Figures</h2>\n<p>{METHOD} Here it is of the figures, whichever way is faster. {split}</p>"
    )?;
    page += r#"<div class="scroll"><table><thead><tr><th><th>"#;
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
    for row in &rows {
        write!(page, "<tr><th>{}<td>{}", encode_text(&row.label()), encode_text(row.unit))?;
        for cell in &row.cells {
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

    page += "</table></div>\n<h2>Configurations</h2>\n";
    for (place, column) in
        summary.columns.iter().enumerate().filter(|(_, column)| !column.series.config.is_empty())
    {
        let (title, config) = (summary.title(place), encode_text(&column.series.config));
        writeln!(page, "<details><summary>{}</summary><pre>{config}</pre></details>", encode_text(&title))?;
    }
    Ok(page + "</html>\n")
}
