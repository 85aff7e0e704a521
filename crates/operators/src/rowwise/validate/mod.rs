//! `ValidateWithSchema`: keeps the rows that match a JSON schema.

mod fit;
mod vouch;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef};
use jsonschema::{ValidationError, Validator};
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, suggest};
use penstock_values::{convert, to_json_rows};
use serde_json::Value;

use super::errors::{ErrorOutput, Fallible, Screen};
use crate::select::take_rows;

/// The most characters of a complaint that an error shows. It quotes the value, which may be huge.
const SHOWN: usize = 500;

/// Fails each row that does not match a JSON schema, in which a null field counts as absent. Columns of no one type
/// take the type that the schema gives them.
#[derive(Clone)]
pub struct ValidateWithSchema {
    schema: Arc<Value>,
    validator: Arc<Validator>,
    /// The columns that the schema has anything to say about.
    judged: Shape,
    /// The columns that get a type, as they come out.
    typed: Vec<FieldRef>,
    shape: Shape,
    read: Demand,
    errors: ErrorOutput,
}

impl ValidateWithSchema {
    /// Refuses a `schema` that no row of `input` could match.
    pub fn new(input: &Shape, schema: Value) -> Result<Self> {
        let standard = fit::in_standard_form(schema.clone());
        let validator = validator(&standard)?;
        let (fields, typed) = fit::output_fields(&input.fields, &schema);
        fit::check(
            &DataType::Struct(if input.fields.is_empty() { &fields } else { &input.fields }.clone()),
            &standard,
            "",
        )?;
        let judged: Vec<_> =
            input.fields.iter().filter(|field| fit::judges(&standard, field.name())).cloned().collect();
        Ok(Self {
            judged: input.with_fields(judged),
            typed,
            shape: input.with_fields(fields),
            schema: Arc::new(standard),
            validator: Arc::new(validator),
            read: Demand::default(),
            errors: ErrorOutput::default(),
        })
    }

    /// The rows that do not match, each with what is wrong. Only those that can't be vouched for a column at a time are
    /// made into JSON.
    pub fn complaints(&self, batch: &RecordBatch) -> Result<Vec<(usize, String)>> {
        let rows = hidden::pick(batch, &self.judged.fields)?;
        let doubtful = UInt32Array::from_iter_values((!&vouch::rows(&self.schema, &rows)).set_indices_u32());
        let complain = |(place, mut row): (&u32, Value)| {
            drop_nulls(&mut row);
            self.validator.validate(&row).err().map(|complaint| (*place as usize, describe(&complaint)))
        };
        Ok(doubtful.values().iter().zip(to_json_rows(&take_rows(&rows, &doubtful)?)?).filter_map(complain).collect())
    }

    fn validate(&self, batch: &RecordBatch, screen: &mut Screen) -> Result<()> {
        self.complaints(batch)?.into_iter().try_for_each(|(row, complaint)| {
            let error = Error::data(format!("a row does not match the schema: {complaint}"));
            screen.reject(row, error.with_help("set such rows aside with `error_handling`"))
        })
    }
}

/// Compiles a JSON schema. It may refer to nothing outside itself.
pub fn validator(schema: &Value) -> Result<Validator> {
    jsonschema::options().offline().should_validate_formats(false).build(schema).map_err(|complaint| {
        let error = Error::pipeline(format!("the JSON schema is not valid: {}", describe(&complaint)));
        match complaint.instance().as_str() {
            Some(word) if complaint.instance_path().as_str().ends_with("/type") => error
                .about(word)
                .with_help(suggest(word, ["boolean", "integer", "number", "string", "array", "object"])),
            word => word.into_iter().fold(error, Error::about),
        }
    })
}

/// What is wrong with a value, and in which part of it.
pub fn describe(complaint: &ValidationError) -> String {
    let problem = complaint.to_string();
    match complaint.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{}`: {problem:.SHOWN$}", path.replace('/', ".")),
        None => format!("{problem:.SHOWN$}"),
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The column as `field` has it. A value that would change, such as an integer too large for a number, fails its row.
fn retyped(column: &ArrayRef, field: &FieldRef, screen: &mut Screen) -> Result<ArrayRef> {
    let to = field.data_type();
    if let Ok(converted) = convert(column, to) {
        return Ok(converted);
    }
    let one = |row| {
        convert(&column.slice(row, 1), to).or_else(|error| {
            screen.reject(row, error.within(format_args!("`{}`", field.name()))).map(|()| new_null_array(to, 1))
        })
    };
    let values = (0..column.len()).map(one).collect::<Result<Vec<_>>>()?;
    Ok(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

impl Fallible for ValidateWithSchema {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }
}

impl Transform for ValidateWithSchema {
    fn describe(&self) -> String {
        format!("validate against {}", self.schema)
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[0].clone();
        let mut needed = self.read.clone();
        self.judged.fields.iter().for_each(|field| needed.add(field.name(), Use::Carried));
        self.typed.iter().for_each(|field| self.read.remove(field.name()));
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for ValidateWithSchema {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        self.validate(&batch, &mut screen)?;
        let mut columns: Vec<_> = self.read.select(&batch).collect();
        for field in &self.typed {
            let column = match batch.column_by_name(field.name()) {
                Some(column) => retyped(column, field, &mut screen)?,
                None => new_null_array(field.data_type(), batch.num_rows()),
            };
            columns.push((field.name(), column));
        }
        screen.emit(hidden::batch(batch.num_rows(), columns)?, output)
    }
}
