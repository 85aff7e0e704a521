//! Spells rows as CSV, quoting only the cells that need it.

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Fields};
use penstock_plan::types::{ANY, TEXT};
use penstock_plan::{Error, Result};
use penstock_values::Encoder;

/// What makes a spreadsheet take a cell for a formula.
const FORMULA_STARTS: &[u8] = b"=+-@\t\r";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Csv {
    delimiter: Vec<u8>,
    /// The bytes that a cell can't hold unquoted. The first byte of the delimiter stands for all of it.
    special: [bool; 256],
    header: bool,
    spreadsheet: bool,
}

/// What has to be done to a column's cells once they are spelled.
enum Care {
    /// Nothing: they are never empty, and hold nothing special.
    None,
    Quote,
    /// All are text, which a spreadsheet must not run.
    Defuse,
    /// Those that are JSON strings are text.
    DefuseStrings(LargeBinaryArray),
}

impl Csv {
    pub fn new(delimiter: char, header: bool, spreadsheet: bool) -> Result<Self> {
        if matches!(delimiter, '"' | '\n' | '\r') {
            let error = Error::pipeline(format!("{delimiter:?} can't stand between the cells of a CSV file"));
            return Err(error.with_help("use another delimiter, such as `,` or `;`").about("delimiter"));
        }
        let delimiter = delimiter.to_string().into_bytes();
        let special = std::array::from_fn(|byte| [b'"', b'\n', b'\r', delimiter[0]].contains(&(byte as u8)));
        Ok(Self { delimiter, special, header, spreadsheet })
    }

    pub fn delimiter(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.delimiter)
    }

    pub fn header(&self, fields: &Fields) -> Vec<u8> {
        let mut line = Vec::new();
        if !self.header || fields.is_empty() {
            return line;
        }
        for field in fields {
            let start = line.len();
            line.extend_from_slice(field.name().as_bytes());
            if self.spreadsheet {
                defuse(start, &mut line);
            }
            if line.starts_with(BYTE_ORDER_MARK) || self.needs_quotes(&line[start..]) {
                quote(start, &mut line);
            }
            line.extend_from_slice(&self.delimiter);
        }
        self.end_line(&mut line);
        line
    }

    /// Appends the rows of `batch`, which has at least one column.
    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = batch.columns().iter().map(|column| Ok((Encoder::new(column)?, self.care(column))));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let line_start = out.len();
            for (cells, care) in &columns {
                let start = out.len();
                cells.text(row, out);
                if !matches!(care, Care::None) && !cells.is_null(row) {
                    self.protect(care, row, start, out);
                }
                match self.delimiter[..] {
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(&self.delimiter),
                }
            }
            // A lone null would be a blank line, which readers skip.
            if out.len() == line_start + self.delimiter.len() {
                out.splice(line_start..line_start, *b"\"\"");
            }
            self.end_line(out);
        }
        Ok(())
    }

    fn care(&self, column: &ArrayRef) -> Care {
        let usual_delimiter = matches!(self.delimiter[..], [b',' | b';' | b'\t' | b'|']);
        match column.data_type() {
            &TEXT if self.spreadsheet => Care::Defuse,
            &ANY if self.spreadsheet => Care::DefuseStrings(column.as_binary().clone()),
            DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) if usual_delimiter => Care::None,
            number if number.is_numeric() && usual_delimiter => Care::None,
            _ => Care::Quote,
        }
    }

    /// Makes the cell from `start` to the end of `out` read back as it is.
    #[inline(always)]
    fn protect(&self, care: &Care, row: usize, start: usize, out: &mut Vec<u8>) {
        match care {
            Care::Defuse => defuse(start, out),
            Care::DefuseStrings(values) if values.value(row).starts_with(b"\"") => defuse(start, out),
            _ => {}
        }
        if self.needs_quotes(&out[start..]) {
            quote(start, out);
        }
    }

    /// An empty string is quoted to tell it from a null.
    #[inline(always)]
    fn needs_quotes(&self, cell: &[u8]) -> bool {
        cell.iter().fold(cell.is_empty(), |found, byte| found | self.special[usize::from(*byte)])
    }

    /// Puts a line break in place of the last delimiter.
    #[inline(always)]
    fn end_line(&self, out: &mut Vec<u8>) {
        out.truncate(out.len() - self.delimiter.len());
        out.push(b'\n');
    }
}

fn defuse(start: usize, out: &mut Vec<u8>) {
    if out.get(start).is_some_and(|first| FORMULA_STARTS.contains(first)) {
        out.insert(start, b'\'');
    }
}

/// Quotes the cell from `start` to the end of `out` where it lies, moving each stretch between quotes once.
#[inline(never)]
fn quote(start: usize, out: &mut Vec<u8>) {
    let mut end = out.len();
    let mut shift = 1 + memchr::memchr_iter(b'"', &out[start..]).count();
    out.resize(end + shift + 1, b'"');
    loop {
        let from = memchr::memrchr(b'"', &out[start..end]).map_or(start, |at| start + at);
        let opens_with_quote = from < end && out[from] == b'"';
        out.copy_within(from..end, from + shift);
        out[from + shift - 1] = b'"';
        if !opens_with_quote {
            return;
        }
        (end, shift) = (from, shift - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_in_place_doubles_every_quote_and_leaves_what_came_before() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let cell: String = (0..random.usize(..8)).map(|_| ['"', 'a', ','][random.usize(..3)]).collect();
            let mut out = format!("\"x\",{cell}").into_bytes();
            quote(4, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), format!("\"x\",\"{}\"", cell.replace('"', "\"\"")));
        }
    }
}
