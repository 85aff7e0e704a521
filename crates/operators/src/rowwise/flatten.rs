//! `Flatten`: the union of collections.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Fields};
use penstock_model::{WindowFn, Windowing};
use penstock_plan::{Demand, Error, Hidden, Operator, Output, Port, Result, Shape, Transform, Worker, hidden, types};
use penstock_values::{convert, unify};

/// Gives the rows of all its inputs, with their fields matched by name. A field that a row lacks is null.
#[derive(Clone)]
pub struct Flatten {
    inputs: Vec<Shape>,
    shape: Shape,
    /// The columns that are read, hidden ones too.
    read: Vec<(String, DataType)>,
    /// Those of them that each input has.
    supplied: Vec<Demand>,
}

impl Flatten {
    /// The union of `inputs`.
    pub fn new(inputs: &[&Shape]) -> Result<Self> {
        let first = inputs
            .first()
            .ok_or_else(|| Error::pipeline("there is nothing to flatten").with_help("name its `input`"))?;
        let all = |has: fn(&Shape) -> bool| inputs.iter().all(|input| has(input));
        let any = |has: fn(&Shape) -> bool| inputs.iter().any(|input| has(input));
        // Rows keep their windows only if all have them. The others are put back in theirs by their times.
        let loses_windows = any(|input| input.in_windows) && !all(|input| input.in_windows);
        let mixed_windowing = inputs.iter().any(|input| input.mixed_windowing || input.windowing != first.windowing)
            || (loses_windows && !time_tells_window(&first.windowing.windows));
        let shape = Shape {
            fields: union(inputs),
            flow: inputs.iter().map(|input| input.flow).max().unwrap_or_default(),
            windowing: if mixed_windowing { Windowing::default() } else { first.windowing.clone() },
            timed: all(|input| input.timed),
            time_column: first
                .time_column
                .clone()
                .filter(|_| inputs.iter().all(|one| one.time_column == first.time_column)),
            in_windows: all(|input| input.in_windows),
            in_panes: any(|input| input.in_panes),
            retracts: any(|input| input.retracts),
            repeats: any(|input| input.repeats),
            ordered: all(|input| input.ordered),
            sorted: false,
            mixed_windowing,
        };
        Ok(Self { inputs: inputs.iter().copied().cloned().collect(), shape, read: Vec::new(), supplied: Vec::new() })
    }

    fn column(&self, input: usize, batch: &RecordBatch, name: &str, data_type: &DataType) -> Result<ArrayRef> {
        if name == Hidden::Retraction.name() {
            Ok(Arc::new(super::retractions(&self.inputs[input], batch)?))
        } else if self.supplied[input].has(name) {
            convert(hidden::column(batch, name)?, data_type).map_err(|error| error.within(format_args!("`{name}`")))
        } else {
            Ok(new_null_array(data_type, batch.num_rows()))
        }
    }
}

/// Whether each instant lies in one window, whatever the other rows are.
fn time_tells_window(windows: &WindowFn) -> bool {
    match windows {
        WindowFn::Global | WindowFn::Calendar(_) => true,
        WindowFn::Sliding(sliding) => sliding.period >= sliding.size,
        _ => false,
    }
}

fn union(inputs: &[&Shape]) -> Fields {
    let mut united: Vec<Field> = Vec::new();
    let mut positions = HashMap::new();
    for field in inputs.iter().flat_map(|input| &input.fields) {
        let position = *positions.entry(field.name()).or_insert(united.len());
        match united.get_mut(position) {
            Some(known) => known.set_data_type(unify(known.data_type(), field.data_type())),
            None => united.push(types::field(field.name(), field.data_type().clone())),
        }
    }
    united.into()
}

impl Transform for Flatten {
    fn describe(&self) -> String {
        format!("union of {} inputs", self.inputs.len())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let read = outputs[0].within(&self.shape);
        let visible = self.shape.fields.iter().map(|field| (field.name().clone(), field.data_type().clone()));
        let hidden = Hidden::ALL.map(|hidden| (hidden.name().to_owned(), hidden.data_type()));
        self.read = visible.chain(hidden).filter(|(name, _)| read.has(name)).collect();
        self.supplied = self.inputs.iter().map(|input| read.within(input)).collect();
        Ok(self.supplied.clone())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Flatten {
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let columns =
            self.read.iter().map(|(name, data_type)| Ok((name, self.column(input, &batch, name, data_type)?)));
        output.emit(0, hidden::batch(batch.num_rows(), columns.collect::<Result<Vec<_>>>()?)?)
    }
}

#[cfg(test)]
mod tests {
    use penstock_model::Sliding;
    use serde_json::json;

    use super::super::testing::{input, retracting, run_all};
    use super::*;

    #[test]
    fn fields_meet_by_name_and_rows_that_cannot_retract_are_marked_so() {
        let (one, first) = input(json!([{"a": 1, "b": "x"}]));
        let (other, second) = input(json!([{"c": true, "b": 2, "a": 0.5}]));
        let (other, second) = retracting(other, second, &[true]);
        let read = ["a", "b", "c", Hidden::Retraction.name()];
        let rows = json!([
            {"a": 1.0, "b": "x", "c": null, "[retraction]": false},
            {"a": 0.5, "b": 2, "c": true, "[retraction]": true},
        ]);
        assert_eq!(run_all(Flatten::new(&[&one, &other]).unwrap(), &read, vec![first, second]).unwrap(), [rows]);
    }

    #[test]
    fn windowings_are_mixed_if_they_differ_or_a_row_could_not_find_its_window_again() {
        let windowed = |size, in_windows| {
            let windows = WindowFn::Sliding(Sliding { size, period: 5, offset: 0 });
            Shape {
                windowing: Windowing { windows, ..Windowing::default() },
                in_windows,
                timed: true,
                ..Shape::default()
            }
        };
        let is_mixed = |one, other| Flatten::new(&[&one, &other]).unwrap().shape.mixed_windowing;
        assert!(is_mixed(windowed(5, false), windowed(10, false)));
        assert!(is_mixed(windowed(10, true), windowed(10, false)));
        assert!(!is_mixed(windowed(10, true), windowed(10, true)));
        assert!(!is_mixed(windowed(5, true), windowed(5, false)));
    }
}
