//! The summary for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use super::summary::{Cell, Summary, digits};

/// A name from a file must not drive the terminal.
fn inert(text: String) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

pub(super) fn render(summary: &Summary) -> String {
    let mut table = Table::new();
    // A column is as wide as its longest line.
    let narrow = |heading: Vec<String>| {
        heading.join("\n").replace(", ", "\n").replace(" (", "\n(").replace(": ", ":\n")
    };
    let headings = (0..summary.columns.len()).map(|place| narrow(summary.heading(place)));
    table.load_preset(presets::UTF8_BORDERS_ONLY);
    table.set_header([String::new(), String::new()].into_iter().chain(headings).map(inert));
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
        table.add_row(label.into_iter().chain(row.cells.iter().map(cell)).map(inert));
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let lines = [table.to_string()].into_iter().chain(summary.warnings()).chain(summary.notes());
    lines.map(|line| inert(line) + "\n").collect()
}
