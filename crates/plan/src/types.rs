//! The Arrow type that stands for each of the language's types.
//!
//! Sources and expressions give these, so that no other step has to know Arrow's several spellings of one thing.
//! Narrower numbers, decimals and dates, which Parquet and casts bring, pass through as they are.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

/// Text. Views let a column point into the bytes that were read, with no copy.
pub const TEXT: DataType = DataType::Utf8View;
/// Bytes.
pub const BYTES: DataType = DataType::BinaryView;
/// A value whose type differs from row to row, held as its compact JSON.
pub const ANY: DataType = DataType::LargeBinary;
/// The time zone of every timestamp.
pub const UTC: &str = "UTC";

/// An instant, in microseconds.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

/// A list of `item`.
pub fn list(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new_list_field(item, true)))
}

/// A field. Every field may be null.
pub fn field(name: impl Into<String>, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

/// A type's name, as messages and plans show it.
pub fn name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8View | DataType::Utf8 | DataType::LargeUtf8 => "string".into(),
        DataType::BinaryView | DataType::Binary | DataType::FixedSizeBinary(_) => "bytes".into(),
        DataType::LargeBinary => "any".into(),
        DataType::Int64 => "integer".into(),
        DataType::Float64 => "number".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Date32 | DataType::Date64 => "date".into(),
        DataType::List(item) | DataType::LargeList(item) => format!("list<{}>", name(item.data_type())),
        DataType::Struct(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|field| format!("{}: {}", field.name(), name(field.data_type()))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        DataType::Map(..) => "map".into(),
        other => other.to_string().to_lowercase(),
    }
}
