//! `ExtractWindowingInfo`: a row's time, window and pane as visible columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray, StructArray, new_null_array,
};
use arrow::datatypes::{DataType, Decimal128Type, Fields};
use penstock_model::time::SECOND;
use penstock_model::{Micros, Pane, Timing, Window, WindowFn};
use penstock_plan::{
    Demand, Error, Hidden, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden, suggest, types,
};

use super::{spread_over_windows, window_objects, window_type};
use crate::grouping::carried_windows;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Timestamp,
    WindowStart,
    WindowEnd,
    WindowString,
    WindowType,
    WindowObject,
    PaneInfo,
}

const ITEMS: [(&str, Item); 7] = [
    ("timestamp", Item::Timestamp),
    ("window_start", Item::WindowStart),
    ("window_end", Item::WindowEnd),
    ("window_string", Item::WindowString),
    ("window_type", Item::WindowType),
    ("window_object", Item::WindowObject),
    ("pane_info", Item::PaneInfo),
];

impl Item {
    fn data_type(self) -> DataType {
        match self {
            Self::Timestamp | Self::WindowStart | Self::WindowEnd => types::timestamp(),
            Self::WindowString | Self::WindowType => types::TEXT,
            Self::WindowObject => window_type(),
            Self::PaneInfo => DataType::Struct(pane_fields()),
        }
    }

    fn is_of_window(self) -> bool {
        !matches!(self, Self::Timestamp | Self::PaneInfo)
    }
}

/// Appends columns that show the hidden ones.
#[derive(Clone)]
pub struct ExtractWindowingInfo {
    input: Shape,
    items: Vec<(String, Item)>,
    /// A row is in several windows, and comes out once for each.
    spreads: bool,
    wanted: Demand,
}

impl ExtractWindowingInfo {
    /// Each of `fields` is a new column's name, and the item that it shows.
    pub fn new(input: &Shape, fields: Vec<(String, String)>) -> Result<Self> {
        let item = |(name, item): (String, String)| match ITEMS.iter().find(|(known, _)| *known == item) {
            Some((_, item)) => Ok((name, *item)),
            None => Err(Error::pipeline(format!("no windowing item `{item}`"))
                .with_help(suggest(&item, ITEMS.map(|(known, _)| known)))
                .about(item)),
        };
        let items = fields.into_iter().map(item).collect::<Result<Vec<_>>>()?;
        if let Some((name, _)) = items.iter().find(|(name, _)| input.fields.find(name).is_some()) {
            let error = Error::pipeline(format!("the input already has a column `{name}`")).about(name);
            return Err(error.with_help(format!("give the new one another name, as in `fields: {{other: {name}}}`")));
        }
        let assigns = !input.in_windows && items.iter().any(|(_, item)| item.is_of_window());
        if assigns && input.mixed_windowing {
            return Err(
                Error::pipeline("its inputs are windowed in different ways").with_help("put a `WindowInto` before it")
            );
        }
        if assigns && !input.timed && input.windowing.windows != WindowFn::Global {
            return Err(Error::pipeline("its rows have no event time, and so no windows")
                .with_help("put `AssignTimestamps` before this step"));
        }
        let spreads = assigns && input.windowing.windows.sliced().is_some();
        Ok(Self { input: input.clone(), items, spreads, wanted: Demand::default() })
    }

    fn windows(&self, batch: &RecordBatch) -> Result<Vec<Window>> {
        Ok(match self.input.windowing.windows {
            _ if self.input.in_windows || self.spreads => carried_windows(batch)?.collect(),
            WindowFn::Global => vec![Window::GLOBAL; batch.num_rows()],
            function => Hidden::Time.instants(batch)?.iter().map(|&time| function.slice_of(time)).collect(),
        })
    }

    fn column(&self, item: Item, batch: &RecordBatch) -> Result<ArrayRef> {
        let spell = |text: fn(Window) -> String| -> Result<ArrayRef> {
            let texts = self
                .windows(batch)?
                .into_iter()
                .map(|window| if window == Window::GLOBAL { "GlobalWindow".into() } else { text(window) });
            Ok(Arc::new(StringViewArray::from_iter_values(texts)))
        };
        match item {
            Item::Timestamp if self.input.timed => Hidden::Time.of(batch).cloned(),
            Item::Timestamp => Ok(new_null_array(&item.data_type(), batch.num_rows())),
            Item::WindowStart => Ok(hidden::instants(self.windows(batch)?.iter().map(|window| window.start).collect())),
            Item::WindowEnd => Ok(hidden::instants(self.windows(batch)?.iter().map(|window| window.end).collect())),
            Item::WindowString => spell(|window| format!("[{:?}, {:?})", seconds(window.start), seconds(window.end))),
            Item::WindowType => spell(|_| "IntervalWindow".into()),
            Item::WindowObject => Ok(window_objects(&self.windows(batch)?)),
            Item::PaneInfo if self.input.in_panes => {
                let packed = Hidden::Pane.of(batch)?.as_primitive::<Decimal128Type>();
                Ok(pane_objects(&packed.iter().map(|packed| packed.map(Pane::unpack)).collect::<Vec<_>>()))
            }
            Item::PaneInfo => Ok(pane_objects(&vec![None; batch.num_rows()])),
        }
    }

    fn emit(&self, batch: &RecordBatch, output: &mut dyn Output) -> Result<()> {
        let items = self.items.iter().filter(|(name, _)| self.wanted.has(name));
        let added =
            items.map(|(name, item)| Ok((name.as_str(), self.column(*item, batch)?))).collect::<Result<Vec<_>>>()?;
        let is_old = |(name, _): &(&str, ArrayRef)| self.items.iter().all(|(new, _)| new != name);
        output.emit(0, hidden::batch(batch.num_rows(), self.wanted.select(batch).filter(is_old).chain(added))?)
    }
}

fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

fn pane_fields() -> Fields {
    let fields = [
        ("is_first", DataType::Boolean),
        ("is_last", DataType::Boolean),
        ("timing", types::TEXT),
        ("index", DataType::Int64),
        ("nonspeculative_index", DataType::Int64),
    ];
    fields.into_iter().map(|(name, data_type)| types::field(name, data_type)).collect()
}

/// As in Beam, a row that is in no pane is in an only one of unknown timing, and an early pane counts as number -1
/// among those that are not.
fn pane_objects(panes: &[Option<Pane>]) -> ArrayRef {
    let known = || panes.iter().map(|pane| pane.unwrap_or(Pane::ONLY));
    let nonspeculative = |pane: Pane| if pane.timing == Timing::Early { -1 } else { pane.nonspeculative_index as i64 };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(BooleanArray::new(known().map(|pane| pane.index == 0).collect(), None)),
        Arc::new(BooleanArray::new(known().map(|pane| pane.is_last).collect(), None)),
        Arc::new(StringViewArray::from_iter_values(
            panes.iter().map(|pane| pane.map_or("UNKNOWN", |pane| pane.timing.name())),
        )),
        Arc::new(Int64Array::from_iter_values(known().map(|pane| pane.index as i64))),
        Arc::new(Int64Array::from_iter_values(known().map(nonspeculative))),
    ];
    Arc::new(StructArray::new(pane_fields(), columns, None))
}

impl Transform for ExtractWindowingInfo {
    fn describe(&self) -> String {
        format!("adds {}", self.items.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "))
    }

    fn ports(&self) -> Vec<Port> {
        let added = self.items.iter().map(|(name, item)| types::field(name, item.data_type()).into());
        let fields = self.input.fields.iter().cloned().chain(added).collect();
        vec![Port::main(Shape { fields, in_windows: self.input.in_windows || self.spreads, ..self.input.clone() })]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.wanted = outputs[0].clone();
        let mut demand = self.wanted.clone();
        let shown = self.items.iter().filter(|(name, _)| self.spreads || self.wanted.has(name));
        let needed = shown.flat_map(|(_, item)| match item {
            Item::PaneInfo => &[Hidden::Pane][..],
            _ if item.is_of_window() && self.input.in_windows => &[Hidden::WindowStart, Hidden::WindowEnd],
            _ => &[Hidden::Time],
        });
        needed.for_each(|hidden| demand.add(hidden.name(), Use::Carried));
        Ok(vec![demand])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for ExtractWindowingInfo {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if !self.spreads {
            return self.emit(&batch, output);
        }
        spread_over_windows(
            &batch,
            Hidden::Time.instants(&batch)?,
            self.input.windowing.windows,
            Micros::MIN,
            |spread| self.emit(&spread, output),
        )
    }
}
