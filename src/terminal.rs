//! Text for people: printing it, setting it in columns, and keeping other people's from driving the terminal.

use std::io::Write;

use penstock_plan::{Error, Result};
use unicode_width::UnicodeWidthStr;

/// The widest that a framed column is padded to. A longer cell is shown whole, and juts out.
const MAX_WIDTH: usize = 200;

/// Writes to standard output, at once.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut output = std::io::stdout();
    let written = output.write_all(text.as_ref()).and_then(|()| output.flush());
    written.map_err(|error| Error::io("write to standard output", &error))
}

/// Rows in columns, under a heading.
pub fn table<const WIDTH: usize>(heading: [&str; WIDTH], rows: impl IntoIterator<Item = [String; WIDTH]>) -> String {
    columns(&[heading.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())
}

/// Each fact that is not empty, beside its name.
pub fn facts<'a>(all: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let known = all.into_iter().filter(|(_, fact)| !fact.is_empty());
    columns(&known.map(|(name, fact)| [name.into(), fact]).collect::<Vec<_>>())
}

fn columns<const WIDTH: usize>(rows: &[[String; WIDTH]]) -> String {
    let widths: [usize; WIDTH] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let pad = |(cell, width): (&String, &usize)| format!("{}{}", harmless(cell), " ".repeat(width - cell.width() + 2));
    rows.iter().map(|row| format!("{}\n", row.iter().zip(&widths).map(pad).collect::<String>().trim_end())).collect()
}

/// Draws cells in a frame, with the columns of numbers set to the right.
pub fn framed<'a>(
    header: &'a [String],
    rows: impl Iterator<Item = &'a Vec<String>> + Clone,
    is_number: impl Fn(usize) -> bool,
) -> String {
    let widest = |column: usize| {
        rows.clone().map(Vec::as_slice).chain([header]).map(|cells| cells[column].width()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..header.len()).map(|column| widest(column).min(MAX_WIDTH)).collect();
    let line = |cells: &[String]| {
        let padded = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if is_number(column) { padding + cell } else { format!("{cell}{padding}") }
        });
        format!("│ {} │\n", padded.collect::<Vec<_>>().join(" │ "))
    };
    let rule = |[left, middle, right]: [&str; 3]| {
        format!("{left}{}{right}\n", widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(middle))
    };
    let (top, middle, bottom) = (rule(["┌", "┬", "┐"]), rule(["├", "┼", "┤"]), rule(["└", "┴", "┘"]));
    format!("{top}{}{middle}{}{bottom}", line(header), rows.map(|cells| line(cells)).collect::<String>())
}

/// Text for one cell, with every control character spelt out.
pub fn printable(text: &str) -> String {
    let spell = |mark: char| if mark.is_control() { mark.escape_debug().to_string() } else { mark.into() };
    text.chars().map(spell).collect()
}

/// Lines of another user's, without the control characters that a terminal would obey.
pub fn harmless(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{fffd}")
}
