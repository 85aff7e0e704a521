//! What the log says of the values in a file, so that readers and upserts can pass it over.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{SortOptions, cast, sort_limit, sum};
use arrow::datatypes::{DataType, Field, Schema, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use penstock_plan::types::TEXT;
use penstock_plan::{End, Restriction, hidden};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::actions::DataFile;
use crate::scan::partition_value;

/// How many of a table's first columns have statistics, by Delta's default.
const INDEXED_COLUMNS: usize = 32;
/// Readers take a decimal's bounds as floats, which hold this many digits.
const EXACT_DIGITS: u8 = 15;
/// Other writers cut times to the millisecond.
const TIME_SLACK: i64 = 999;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Recorded {
    num_records: Option<u64>,
    min_values: Map<String, Value>,
    max_values: Map<String, Value>,
    null_count: Map<String, Value>,
}

/// The statistics of a file that was just written, from its footer.
pub fn describe(schema: &Schema, footer: &ParquetMetaData) -> String {
    let mut recorded =
        Recorded { num_records: footer.file_metadata().num_rows().try_into().ok(), ..Recorded::default() };
    for field in schema.fields().iter().take(INDEXED_COLUMNS).filter(|field| !field.data_type().is_nested()) {
        let Ok(column) = StatisticsConverter::try_new(field.name(), schema, footer.file_metadata().schema_descr())
        else {
            continue;
        };
        let groups = footer.row_groups();
        let nulls = column.row_group_null_counts(groups).ok().and_then(|counts| sum(&counts));
        recorded.null_count.extend(nulls.map(|nulls| (field.name().clone(), nulls.into())));
        let least = column.row_group_mins(groups).ok().and_then(|values| extreme(&values, false));
        let greatest = column.row_group_maxes(groups).ok().and_then(|values| extreme(&values, true));
        if let Some((least, greatest)) = least.zip(greatest) {
            recorded.min_values.insert(field.name().clone(), least);
            recorded.max_values.insert(field.name().clone(), greatest);
        }
    }
    json!(recorded).to_string()
}

/// The least or greatest of the row groups' bounds, if the log can spell it.
fn extreme(bounds: &ArrayRef, descending: bool) -> Option<Value> {
    let first = sort_limit(bounds, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
    let first = if *first.data_type() == DataType::Float32 { cast(&first, &DataType::Float64).ok()? } else { first };
    let text = (first.len() == 1 && first.is_valid(0)).then(|| array_value_to_string(&first, 0).ok())??;
    match first.data_type() {
        &TEXT => Some(text.into()),
        // A year outside 0 to 9999 has a sign, which readers refuse.
        DataType::Date32 | DataType::Timestamp(..) => {
            text.starts_with(|digit: char| digit.is_ascii_digit()).then(|| text.into())
        }
        DataType::Decimal128(precision, _) if *precision > EXACT_DIGITS => None,
        other if other.is_numeric() || *other == DataType::Boolean => serde_json::from_str(&text).ok(),
        _ => None,
    }
}

/// What is known of a file's values without reading it.
pub struct Statistics<'a> {
    file: &'a DataFile,
    recorded: Recorded,
}

impl<'a> Statistics<'a> {
    pub fn of(file: &'a DataFile) -> Self {
        let recorded = file.stats.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Self { file, recorded }
    }

    pub fn rows(&self) -> Option<u64> {
        self.recorded.num_records
    }

    /// A column's least and greatest value. Other writers cut text short.
    pub fn bounds(&self, field: &Field) -> Option<(ArrayRef, ArrayRef)> {
        if self.file.partition_values.contains_key(field.name()) {
            let value = partition_value(self.file, field).ok().filter(|value| value.is_valid(0))?;
            return Some((value.clone(), value));
        }
        let read = |values: &Map<String, Value>| {
            let value = values.get(field.name()).filter(|value| !value.is_null())?;
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            cast(&StringArray::from(vec![text]), field.data_type()).ok().filter(|value| value.is_valid(0))
        };
        let widen = |bound: ArrayRef, by: i64| match bound.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(time) => hidden::instants(vec![time.value(0).saturating_add(by)]),
            None => bound,
        };
        Some((
            widen(read(&self.recorded.min_values)?, -TIME_SLACK),
            widen(read(&self.recorded.max_values)?, TIME_SLACK),
        ))
    }

    /// Whether none of the file's values of a column is within a restriction on it.
    pub fn rule_out(&self, field: &Field, restriction: &Restriction) -> bool {
        // A decimal's bounds may have been through a float.
        let is_sure = self.file.partition_values.contains_key(field.name())
            || field.data_type().is_integer()
            || field.data_type().is_temporal()
            || (*field.data_type() == TEXT && restriction.end == End::Least);
        let end = |(least, greatest)| if restriction.end == End::Least { least } else { greatest };
        is_sure && self.bounds(field).map(end).is_some_and(&*restriction.rules_out)
    }

    pub fn may_have_null(&self, field: &Field) -> bool {
        match self.file.partition_values.get(field.name()) {
            Some(_) => self.file.partition_text(field.name()).is_none(),
            None => self.recorded.null_count.get(field.name()).and_then(Value::as_u64) != Some(0),
        }
    }
}
