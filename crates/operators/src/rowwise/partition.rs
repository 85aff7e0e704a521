//! `Partition`: sends each row to one of several outputs.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use penstock_expr::Expr;
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, types};

use super::{ErrorOutput, Fallible};

/// Sends each row to the output that an expression names.
#[derive(Clone)]
pub struct Partition {
    shape: Shape,
    by: Expr,
    tags: Vec<String>,
    port_of: HashMap<String, usize>,
    unknown: Option<usize>,
    read: Vec<Demand>,
    errors: ErrorOutput,
}

impl Partition {
    /// A row whose name is null or not among `outputs` goes to `unknown_output`, or else fails.
    pub fn new(input: &Shape, by: Expr, outputs: Vec<String>, unknown_output: Option<String>) -> Result<Self> {
        super::check_repeatable(input, &by)?;
        if !matches!(by.data_type(), &types::TEXT | &types::ANY | DataType::Null) {
            let error = Error::pipeline(format!("`{by:#}` is {}, not an output's name", types::name(by.data_type())));
            return Err(error.with_help("give text, as in `CASE WHEN x > 9 THEN 'big' ELSE 'small' END`").about("by"));
        }
        let mut tags = outputs;
        if let Some(unknown) = unknown_output.as_ref().filter(|unknown| !tags.contains(unknown)) {
            tags.push(unknown.clone());
        }
        if tags.is_empty() || tags.iter().any(String::is_empty) {
            return Err(Error::pipeline("`outputs` needs one or more names, and none may be empty").about("outputs"));
        }
        let mut port_of = HashMap::default();
        if let Some((_, tag)) =
            tags.iter().enumerate().find(|(port, tag)| port_of.insert((*tag).clone(), *port).is_some())
        {
            return Err(Error::pipeline(format!("the output `{tag}` is listed twice")).about(tag));
        }
        let unknown = unknown_output.and_then(|tag| port_of.get(&tag).copied());
        let (read, errors) = Default::default();
        Ok(Self { shape: input.clone(), by: by.cast(&types::TEXT)?, tags, port_of, unknown, read, errors })
    }

    fn unlisted(&self, name: Option<&str>) -> Error {
        let name = name.map_or("null".into(), |name| format!("{name:?}"));
        Error::data(format!("`{:#}` gave {name}, which is none of the outputs {}", self.by, self.tags.join(", ")))
            .with_help("add it to `outputs`, or set `unknown_output`")
    }
}

impl Fallible for Partition {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }

    fn can_fail(&self) -> bool {
        self.unknown.is_none() || self.by.can_fail()
    }
}

impl Transform for Partition {
    fn describe(&self) -> String {
        format!("partition by {}", self.by)
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after(self.tags.iter().map(|tag| Port { tag: tag.clone(), ..Port::main(self.shape.clone()) }))
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.read = outputs[..self.tags.len()].to_vec();
        let mut needed = Demand::default();
        self.read.iter().for_each(|read| needed.extend(read));
        self.by.add_to(&mut needed, Use::Carried);
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Partition {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut rows_of = vec![Vec::new(); self.tags.len()];
        let mut screen = self.errors.screen(&batch);
        for (row, name) in screen.evaluate(&self.by)?.as_string_view().iter().enumerate() {
            match name.and_then(|name| self.port_of.get(name).copied()).or(self.unknown) {
                _ if name.is_none() && screen.has_failed(row) => {}
                Some(port) => rows_of[port].push(row as u32),
                None => screen.reject(row, self.unlisted(name))?,
            }
        }
        screen.emit_rejected(output)?;
        for (port, rows) in rows_of.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let part = super::rearranged(&batch, &self.read[port], rows.len(), |column| Ok(take(column, &rows, None)?));
            output.emit(port, part?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{expr, input, run};
    use super::*;

    fn partition(by: &str, outputs: &[&str], unknown: Option<&str>) -> Result<Vec<serde_json::Value>> {
        let (shape, batch) = input(json!([{"k": "b", "n": 1}, {"k": "z", "n": 2}, {"n": 3}, {"k": "b", "n": 4}]));
        let outputs = outputs.iter().map(ToString::to_string).collect();
        run(Partition::new(&shape, expr(by, &shape), outputs, unknown.map(Into::into))?, &["n"], batch)
    }

    #[test]
    fn null_and_unlisted_names_go_to_the_unknown_output() {
        let (known, unknown) = (json!([{"n": 1}, {"n": 4}]), json!([{"n": 2}, {"n": 3}]));
        assert_eq!(partition("k", &["a", "b"], Some("rest")).unwrap(), [json!([]), known.clone(), unknown.clone()]);
        assert_eq!(partition("k", &["a", "b"], Some("a")).unwrap(), [unknown, known]);
    }

    #[test]
    fn a_row_with_nowhere_to_go_fails_and_wrong_outputs_are_refused() {
        let failure = |by, outputs| partition(by, outputs, None).unwrap_err().to_string();
        assert!(failure("k", &["b"]).contains("gave \"z\""));
        assert!(failure("k", &["b", "b"]).contains("twice"));
        assert!(failure("n", &["b"]).contains("is integer"));
    }
}
