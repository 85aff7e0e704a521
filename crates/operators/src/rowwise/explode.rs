//! `Explode`: a row for each item of a list.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeBinaryBuilder, ListArray, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use penstock_plan::{
    BATCH_ROWS, Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, types,
};
use penstock_values::convert;
use serde_json::value::RawValue;

use super::{ErrorOutput, Fallible, Screen};

/// Gives a row for each item of a list, or for each combination of the items of several.
#[derive(Clone)]
pub struct Explode {
    shape: Shape,
    fields: Vec<String>,
    cross_product: bool,
    read: Demand,
    /// The columns that are read and not exploded, whose values are repeated.
    repeated: Demand,
    errors: ErrorOutput,
}

/// Some of the rows that one input row gives, by their number among them.
struct Run {
    row: usize,
    numbers: Range<u64>,
}

impl Explode {
    /// Several `fields` need `cross_product`: true for every combination, and false to pair items by position.
    pub fn new(input: &Shape, fields: &[String], cross_product: Option<bool>) -> Result<Self> {
        let fields = fields.iter().map(|name| Ok(input.field(name)?.name().clone())).collect::<Result<Vec<_>>>()?;
        let mut exploded = HashSet::new();
        if let Some(name) = fields.iter().find(|name| !exploded.insert(*name)) {
            return Err(Error::pipeline(format!("`{name}` is listed twice")).about(name));
        }
        if fields.is_empty() {
            return Err(Error::pipeline("`fields` is empty").with_help("name a column of lists").about("fields"));
        }
        if fields.len() > 1 && cross_product.is_none() {
            return Err(Error::pipeline("several `fields` need `cross_product`")
                .with_help("set it to true for every combination, or to false to pair items by position")
                .about("fields"));
        }
        let retype =
            |field: &FieldRef| if exploded.contains(field.name()) { item_field(field) } else { Ok(field.clone()) };
        let shape = input.with_fields(input.fields.iter().map(retype).collect::<Result<Fields>>()?);
        let (read, repeated, errors) = Default::default();
        Ok(Self { shape, fields, cross_product: cross_product.unwrap_or(true), read, repeated, errors })
    }

    /// How many rows an input row gives.
    fn count(&self, lists: &[ListArray], row: usize) -> Result<u64> {
        let mut lengths = lists.iter().map(|list| list.value_length(row) as u64);
        if !self.cross_product || lengths.clone().any(|length| length == 0) {
            return Ok(if self.cross_product { 0 } else { lengths.max().unwrap_or(0) });
        }
        lengths.try_fold(1, u64::checked_mul).ok_or_else(|| {
            Error::data("one row's cross product has more than 2^64 rows").with_help("explode fewer fields")
        })
    }

    /// Which item of one of the lists each row of `runs` takes. The last list varies fastest.
    fn items(&self, lists: &[ListArray], which: usize, runs: &[Run]) -> UInt32Array {
        let list = &lists[which];
        let items = runs.iter().flat_map(|Run { row, numbers }| {
            let (first, length) = (list.value_offsets()[*row] as u32, list.value_length(*row) as u64);
            let later = lists[which + 1..].iter().map(|list| list.value_length(*row) as u64);
            let stride: Option<u64> = self.cross_product.then(|| later.product());
            numbers.clone().map(move |number| {
                let item = stride.map_or(number, |stride| number / stride % length);
                (item < length).then(|| first + item as u32)
            })
        });
        items.collect()
    }

    /// The `rows` rows of `runs`.
    fn slice(&self, batch: &RecordBatch, lists: &[ListArray], runs: &[Run], rows: usize) -> Result<RecordBatch> {
        let mut columns: Vec<_> = self.repeated.select(batch).collect();
        if !columns.is_empty() {
            let mut parents = Vec::with_capacity(rows);
            for Run { row, numbers } in runs {
                parents.resize(parents.len() + (numbers.end - numbers.start) as usize, *row as u32);
            }
            let parents = UInt32Array::from(parents);
            for (_, column) in &mut columns {
                *column = take(column, &parents, None)?;
            }
        }
        for (which, name) in self.fields.iter().enumerate().filter(|(_, name)| self.read.has(name)) {
            let items = match (lists, runs) {
                ([list], [Run { row, numbers }, ..]) => {
                    list.values().slice(list.value_offsets()[*row] as usize + numbers.start as usize, rows)
                }
                _ => take(lists[which].values(), &self.items(lists, which, runs), None)?,
            };
            columns.push((name, items));
        }
        hidden::batch(rows, columns)
    }
}

fn item_field(field: &Field) -> Result<FieldRef> {
    let name = field.name();
    match field.data_type() {
        DataType::List(item) => Ok(types::field(name, item.data_type().clone()).into()),
        DataType::Null | &types::TEXT | &types::ANY => Ok(field.clone().into()),
        other => Err(Error::pipeline(format!("`{name}` is {}, not a list", types::name(other)))
            .with_help(format!("make a list first, as with `split({name}, ',')` in a MapToFields"))
            .about(name)),
    }
}

/// A column of lists. The rows that have none are failed.
fn lists(batch: &RecordBatch, name: &str, screen: &mut Screen) -> Result<ListArray> {
    let column = hidden::column(batch, name)?;
    for row in column.logical_nulls().map(|nulls| !nulls.inner()).iter().flat_map(|nulls| nulls.set_indices()) {
        let error = Error::data(format!("`{name}` is null in a row, so it has no items"));
        let hint = format!("drop such rows first, with a Filter that keeps `{name} IS NOT NULL`");
        screen.reject(row, error.with_help(hint))?;
    }
    match column.data_type() {
        DataType::List(_) => Ok(column.as_list().clone()),
        &types::TEXT => characters(column.as_string_view()),
        _ => json_lists(&convert(column, &types::ANY)?, name, screen),
    }
}

/// As in Beam, where text is iterable.
fn characters(texts: &StringViewArray) -> Result<ListArray> {
    let texts = || texts.iter().map(Option::unwrap_or_default);
    let items = StringViewArray::from_iter_values(texts().flat_map(|text| text.split_inclusive(|_| true)));
    list_array(texts().map(|text| text.chars().count()), Arc::new(items))
}

fn list_array(lengths: impl IntoIterator<Item = usize>, items: ArrayRef) -> Result<ListArray> {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, None)?)
}

fn json_lists(column: &ArrayRef, name: &str, screen: &mut Screen) -> Result<ListArray> {
    let (mut items, mut lengths) = (LargeBinaryBuilder::new(), Vec::with_capacity(column.len()));
    for (row, json) in column.as_binary::<i64>().iter().map(|json| json.unwrap_or(b"[]")).enumerate() {
        let list: Vec<Option<&RawValue>> = serde_json::from_slice(json).or_else(|_| {
            let message = format!("`{name}` holds {:.200}, which is not a list", String::from_utf8_lossy(json));
            screen.reject(row, Error::data(message)).map(|()| Vec::new())
        })?;
        lengths.push(list.len());
        items.extend(list.into_iter().map(|item| item.map(RawValue::get)));
    }
    list_array(lengths, Arc::new(items.finish()))
}

impl Fallible for Explode {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }
}

impl Transform for Explode {
    fn describe(&self) -> String {
        format!("explode {}", self.fields.join(if self.cross_product { " by " } else { " beside " }))
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut needed = outputs[0].clone();
        (self.read, self.repeated) = (needed.clone(), needed.clone());
        for name in &self.fields {
            self.repeated.remove(name);
            needed.add(name, Use::Carried);
        }
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Explode {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        let lists = self.fields.iter().map(|name| lists(&batch, name, &mut screen)).collect::<Result<Vec<_>>>()?;
        screen.emit_rejected(output)?;
        let passed = screen.passed(batch.clone())?;
        if passed.num_rows() < batch.num_rows() {
            // Items are taken in stretches, which must not run over those of a failed row.
            return self.push(0, passed, output);
        }
        let (mut runs, mut rows) = (Vec::new(), 0);
        for row in 0..batch.num_rows() {
            let mut left = 0..self.count(&lists, row)?;
            while !left.is_empty() {
                let taken = (left.end - left.start).min((BATCH_ROWS - rows) as u64);
                runs.push(Run { row, numbers: left.start..left.start + taken });
                left.start += taken;
                rows += taken as usize;
                if rows == BATCH_ROWS {
                    output.emit(0, self.slice(&batch, &lists, &runs, rows)?)?;
                    runs.clear();
                    rows = 0;
                }
            }
        }
        if rows == 0 { Ok(()) } else { output.emit(0, self.slice(&batch, &lists, &runs, rows)?) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::{input, run};
    use super::*;

    fn explode(rows: Value, fields: &[&str], cross_product: Option<bool>, read: &[&str]) -> Result<Value> {
        // The first row is sliced off, so that no list starts at the start of its items.
        let (shape, batch) = input(rows);
        let fields: Vec<String> = fields.iter().map(ToString::to_string).collect();
        let batch = batch.slice(1, batch.num_rows() - 1);
        Ok(run(Explode::new(&shape, &fields, cross_product)?, read, batch)?.remove(0))
    }

    fn model(row: &Value, fields: &[&str], cross_product: bool) -> Vec<Value> {
        let items = |name: &str| row[name].as_array().unwrap().clone();
        let with = |mut row: Value, name: &str, item: Value| {
            row[name] = item;
            row
        };
        if cross_product {
            return fields.iter().fold(vec![row.clone()], |rows, name| {
                rows.iter().flat_map(|row| items(name).into_iter().map(|item| with(row.clone(), name, item))).collect()
            });
        }
        let longest = fields.iter().map(|name| items(name).len()).max().unwrap();
        let zipped = |index| fields.iter().fold(row.clone(), |new, name| with(new, name, row[name][index].clone()));
        (0..longest).map(zipped).collect()
    }

    #[test]
    fn random_lists_explode_as_a_naive_model_does() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let fields = &["a", "b", "c"][..random.usize(1..=3)];
            let (cross_product, mixes_types) = (random.bool(), random.bool());
            let mut list = || -> Value {
                let item = |n| {
                    if n % 5 == 0 {
                        json!(null)
                    } else if mixes_types && n % 2 == 0 {
                        json!("x")
                    } else {
                        json!(n)
                    }
                };
                (0..random.usize(..4)).map(|_| item(random.u8(..))).collect()
            };
            let rows: Vec<Value> = (0..12).map(|id| json!({"id": id, "a": list(), "b": list(), "c": list()})).collect();
            let expected: Value = rows[1..].iter().flat_map(|row| model(row, fields, cross_product)).collect();
            let exploded = explode(rows.into(), fields, Some(cross_product), &["id", "a", "b", "c"]);
            assert_eq!(exploded.unwrap(), expected, "seed {seed}");
        }
    }

    #[test]
    fn a_long_list_and_a_large_product_come_out_whole_in_slices() {
        let list = |length: usize| (0..length).collect::<Value>();
        let rows = json!([{"a": [7]}, {"a": [7]}, {"a": list(2 * BATCH_ROWS + 5)}]);
        let expected: Value = [7].into_iter().chain(0..2 * BATCH_ROWS + 5).map(|a| json!({"a": a})).collect();
        assert_eq!(explode(rows, &["a"], None, &["a"]).unwrap(), expected);
        let rows = json!([{"a": [], "b": []}, {"a": list(100), "b": list(100)}]);
        let expected: Value = (0..10_000).map(|n| json!({"a": n / 100, "b": n % 100})).collect();
        assert_eq!(explode(rows, &["a", "b"], Some(true), &["a", "b"]).unwrap(), expected);
    }

    #[test]
    fn arrays_in_a_column_of_any_type_explode_and_nothing_else_does() {
        let rows = json!([{"a": 0}, {"a": [1, null, {"x": "y"}]}]);
        assert_eq!(
            explode(rows.clone(), &["a"], None, &["a"]).unwrap(),
            json!([{"a": 1}, {"a": null}, {"a": {"x": "y"}}])
        );
        assert_eq!(explode(rows, &["a"], None, &[]).unwrap(), json!([{}, {}, {}]));
        let failure = |rows| explode(rows, &["a"], None, &[]).unwrap_err().to_string();
        assert!(failure(json!([{"a": [1]}, {"a": 5}])).contains("holds 5"));
        assert!(failure(json!([{"a": [1]}, {"a": null}])).contains("is null"));
        assert!(failure(json!([{"a": 1}, {"a": 2}])).contains("is integer"));
    }
}
