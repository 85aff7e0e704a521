//! Cuts an input down to the columns that a step needs, with its keys computed and its rows in their windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use penstock_expr::Expr;
use penstock_model::WindowFn;
use penstock_model::time::BEGINNING;
use penstock_plan::{BATCH_ROWS, Demand, Error, Hidden, Result, Shape, Use, types};

use crate::keys::{KeyCodec, Keys, signature};
use crate::time::spread_over_windows;

/// Whether rows meet only those of their own window.
pub fn is_windowed(shape: &Shape) -> bool {
    shape.windowing.windows != WindowFn::Global && (shape.timed || shape.in_windows)
}

/// Refuses rows whose windows can't be told from each row by itself.
pub fn check_windows(shape: &Shape) -> Result<()> {
    let windows = shape.windowing.windows;
    if shape.mixed_windowing {
        return Err(Error::pipeline("its input was flattened from collections that are windowed in different ways")
            .with_help("give this step a `windowing`, or put a `WindowInto` before it"));
    }
    let are_unknown = match windows {
        WindowFn::Global | WindowFn::Sliding(_) | WindowFn::Calendar(_) => false,
        WindowFn::Custom { merges: true } => !shape.in_panes,
        _ => !shape.in_windows,
    };
    if is_windowed(shape) && are_unknown {
        return Err(Error::pipeline(format!("its rows are not in their {windows} until they are grouped"))
            .with_help("group them first, or use global, fixed, sliding or calendar windows here"));
    }
    Ok(())
}

/// A batch of these columns, which may be none.
pub fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// A batch in slices of a modest size.
pub fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(BATCH_ROWS).map(move |start| batch.slice(start, BATCH_ROWS.min(rows - start)))
}

/// The columns of `shape`, hidden ones too, that are read.
pub fn wanted_fields(shape: &Shape, wanted: &Demand) -> Vec<FieldRef> {
    let hidden = Hidden::ALL.into_iter().filter(|hidden| shape.has(*hidden));
    let hidden = hidden.map(|hidden| types::field(hidden.name(), hidden.data_type()).into());
    shape.fields.iter().cloned().chain(hidden).filter(|field: &FieldRef| wanted.has(field.name())).collect()
}

#[derive(Clone)]
pub struct Narrow {
    /// The input, as it is once its rows are in their windows.
    pub shape: Shape,
    /// The windows that rows have yet to be put in.
    assigner: Option<WindowFn>,
    columns: Vec<Expr>,
    pub schema: SchemaRef,
    pub demand: Demand,
}

impl Narrow {
    pub fn new(input: &Shape, by_window: bool) -> Self {
        let assigner = (by_window && !input.in_windows).then_some(input.windowing.windows);
        let mut demand = Demand::default();
        if assigner.is_some() {
            demand.add(Hidden::Time.name(), Use::Carried);
        }
        let shape = Shape { in_windows: input.in_windows || by_window, ..input.clone() };
        Self { shape, assigner, columns: Vec::new(), schema: Arc::new(Schema::empty()), demand }
    }

    /// The number of the column that will hold the expression's value.
    pub fn compute(&mut self, expr: &Expr, usage: Use) -> usize {
        expr.add_to(&mut self.demand, usage);
        let name = expr.as_column().map_or_else(|| format!("\0value {}", self.columns.len()), str::to_owned);
        if let Some((column, _)) = self.schema.fields().find(&name) {
            return column;
        }
        let field = types::field(name, expr.data_type().clone()).into();
        self.schema = Arc::new(Schema::new(self.schema.fields().iter().cloned().chain([field]).collect::<Vec<_>>()));
        self.columns.push(expr.clone());
        self.columns.len() - 1
    }

    /// Keeps a column of the input.
    pub fn keep(&mut self, field: &FieldRef, usage: Use) -> usize {
        self.compute(&Expr::column(field), usage)
    }

    /// Keeps a column for a later step.
    pub fn pass(&mut self, field: &FieldRef, wanted: &Demand) -> usize {
        self.keep(field, wanted.usage(field.name()).unwrap_or(Use::Carried))
    }

    /// Keeps a hidden column, if the input has it.
    pub fn hidden(&mut self, hidden: Hidden) -> Option<usize> {
        self.shape.has(hidden).then(|| self.keep(&types::field(hidden.name(), hidden.data_type()).into(), Use::Carried))
    }

    /// Keeps the bounds of the rows' windows.
    pub fn window(&mut self) -> Vec<usize> {
        [Hidden::WindowEnd, Hidden::WindowStart].into_iter().filter_map(|bound| self.hidden(bound)).collect()
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// What the first `width` columns hold, for the signature of a step's state.
    pub fn signature(&self, width: usize) -> String {
        let texts: Vec<String> = self.columns[..width].iter().map(Expr::to_string).collect();
        format!("{} from {}", signature(&self.schema.fields()[..width]), texts.join(", "))
    }

    pub fn apply(&self, batch: &RecordBatch, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let mut narrow = |batch: RecordBatch| {
            let columns = self.columns.iter().map(|column| column.evaluate(&batch)).collect::<Result<_>>()?;
            each(assemble(&self.schema, columns, batch.num_rows())?)
        };
        match self.assigner {
            Some(windows) => spread_over_windows(batch, Hidden::Time.instants(batch)?, windows, BEGINNING, narrow),
            None => narrow(batch.clone()),
        }
    }
}

/// Finds the keys of narrow rows.
pub struct Keyer {
    pub columns: Vec<usize>,
    codec: KeyCodec,
}

impl Keyer {
    pub fn new(schema: &Schema, columns: Vec<usize>) -> Result<Self> {
        let fields: Vec<FieldRef> = columns.iter().map(|&column| schema.fields()[column].clone()).collect();
        Ok(Self { codec: KeyCodec::new(&fields)?, columns })
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        let columns: Vec<ArrayRef> = self.columns.iter().map(|&column| batch.column(column).clone()).collect();
        self.codec.encode(&columns, batch.num_rows())
    }
}
