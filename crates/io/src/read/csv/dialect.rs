//! Works out from a file's first lines what separates its cells, and which row is its header.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use penstock_model::time::{self, TimeError};
use penstock_plan::Result;

use super::grid::Grid;
use super::quotes::Marks;
use super::syntax::{Decimals, Spelling, is_ambiguous, unquote, with_decimal_comma};
use crate::read::cells::Syntax;
use crate::read::records::not_utf8;
use crate::read::scalar::Scalar;
use crate::read::simd::PADDING;
use crate::read::{CsvOptions, Header};

/// The delimiters that are found unasked. Where two fit equally, the earlier is taken.
pub const DELIMITERS: &[u8] = b"\t;,|";
/// How many rows are compared.
const ROWS_COMPARED: usize = 64;
/// How many bytes of whole lines are enough to trust a header that has no whole row under it.
const LONG_ENOUGH: usize = 8 << 10;
/// How many rows a title may have.
const MOST_TITLE_ROWS: usize = 16;
/// How the name of a column starts if the header leaves it blank.
pub const UNNAMED: &str = "Unnamed: ";

/// How one file is written.
#[derive(Debug)]
pub struct Dialect {
    pub marks: Marks,
    pub spelling: Spelling,
    /// Its columns' names, no two alike.
    pub names: Vec<String>,
}

impl Dialect {
    /// Judges the whole lines that a file starts with, and says where its rows begin. `None` asks for more lines.
    pub fn detect(text: &[u8], is_all: bool, line_end: u8, options: &CsvOptions) -> Result<Option<(Self, usize)>> {
        let (hint, skipped) = separator_line(text, line_end).unzip();
        let skipped = skipped.unwrap_or(0);
        let padded = [&text[skipped..], &[0; PADDING]].concat();
        let header =
            if options.header == Header::Infer && options.names.is_some() { Header::None } else { options.header };
        let given = options.delimiter.map(|delimiter| delimiter as u8).or(hint);
        let candidates = given.as_ref().map_or(DELIMITERS, std::slice::from_ref).iter();
        let fitting = candidates.filter(|delimiter| given.is_some() || memchr::memchr(**delimiter, text).is_some());
        let table = |delimiter: &u8| {
            let marks = Marks { delimiter: *delimiter, line_end, is_spaced: false };
            Table::new(&padded, marks, header, is_all)
        };
        let best = fitting.map(table).filter(|table| table.width() > 1).min_by_key(|table| Reverse(table.score()));
        let table = best.unwrap_or_else(|| table(&given.unwrap_or(b',')));
        let has_header = header != Header::None;
        if !is_all && table.lines.len() <= table.first + usize::from(has_header && text.len() < LONG_ENOUGH) {
            return Ok(None);
        }
        let first = table.lines.get(table.first);
        let names = match (&options.names, first) {
            (Some(names), _) => names.clone(),
            (None, Some(first)) if has_header => header_names(first)?,
            (None, _) => (0..table.width()).map(|index| format!("column{index}")).collect(),
        };
        let start =
            if has_header { first.map_or(text.len(), |first| text.len().min(skipped + first.end)) } else { skipped };
        let marks = Marks { is_spaced: has_header && table.is_spaced(), ..table.marks };
        Ok(Some((Self { marks, spelling: table.spelling(), names }, start)))
    }
}

/// The delimiter that a first line such as Excel's `sep=;` names, and that line's length.
fn separator_line(text: &[u8], line_end: u8) -> Option<(u8, usize)> {
    let line = text.split_inclusive(|byte| *byte == line_end).next()?;
    match line.strip_prefix(b"sep=")? {
        [delimiter, rest @ ..] if delimiter.is_ascii() && rest.trim_ascii().is_empty() => {
            Some((*delimiter, line.len()))
        }
        _ => None,
    }
}

/// Names blank and repeated columns as pandas does, since Beam's pipelines refer to them so.
fn header_names(header: &Line) -> Result<Vec<String>> {
    let mut written = Vec::new();
    for (index, cell) in header.cells.iter().enumerate() {
        // A quote after a space was not seen to open a cell.
        let cell = if cell.starts_with(b" ") { unquote(cell.trim_ascii()) } else { Cow::Borrowed(&**cell) };
        let name = str::from_utf8(&cell).ok().filter(|name| !name.contains('\0')).ok_or_else(not_utf8)?.trim();
        written.push(if name.is_empty() { format!("{UNNAMED}{index}") } else { name.to_owned() });
    }
    let taken: HashSet<&String> = written.iter().collect();
    let mut repeats = HashMap::<&String, usize>::default();
    let distinct = |name| {
        let count = repeats.entry(name).and_modify(|count| *count += 1).or_insert(0);
        while *count > 0 && taken.contains(&format!("{name}.{count}")) {
            *count += 1;
        }
        if *count == 0 { name.clone() } else { format!("{name}.{count}") }
    };
    Ok(written.iter().map(distinct).collect())
}

/// A row that is not blank.
struct Line<'a> {
    cells: Vec<Cow<'a, [u8]>>,
    is_all_quoted: bool,
    follows_blank: bool,
    /// Where the next row starts.
    end: usize,
}

impl Line<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
    }

    /// Whether every delimiter in it is followed by a space, as the commas of a sentence are.
    fn is_prose(&self) -> bool {
        self.cells[1..].iter().all(|cell| cell.first().is_none_or(|first| *first == b' '))
    }
}

/// Whether a cell is a number, a boolean or a date, and so is unlikely to be a column's name.
fn is_value(cell: &[u8]) -> bool {
    match (Spelling { decimals: Decimals::PointOrComma, quotes_all: false }).scalar(cell) {
        Scalar::Blank => false,
        Scalar::Word => time::parse(cell) != Err(TimeError::Malformed),
        _ => true,
    }
}

/// A file's first rows, as one delimiter would split them.
struct Table<'a> {
    marks: Marks,
    lines: Vec<Line<'a>>,
    /// Which line is the header, or else the first row.
    first: usize,
}

impl<'a> Table<'a> {
    fn new(padded: &'a [u8], marks: Marks, header: Header, is_all: bool) -> Self {
        let grid = Grid::new(padded, padded.len() - PADDING, marks);
        let skipped = if let Header::Row(row) = header { row } else { 0 };
        // Short of the file's end, an open quote may yet be closed.
        let trusted = grid.open_from.filter(|_| !is_all).unwrap_or(u32::MAX);
        let (mut lines, mut follows_blank) = (Vec::new(), false);
        for &row in &grid.rows {
            let record = grid.record(row);
            if lines.len() >= skipped.saturating_add(ROWS_COMPARED) || record.start >= trusted {
                break;
            }
            let is_blank = grid.is_blank(record);
            if !is_blank {
                let rest = memchr::memchr(marks.line_end, &padded[record.end as usize..]);
                let end = rest.map_or(padded.len(), |rest| record.end as usize + rest + 1);
                let is_all_quoted = grid.cells(row).all(|cell| cell.starts_with(b"\""));
                lines.push(Line { cells: grid.cells(row).map(unquote).collect(), is_all_quoted, follows_blank, end });
            }
            follows_blank = is_blank;
        }
        let mut table = Self { marks, lines, first: skipped };
        if header == Header::Infer {
            let mut candidates = 1..table.lines.len().min(MOST_TITLE_ROWS + 1);
            table.first = candidates.find(|index| table.is_header_under_title(*index)).unwrap_or(0);
        }
        table
    }

    fn width(&self) -> usize {
        self.lines.get(self.first).map_or(0, |line| line.cells.len())
    }

    /// How many rows from `first` on are as wide as it is.
    fn agreeing(&self, first: usize) -> usize {
        self.lines[first..].iter().filter(|line| line.cells.len() == self.lines[first].cells.len()).count()
    }

    fn score(&self) -> impl Ord + use<> {
        let agreeing = self.agreeing(self.first);
        (agreeing, Reverse(self.lines.len() - self.first - agreeing), Reverse(self.first), self.width())
    }

    /// Whether a line is the header, and those above it are a title. Taking a row for a title would lose it, so this
    /// asks for more than a difference in width.
    fn is_header_under_title(&self, index: usize) -> bool {
        let (title, header, rows) = (&self.lines[..index], &self.lines[index], &self.lines[index + 1..]);
        let (width, filled) = (header.cells.len(), header.filled());
        if 2 * self.agreeing(index) <= rows.len() + 1 || 2 * filled <= width || is_value(&header.cells[0]) {
            return false;
        }
        let all_names = !header.cells.iter().any(|cell| is_value(cell));
        let is_typed = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.cells.get(column)).filter(|cell| !cell.is_empty());
            let mut cells = cells.filter(|cell| Scalar::of(cell) != Scalar::NullWord).peekable();
            cells.peek().is_some() && cells.all(|cell| is_value(cell))
        };
        let names_values = all_names && (0..width).any(is_typed);
        let is_set_apart = self.lines[1..=index].iter().any(|line| line.follows_blank);
        if width > 1 && title.iter().filter(|line| line.filled() >= filled).count() > 1 {
            return false;
        }
        title.iter().all(|line| {
            let is_narrower = line.cells.len() < width;
            let is_phrase = line.cells[0].contains(&b' ') && !header.is_prose();
            match line.filled() {
                _ if width == 1 => is_set_apart && names_values,
                _ if line.cells[0].is_empty() && !is_set_apart => false,
                1 if filled > 1 && is_narrower => is_set_apart || names_values || is_phrase,
                1 if filled > 1 => names_values || ((is_set_apart || is_phrase) && (all_names || filled > 2)),
                few if 2 * few <= filled && !is_narrower && names_values => true,
                more if more < filled => (is_set_apart && all_names) || (line.is_prose() && !header.is_prose()),
                _ => names_values && (is_set_apart || (line.is_prose() && !header.is_prose())),
            }
        })
    }

    /// Whether a space follows every delimiter in the header, and most of those in the rows.
    fn is_spaced(&self) -> bool {
        let Some([header, rows @ ..]) = self.lines.get(self.first..) else { return false };
        let cells = rows.iter().flat_map(|row| &row.cells[1..]).filter(|cell| !cell.is_empty());
        let spaced = cells.clone().filter(|cell| cell.starts_with(b" ")).count();
        header.filled() > 1 && header.is_prose() && 2 * spaced > cells.count()
    }

    /// Whether every point in a number is before three digits, and some column has those beside integers too small to
    /// have one, as in `5.120` and `256`.
    fn may_group_thousands(&self) -> bool {
        let rows = self.lines.get(self.first..).unwrap_or_default();
        let cells = |column: usize| rows.iter().filter_map(move |row| Some(row.cells.get(column)?.trim_ascii()));
        let is_decimal = |cell: &[u8]| matches!(Scalar::number(cell), Scalar::Float(_)) && !is_ambiguous(cell);
        let is_small = |cell: &[u8]| matches!(Scalar::number(cell), Scalar::Int(-999..=999));
        (0..self.width()).any(|column| cells(column).any(is_ambiguous) && cells(column).any(is_small))
            && !(0..self.width()).flat_map(cells).any(is_decimal)
    }

    fn spelling(&self) -> Spelling {
        let mut lines = self.lines.iter().skip(self.first);
        let mut cells = lines.clone().flat_map(|line| &line.cells);
        let decimals = match self.marks.delimiter {
            b';' if cells.any(|cell| with_decimal_comma(cell.trim_ascii()) != Scalar::Word) => Decimals::Comma,
            b';' if self.may_group_thousands() => Decimals::Comma,
            b';' => Decimals::PointOrComma,
            _ => Decimals::Point,
        };
        Spelling { decimals, quotes_all: self.lines.len() > 1 && lines.all(|line| line.is_all_quoted) }
    }
}
