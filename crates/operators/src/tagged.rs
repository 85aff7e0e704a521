//! Batches that say what kind they are, for exchanges and snapshots that hold several kinds.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use penstock_plan::{Error, Result, hidden};
use serde::Serialize;
use serde::de::DeserializeOwned;

const KIND: &str = "kind";

pub fn tag(batch: RecordBatch, kind: &str) -> Result<RecordBatch> {
    let schema = batch.schema_ref().as_ref().clone().with_metadata(HashMap::from([(KIND.into(), kind.into())]));
    let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), batch.into_parts().1, &options)?)
}

pub fn kind(batch: &RecordBatch) -> &str {
    batch.schema_ref().metadata().get(KIND).map_or("", String::as_str)
}

/// Small values as a column of bytes.
pub fn encode<T: Serialize>(values: impl IntoIterator<Item = T>) -> Result<ArrayRef> {
    let bytes = values.into_iter().map(|value| postcard::to_stdvec(&value).map(Some));
    Ok(Arc::new(bytes.collect::<Result<BinaryArray, _>>().map_err(|error| Error::internal(error.to_string()))?))
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(column: &ArrayRef) -> Result<Vec<T>> {
    let values = column.as_binary::<i32>().iter().flatten().map(postcard::from_bytes);
    values.collect::<Result<_, _>>().map_err(|error| Error::internal(error.to_string()))
}

/// One small value as a batch.
pub fn single<T: Serialize>(kind: &str, value: T) -> Result<RecordBatch> {
    tag(hidden::batch(1, [("value", encode([value])?)])?, kind)
}

/// The value of a batch that [`single`] made.
pub fn from_single<T: DeserializeOwned>(batch: &RecordBatch) -> Result<T> {
    decode(batch.column(0))?.pop().ok_or_else(|| Error::internal("a snapshot lacks a value"))
}
