//! The record of a pipeline's steps, and its sources.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use arrow::datatypes::DataType;
use penstock_expr::Expr;
use penstock_io::read::{CsvOptions, FileSource, ReadContext, ReadFormat, ReadOptions};
use penstock_operators::rowwise::MapToFields;
use penstock_plan::{Action, Collection as Wire, Flow, Plan, Result, Shape, Sink, Source, Transform};

use crate::row::{Layout, map_leaves};
use crate::source::{Custom, Listed};
use crate::{Collection, CustomSource, Row};

/// Makes a step's action, from the shapes of its inputs.
enum Build {
    Source(MakeSource),
    Transform(MakeTransform),
    Sink(MakeSink),
}

type MakeSource = Box<dyn Fn(&ReadContext) -> Result<Box<dyn Source>>>;
type MakeTransform = Box<dyn Fn(&[&Shape]) -> Result<Box<dyn Transform>>>;
type MakeSink = Box<dyn Fn(&Shape, Flow) -> Result<Box<dyn Sink>>>;

struct Recorded {
    name: String,
    /// By their places in the record.
    inputs: Vec<Wire>,
    /// `None` until a step that is still being put together is run.
    build: Option<Build>,
}

/// A graph of steps. Clones are handles to the same one.
#[derive(Clone, Default)]
pub struct Pipeline {
    steps: Rc<RefCell<Vec<Recorded>>>,
    pub(crate) prints_rows: Rc<Cell<bool>>,
}

impl Pipeline {
    /// A pipeline with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// These rows.
    pub fn create<T: Row + Clone>(&self, rows: impl IntoIterator<Item = T>) -> Collection<T> {
        self.source(Listed(rows.into_iter().collect())).named("Create")
    }

    /// The lines of a file, a folder, a glob, or `-` for standard input.
    pub fn read_text(&self, path: impl Into<String>) -> Collection<String> {
        self.read(ReadOptions::new(path, ReadFormat::Text))
    }

    /// The rows of CSV files. The columns that `T` has no field for are never converted.
    pub fn read_csv<T: Row>(&self, path: impl Into<String>) -> Collection<T> {
        self.read(ReadOptions::new(path, ReadFormat::Csv(CsvOptions::default())))
    }

    /// The objects of JSON files.
    pub fn read_json<T: Row>(&self, path: impl Into<String>) -> Collection<T> {
        self.read(ReadOptions::new(path, ReadFormat::Json))
    }

    /// The rows of Parquet files.
    pub fn read_parquet<T: Row>(&self, path: impl Into<String>) -> Collection<T> {
        self.read(ReadOptions::new(path, ReadFormat::Parquet { columns: None }))
    }

    /// Files, with every option that YAML has, such as event time and watching a folder.
    pub fn read<T: Row>(&self, options: ReadOptions) -> Collection<T> {
        let is_text = matches!(options.format, ReadFormat::Text);
        let files: Collection<T> = self.add_source("Read", move |context| {
            let mut options = options.clone();
            if matches!(options.format, ReadFormat::Csv(_) | ReadFormat::Json) && options.schema.is_none() {
                let mut fields: Vec<_> =
                    Layout::of::<T>()?.fields.iter().map(|field| map_leaves(field, &widest)).collect();
                let time =
                    options.event_time.as_ref().filter(|time| fields.iter().all(|field| *field.name() != time.field));
                fields.extend(
                    time.map(|time| penstock_plan::types::field(&time.field, penstock_plan::types::TEXT).into()),
                );
                options.schema = Some(fields.into());
            }
            Ok(Box::new(FileSource::new(options, context)?))
        });
        files.transform("Select", move |input| {
            let column =
                |name: &String| Ok((name.clone(), Expr::column(input.field(if is_text { "line" } else { name })?)));
            let fields = Layout::of::<T>()?.fields.iter().map(|field| column(field.name())).collect::<Result<_>>()?;
            MapToFields::new(input, fields, false, &[])
        })
    }

    /// The rows of a source of your own.
    pub fn source<S: CustomSource>(&self, source: S) -> Collection<S::Row> {
        let source = std::sync::Arc::new(source);
        self.add_source("Source", move |context| Ok(Box::new(Custom::new(source.clone(), context.streaming)?)))
    }

    /// Checks each step against its inputs. The plan is not yet optimised.
    pub fn plan(&self, context: &ReadContext) -> Result<Plan> {
        let (steps, mut plan) = (self.steps.borrow(), Plan::default());
        let mut numbers: Vec<Option<usize>> = vec![None; steps.len()];
        // A sink has to know how the whole job runs, and a side input may be recorded after the step that reads it.
        let is_sink = |index: &usize| matches!(steps[*index].build, Some(Build::Sink(_)));
        let mut waiting: Vec<usize> = (0..steps.len()).filter(|index| !is_sink(index)).collect();
        while let Some(place) =
            waiting.iter().position(|&index| steps[index].inputs.iter().all(|input| numbers[input.step].is_some()))
        {
            let index = waiting.remove(place);
            numbers[index] = Some(steps[index].add_to(&mut plan, &numbers, context)?);
        }
        if let Some(&index) = waiting.first() {
            return Err(penstock_plan::Error::pipeline("it reads its own output")
                .with_help("a pipeline can't have a cycle")
                .within(&steps[index].name));
        }
        (0..steps.len())
            .filter(is_sink)
            .try_for_each(|index| steps[index].add_to(&mut plan, &numbers, context).map(drop))?;
        Ok(plan)
    }

    /// Whether a sink writes to standard output.
    pub fn prints_rows(&self) -> bool {
        self.prints_rows.get()
    }

    fn record(&self, name: &str, inputs: Vec<Wire>, build: Option<Build>) -> usize {
        let mut steps = self.steps.borrow_mut();
        steps.push(Recorded { name: name.into(), inputs, build });
        steps.len() - 1
    }

    fn add_source<T>(
        &self,
        name: &str,
        make: impl Fn(&ReadContext) -> Result<Box<dyn Source>> + 'static,
    ) -> Collection<T> {
        Collection::new(self, self.record(name, Vec::new(), Some(Build::Source(Box::new(make)))), 0)
    }

    pub(crate) fn add_sink(
        &self,
        name: &str,
        input: Wire,
        make: impl Fn(&Shape, Flow) -> Result<Box<dyn Sink>> + 'static,
    ) {
        self.record(name, vec![input], Some(Build::Sink(Box::new(make))));
    }

    /// Records a transform whose outputs can be named before [`Pipeline::define`] says what it does.
    pub(crate) fn reserve(&self, name: &str) -> usize {
        self.record(name, Vec::new(), None)
    }

    pub(crate) fn define<X: Transform + 'static>(
        &self,
        step: usize,
        inputs: Vec<Wire>,
        make: impl Fn(&[&Shape]) -> Result<X> + 'static,
    ) {
        let recorded = &mut self.steps.borrow_mut()[step];
        (recorded.inputs, recorded.build) =
            (inputs, Some(Build::Transform(Box::new(move |shapes| Ok(Box::new(make(shapes)?))))));
    }

    pub(crate) fn rename(&self, step: usize, name: &str) {
        self.steps.borrow_mut()[step].name = name.into();
    }
}

impl Recorded {
    fn add_to(&self, plan: &mut Plan, numbers: &[Option<usize>], context: &ReadContext) -> Result<usize> {
        let inputs: Vec<Wire> =
            self.inputs.iter().filter_map(|input| Some(Wire { step: numbers[input.step]?, ..*input })).collect();
        let shapes: Vec<&Shape> = inputs.iter().map(|input| plan.shape(*input)).collect();
        let action = match &self.build {
            Some(Build::Source(make)) => make(context).map(Action::Source),
            Some(Build::Transform(make)) => make(&shapes).map(Action::Transform),
            Some(Build::Sink(make)) => make(shapes[0], plan.flow()).map(Action::Sink),
            None => Err(penstock_plan::Error::pipeline("it has no function").with_help("call `run` on it")),
        };
        action.and_then(|action| plan.add(&self.name, None, action, inputs)).map_err(|error| error.within(&self.name))
    }
}

/// The type that text is read as, for a field of this one.
fn widest(leaf: &DataType) -> DataType {
    match leaf {
        _ if leaf.is_integer() => DataType::Int64,
        _ if leaf.is_floating() => DataType::Float64,
        _ => leaf.clone(),
    }
}
