//! `LogForTesting`: shows rows as they pass.

use arrow::array::RecordBatch;
use penstock_plan::{Demand, Operator, Output, Port, Result, Shape, Transform, Worker, hidden, log};
use penstock_values::Encoder;

use super::{ErrorOutput, Fallible};

/// The level that Beam would log at. Rows are shown at every level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogLevel {
    /// `ERROR`.
    Error,
    /// `INFO`.
    #[default]
    Info,
    /// `DEBUG`.
    Debug,
}

/// Writes each row to standard error as a line of JSON, and passes it on.
#[derive(Clone)]
pub struct LogForTesting {
    shape: Shape,
    level: LogLevel,
    prefix: String,
    errors: ErrorOutput,
}

impl LogForTesting {
    /// A log of `input`, with `prefix` before each row.
    pub fn new(input: &Shape, level: LogLevel, prefix: String) -> Result<Self> {
        Ok(Self { shape: input.clone(), level, prefix, errors: ErrorOutput::default() })
    }

    fn lines(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let encoder = Encoder::of_rows(&hidden::pick(batch, &self.shape.fields)?)?;
        let (mut lines, mut json) = (Vec::new(), Vec::new());
        for (row, is_retraction) in super::retractions(&self.shape, batch)?.values().iter().enumerate() {
            json.clear();
            encoder.json(row, &mut json);
            lines.extend_from_slice(self.prefix.as_bytes());
            add_spaced(&json, &mut lines);
            lines.extend_from_slice(if is_retraction { b" (retraction)\n" } else { b"\n" });
        }
        Ok(lines)
    }
}

/// Adds compact JSON as Python spaces it: `{"a": 1, "b": 2}`.
fn add_spaced(json: &[u8], out: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        out.push(byte);
        match byte {
            b'"' if !escaped => in_string = !in_string,
            b',' | b':' if !in_string => out.push(b' '),
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
    }
}

impl Fallible for LogForTesting {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }

    fn can_fail(&self) -> bool {
        false
    }
}

impl Transform for LogForTesting {
    fn describe(&self) -> String {
        format!("log each row at the level {}", format!("{:?}", self.level).to_uppercase())
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut needed = super::whole_rows(&self.shape);
        needed.extend(&outputs[0]);
        Ok(vec![needed])
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for LogForTesting {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        log::write(&self.lines(&batch)?);
        output.emit(0, batch)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{input, retracting};
    use super::*;

    #[test]
    fn rows_are_spaced_as_python_does_and_retractions_are_marked() {
        let (shape, batch) = input(json!([{"b": "x,\":\\", "a": [1, 2]}, {"b": "é"}]));
        let (shape, batch) = retracting(shape, batch, &[false, true]);
        let log = LogForTesting::new(&shape, LogLevel::Info, "got ".into()).unwrap();
        let lines = String::from_utf8(log.lines(&batch.project(&[2, 1, 0]).unwrap()).unwrap()).unwrap();
        let expected = [r#"got {"b": "x,\":\\", "a": [1, 2]}"#, r#"got {"b": "é", "a": null} (retraction)"#];
        assert_eq!(lines.lines().collect::<Vec<_>>(), expected);
    }
}
