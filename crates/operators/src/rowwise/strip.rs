//! `StripErrorMetadata`: gives back the rows that failed.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, types};

use super::errors::ELEMENT;

/// The names under which Beam's various error outputs hold what failed.
const HOLDERS: [&str; 3] = ["failed_row", ELEMENT, "record"];

/// Turns error rows into the rows that they hold. One that holds a bare value, such as a line, gives `{element}`.
#[derive(Clone)]
pub struct StripErrorMetadata {
    holder: String,
    shape: Shape,
    read: Demand,
}

impl StripErrorMetadata {
    /// `input` is an error output.
    pub fn new(input: &Shape) -> Result<Self> {
        let (_, holder) = HOLDERS.iter().find_map(|name| input.fields.find(name)).ok_or_else(|| {
            Error::pipeline("its input is not an error output: it has no `failed_row`, `element` or `record`")
                .with_help("give it one as its `input`, as in `Parse.errors`")
        })?;
        let shape = match holder.data_type() {
            DataType::Struct(fields) => input.with_fields(fields.clone()),
            other => input.with_fields(vec![types::field(ELEMENT, other.clone())]),
        };
        Ok(Self { holder: holder.name().clone(), shape, read: Demand::default() })
    }
}

impl Transform for StripErrorMetadata {
    fn describe(&self) -> String {
        format!("unwrap {}", self.holder)
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[0].clone();
        let mut needed = self.read.clone();
        self.shape.fields.iter().for_each(|field| needed.remove(field.name()));
        needed.add(&self.holder, Use::Carried);
        Ok(vec![needed])
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for StripErrorMetadata {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let holder = hidden::column(&batch, &self.holder)?;
        let columns = holder.as_struct_opt().map_or_else(|| vec![holder.clone()], |rows| rows.flatten().1);
        let visible = self.shape.fields.iter().map(|field| field.name().as_str()).zip(columns);
        let hidden = self.read.select(&batch).filter(|(name, _)| hidden::is_hidden(name));
        output.emit(0, hidden::batch(batch.num_rows(), visible.filter(|(name, _)| self.read.has(name)).chain(hidden))?)
    }
}
