//! `CallJavaScript`: a function from text to text, in files that may be read again as the job runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray};
use arrow::compute::{cast, filter, filter_record_batch, is_not_null};
use arrow::datatypes::{DataType, FieldRef};
use parking_lot::Mutex;
use penstock_io::read::matching_files;
use penstock_operators::rowwise::{ErrorOutput, Fallible};
use penstock_plan::log::say;
use penstock_plan::types::{self, BYTES, TEXT};
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden};
use penstock_script::{Code, Interpreter, Limits, OnError, Program, Returns, RowError};
use penstock_store::{read_text, where_to_look};
use penstock_values::{Encoder, convert};

/// The most characters of a failing row that a message shows.
const SHOWN: usize = 300;

/// The keys of `CallJavaScript`.
#[derive(Clone, Debug)]
pub struct FunctionOptions {
    /// A file, or a glob whose `.js` files share one scope.
    pub path: String,
    /// The function's name.
    pub name: String,
    /// The field whose text the function is given. With none, it is given the whole row as JSON.
    pub field: Option<String>,
    /// A field that the function is given too, as a value.
    pub second_argument: Option<String>,
    /// The field for the result, which takes the place of any that has this name.
    pub into: String,
    /// How often the files are read again.
    pub reload_interval: Option<Duration>,
    /// What the function may use.
    pub limits: Limits,
}

/// Adds a function's result to each row, and drops the rows for which that is null, undefined or empty.
#[derive(Clone)]
pub struct CallJavaScript {
    input: Shape,
    shape: Shape,
    script: Arc<Script>,
    /// The columns that pass through, hidden ones too.
    kept: Demand,
    errors: ErrorOutput,
}

struct Script {
    options: FunctionOptions,
    parameters: Vec<(String, DataType)>,
    /// With when its files were last read.
    current: Mutex<(Arc<Program>, Instant)>,
}

impl CallJavaScript {
    /// Loads the function.
    pub fn new(input: &Shape, mut options: FunctionOptions) -> Result<Self> {
        let is_letter = |it: char| it.is_alphanumeric() || "_$".contains(it);
        if options.name.is_empty() || !options.name.chars().all(is_letter) {
            return Err(Error::pipeline(format!("`{}` is not a function's name", options.name)).about("name"));
        }
        let mut parameters = vec![("text".into(), TEXT)];
        for name in options.field.iter_mut().chain(&mut options.second_argument) {
            *name = input.field(name)?.name().clone();
        }
        if let Some(name) = &options.second_argument {
            parameters.push((name.clone(), input.field(name)?.data_type().clone()));
        }
        let program = compile(&options, source(&options.path)?, &parameters)?;
        let others = input.fields.iter().filter(|field| *field.name() != options.into).cloned();
        let mut shape = input.with_fields(others.collect::<Vec<_>>());
        shape.fields = shape.fields.iter().cloned().chain([FieldRef::new(types::field(&options.into, TEXT))]).collect();
        let script = Arc::new(Script { options, parameters, current: Mutex::new((program, Instant::now())) });
        Ok(Self { input: input.clone(), shape, script, kept: Demand::default(), errors: ErrorOutput::default() })
    }

    /// The function's first argument for each row, which is null where there is no text.
    fn texts(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let Some(field) = &self.script.options.field else {
            let (fields, columns) = (self.input.fields.clone(), hidden::columns(batch, &self.input.fields)?);
            let rows: ArrayRef = Arc::new(StructArray::try_new_with_length(fields, columns, None, batch.num_rows())?);
            return convert(&rows, &TEXT);
        };
        let column = hidden::column(batch, field)?;
        if *column.data_type() == BYTES { Ok(cast(column, &TEXT)?) } else { convert(column, &TEXT) }
    }
}

/// The text of the file, or of the `.js` files among several.
fn source(path: &str) -> Result<String> {
    let mut files = matching_files(path)?;
    if files.len() > 1 {
        files.retain(|file| file.ends_with(".js"));
    }
    if files.is_empty() {
        return Err(Error::pipeline(format!("no JavaScript file matches {path}"))
            .with_help(where_to_look(path))
            .about(path));
    }
    Ok(files.iter().map(|file| read_text(file)).collect::<Result<Vec<_>>>()?.join("\n;\n"))
}

fn compile(options: &FunctionOptions, source: String, parameters: &[(String, DataType)]) -> Result<Arc<Program>> {
    let code = Code::File { source, path: options.path.clone(), name: options.name.clone() };
    let program = Program::new(Interpreter::JavaScript, code, parameters.into(), Returns::Values(TEXT), options.limits);
    program
        .check()
        .map(|()| Arc::new(program))
        .map_err(|error| error.within(format_args!("can't load `{}` from {}", options.name, options.path)))
}

impl Script {
    /// A script that can't be read or loaded again leaves the one before in use, so that a bad edit stops no stream.
    fn program(&self) -> Arc<Program> {
        let (program, read_at) = &mut *self.current.lock();
        if self.options.reload_interval.is_some_and(|interval| read_at.elapsed() >= interval) {
            let reloaded = source(&self.options.path).and_then(|source| match source == program.code().source() {
                true => Ok(program.clone()),
                false => compile(&self.options, source, &self.parameters),
            });
            match reloaded {
                Ok(reloaded) => *program = reloaded,
                Err(error) => say(format_args!("warning: {}. The script stays as it was.", error.message())),
            }
            *read_at = Instant::now();
        }
        program.clone()
    }
}

impl Fallible for CallJavaScript {
    fn error_output(&mut self) -> &mut ErrorOutput {
        &mut self.errors
    }
}

impl Transform for CallJavaScript {
    fn describe(&self) -> String {
        let FunctionOptions { into, name, field, path, .. } = &self.script.options;
        format!("{into} = {name}({}), from {path}", field.as_deref().unwrap_or("the row as JSON"))
    }

    fn ports(&self) -> Vec<Port> {
        self.errors.after([Port::main(self.shape.clone())])
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let FunctionOptions { into, field, second_argument, .. } = &self.script.options;
        self.kept = outputs[0].clone();
        self.kept.remove(into);
        let mut needed = if field.is_some() { Demand::default() } else { Demand::visible(&self.input) };
        field.iter().chain(second_argument).for_each(|name| needed.add(name, Use::Carried));
        needed.extend(&self.kept);
        Ok(self.errors.prune(outputs, needed))
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for CallJavaScript {
    fn push(&mut self, _input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let (options, texts, mut screen) = (&self.script.options, self.texts(&batch)?, self.errors.screen(&batch));
        let has_text = is_not_null(&texts)?;
        for row in (!has_text.values()).set_indices() {
            screen.reject(row, Error::data("the function's argument is null, or is not UTF-8"))?;
        }
        let second = options.second_argument.iter().map(|name| hidden::column(&batch, name));
        let arguments = [Ok(&texts)].into_iter().chain(second).map(|column| Ok(filter(column?, &has_text)?));
        let (arguments, called) =
            (arguments.collect::<Result<Vec<_>>>()?, Vec::from_iter(has_text.values().set_indices()));
        let on_error = if self.errors.exists() { OnError::Continue } else { OnError::Stop };
        let (results, failures) = self.script.program().run(&arguments, called.len(), on_error)?;
        for failure in failures {
            screen.reject_as(
                RowError { row: called[failure.row], ..failure },
                |RowError { row, message, stack }| {
                    let shown = Encoder::new(&texts).map(|texts| texts.to_json(*row)).unwrap_or_default();
                    Error::data(format!("`{}` failed on {shown:.SHOWN$}: {message}\n{stack}", options.name).trim_end())
                },
            )?;
        }
        screen.emit_rejected(output)?;
        let kept = filter_record_batch(&hidden::batch(batch.num_rows(), self.kept.select(&batch))?, &has_text)?;
        let is_given = BooleanArray::from_unary(results.as_string_view(), |text| !text.is_empty());
        let columns = self.kept.select(&kept).chain([(options.into.as_str(), results.clone())]);
        output.emit(0, filter_record_batch(&hidden::batch(results.len(), columns)?, &is_given)?)
    }
}
