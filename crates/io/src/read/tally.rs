//! Counts the kinds of value in each column, and chooses a type that changes none of them.

use arrow::datatypes::DataType;
use foldhash::HashMap;
use penstock_plan::types::{self, ANY, TEXT};
use serde::{Deserialize, Serialize};

use super::cells::BIG_INTEGER;
use super::instants::Moment;
use super::scalar::{EXACT_IN_FLOAT, Scalar};

/// The most columns that are inferred.
pub const MOST_COLUMNS: usize = 20_000;
/// Nested objects with more keys than this among them are dictionaries, not rows, and are left as they are.
pub const MOST_NESTED_KEYS: usize = 500;

/// The values seen in one column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    bools: u64,
    integers: u64,
    floats: u64,
    /// The integers that a float would round.
    long: u64,
    /// The integers that 64 bits can't hold.
    big: u64,
    codes: u64,
    null_words: u64,
    pub words: u64,
    /// The words that are dates.
    pub dates: u64,
    /// The words that would be numbers if it were known what their point means. Computing on them must fail.
    pub ambiguous: u64,
    /// The words that a timestamp holds unchanged, and those of them that have a time of day.
    instants: u64,
    clocks: u64,
    /// What its lists hold, if it has any.
    pub items: Option<Box<Tally>>,
    /// What its objects hold, if it has any.
    pub members: Option<Members>,
}

impl Tally {
    pub fn count(&mut self, scalar: Scalar) {
        match scalar {
            Scalar::Blank => {}
            Scalar::NullWord => self.null_words += 1,
            Scalar::Bool(_) => self.bools += 1,
            Scalar::Int(value) => {
                self.integers += 1;
                self.long += u64::from(value.unsigned_abs() > EXACT_IN_FLOAT);
            }
            Scalar::Big(_) => (self.integers, self.long, self.big) = (self.integers + 1, self.long + 1, self.big + 1),
            Scalar::Float(_) => self.floats += 1,
            Scalar::Code => self.codes += 1,
            Scalar::Word => self.words += 1,
        }
    }

    /// Looks at the text of a word that is about to be counted, for as long as all have been dates.
    pub fn count_date(&mut self, text: impl FnOnce() -> Option<Moment>) {
        if self.instants == self.words
            && let Some(Moment { has_clock, .. }) = text()
        {
            (self.instants, self.clocks) = (self.instants + 1, self.clocks + u64::from(has_clock));
        }
    }

    /// The type of its dates or timestamps, if it has nothing else.
    pub fn time_type(&self) -> Option<DataType> {
        let is_times = self.instants > 0 && self.instants == self.scalars() && !self.is_nested();
        is_times.then(|| if self.clocks > 0 { types::timestamp() } else { DataType::Date32 })
    }

    fn scalars(&self) -> u64 {
        self.bools + self.integers + self.floats + self.codes + self.words
    }

    fn is_nested(&self) -> bool {
        self.items.is_some() || self.members.is_some()
    }

    /// Whether it has shown nothing that could decide its type.
    pub fn is_undecided(&self) -> bool {
        self.scalars() == 0 && !self.is_nested()
    }

    /// Whether it has shown nothing but blanks.
    pub fn is_blank(&self) -> bool {
        self.is_undecided() && self.null_words == 0
    }

    /// Whether all its values are dates.
    pub fn is_dates(&self) -> bool {
        self.dates > 0 && self.dates == self.scalars()
    }

    /// The type of its numbers, if they are at least half its values and none is a code.
    pub fn numeric_type(&self) -> Option<DataType> {
        let (numbers, words) = (self.integers + self.floats + self.ambiguous, self.words - self.ambiguous);
        let is_numeric = numbers > 0 && numbers >= words + self.bools && self.codes == 0 && !self.is_nested();
        is_numeric.then_some(match (self.floats, self.big) {
            (0, 0) => DataType::Int64,
            (0, _) => BIG_INTEGER,
            _ => DataType::Float64,
        })
    }

    /// Whether it is numeric, but its numeric type would refuse or round some value.
    pub fn is_doubtful(&self) -> bool {
        self.numeric_type().is_some() && (self.words + self.bools > 0 || (self.floats > 0 && self.long > 0))
    }

    /// The type that holds every value unchanged. Clashing values get `clash`, and no values at all get `blank`.
    pub fn exact_type(&self, clash: &DataType, blank: &DataType) -> DataType {
        let scalars = self.scalars();
        match (&self.items, &self.members) {
            _ if self.is_blank() => blank.clone(),
            (None, None) if self.words == scalars => TEXT,
            (None, None) if self.bools == scalars => DataType::Boolean,
            (None, None) => self.numeric_type().filter(|_| !self.is_doubtful()).unwrap_or(clash.clone()),
            (Some(items), None) if scalars == 0 => types::list(items.exact_type(clash, blank)),
            (None, Some(members)) if scalars == 0 && !members.overflowed && !members.names.is_empty() => {
                let fields = members.iter().map(|(name, tally)| types::field(name, tally.exact_type(clash, blank)));
                DataType::Struct(fields.collect())
            }
            _ => ANY,
        }
    }
}

/// The tallies of named columns, in the order that they first appeared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members {
    names: Vec<String>,
    tallies: Vec<Tally>,
    /// Filled in when it is first needed.
    #[serde(skip)]
    places: HashMap<Box<[u8]>, usize>,
    /// There were more names than the limit.
    pub overflowed: bool,
}

impl Members {
    /// The tally of `name`, which is started if there are fewer than `most`.
    pub fn entry(&mut self, name: &[u8], most: usize) -> Option<&mut Tally> {
        if self.places.is_empty() {
            self.places.extend(self.names.iter().map(|name| name.as_bytes().into()).zip(0..));
        }
        if let Some(&place) = self.places.get(name) {
            return Some(&mut self.tallies[place]);
        }
        if self.names.len() >= most {
            self.overflowed = true;
            return None;
        }
        self.places.insert(name.into(), self.names.len());
        self.names.push(String::from_utf8_lossy(name).into_owned());
        self.tallies.push(Tally::default());
        self.tallies.last_mut()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tally)> {
        self.names.iter().map(String::as_str).zip(&self.tallies)
    }
}
