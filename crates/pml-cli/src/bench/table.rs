//! The figures, side by side.

use comfy_table::{CellAlignment, Table, presets};
use pml::backend::Description;

use super::measure::MEASURES;
use crate::survey::Survey;

/// One fabric's figures: a sample for each row and round.
pub(super) struct Column {
    file: Option<String>,
    fabric: Description,
    pub(super) survey: Survey,
    samples: [Vec<f64>; MEASURES.len()],
}

impl Column {
    pub(super) fn new(file: Option<String>, fabric: Description, survey: Survey) -> Self {
        Self { file, fabric, survey, samples: Default::default() }
    }

    pub(super) fn name(&self) -> &str {
        &self.fabric.name
    }

    pub(super) fn record(&mut self, row: usize, figure: f64) {
        self.samples[row].push(figure);
    }

    fn heading(&self) -> String {
        let apart = self.fabric.spins_a_thread.then_some("unpaired: it spins a thread");
        let transport = self.survey.pairs.first().map(|pair| pair.transport.as_str());
        let lines = [Some(self.name()), Some(&self.fabric.version), transport, self.file.as_deref(), apart];
        lines.into_iter().flatten().collect::<Vec<&str>>().join("\n")
    }
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// To three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize)
}

/// Later columns also show their ratio to the first, as the median of the rounds' ratios.
pub(super) fn render(columns: &[Column]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_BORDERS_ONLY);
    table.set_header([String::new(), String::new()].into_iter().chain(columns.iter().map(Column::heading)));
    for (row, measure) in MEASURES.iter().enumerate() {
        let cells = columns.iter().enumerate().map(|(index, column)| {
            let (samples, first) = (&column.samples[row], &columns[0].samples[row]);
            let ratio = median(samples.iter().zip(first).map(|(ours, first)| ours / first));
            let ratio = if index == 0 || column.fabric.spins_a_thread {
                String::new()
            } else {
                format!(" ({}×)", figure(ratio))
            };
            figure(median(samples.iter().copied())) + &ratio
        });
        table.add_row([measure.to_string(), measure.unit().into()].into_iter().chain(cells));
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
