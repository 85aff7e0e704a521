//! Window functions of the user's own.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use penstock_model::{Micros, Window, WindowFn, Windowing};
use penstock_operators::select::take_rows;
use penstock_operators::time::WindowInto;
use penstock_plan::{Demand, Error, Hidden, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden};

use crate::Row;
use crate::row::Codec;

/// Which of a key's windows become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    /// None: rows are grouped where their windows are equal.
    Never,
    /// Those that share an instant become the span of both, as sessions do.
    Overlapping,
}

/// Puts rows in windows by their time and their values.
pub trait CustomWindows<T>: Send + Sync + 'static {
    /// The windows of a row. Each must hold `time`.
    fn assign(&self, row: &T, time: Micros) -> impl IntoIterator<Item = Window>;

    /// Which windows merge.
    fn merging(&self) -> Merging {
        Merging::Never
    }
}

pub(crate) struct AssignWindows<T, W> {
    codec: Codec<T>,
    windows: Arc<W>,
    output: Shape,
    wanted: Demand,
}

impl<T: Row, W: CustomWindows<T>> AssignWindows<T, W> {
    pub fn new(input: &Shape, windows: Arc<W>, windowing: Windowing) -> Result<Self> {
        if !input.timed {
            return Err(Error::pipeline("its rows have no event time").with_help("put `with_timestamps` before it"));
        }
        let windowing =
            Windowing { windows: WindowFn::Custom { merges: windows.merging() == Merging::Overlapping }, ..windowing };
        let output = Shape { in_windows: true, ..WindowInto::new(input, windowing)?.ports().remove(0).shape };
        Ok(Self { codec: Codec::new()?, windows, output, wanted: Demand::default() })
    }
}

impl<T: Row, W: CustomWindows<T>> Transform for AssignWindows<T, W> {
    fn describe(&self) -> String {
        self.output.windowing.to_string()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.output.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.wanted = outputs[0].clone();
        [Hidden::WindowStart, Hidden::WindowEnd].iter().for_each(|bound| self.wanted.remove(bound.name()));
        let mut demand = self.wanted.clone();
        self.codec.layout.add_to(&mut demand);
        demand.add(Hidden::Time.name(), Use::Carried);
        Ok(vec![demand])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self {
            codec: self.codec.clone(),
            windows: self.windows.clone(),
            output: self.output.clone(),
            wanted: self.wanted.clone(),
        }))
    }
}

impl<T: Row, W: CustomWindows<T>> Operator for AssignWindows<T, W> {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for ((row, &time), place) in self.codec.decode(&batch)?.iter().zip(Hidden::Time.instants(&batch)?).zip(0..) {
            for window in self.windows.assign(row, time) {
                if !window.contains(time) || window.span(Window::GLOBAL) != Window::GLOBAL {
                    let message = format!(
                        "the window [{}, {}) does not hold its row's time {time}, or is past the year 9999",
                        window.start, window.end
                    );
                    return Err(Error::pipeline(message).with_help("correct `assign`"));
                }
                rows.push(place);
                starts.push(window.start);
                ends.push(window.end);
            }
        }
        let copies = take_rows(&batch, &UInt32Array::from(rows))?;
        let bounds = [
            (Hidden::WindowStart.name(), hidden::instants(starts)),
            (Hidden::WindowEnd.name(), hidden::instants(ends)),
        ];
        output.emit(0, hidden::batch(copies.num_rows(), self.wanted.select(&copies).chain(bounds))?)
    }
}
