//! A profile as tables on a terminal.

use indicatif::HumanCount;
use penstock_profile::{Bin, Column, Figure, Report};

use crate::terminal::{framed, printable};

const TOP_VALUES: usize = 3;
/// Fewer are shown if they would take more characters than this.
const TOP_WIDTH: usize = 54;
/// The characters of a value that are shown.
const LONGEST_VALUE: usize = 20;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn draw(report: &Report) -> String {
    let mut text = format!("{}: {}\n", printable(&report.input), report.size_text());
    let all: Vec<Vec<String>> = report.columns.iter().map(overview).collect();
    text += &titled(&["column", "type", "missing", "distinct", "top values"], &all, |place| (2..4).contains(&place));
    let spread = report.columns.iter().filter(|column| !column.histogram.is_empty());
    let (times, numbers): (Vec<_>, Vec<_>) =
        spread.partition(|column| ["date", "timestamp"].contains(&&*column.type_name));
    let numbers: Vec<Vec<String>> = numbers.iter().map(|column| distribution(column, &[25, 50, 75], true)).collect();
    let header = ["column", "min", "25%", "median", "75%", "max", "mean", "histogram"];
    text += &titled(&header, &numbers, |place| (1..7).contains(&place));
    let times: Vec<Vec<String>> = times.iter().map(|column| distribution(column, &[50], false)).collect();
    text += &titled(&["column", "min", "median", "max", "histogram"], &times, |_| false);
    for column in &report.columns {
        text.extend(column.warnings().iter().map(|warning| printable(&format!("{}: {warning}", column.name)) + "\n"));
    }
    text + report.accuracy_text() + "\n"
}

/// A table, unless it would have no rows.
fn titled(header: &[&str], rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> String {
    let header: Vec<String> = header.iter().map(ToString::to_string).collect();
    if rows.is_empty() { String::new() } else { framed(&header, rows.iter(), is_number) }
}

fn overview(column: &Column) -> Vec<String> {
    let is_all_unique = column.distinct > 1 && column.top.first().is_some_and(|commonest| commonest.count == 1);
    let top = column.top.iter().take(TOP_VALUES).map(|top| {
        let value = top.value.to_string();
        let cut = value.char_indices().nth(LONGEST_VALUE).map(|(end, _)| format!("{}…", &value[..end]));
        format!("{} ({}{})", printable(&cut.unwrap_or(value)), column.mark("top"), HumanCount(top.count))
    });
    let mut width = 0;
    let top = top.take_while(|item| {
        let is_first = width == 0;
        width += item.chars().count() + 2;
        is_first || width <= TOP_WIDTH
    });
    let top = match top.collect::<Vec<_>>().join(", ") {
        _ if is_all_unique => "each comes once".into(),
        none if none.is_empty() && column.distinct > 0 => "none stands out".into(),
        top => top,
    };
    let distinct = format!("{}{}", column.mark("distinct"), HumanCount(column.distinct));
    vec![printable(&column.name), printable(&column.type_name), column.missing_text(), distinct, top]
}

fn distribution(column: &Column, percents: &[u8], has_mean: bool) -> Vec<String> {
    let text = |figure: Option<Figure>| figure.map(|figure| figure.to_string()).unwrap_or_default();
    let mut cells = vec![printable(&column.name), text(column.min.clone())];
    cells.extend(percents.iter().map(|percent| column.quantile(*percent).unwrap_or_default()));
    cells.push(text(column.max.clone()));
    cells.extend(has_mean.then(|| text(column.mean.map(Figure::from))));
    cells.push(column.mark("histogram").to_owned() + &sparkline(&column.histogram));
    cells
}

/// Only a bin that is empty is blank.
fn sparkline(bins: &[Bin]) -> String {
    let tallest = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    bins.iter().map(|bin| BARS[(bin.count * (BARS.len() as u64 - 1)).div_ceil(tallest) as usize]).collect()
}
