//! Plots, as SVG on logarithmic axes.

use anyhow::Result;
use plotters::coord::combinators::BindKeyPoints;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::results::Scale;
use super::summary::{Row, Spread, Summary};
use super::verdict::Verdict;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 380;
const LEGEND_LINE: u32 = 18;
/// Okabe and Ito's colours, which the colour-blind can tell apart, with grey for their yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(130, 130, 130),
    RGBColor(0, 0, 0),
];

/// Both axes count a thousand to the decade.
fn up(value: f64) -> i32 {
    (value.log10() * 1000.0).round() as i32
}

/// Zero has no logarithm, so it stands just left of one.
fn across(number: u64) -> i32 {
    up((number as f64).max(0.25))
}

/// The powers of ten, and their doubles and fives where there is room.
fn ticks(low: i32, high: i32) -> Vec<i32> {
    let steps: &[f64] = if high - low > 3500 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let all = (low / 1000 - 1..=high / 1000)
        .flat_map(|decade| steps.iter().map(move |&step| 1000 * decade + up(step)));
    all.filter(|tick| (low..=high).contains(tick)).collect()
}

fn tick_label(tick: &i32) -> String {
    let (decade, step) =
        (tick.div_euclid(1000), 10_f64.powf(f64::from(tick.rem_euclid(1000)) / 1000.0).round());
    format!("{:.*}", (-decade).max(0) as usize, step * 10_f64.powi(decade))
}

/// `rows` are those of one measure. There is no plot of one size, or of figures that may be zero.
pub(super) fn sizes(summary: &Summary, rows: &[Row]) -> Result<Option<String>> {
    let points = |place: usize| {
        rows.iter().filter_map(move |row| Some((across(row.scale.number()), row.cells[place]?.value)))
    };
    let lines: Vec<(usize, Vec<(i32, Spread)>)> = (0..summary.columns.len())
        .map(|place| (place, points(place).collect::<Vec<_>>()))
        .filter(|(_, points)| !points.is_empty())
        .collect();
    let spreads = || lines.iter().flat_map(|(_, points)| points).map(|(_, spread)| spread);
    let low = spreads().map(|spread| spread.low).fold(f64::MAX, f64::min);
    let high = spreads().map(|spread| spread.high).fold(0.0, f64::max);
    let (first, last) = (&rows[0], &rows[rows.len() - 1]);
    if rows.len() < 2 || first.unit == "%" || low < 1e-9 {
        return Ok(None);
    }

    let (low, high, is_depth) = (up(low) - 200, up(high) + 200, matches!(first.scale, Scale::Depth(_)));
    let marked: Vec<Scale> = rows.iter().rev().step_by(rows.len().div_ceil(8)).map(|row| row.scale).collect();
    let marks = marked.iter().map(|scale| across(scale.number())).collect();
    let sizes = across(first.scale.number()) - 150..across(last.scale.number()) + 150;
    let size_label = |at: &i32| match marked.iter().find(|scale| across(scale.number()) == *at) {
        Some(scale) if !is_depth => scale.to_string(),
        scale => scale.map_or(String::new(), |scale| scale.number().to_string()),
    };

    let per_line =
        if lines.iter().all(|(place, _)| summary.title(*place).chars().count() <= 36) { 2 } else { 1 };
    let (mut svg, height) = (String::new(), HEIGHT + LEGEND_LINE * lines.len().div_ceil(per_line) as u32 + 8);
    let root = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let (top, legend) = root.split_vertically(HEIGHT);
    let mut chart = ChartBuilder::on(&top)
        .caption(first.measure, ("sans-serif", 20))
        .margin(10)
        .margin_right(24)
        .x_label_area_size(42)
        .y_label_area_size(64)
        .build_cartesian_2d(sizes.with_key_points(marks), (low..high).with_key_points(ticks(low, high)))?;
    chart
        .configure_mesh()
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 14))
        .x_desc(if is_depth { "depth of the queue" } else { "message size" })
        .y_desc(first.unit)
        .x_label_formatter(&size_label)
        .y_label_formatter(&tick_label)
        .draw()?;
    for (number, (place, points)) in (0..).zip(&lines) {
        let colour = COLOURS[place % COLOURS.len()];
        let edge = |of: fn(&Spread) -> f64| points.iter().map(move |(at, spread)| (*at, up(of(spread))));
        let band: Vec<(i32, i32)> =
            edge(|spread| spread.low).chain(edge(|spread| spread.high).rev()).collect();
        chart.draw_series([Polygon::new(band, colour.mix(0.12))])?;
        let (across, down) = (number % per_line as i32, number / per_line as i32);
        let (x, y) = (40 + across * (WIDTH as i32 / 2 - 20), 8 + down * LEGEND_LINE as i32);
        let (medians, key, style) =
            (edge(|spread| spread.median), [(x, y), (x + 20, y)], colour.filled().stroke_width(2));
        // When the colours come round again, the lines are dashed.
        if place / COLOURS.len() == 0 {
            chart.draw_series(LineSeries::new(medians, style).point_size(2))?;
            legend.draw(&PathElement::new(key, style))?;
        } else {
            let dash = 2 + 6 / (place / COLOURS.len()) as i32;
            chart.draw_series(DashedLineSeries::new(medians, dash, 4, style))?;
            legend.draw(&DashedPathElement::new(key, dash, 4, style))?;
        }
        legend.draw(&Text::new(summary.title(*place), (x + 26, y - 5), ("sans-serif", 15)))?;
    }
    root.present()?;
    drop((chart, top, legend, root));
    Ok(Some(svg))
}

/// Each fabric's speed against the first's, on the verdict's rows: a dot on a bar that spans the quartiles.
pub(super) fn speeds(verdict @ Verdict { fabrics, rows, .. }: &Verdict) -> Result<Option<String>> {
    const ROW: i32 = 100;
    let Some((&base, others)) = fabrics.split_first() else { return Ok(None) };
    let middle = |row: usize| -ROW * row as i32;
    let marks = |number: usize| {
        let offset = ROW / 2 - ROW * (number as i32 + 1) / (others.len() as i32 + 1);
        rows.iter().enumerate().filter_map(move |(place, row)| {
            let Spread { low, median, high } = verdict.speed(row, others[number], base)?.ratio.spread();
            (low > 1e-9).then(|| [low, median, high].map(|ratio| (up(ratio), middle(place) + offset)))
        })
    };
    let Some(reach) = (0..others.len()).flat_map(marks).flatten().map(|(at, _)| at.abs().max(300) + 50).max()
    else {
        return Ok(None);
    };

    let (mut svg, plot_height) = (String::new(), 90 + 28 * rows.len() as u32);
    let root =
        SVGBackend::with_string(&mut svg, (WIDTH, plot_height + LEGEND_LINE * others.len() as u32 + 8))
            .into_drawing_area();
    root.fill(&WHITE)?;
    let (top, legend) = root.split_vertically(plot_height);
    let down = middle(rows.len()) + ROW / 2..ROW / 2;
    let mut chart = ChartBuilder::on(&top)
        .caption(format!("speed against {}", verdict.name(base)), ("sans-serif", 20))
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(170)
        .build_cartesian_2d(
            (-reach..reach).with_key_points(ticks(-reach, reach)),
            down.clone().with_key_points((0..rows.len()).map(middle).collect()),
        )?;
    chart
        .configure_mesh()
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 14))
        .x_desc("← slower · faster →")
        .x_label_formatter(&|tick| tick_label(tick) + "×")
        .y_label_formatter(&|at| rows[(-at / ROW) as usize].name())
        .draw()?;
    chart.draw_series([PathElement::new([(0, down.start), (0, down.end)], BLACK)])?;
    for (number, &place) in others.iter().enumerate() {
        let (style, y) = (
            COLOURS[place % COLOURS.len()].filled().stroke_width(2),
            8 + (number as u32 * LEGEND_LINE) as i32,
        );
        chart.draw_series(marks(number).map(|[low, _, high]| PathElement::new([low, high], style)))?;
        chart.draw_series(marks(number).map(|[_, median, _]| Circle::new(median, 4, style)))?;
        legend.draw(&Circle::new((186, y), 4, style))?;
        legend.draw(&Text::new(verdict.name(place), (198, y - 5), ("sans-serif", 15)))?;
    }
    root.present()?;
    drop((chart, top, legend, root));
    Ok(Some(svg))
}
