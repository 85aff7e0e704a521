//! Aggregates that keep values: lists, distinct counts, the top rows, and whatever must survive retractions.
//!
//! A value is a row of the arguments in Arrow's row format, whose bytes sort as the values do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::{DataType, Fields, Int64Type};
use arrow::row::{RowConverter, SortField};
use penstock_expr::{Aggregate, Expr};
use penstock_plan::{Error, Result, hidden, types};

use super::contents::{Contents, Log, Ranked};
use super::{Factory, Slot, States, foreign, list_of, tuples};
use crate::places::word_at;
use crate::prefetch::{AHEAD, prefetch};

/// Groups are read about this many values at a time, so that the copies on the way stay in the cache.
const READ_VALUES: usize = 1 << 15;

/// What is made of a group's values, taken in order.
#[derive(Clone)]
pub enum Reading {
    /// The first one.
    First,
    /// How many there are.
    Count,
    /// A list of their last column.
    List,
    /// Their last column, which holds lists, joined into one list.
    Concat,
    /// A list of rows, made of the last columns.
    Rows(Fields),
    /// An aggregate of the last columns.
    Foreign(Arc<Aggregate>),
    /// A script's result for the list of their last column, which it reads as `values`.
    Script(Expr),
}

#[derive(Clone)]
pub struct BagSpec {
    /// The arguments, in the order that values sort by.
    pub columns: Vec<SortField>,
    pub reading: Reading,
    /// Only so many values from the front are read.
    pub limit: usize,
    pub distinct: bool,
    /// A row whose last argument is null is left out.
    pub skips_nulls: bool,
    /// Values past the limit must be kept, since those before them may be taken back.
    pub retracts: bool,
    /// A group may be read again and again as it grows, and can't be spilled.
    pub is_streamed: bool,
}

impl BagSpec {
    pub fn into_factory(self) -> Result<Factory> {
        if !RowConverter::supports_fields(&self.columns) {
            return Err(Error::pipeline("values of this type can't be kept in a group").with_help("use simpler fields"));
        }
        Ok(Arc::new(
            move || {
                if self.retracts || self.limit != usize::MAX { self.open::<Ranked>() } else { self.open::<Log>() }
            },
        ))
    }

    fn open<Bag: Contents>(&self) -> Result<Box<dyn States>> {
        let converter = RowConverter::new(self.columns.clone())?;
        let drops_values = self.limit != usize::MAX && !self.retracts;
        let leading = drops_values.then(|| RowConverter::new(self.columns[..1].to_vec())).transpose()?;
        let gate = leading.map(|leading| Gate { leading, bars: Vec::new() });
        Ok(Box::new(Bags::<Bag> { spec: self.clone(), converter, bags: Vec::new(), gate, bytes: 0 }))
    }
}

/// Turns rows away from full bags by their first argument, before the others are converted or any bag is looked at.
struct Gate {
    leading: RowConverter,
    /// By slot: the start of the last value that a full bag keeps.
    bars: Vec<u128>,
}

const NO_BAR: u128 = u128::MAX;

impl Gate {
    /// The rows that may belong in their bags.
    fn admit(&self, arguments: &[ArrayRef], slots: &[Slot]) -> Result<UInt32Array> {
        let leading = self.leading.convert_columns(&arguments[..1])?;
        let passes = |row: usize| word_at(leading.row(row).data(), 0) <= self.bars[slots[row] as usize];
        Ok(BooleanBuffer::collect_bool(slots.len(), passes).set_indices_u32().collect())
    }
}

struct Bags<Bag> {
    spec: BagSpec,
    converter: RowConverter,
    bags: Vec<Bag>,
    gate: Option<Gate>,
    bytes: usize,
}

impl<Bag: Contents> Bags<Bag> {
    #[inline]
    fn add(&mut self, slot: Slot, value: &[u8], times: i64) {
        let bag = &mut self.bags[slot as usize];
        self.bytes = self.bytes.saturating_add_signed(bag.add(value, times, &self.spec));
        if let Some(gate) = self.gate.as_mut().filter(|_| bag.len() >= self.spec.limit) {
            gate.bars[slot as usize] = bag.last().map_or(NO_BAR, |last| word_at(last, 0));
        }
    }

    fn add_rows(&mut self, arguments: &[ArrayRef], slots: &[Slot], retractions: Option<&BooleanBuffer>) -> Result<()> {
        let nulls = arguments.last().filter(|_| self.spec.skips_nulls).and_then(|last| last.logical_nulls());
        for (row, (value, &slot)) in self.converter.convert_columns(arguments)?.iter().zip(slots).enumerate() {
            let bag = |ahead| slots.get(row + ahead).map(|&later| &self.bags[later as usize]);
            prefetch(bag(AHEAD));
            bag(AHEAD / 2).into_iter().for_each(Bag::prefetch);
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let is_retraction = retractions.is_some_and(|retractions| retractions.value(row));
                self.add(slot, value.data(), if is_retraction { -1 } else { 1 });
            }
        }
        Ok(())
    }

    fn settle(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.bytes = self.bytes.saturating_add_signed(self.bags[slot as usize].settle(&self.spec));
        }
    }

    /// Reads a few groups at a time. Those that are finished are emptied, and their memory serves for the next.
    fn read(&mut self, mut slots: &[Slot], are_finished: bool) -> Result<ArrayRef> {
        let mut results = Vec::new();
        while results.is_empty() || !slots.is_empty() {
            let mut values = 0;
            let fits = |&&slot: &&Slot| {
                let before = values;
                values += self.bags[slot as usize].len();
                before < READ_VALUES
            };
            let some;
            (some, slots) = slots.split_at(slots.iter().take_while(fits).count());
            self.settle(some);
            results.push(self.read_settled(some)?);
            self.clear(if are_finished { some } else { &[] });
        }
        Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// The values of a group that are read, in order.
    fn values(&self, slot: Slot) -> impl Iterator<Item = &[u8]> {
        let copies = |count: i64| if self.spec.distinct { count.clamp(0, 1) } else { count.max(0) } as usize;
        self.bags[slot as usize]
            .sorted()
            .flat_map(move |(value, count)| std::iter::repeat_n(value, copies(count)))
            .take(self.spec.limit)
    }

    fn decode<'a>(&self, values: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        Ok(self.converter.convert_rows(values.map(|value| parser.parse(value)))?)
    }

    fn read_settled(&self, slots: &[Slot]) -> Result<ArrayRef> {
        if matches!(self.spec.reading, Reading::Count) {
            return Ok(Arc::new(Int64Array::from_iter_values(
                slots.iter().map(|&slot| self.bags[slot as usize].len() as i64),
            )));
        }
        let (mut values, mut lengths) = (Vec::new(), Vec::with_capacity(slots.len()));
        for &slot in slots {
            let before = values.len();
            values.extend(self.values(slot));
            lengths.push(values.len() - before);
        }
        let starts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
        let columns = self.decode(values.into_iter())?;
        let last = |count: usize| &columns[columns.len() - count..];
        match &self.spec.reading {
            Reading::First | Reading::Count => {
                let firsts: UInt32Array =
                    starts.zip(&lengths).map(|(start, &length)| (length > 0).then_some(start as u32)).collect();
                Ok(take(&last(1)[0], &firsts, None)?)
            }
            Reading::List => list_of(lengths, last(1)[0].clone()),
            Reading::Script(combiner) => {
                combiner.evaluate(&hidden::batch(slots.len(), [("values", list_of(lengths, last(1)[0].clone())?)])?)
            }
            Reading::Concat => {
                let lists = last(1)[0].as_list::<i32>();
                let items = starts
                    .zip(&lengths)
                    .map(|(start, length)| (lists.offsets()[start + length] - lists.offsets()[start]) as usize);
                list_of(items.collect(), lists.values().clone())
            }
            Reading::Rows(fields) => {
                let rows = StructArray::try_new_with_length(
                    fields.clone(),
                    last(fields.len()).to_vec(),
                    None,
                    columns[0].len(),
                )?;
                list_of(lengths, Arc::new(rows))
            }
            Reading::Foreign(aggregate) => {
                foreign::evaluate_runs(aggregate, last(aggregate.args.len()), starts.zip(lengths.iter().copied()))
            }
        }
    }
}

impl<Bag: Contents> States for Bags<Bag> {
    fn grow(&mut self, limit: usize) {
        self.bags.resize_with(limit, Bag::default);
        self.gate.iter_mut().for_each(|gate| gate.bars.resize(limit, NO_BAR));
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], retractions: Option<&BooleanBuffer>) -> Result<()> {
        let Some(gate) = &self.gate else { return self.add_rows(arguments, slots, retractions) };
        let rows = gate.admit(arguments, slots)?;
        let slots: Vec<Slot> = rows.values().iter().map(|&row| slots[row as usize]).collect();
        self.add_rows(&take_arrays(arguments, &rows, None)?, &slots, None)
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], consume: bool) -> Result<()> {
        for &(from, into) in pairs {
            // Moving the smaller bag keeps a long run of merges from being quadratic.
            if consume && self.bags[from as usize].len() > self.bags[into as usize].len() {
                self.bags.swap(from as usize, into as usize);
                self.gate.iter_mut().for_each(|gate| gate.bars.swap(from as usize, into as usize));
            }
            let bag = std::mem::take(&mut self.bags[from as usize]);
            bag.entries().for_each(|(value, count)| self.add(into, value, count));
            self.bags[from as usize] = bag;
        }
        Ok(())
    }

    /// Saves the values as Arrow columns, since the row format may change between releases.
    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.settle(slots);
        let entries = || slots.iter().flat_map(|&slot| self.bags[slot as usize].entries());
        let mut columns = self.decode(entries().map(|(value, _)| value))?;
        columns.push(Arc::new(Int64Array::from_iter_values(entries().map(|(_, count)| count))));
        list_of(slots.iter().map(|&slot| self.bags[slot as usize].len()).collect(), tuples(columns, entries().count())?)
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        let lists = saved.as_list::<i32>();
        let (columns, counts) = lists.values().as_struct().columns().split_at(self.spec.columns.len());
        let (values, counts) = (self.converter.convert_columns(columns)?, counts[0].as_primitive::<Int64Type>());
        for (ends, &slot) in lists.offsets().windows(2).zip(slots) {
            (ends[0] as usize..ends[1] as usize)
                .for_each(|entry| self.add(slot, values.row(entry).data(), counts.value(entry)));
        }
        Ok(())
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.read(slots, false)
    }

    fn finish(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.read(slots, true)
    }

    fn clear(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.bytes -= std::mem::take(&mut self.bags[slot as usize]).bytes();
            self.gate.iter_mut().for_each(|gate| gate.bars[slot as usize] = NO_BAR);
        }
    }

    fn bytes(&self, live: usize) -> usize {
        live * (size_of::<Bag>() + self.gate.as_ref().map_or(0, |_| size_of_val(&NO_BAR))) + self.bytes
    }

    fn is_compact(&self) -> bool {
        self.spec.limit == 1 && !self.spec.retracts
    }
}

impl Reading {
    /// The type of the result, given that of the last argument.
    pub fn data_type(&self, last: &DataType) -> DataType {
        match self {
            Self::First | Self::Concat => last.clone(),
            Self::Count => DataType::Int64,
            Self::Script(combiner) => combiner.data_type().clone(),
            Self::List => types::list(last.clone()),
            Self::Rows(fields) => types::list(DataType::Struct(fields.clone())),
            Self::Foreign(aggregate) => penstock_values::canonical_type(aggregate.data_type()),
        }
    }
}
