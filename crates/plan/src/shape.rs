//! What the plan knows of a collection before any row is read.

use arrow::datatypes::{FieldRef, Fields};
use penstock_model::Windowing;

use crate::{Error, Hidden, Result, suggest};

/// How a collection's rows arrive. Where two meet, the greater holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// All of them before the watermark moves: none is late, and each window gives one pane.
    #[default]
    Batch,
    /// Under a moving watermark, from input that ends: files with `--streaming`.
    Stream,
    /// Under a moving watermark, for as long as the job runs.
    Unbounded,
}

/// A collection's columns, and its place in the Dataflow Model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// The columns that the user sees, in order.
    pub fields: Fields,
    /// How its rows arrive.
    pub flow: Flow,
    /// How a grouping would window it.
    pub windowing: Windowing,
    /// Its rows have event times.
    pub timed: bool,
    /// The visible column that is known to hold each row's event time, as a timestamp, epoch seconds or text.
    pub time_column: Option<String>,
    /// Its rows are already in their windows. Until something needs them, windows are only a note in the plan.
    pub in_windows: bool,
    /// Its rows came out of a grouping under this windowing, and carry their panes.
    pub in_panes: bool,
    /// Its rows may take earlier ones back.
    pub retracts: bool,
    /// Its rows may count again what earlier ones counted, as accumulating panes do.
    pub repeats: bool,
    /// Its rows know their place in the input.
    pub ordered: bool,
    /// Its rows were sorted: each worker has them in order, after those of the worker before.
    pub sorted: bool,
    /// Its rows were flattened from collections with different windowings, so it can't be grouped until it is
    /// windowed anew.
    pub mixed_windowing: bool,
}

impl Shape {
    /// The shape of rows fresh from a source.
    pub fn of_source(fields: Fields, flow: Flow, timed: bool) -> Self {
        Self { fields, flow, timed, ordered: true, ..Self::default() }
    }

    /// The same collection with other visible columns.
    #[must_use]
    pub fn with_fields(&self, fields: impl Into<Fields>) -> Self {
        let fields: Fields = fields.into();
        let time_column = self.time_column.clone().filter(|name| fields.find(name).is_some());
        Self { fields, time_column, ..self.clone() }
    }

    /// Whether its rows can supply a hidden column.
    pub fn has(&self, hidden: Hidden) -> bool {
        match hidden {
            Hidden::Time => self.timed,
            Hidden::WindowStart | Hidden::WindowEnd => self.in_windows,
            Hidden::Pane => self.in_panes,
            Hidden::Retraction => self.retracts,
            Hidden::Order => self.ordered,
        }
    }

    /// The names of its visible columns, and then of its hidden ones.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        let hidden = Hidden::ALL.into_iter().filter(|hidden| self.has(*hidden)).map(|hidden| -> &str { hidden.name() });
        self.fields.iter().map(|field| field.name().as_str()).chain(hidden)
    }

    /// The column of exactly this name, or else the one that differs from it only in letter case.
    pub fn field(&self, name: &str) -> Result<&FieldRef> {
        if let Some((_, field)) = self.fields.find(name) {
            return Ok(field);
        }
        let lower = name.to_lowercase();
        match self.fields.iter().filter(|field| field.name().to_lowercase() == lower).collect::<Vec<_>>()[..] {
            [field] => Ok(field),
            [one, other, ..] => {
                let error =
                    Error::pipeline(format!("`{name}` could be the column `{}` or `{}`", one.name(), other.name()));
                Err(error.with_help("spell it as the input does").about(name))
            }
            [] => {
                let hint = suggest(name, self.fields.iter().map(|field| field.name().as_str()));
                Err(Error::pipeline(format!("no column `{name}` in the input")).with_help(hint).about(name))
            }
        }
    }
}

/// What an output is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Results.
    Main,
    /// Rows that missed their windows. They are saved if nothing reads them.
    Late,
    /// Records that could not be read. They are saved if nothing reads them.
    Rejected,
}

/// One output of a step.
#[derive(Clone, Debug)]
pub struct Port {
    /// What follows the dot in `Step.tag`; empty for a step's one main output.
    pub tag: String,
    /// What it is for.
    pub role: Role,
    /// What comes out of it.
    pub shape: Shape,
}

impl Port {
    /// A step's one main output.
    pub fn main(shape: Shape) -> Self {
        Self { tag: String::new(), role: Role::Main, shape }
    }
}
