//! The verdict, or the whole summary, for a terminal.

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets};

use super::limits::LARGEST_TABLE;
use super::regimes;
use super::summary::{Cell, METHOD, digits};
use super::verdict::{NO_BREAK, Verdict};

const COLUMNS: usize = 80;

/// A name from a file must not drive the terminal.
fn inert(text: String) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Each cell is padded to its row's height and its column's width, with two spaces and a border.
fn area(rows: &[Vec<String>]) -> usize {
    let lines = |cell: &String| cell.split('\n').count();
    let width = |cell: &String| cell.split('\n').map(|line| line.chars().count() + 3).max().unwrap_or(0);
    let height: usize = rows.iter().filter_map(|row| row.iter().map(lines).max()).sum();
    height
        * (0..rows[0].len())
            .filter_map(|column| rows.iter().map(|row| width(&row[column])).max())
            .sum::<usize>()
}

/// The first row has the headings, and the first two columns the labels.
fn table(rows: Vec<Vec<String>>, preset: &str, padding: (u16, u16)) -> Result<String> {
    let mut rows = Vec::from_iter(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(inert))));
    let area = area(&rows);
    ensure!(
        area <= LARGEST_TABLE,
        "the table would have {area} characters, and may have at most {LARGEST_TABLE}"
    );
    let mut table = Table::new();
    table.load_preset(preset).set_header(rows.remove(0)).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding(padding));
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    Ok(table.trim_fmt() + "\n")
}

/// Up to four fabrics fit 80 columns, unless their files have long names.
pub(super) fn brief(verdict @ Verdict { summary, fabrics, rows }: &Verdict) -> Result<String> {
    let mut cells = verdict.cells();
    cells.iter_mut().for_each(|line| line[0] = line[0].replace(NO_BREAK, " "));
    for (heading, width) in cells[0].iter_mut().skip(2).zip([8].into_iter().chain(std::iter::repeat(12))) {
        *heading = textwrap::fill(heading, textwrap::Options::new(width).break_words(false));
    }
    let ran = fabrics.iter().map(|&place| {
        let series = summary.columns[place].series;
        let unpaired = series.unpaired.as_ref().map(|why| format!(" (unpaired: {why})")).unwrap_or_default();
        format!("{}: {} on {}{unpaired}.", verdict.name(place), series.library, series.transport)
    });
    let rest = (rows.len() < summary.rows.len() || fabrics.len() < summary.columns.len())
        .then(|| "--all prints every row, the quartiles and the bare fabrics.".into());
    let details =
        Vec::from_iter(rest.into_iter().chain(ran).chain(summary.warnings()).chain(summary.notes()))
            .join(" ");
    let paragraphs = [verdict.key()].into_iter().chain(verdict.paragraphs()).chain([details]);
    Ok(table(cells, presets::NOTHING, (1, 0))? + &wrapped(paragraphs))
}

/// Each after a blank line.
fn wrapped(paragraphs: impl IntoIterator<Item = String>) -> String {
    let options = textwrap::Options::new(COLUMNS).word_splitter(textwrap::WordSplitter::NoHyphenation);
    let wrap = |text| format!("\n{}\n", textwrap::fill(&inert(text), &options).replace(NO_BREAK, " "));
    paragraphs.into_iter().filter(|text| !text.is_empty()).map(wrap).collect()
}

pub(super) fn whole(verdict @ Verdict { summary, .. }: &Verdict) -> Result<String> {
    // A column is as wide as its longest line.
    let narrow = |heading: Vec<String>| {
        heading.join("\n").replace(", ", "\n").replace(" (", "\n(").replace(": ", ":\n")
    };
    let headings = (0..summary.columns.len()).map(|place| narrow(summary.heading(place)));
    let mut rows = vec![Vec::from_iter([String::new(), String::new()].into_iter().chain(headings))];
    for row in summary.rows.iter().flat_map(|row| regimes::split(summary, row)) {
        let cell = |cell: &Option<Cell>| match cell {
            Some(Cell { value, ratio: Some(ratio) }) => {
                let (ratio, spread) = ratio.words();
                format!("{} {ratio:>6}\n{spread}", digits(value.median))
            }
            Some(Cell { value, ratio: None }) => digits(value.median),
            None => String::new(),
        };
        rows.push([row.label(), row.unit.into()].into_iter().chain(row.cells.iter().map(cell)).collect());
    }
    let split = (rows.len() > 1 + summary.rows.len()).then(|| regimes::EXPLANATION.into());
    let lines = summary
        .warnings()
        .into_iter()
        .chain(split)
        .chain(summary.notes())
        .chain(summary.omissions())
        .chain([METHOD.into()]);
    let lines = String::from_iter(lines.map(|line| inert(line) + "\n"));
    Ok(table(rows, presets::UTF8_BORDERS_ONLY, (1, 1))? + &lines + &wrapped(verdict.paragraphs()))
}
