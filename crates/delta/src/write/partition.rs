//! The values of partition columns: as the log has them, and in the names of folders.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use penstock_plan::{Error, Result, types};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::actions::PartitionValues;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// A folder's name has at most 255 bytes. Readers take the values from the log, so it may be cut short.
const MOST_SHOWN: usize = 100;
/// The protocol's spelling of a time with no zone.
const ZONELESS: &str = "%Y-%m-%d %H:%M:%S%.6f";

#[derive(Default)]
pub struct Partition {
    pub values: PartitionValues,
    /// Empty, or with a slash at its end.
    pub folder: String,
}

impl Partition {
    /// The partition of one row of the partition columns.
    pub fn of(columns: &RecordBatch, row: usize) -> Result<Self> {
        let options = FormatOptions::new().with_timestamp_format(Some(ZONELESS));
        let options = options.with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
        let mut partition = Self::default();
        for (field, column) in columns.schema_ref().fields().iter().zip(columns.columns()) {
            let formatter = ArrayFormatter::try_new(column, &options)?;
            let value = column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()?;
            partition.folder +=
                &format!("{}={}/", escape(field.name()), value.as_deref().map_or(NULL_FOLDER.into(), escape));
            partition.values.insert(field.name().clone(), value);
        }
        Ok(partition)
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if escaped.len() >= MOST_SHOWN {
            break;
        }
        escaped.extend(utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), ESCAPED));
    }
    escaped
}

pub fn check_partition_column(field: &Field) -> Result<()> {
    use DataType::*;
    match field.data_type() {
        &types::TEXT | Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..) => Ok(()),
        other => {
            let error =
                Error::pipeline(format!("can't partition by `{}`, which is {}", field.name(), types::name(other)));
            Err(error.with_help("use text, an integer, a boolean, a date or a timestamp").about(field.name()))
        }
    }
}
