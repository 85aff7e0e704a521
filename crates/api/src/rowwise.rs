//! Steps that call a function on each whole batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::Field;
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Worker, hidden};
use penstock_values::convert;

use crate::row::{Codec, KEY, Layout, VALUE};
use crate::{Fallible, Row, failed};

type OnBatch<T> = Arc<dyn Fn(&RecordBatch) -> T + Send + Sync>;

/// The hidden columns that later steps read.
pub fn hidden_part(wanted: &Demand, shape: &Shape) -> Demand {
    wanted.within(&shape.with_fields(Vec::<Field>::new()))
}

/// Replaces the visible columns.
#[derive(Clone)]
pub struct Batchwise {
    input: Layout,
    output: Shape,
    function: OnBatch<Fallible<RecordBatch>>,
    carried: Demand,
}

impl Batchwise {
    pub fn new<T: Row, U: Row>(input: &Shape, function: OnBatch<Fallible<RecordBatch>>) -> Result<Self> {
        Ok(Self {
            input: Layout::of::<T>()?,
            output: input.with_fields(Layout::of::<U>()?.fields),
            function,
            carried: Demand::default(),
        })
    }
}

impl Transform for Batchwise {
    fn describe(&self) -> String {
        "a Rust function of each batch".into()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.output.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.carried = hidden_part(&outputs[0], &self.output);
        let mut demand = self.carried.clone();
        self.input.add_to(&mut demand);
        Ok(vec![demand])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Batchwise {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let result = (self.function)(&hidden::pick(&batch, &self.input.fields)?).map_err(failed)?;
        if result.num_rows() != batch.num_rows() {
            let message = format!("its function gave {} rows for {}", result.num_rows(), batch.num_rows());
            return Err(Error::pipeline(message).with_help("give one for each, and filter in another step"));
        }
        let mut columns: Vec<(&str, ArrayRef)> = self.carried.select(&batch).collect();
        for field in &self.output.fields {
            let missing = || {
                Error::pipeline(format!("its function gave no column `{}`", field.name()))
                    .with_help("give one for each field of the row type")
            };
            columns.push((
                field.name(),
                convert(result.column_by_name(field.name()).ok_or_else(missing)?, field.data_type())?,
            ));
        }
        output.emit(0, hidden::batch(batch.num_rows(), columns)?)
    }
}

/// Adds a column that is computed from all the others.
#[derive(Clone)]
pub struct Appended {
    input: Shape,
    field: Field,
    function: OnBatch<Result<ArrayRef>>,
    wanted: Demand,
}

impl Appended {
    pub fn new(input: &Shape, field: Field, function: OnBatch<Result<ArrayRef>>) -> Self {
        Self { input: input.clone(), field, function, wanted: Demand::default() }
    }
}

impl Transform for Appended {
    fn describe(&self) -> String {
        format!("`{}` by a Rust function", self.field.name())
    }

    fn ports(&self) -> Vec<Port> {
        let fields: Vec<_> = self.input.fields.iter().cloned().chain([self.field.clone().into()]).collect();
        vec![Port::main(self.input.with_fields(fields))]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.wanted = outputs[0].within(&self.input);
        let mut demand = Demand::visible(&self.input);
        demand.extend(&self.wanted);
        Ok(vec![demand])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Appended {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let added = (self.field.name().as_str(), (self.function)(&batch)?);
        output.emit(0, hidden::batch(batch.num_rows(), self.wanted.select(&batch).chain([added]))?)
    }
}

/// Makes each whole row the key of a pair, by regrouping its columns.
pub fn as_key<T: Row>(input: &Shape) -> Result<Batchwise> {
    let codec = Codec::<T>::new()?;
    let pairs = move |batch: &RecordBatch| -> Fallible<RecordBatch> {
        let nothing: ArrayRef = Arc::new(NullArray::new(batch.num_rows()));
        Ok(hidden::batch(batch.num_rows(), [(KEY, codec.whole(batch)?), (VALUE, nothing)])?)
    };
    Batchwise::new::<T, (T, ())>(input, Arc::new(pairs))
}
