//! `MapToFields`: computes columns.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use penstock_expr::Expr;
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, types};

use super::{ErrorOutput, Fallible};

/// Gives each row new fields, computed from its old ones.
#[derive(Clone)]
pub struct MapToFields {
    shape: Shape,
    computed: Vec<(String, Expr)>,
    /// The columns that pass through, hidden ones too.
    kept: Demand,
    description: String,
    errors: ErrorOutput,
}

impl MapToFields {
    /// With `append`, the input's fields come first, but for those in `drop`.
    pub fn new(input: &Shape, fields: Vec<(String, Expr)>, append: bool, drop: &[String]) -> Result<Self> {
        if !append && !drop.is_empty() {
            return Err(Error::pipeline("`drop` needs `append: true`")
                .with_help("without it, only the listed `fields` are kept")
                .about("drop"));
        }
        let dropped = drop.iter().map(|name| Ok(input.field(name)?.name())).collect::<Result<HashSet<_>>>()?;
        let kept = || input.fields.iter().filter(|field| append && !dropped.contains(field.name()));
        let taken: HashSet<&String> = kept().map(|field| field.name()).collect();
        for (name, expr) in &fields {
            super::check_repeatable(input, expr)?;
            if taken.contains(name) {
                let error = Error::pipeline(format!("the input already has a column `{name}`")).about(name);
                return Err(error.with_help(format!("to replace it, add `drop: [{name}]`")));
            }
        }
        let added = fields.iter().map(|(name, expr)| types::field(name, expr.data_type().clone()).into());
        let mut shape = input.with_fields(kept().cloned().chain(added).collect::<Fields>());
        // A copy of the event time that has been made a timestamp is the one that later steps will use.
        let copies = || fields.iter().filter(|(_, expr)| expr.is_event_time(input));
        let cast = copies().find(|(_, expr)| expr.as_column().is_none()).map(|(name, _)| name);
        let same = input.time_column.as_ref().filter(|time| taken.contains(time));
        shape.time_column = cast.or(same).or_else(|| copies().next().map(|(name, _)| name)).cloned();
        let (kept, errors) = Default::default();
        Ok(Self { shape, description: describe(&fields, append), computed: fields, kept, errors })
    }
}

fn describe(fields: &[(String, Expr)], append: bool) -> String {
    let show = |(name, expr): &(String, Expr)| match expr.as_column() {
        Some(column) if column == name => name.clone(),
        _ => format!("{name} = {expr}"),
    };
    let fields: Vec<String> = fields.iter().map(show).collect();
    let fields = if fields.is_empty() { "nothing".into() } else { fields.join(", ") };
    format!("{} {fields}", if append { "append" } else { "map to" })
}

impl Fallible for MapToFields {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }

    fn can_fail(&self) -> bool {
        self.computed.iter().any(|(_, expr)| expr.can_fail())
    }
}

impl Transform for MapToFields {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let read = &outputs[0];
        // A field that nothing reads still says which output its row takes.
        self.computed.retain(|(name, expr)| read.has(name) || (self.errors.is_declared() && expr.can_fail()));
        self.kept = read.clone();
        self.computed.iter().for_each(|(name, _)| self.kept.remove(name));
        let mut needed = self.kept.clone();
        for (name, expr) in &self.computed {
            expr.add_to(&mut needed, read.usage(name).unwrap_or(Use::Carried));
        }
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for MapToFields {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut screen = self.errors.screen(&batch);
        let mut columns: Vec<_> = self.kept.select(&batch).collect();
        for (name, expr) in &self.computed {
            columns.push((name, screen.evaluate(expr)?));
        }
        screen.emit(hidden::batch(batch.num_rows(), columns)?, output)
    }
}

#[cfg(test)]
mod tests {
    use penstock_plan::Hidden;
    use serde_json::json;

    use super::super::testing::{demand, expr, input, retracting, run};
    use super::*;

    fn map(shape: &Shape, fields: &[(&str, &str)], append: bool, drop: &[&str]) -> Result<MapToFields> {
        let fields = fields.iter().map(|(name, text)| (name.to_string(), expr(text, shape))).collect();
        MapToFields::new(shape, fields, append, &drop.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn new_fields_follow_the_kept_ones_and_see_only_the_input() {
        let (shape, batch) = input(json!([{"a": 1, "b": 2}]));
        let step = map(&shape, &[("a", "a + 10"), ("c", "a * 2")], true, &["A"]).unwrap();
        assert_eq!(step.shape.column_names().take(3).collect::<Vec<_>>(), ["b", "a", "c"]);
        assert_eq!(run(step, &["a", "b", "c"], batch).unwrap(), [json!([{"b": 2, "a": 11, "c": 2}])]);
    }

    #[test]
    fn a_field_that_nothing_reads_is_neither_computed_nor_asked_for() {
        let (shape, batch) = input(json!([{"a": 1, "b": 0, "c": 5}]));
        let step = map(&shape, &[("x", "a / b"), ("y", "c"), ("z", "a + 1")], false, &[]).unwrap();
        let mut expected = demand(&["c", Hidden::Order.name()]);
        expected.add("a", Use::Computed);
        assert_eq!(step.clone().prune(&[demand(&["y", "z", Hidden::Order.name()])]).unwrap(), [expected]);
        assert_eq!(run(step, &[], batch).unwrap(), [json!([{}])]);
    }

    #[test]
    fn a_clash_a_needless_drop_and_a_random_retraction_are_refused() {
        let (shape, batch) = input(json!([{"a": 1}]));
        let refusal = |step: Result<MapToFields>| step.err().unwrap().to_string();
        assert!(refusal(map(&shape, &[("a", "2")], true, &[])).contains("drop: [a]"));
        assert!(refusal(map(&shape, &[], false, &["a"])).contains("append: true"));
        let (shape, _) = retracting(shape, batch, &[false]);
        for volatile in ["a + random()", "now()", "uuid()"] {
            assert!(refusal(map(&shape, &[("b", volatile)], true, &[])).contains("retractions"));
        }
    }
}
