//! What a function is handed beside its row: the row's place in time, side inputs, and outputs.

use std::any::Any;
use std::borrow::Borrow;
use std::marker::PhantomData;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use penstock_model::{Micros, Window};
use penstock_plan::{BATCH_ROWS, Demand, Error, Hidden, Result, hidden};
use serde::Serialize;

use crate::Fallible;
use crate::row::{Builder, Layout};

/// One of a step's outputs, to emit `T`s to.
pub struct Output<T> {
    pub(crate) step: usize,
    pub(crate) port: usize,
    pub(crate) row: PhantomData<fn(T)>,
}

/// One of a step's side inputs, which is a `V`.
pub struct Side<V> {
    pub(crate) step: usize,
    pub(crate) index: usize,
    pub(crate) view: PhantomData<fn() -> V>,
}

/// The rows on their way to one output.
struct Outlet {
    builder: Builder,
    /// The row that each came of, whose hidden columns it takes.
    origins: Vec<u32>,
    carried: Demand,
}

/// A step's outputs and side inputs on one worker.
pub struct Surroundings {
    step: usize,
    outlets: Vec<Outlet>,
    pub views: Vec<Box<dyn Any>>,
}

impl Surroundings {
    /// Each output comes with the hidden columns that are read of it.
    pub fn new(step: usize, outputs: &[(Layout, Demand)]) -> Result<Self> {
        let outlet = |(layout, carried): &(Layout, Demand)| {
            Ok(Outlet { builder: layout.builder()?, origins: Vec::new(), carried: carried.clone() })
        };
        Ok(Self { step, outlets: outputs.iter().map(outlet).collect::<Result<_>>()?, views: Vec::new() })
    }

    /// Calls `function` for each of `items`, which stand for the rows of `origins`, and sends on what it emits.
    pub fn run<I>(
        &mut self,
        origins: &RecordBatch,
        items: impl IntoIterator<Item = I>,
        output: &mut dyn penstock_plan::Output,
        mut function: impl FnMut(I, &mut Context<'_>) -> Fallible,
    ) -> Result<()> {
        let mut context =
            Context { step: self.step, outlets: &mut self.outlets, views: &self.views, origins, row: 0, output };
        for (item, row) in items.into_iter().zip(0..) {
            context.row = row;
            function(item, &mut context).map_err(crate::failed)?;
        }
        (0..context.outlets.len()).try_for_each(|port| context.flush(port))
    }
}

/// What a function is handed beside its row.
pub struct Context<'a> {
    step: usize,
    outlets: &'a mut [Outlet],
    views: &'a [Box<dyn Any>],
    origins: &'a RecordBatch,
    row: u32,
    output: &'a mut dyn penstock_plan::Output,
}

fn foreign(what: &str) -> Error {
    Error::pipeline(format!("its function uses {what} of another step"))
        .with_help("use those that were made for this one")
}

impl<'a> Context<'a> {
    /// Gives a row, which takes this one's event time and window. A `&str` will do for a `String`.
    #[inline]
    pub fn emit<T: Borrow<B>, B: Serialize + ?Sized>(&mut self, output: &Output<T>, row: &B) -> Fallible {
        let outlet = self
            .outlets
            .get_mut(output.port)
            .filter(|_| output.step == self.step)
            .ok_or_else(|| foreign("an output"))?;
        outlet.builder.push(row)?;
        outlet.origins.push(self.row);
        if outlet.origins.len() >= BATCH_ROWS {
            self.flush(output.port)?;
        }
        Ok(())
    }

    fn flush(&mut self, port: usize) -> Result<()> {
        let outlet = &mut self.outlets[port];
        let rows = UInt32Array::from(std::mem::take(&mut outlet.origins));
        if rows.is_empty() {
            return Ok(());
        }
        let mut columns = outlet.builder.finish()?;
        for (name, column) in outlet.carried.select(self.origins) {
            columns.push((name.into(), take(&column, &rows, None)?));
        }
        self.output.emit(port, hidden::batch(rows.len(), columns)?)
    }

    /// A side input.
    pub fn side<V: 'static>(&self, side: &Side<V>) -> Fallible<&'a V> {
        let view = self.views.get(side.index).filter(|_| side.step == self.step).and_then(|view| view.downcast_ref());
        Ok(view.ok_or_else(|| foreign("a side input"))?)
    }

    fn instant(&self, column: Hidden) -> Option<Micros> {
        self.origins.column_by_name(column.name())?;
        column.instants(self.origins).ok().map(|instants| instants[self.row as usize])
    }

    /// The row's event time, in microseconds since 1970, if it has one.
    pub fn timestamp(&self) -> Option<Micros> {
        self.instant(Hidden::Time)
    }

    /// The window that a grouping has put the row in, if one has.
    pub fn window(&self) -> Option<Window> {
        Some(Window { start: self.instant(Hidden::WindowStart)?, end: self.instant(Hidden::WindowEnd)? })
    }

    /// Whether the row takes an earlier one back. So does all that is emitted for it, which must therefore be what
    /// was emitted for that one.
    pub fn is_retraction(&self) -> bool {
        self.origins
            .column_by_name(Hidden::Retraction.name())
            .is_some_and(|flags| flags.as_boolean().value(self.row as usize))
    }
}
