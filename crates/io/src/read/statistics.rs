//! Tells from a Parquet file's footer which of its row groups a filter would drop whole.

use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use penstock_plan::{End, Restriction};
use penstock_values::{canonical_type, convert};

use super::layout::Layout;
use super::parquet::guarded;

/// Whether none of a group's rows is within the layout's restrictions. A group about which there is any doubt is read.
pub fn rules_out(footer: &ArrowReaderMetadata, group: usize, layout: &Layout) -> bool {
    let judge = |Restriction { column, end, rules_out }: &Restriction| {
        let planned = &layout.read.iter().find(|read| read.column.name == *column)?.column.data_type;
        let (group, stored) =
            (footer.metadata().row_groups().get(group)?, footer.schema().field_with_name(column).ok()?);
        let converter = StatisticsConverter::try_new(column, footer.schema(), footer.parquet_schema()).ok()?;
        let chunk = group.column(converter.parquet_column_index()?);
        // Old writers took all values for signed, and values that are read as another type may have another order.
        let is_signed = matches!(chunk.column_type(), PhysicalType::INT32 | PhysicalType::INT64)
            && !stored.data_type().is_unsigned_integer();
        if (chunk.statistics()?.is_min_max_deprecated() && !is_signed) || canonical_type(stored.data_type()) != *planned
        {
            return None;
        }
        let value = guarded(|| match end {
            End::Least => converter.row_group_mins([group]),
            End::Greatest => converter.row_group_maxes([group]),
        });
        Some(rules_out(convert(&value.ok()?, planned).ok()?))
    };
    layout.restrictions.iter().any(|restriction| judge(restriction) == Some(true))
}
