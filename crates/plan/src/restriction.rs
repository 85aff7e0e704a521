//! What a filter tells a source, so that stretches of input that it would drop need not be read.

use std::sync::Arc;

use arrow::array::ArrayRef;

/// One end of a column's range of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Its least value.
    Least,
    /// Its greatest value.
    Greatest,
}

/// Says, of a column of one value, whether the rows that it is an end of can be passed over.
pub type RulesOut = Arc<dyn Fn(ArrayRef) -> bool + Send + Sync>;

/// A limit on one column, which every row that has any effect is within.
#[derive(Clone)]
pub struct Restriction {
    /// The column.
    pub column: String,
    /// The end of its range that decides whether any value is within the limit.
    pub end: End,
    /// Judges that end.
    pub rules_out: RulesOut,
}
