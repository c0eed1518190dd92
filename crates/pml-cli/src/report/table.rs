//! The summary for a terminal.

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets};

use super::limits::LARGEST_TABLE;
use super::summary::{Cell, Summary, digits};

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

pub(super) fn render(summary: &Summary) -> Result<String> {
    // A column is as wide as its longest line.
    let narrow = |heading: Vec<String>| {
        heading.join("\n").replace(", ", "\n").replace(" (", "\n(").replace(": ", ":\n")
    };
    let headings = (0..summary.columns.len()).map(|place| narrow(summary.heading(place)));
    let mut rows: Vec<Vec<String>> =
        vec![[String::new(), String::new()].into_iter().chain(headings).map(inert).collect()];
    for row in &summary.rows {
        let cell = |cell: &Option<Cell>| match cell {
            Some(Cell { value, ratio: Some(ratio) }) => {
                let (ratio, spread) = ratio.words();
                format!("{} {ratio:>6}\n{spread}", digits(value.median))
            }
            Some(Cell { value, ratio: None }) => digits(value.median),
            None => String::new(),
        };
        let label = [format!("{}, {}", row.measure, row.scale), row.unit.into()];
        rows.push(label.into_iter().chain(row.cells.iter().map(cell)).map(inert).collect());
    }
    let area = area(&rows);
    ensure!(
        area <= LARGEST_TABLE,
        "the table would have {area} characters, and may have at most {LARGEST_TABLE}"
    );

    let mut table = Table::new();
    table.load_preset(presets::UTF8_BORDERS_ONLY).set_header(rows.remove(0)).add_rows(rows);
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let lines = [table.to_string()].into_iter().chain(summary.warnings()).chain(summary.notes());
    Ok(lines.map(|line| inert(line) + "\n").collect())
}
