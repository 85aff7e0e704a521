//! Finds the files whose statistics allow that they hold a changed key.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use penstock_plan::Result;
use penstock_plan::types::TEXT;

use crate::actions::DataFile;
use crate::location::Location;
use crate::scan::Scan;
use crate::write::Statistics;

/// The values that a file may have in one column.
enum Span {
    Numbers(i64, i64),
    Texts(String, String),
    Unknown,
}

/// One column's values in a batch, sorted.
enum Values<'a> {
    Numbers(Vec<i64>),
    Texts(Vec<&'a str>),
    Unknown,
}

fn is_number(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

fn numbers(column: &ArrayRef) -> Option<Vec<i64>> {
    let numbers = cast(column, &DataType::Int64).ok()?;
    Some(numbers.as_primitive::<Int64Type>().iter().flatten().collect())
}

impl Span {
    fn of(statistics: &Statistics, field: &Field) -> Option<Self> {
        let (least, greatest) = statistics.bounds(field)?;
        let text = |bound: &ArrayRef| bound.as_string_view().value(0).to_owned();
        match field.data_type() {
            &TEXT => Some(Self::Texts(text(&least), text(&greatest))),
            other if is_number(other) => {
                let (least, greatest) = (*numbers(&least)?.first()?, *numbers(&greatest)?.first()?);
                Some(Self::Numbers(least, greatest))
            }
            _ => None,
        }
    }

    fn holds_any(&self, values: &Values) -> bool {
        match (self, values) {
            (Self::Numbers(least, greatest), Values::Numbers(sorted)) => {
                sorted.get(sorted.partition_point(|value| value < least)).is_some_and(|value| value <= greatest)
            }
            (Self::Texts(least, greatest), Values::Texts(sorted)) => {
                let next = sorted.get(sorted.partition_point(|value| *value < least.as_str()));
                // The greatest may have been cut short.
                next.is_some_and(|value| *value <= greatest.as_str() || value.starts_with(greatest))
            }
            _ => true,
        }
    }
}

impl<'a> Values<'a> {
    fn of(column: &'a ArrayRef) -> Self {
        fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
            values.sort_unstable();
            values
        }
        match column.data_type() {
            &TEXT => Self::Texts(sorted(column.as_string_view().iter().flatten().collect())),
            other if is_number(other) => numbers(column).map(sorted).map_or(Self::Unknown, Self::Numbers),
            _ => Self::Unknown,
        }
    }
}

/// Those of `files` that may hold the `key` of one of the `changes`.
pub fn candidates<'a>(
    location: &Arc<Location>,
    key: &Fields,
    changes: &[&DataFile],
    files: Vec<&'a DataFile>,
) -> Result<Vec<&'a DataFile>> {
    let describe = |file: &'a DataFile| {
        let statistics = Statistics::of(file);
        let column =
            |field: &Field| (Span::of(&statistics, field).unwrap_or(Span::Unknown), statistics.may_have_null(field));
        (file, key.iter().map(|field| column(field)).collect::<Vec<_>>())
    };
    let (mut unmatched, mut matched): (Vec<_>, _) = (files.into_iter().map(describe).collect(), Vec::new());
    for file in changes {
        if unmatched.is_empty() {
            break;
        }
        let mut scan = Scan::whole(location, file, key)?;
        while let Some(batch) = scan.next_batch()?.filter(|_| !unmatched.is_empty()) {
            let keys: Vec<_> =
                batch.columns().iter().map(|column| (Values::of(column), column.null_count() > 0)).collect();
            let may_hold = |(_, spans): &mut (_, Vec<(Span, bool)>)| {
                let mut columns = spans.iter().zip(&keys);
                columns.all(|((span, may_have_null), (values, has_null))| {
                    (*may_have_null && *has_null) || span.holds_any(values)
                })
            };
            matched.extend(unmatched.extract_if(.., may_hold).map(|(file, _)| file));
        }
    }
    Ok(matched)
}
