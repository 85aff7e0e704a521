//! Turns a column of cells into an array, whatever the format that they were cut from.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray,
    StringViewArray,
};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use penstock_model::{Micros, time};
use penstock_plan::{Error, Result, types};

use super::csv::is_ambiguous;
use super::instants::{Instants, Moment};
use super::records::{Fault, Span, excerpt, missed};
use super::scalar::{EXACT_IN_FLOAT, MOST_DIGITS, Scalar, short_decimal, short_integer};
use super::simd::{accelerated, load};

/// The type of integers that 64 bits can't hold.
pub const BIG_INTEGER: DataType = DataType::Decimal128(MOST_DIGITS, 0);

/// How a format spells its values.
pub trait Syntax: Copy {
    /// The part of a cell that is its text as it stands, if that is quick to see.
    fn plain(self, bytes: &[u8], cell: Span) -> Option<Span>;

    /// The part of a cell that is its digits, if it is a plain number.
    #[inline(always)]
    fn number(self, _bytes: &[u8], cell: Span) -> Span {
        cell
    }

    /// A cell's text, which is UTF-8 if the cell is; or `None` for a null.
    fn text(self, cell: &[u8]) -> Option<Cow<'_, [u8]>>;

    /// What a cell holds.
    fn scalar(self, cell: &[u8]) -> Scalar;

    /// Whether a cell that is not null may be taken for text without changing its value.
    fn is_text(self, _cell: &[u8]) -> bool {
        true
    }

    /// Whether a point in a number is always a decimal point.
    fn has_decimal_points(self) -> bool {
        true
    }
}

/// Where a column's type came from, which decides what becomes of a value that does not fit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The pipeline gave it: a value is converted if it can be, and is otherwise bad.
    Declared,
    /// The sample showed it: another kind of value calls for a wider type.
    Inferred,
    /// The sample showed numbers, and a step computes on them: a word is bad.
    Computed,
    /// The sample showed dates, which stay text but among which `NA` is null.
    Dates,
    /// The sample showed nothing but `NA` and its like: any other value may call for another type.
    NullWords,
}

/// A column to convert.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub basis: Basis,
}

impl Column {
    /// Says that `cell` does not fit.
    #[cold]
    pub fn misfit(&self, row: usize, cell: &[u8], scalar: Scalar) -> Fault {
        let (name, value, kind) = (&self.name, excerpt(cell), types::name(&self.data_type));
        let error = match (self.basis, scalar) {
            (Basis::Declared | Basis::Computed, Scalar::Word)
                if is_ambiguous(value.trim_matches(['"', ' ']).as_bytes()) =>
            {
                Error::data(format!("`{name}` is `{value}`, and beside `;` its point may mark decimals or thousands"))
                    .with_help(
                        "make the column text in `schema`, and then cast it, for thousands after `replace(x, '.', '')`",
                    )
            }
            (Basis::Declared, _) => Error::data(format!("`{name}` is `{value}`, but its type is given as {kind}"))
                .with_help("correct the record, or the type in `schema`"),
            (Basis::Computed, Scalar::Word | Scalar::Code | Scalar::Bool(_)) => {
                Error::data(format!("`{name}` is `{value}`, in a column of numbers that a step computes on"))
                    .with_help("correct it, set it aside with `error_handling`, or make the column text in `schema`")
            }
            _ => missed(format!("`{name}` is `{value}`, but earlier records made it {kind}")),
        };
        Fault { row, error }
    }

    /// Checks that a file's column of this type can be read as this one.
    pub fn check_holds(&self, stored: &DataType) -> Result<()> {
        if self.basis == Basis::Declared || penstock_values::unify(&self.data_type, stored) == self.data_type {
            return Ok(());
        }
        let (stored, planned) = (types::name(stored), types::name(&self.data_type));
        Err(missed(format!("`{}` is {stored}, but earlier files made it {planned}", self.name)))
    }

    /// What a value means here. A declared number may be written with a sign or zeros before it, or after its point.
    fn reading(&self, cell: &[u8], syntax: impl Syntax) -> Scalar {
        let scalar = syntax.scalar(cell);
        if self.basis != Basis::Declared {
            return scalar;
        }
        let text = syntax.text(cell).unwrap_or_default();
        let text = str::from_utf8(&text).unwrap_or_default().trim();
        match (scalar, &self.data_type) {
            (Scalar::Int(value @ (0 | 1)), DataType::Boolean) => Scalar::Bool(value == 1),
            (Scalar::Float(value), DataType::Int64) if value.fract() == 0.0 && value.abs() < EXACT_IN_FLOAT as f64 => {
                Scalar::Int(value as i64)
            }
            (Scalar::Code, DataType::Float64) => text.parse().map_or(scalar, Scalar::Float),
            (Scalar::Code, _) => text.parse().map_or(scalar, Scalar::Int),
            (Scalar::Word, _) if syntax.has_decimal_points() => Scalar::of(text.as_bytes()),
            _ => scalar,
        }
    }
}

/// The cells of one column, in a padded buffer. Each is valid UTF-8.
#[derive(Clone, Copy)]
pub struct Cells<'a, S> {
    pub buffer: &'a Buffer,
    pub spans: &'a [Span],
    pub syntax: S,
}

/// Converts cells to a type that is not nested. One that does not fit is null, and is added to `faults`.
pub fn convert<S: Syntax>(cells: Cells<S>, column: &Column, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
    Ok(match &column.data_type {
        &types::TEXT => Arc::new(cells.texts(column, faults)),
        DataType::Int64 => Arc::new(cells.integers(column, faults)),
        DataType::Float64 => Arc::new(cells.floats(column, faults)),
        DataType::Boolean => Arc::new(cells.booleans(column, faults)),
        DataType::Timestamp(..) => Arc::new(cells.timestamps(column, faults)),
        DataType::Date32 if column.basis != Basis::Declared => Arc::new(cells.dates(column, faults)),
        &BIG_INTEGER => Arc::new(cells.big_integers(column, faults)),
        DataType::Null => {
            cells.refuse(column, faults, |_, scalar| scalar != Scalar::Blank);
            Arc::new(NullArray::new(cells.spans.len()))
        }
        _ => return cells.cast_from_text(column, faults),
    })
}

impl<S: Syntax> Cells<'_, S> {
    /// The instants that they spell, if every one is plain date-time text.
    pub fn instants(self) -> Option<Vec<Micros>> {
        let bytes = self.buffer.as_slice();
        let (mut times, mut instants) = (vec![0; self.spans.len()], Instants::default());
        accelerated(
            #[inline(always)]
            || {
                for (slot, cell) in times.iter_mut().zip(self.spans) {
                    *slot = time::in_range(instants.read(bytes, self.syntax.plain(bytes, *cell)?)?).ok()?;
                }
                Some(())
            },
        )?;
        Some(times)
    }

    fn refuse(self, column: &Column, faults: &mut Vec<Fault>, is_misfit: impl Fn(usize, Scalar) -> bool) {
        for (row, cell) in self.spans.iter().map(|cell| cell.of(self.buffer)).enumerate() {
            let scalar = self.syntax.scalar(cell);
            if is_misfit(row, scalar) {
                faults.push(column.misfit(row, cell, scalar));
            }
        }
    }

    /// Reads each cell with `quick`, and those that it declines with `full`.
    #[inline(always)]
    fn primitives<T: ArrowPrimitiveType>(
        self,
        column: &Column,
        faults: &mut Vec<Fault>,
        mut quick: impl FnMut(&[u8], Span) -> Option<T::Native>,
        full: impl Fn(Scalar, &[u8]) -> Option<T::Native>,
    ) -> PrimitiveArray<T> {
        let bytes = self.buffer.as_slice();
        let mut values = vec![T::Native::default(); self.spans.len()];
        let mut declined = Vec::new();
        accelerated(
            #[inline(always)]
            || {
                for (row, (slot, cell)) in values.iter_mut().zip(self.spans).enumerate() {
                    match quick(bytes, *cell) {
                        Some(value) => *slot = value,
                        None => declined.push(row),
                    }
                }
            },
        );
        let mut nulls = NullBufferBuilder::new_with_len(values.len());
        for row in declined {
            let cell = self.spans[row].of(bytes);
            let scalar = column.reading(cell, self.syntax);
            if matches!(scalar, Scalar::Blank | Scalar::NullWord) {
                nulls.set_bit(row, false);
            } else if let Some(value) = full(scalar, cell) {
                values[row] = value;
            } else {
                faults.push(column.misfit(row, cell, scalar));
            }
        }
        PrimitiveArray::new(values.into(), nulls.finish())
    }

    fn integers(self, column: &Column, faults: &mut Vec<Fault>) -> PrimitiveArray<Int64Type> {
        self.primitives(
            column,
            faults,
            #[inline(always)]
            |bytes, cell| {
                let digits = self.syntax.number(bytes, cell);
                short_integer(bytes, digits.start as usize, digits.end as usize)
            },
            |scalar, _| if let Scalar::Int(value) = scalar { Some(value) } else { None },
        )
    }

    fn big_integers(self, column: &Column, faults: &mut Vec<Fault>) -> PrimitiveArray<Decimal128Type> {
        let full = |scalar, _: &[u8]| match scalar {
            Scalar::Int(value) => Some(value.into()),
            Scalar::Big(value) => Some(value),
            _ => None,
        };
        self.primitives(column, faults, |_, _| None, full).with_data_type(BIG_INTEGER)
    }

    fn floats(self, column: &Column, faults: &mut Vec<Fault>) -> PrimitiveArray<Float64Type> {
        let may_round = column.basis != Basis::Inferred;
        let has_points = self.syntax.has_decimal_points();
        self.primitives(
            column,
            faults,
            #[inline(always)]
            |bytes, cell| {
                let digits = self.syntax.number(bytes, cell);
                short_decimal(bytes, digits.start as usize, digits.end as usize).filter(|_| has_points)
            },
            |scalar, _| match scalar {
                Scalar::Float(value) => Some(value),
                Scalar::Int(value) if may_round || value.unsigned_abs() <= EXACT_IN_FLOAT => Some(value as f64),
                Scalar::Big(value) if may_round => Some(value as f64),
                _ => None,
            },
        )
    }

    fn timestamps(self, column: &Column, faults: &mut Vec<Fault>) -> PrimitiveArray<TimestampMicrosecondType> {
        let mut instants = Instants::default();
        let is_declared = column.basis == Basis::Declared;
        // Longer text may have digits below a microsecond, which only a declared type may drop.
        let longest = if is_declared { usize::MAX } else { "2026-01-31T00:00:00.000000".len() };
        let quick = |bytes: &[u8], cell| {
            let text = self.syntax.plain(bytes, cell)?;
            let len = text.len() - usize::from(text.of(bytes).ends_with(b"Z"));
            instants.read(bytes, text).filter(|_| len <= longest)
        };
        let full = |scalar, cell: &[u8]| match scalar {
            _ if !is_declared => Some(Moment::of(&self.syntax.text(cell)?)?.instant),
            Scalar::Int(seconds) => time::from_seconds(seconds).ok(),
            Scalar::Float(seconds) => time::from_fractional_seconds(seconds).ok(),
            _ => time::parse(&self.syntax.text(cell)?).ok(),
        };
        self.primitives(column, faults, quick, full).with_timezone(types::UTC)
    }

    fn dates(self, column: &Column, faults: &mut Vec<Fault>) -> PrimitiveArray<Date32Type> {
        let day = |text: &[u8]| Some((Moment::of(text).filter(|moment| !moment.has_clock)?.instant / time::DAY) as i32);
        let quick = |bytes: &[u8], cell| day(self.syntax.plain(bytes, cell)?.of(bytes));
        self.primitives(column, faults, quick, |_, cell| day(&self.syntax.text(cell)?))
    }

    fn booleans(self, column: &Column, faults: &mut Vec<Fault>) -> BooleanArray {
        let read = |(row, cell): (usize, &Span)| match column.reading(cell.of(self.buffer), self.syntax) {
            Scalar::Bool(value) => Some(value),
            Scalar::Blank | Scalar::NullWord => None,
            scalar => {
                faults.push(column.misfit(row, cell.of(self.buffer), scalar));
                None
            }
        };
        self.spans.iter().enumerate().map(read).collect()
    }

    /// Views of the cells where they lie. Only text that had to be unescaped is copied.
    fn texts(self, column: &Column, faults: &mut Vec<Fault>) -> StringViewArray {
        const LONGEST_NULL_WORD: usize = 4;
        if column.basis == Basis::NullWords {
            self.refuse(column, faults, |_, scalar| !matches!(scalar, Scalar::Blank | Scalar::NullWord));
        }
        let (bytes, is_dates) = (self.buffer.as_slice(), column.basis == Basis::Dates);
        let shortest_plain = if is_dates { LONGEST_NULL_WORD + 1 } else { 0 };
        let mut nulls = NullBufferBuilder::new_with_len(self.spans.len());
        let mut unescaped = Vec::new();
        let mut unusual = |row: usize, cell: &[u8]| {
            let is_null = is_dates && matches!(self.syntax.scalar(cell), Scalar::Blank | Scalar::NullWord);
            let Some(text) = self.syntax.text(cell).filter(|_| !is_null) else {
                nulls.set_bit(row, false);
                return 0;
            };
            if column.basis != Basis::Declared && !self.syntax.is_text(cell) {
                faults.push(column.misfit(row, cell, Scalar::Word));
            }
            let start = unescaped.len();
            unescaped.extend_from_slice(&text);
            arrow::array::make_view(&text, 1, start as u32)
        };
        let mut views = Vec::with_capacity(self.spans.len());
        let mut declined = Vec::new();
        views.extend(self.spans.iter().enumerate().map(|(row, cell)| match self.syntax.plain(bytes, *cell) {
            Some(text) if text.len() >= shortest_plain => view(bytes, text),
            _ => {
                declined.push(row);
                0
            }
        }));
        declined.into_iter().for_each(|row| views[row] = unusual(row, self.spans[row].of(bytes)));
        let mut buffers = vec![self.buffer.clone()];
        buffers.extend((!unescaped.is_empty()).then(|| Buffer::from_vec(unescaped)));
        // SAFETY: each view is of a stretch of the buffer that it names. Cells come from records that were checked to
        // be UTF-8, they are cut only beside ASCII, and `Syntax::text` keeps them UTF-8.
        unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls.finish()) }
    }

    /// Reads one of the rarer types that only a pipeline can ask for.
    fn cast_from_text(self, column: &Column, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
        let texts: ArrayRef = Arc::new(self.texts(column, faults));
        if column.data_type == types::ANY {
            return penstock_values::convert(&texts, &types::ANY);
        }
        let array = cast(texts.as_string_view(), &column.data_type)?;
        if array.null_count() > texts.null_count() {
            self.refuse(column, faults, |row, scalar| {
                array.is_null(row) && !matches!(scalar, Scalar::Blank | Scalar::NullWord)
            });
        }
        Ok(array)
    }
}

/// Arrow's view of `text` in padded `bytes`, which are buffer 0: its length, then all of it if it is short, or else
/// its first four bytes and its place.
#[inline(always)]
fn view(bytes: &[u8], text: Span) -> u128 {
    const MOST_INLINE: usize = 12;
    /// Masks by length. A table spares a branch, which lengths near the limit would make unpredictable.
    static KEPT: [u128; MOST_INLINE + 2] = {
        let (mut masks, mut len) = ([u32::MAX as u128; MOST_INLINE + 2], 0);
        while len <= MOST_INLINE {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    let (len, head) = (text.len(), u128::from_le_bytes(load(bytes, text.start as usize)));
    let place = u64::from(text.start) * u64::from(len > MOST_INLINE);
    ((head & KEPT[len.min(MOST_INLINE + 1)]) | u128::from(place) << 64) << 32 | len as u128
}
