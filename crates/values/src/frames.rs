//! Batches as bytes, for other hosts, spill files and checkpoints: a length, and then an Arrow IPC stream.

use std::io::{self, Read, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

/// Writes a batch with its schema. Of the buffers that its text points into, only the text is written.
pub fn write(batch: &RecordBatch, to: &mut dyn Write) -> io::Result<()> {
    let encode = || -> Result<Vec<u8>, ArrowError> {
        let columns = batch.columns().iter().map(compact).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)?;
        writer.into_inner()
    };
    let bytes = encode().map_err(io::Error::other)?;
    to.write_all(&(bytes.len() as u64).to_le_bytes())?;
    to.write_all(&bytes)
}

/// Reads what [`write`] wrote.
pub fn read(from: &mut dyn Read) -> io::Result<RecordBatch> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let mut bytes = Vec::with_capacity(length.min(1 << 26) as usize);
    from.take(length).read_to_end(&mut bytes)?;
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes)).map_err(io::Error::other)?;
    batch.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// A column that holds on to no text but its own.
pub fn compact(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = column.to_data();
            let children = data.child_data().iter().map(|child| Ok(compact(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => column.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::from_json_rows;
    use serde_json::json;

    #[test]
    fn a_slice_is_written_without_the_text_around_it() {
        let rows = [
            json!({"a": "x".repeat(50_000), "b": [{"c": "kept too"}]}),
            json!({"a": "long enough to lie in a buffer", "b": []}),
        ];
        let batch = from_json_rows(&rows).unwrap().slice(1, 1);
        let mut bytes = Vec::new();
        write(&batch, &mut bytes).unwrap();
        assert!(bytes.len() < 5000);
        assert_eq!(read(&mut &bytes[..]).unwrap(), batch);
        assert!(read(&mut &bytes[..bytes.len() / 2]).is_err());
    }
}
