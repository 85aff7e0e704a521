//! JavaScript, in one QuickJS runtime a thread and one context a program.

mod arguments;
mod results;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use arrow::array::ArrayRef;
use penstock_plan::log::say;
use penstock_plan::{Error, Result};
use rquickjs::context::EvalOptions;
use rquickjs::function::Args;
use rquickjs::{Coerced, Context, Ctx, Function, Runtime, Value, qjs};

use crate::{Code, Limits, OnError, Outcome, Program, RowError, limits};
use arguments::Column;
use results::Results;

/// The stack that a script's calls may take, and what is kept free beyond it for our own.
const STACK_BYTES: usize = 1 << 20;
/// The global that holds a context's function.
const FUNCTION: &str = "__function__";
const CONSOLE: &str = "print => {
    const show = value => typeof value == 'object' && !(value instanceof Error) ? JSON.stringify(value) : String(value);
    const log = (...values) => print(values.map(show).join(' '));
    Object.assign(globalThis, {print: log, console: {log, info: log, warn: log, error: log, debug: log}});
}";

thread_local! {
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

struct Engine {
    contexts: HashMap<usize, Context>,
    runtime: Runtime,
    watch: Rc<Watch>,
}

/// Times the current row. QuickJS asks it every so many operations, so a quick row never reads the clock.
#[derive(Default)]
struct Watch {
    limits: Cell<Limits>,
    since: Cell<Option<Instant>>,
}

impl Watch {
    fn spent(&self) -> std::time::Duration {
        self.since.get().map(|since| since.elapsed()).unwrap_or_default()
    }

    fn must_interrupt(&self) -> bool {
        self.since.set(self.since.get().or_else(|| Some(Instant::now())));
        self.spent() > self.limits.get().time || limits::is_abandoned(self.spent())
    }

    /// The message and the stack of what a call threw.
    fn explain(&self, ctx: &Ctx, program: &Program, cause: rquickjs::Error) -> Result<(String, String)> {
        let (thrown, limits) = (ctx.catch(), self.limits.get());
        if limits::is_abandoned(self.spent()) {
            return Err(limits::abandoned());
        }
        let is_late = self.spent() > limits.time;
        self.since.set(None);
        let message = match thrown.get::<Coerced<String>>() {
            _ if is_late => format!("InternalError: {}", limits.timeout_message()),
            // With no memory left to make an error, QuickJS throws null.
            Ok(text) if cause.is_exception() && !thrown.is_null() && text.0 != "InternalError: out of memory" => text.0,
            _ if cause.is_exception() || matches!(cause, rquickjs::Error::Allocation) => {
                format!("InternalError: the script needs more than its `memory_limit` of {} bytes", limits.memory)
            }
            _ => format!("TypeError: {cause}"),
        };
        let frames = thrown.as_exception().and_then(|error| error.stack()).unwrap_or_default();
        Ok((message, with_lines(&frames, &program.code)))
    }
}

fn file_name(code: &Code) -> &str {
    match code {
        Code::File { path, .. } => path,
        Code::Expression { .. } => "<expression>",
        _ => "<callable>",
    }
}

/// A stack in which each of the script's own frames is followed by its line.
fn with_lines(frames: &str, code: &Code) -> String {
    let place = format!("{}:", file_name(code));
    let show = |frame: &str| {
        let number = frame.split_once(&place).and_then(|(_, rest)| rest.split([':', ')']).next()?.parse().ok());
        let line = number.and_then(|number: usize| code.source().lines().nth(number.checked_sub(1)?));
        format!("  {}{}", frame.trim(), line.map(|line| format!("\n    {}", line.trim())).unwrap_or_default())
    };
    frames.lines().map(show).collect::<Vec<_>>().join("\n")
}

fn broken(cause: rquickjs::Error) -> Error {
    Error::data(format!("JavaScript can't run: {cause}")).with_help("raise the step's `memory_limit`")
}

impl Engine {
    fn start() -> Result<Self> {
        let (runtime, watch) = (Runtime::new().map_err(broken)?, Rc::<Watch>::default());
        let asked = watch.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || asked.must_interrupt())));
        runtime.set_max_stack_size(STACK_BYTES);
        Ok(Self { contexts: HashMap::new(), runtime, watch })
    }

    fn enter<T>(&self, context: &Context, limits: Limits, work: impl FnOnce(Ctx) -> T) -> T {
        self.runtime.set_memory_limit(usize::try_from(limits.memory).unwrap_or(usize::MAX));
        self.watch.limits.set(limits);
        self.watch.since.set(None);
        context.with(|ctx| {
            // SAFETY: the context is live and locked. QuickJS measures its stack from here, not from where it began.
            unsafe { qjs::JS_UpdateStackTop(qjs::JS_GetRuntime(ctx.as_raw().as_ptr())) };
            work(ctx)
        })
    }

    fn load(&mut self, program: &Program) -> Result<Context> {
        if let Some(context) = self.contexts.get(&program.id) {
            return Ok(context.clone());
        }
        self.runtime.set_memory_limit(usize::MAX);
        let context = Context::full(&self.runtime).map_err(broken)?;
        self.enter(&context, program.limits.for_loading(), |ctx| {
            define(&ctx, program).or_else(|cause| {
                let (message, stack) = self.watch.explain(&ctx, program, cause)?;
                Err(Error::pipeline(format!("{message}\n{stack}").trim_end()))
            })
        })?;
        self.contexts.insert(program.id, context.clone());
        Ok(context)
    }
}

fn define(ctx: &Ctx, program: &Program) -> rquickjs::Result<()> {
    let print = Function::new(ctx.clone(), |line: String| say(line))?;
    ctx.eval::<Function, _>(CONSOLE)?.call::<_, ()>((print,))?;
    let names: Vec<&str> = program.parameters.iter().map(|(name, _)| name.as_str()).collect();
    let source = program.code.source().trim_end().trim_end_matches(';');
    let script = match &program.code {
        Code::Expression { .. } => format!("({}) => ({source}\n)", names.join(", ")),
        Code::File { name, .. } => format!("{source}\n;({name})"),
        _ => format!("({source}\n)"),
    };
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some(file_name(&program.code).into()));
    let function: Value = ctx.eval_with_options(script, options)?;
    if !function.is_function() {
        return Err(rquickjs::Exception::throw_type(ctx, "the script is not a function"));
    }
    ctx.globals().set(FUNCTION, function)
}

fn with_program<T>(program: &Program, work: impl FnOnce(Ctx, &Watch) -> Result<T>) -> Result<T> {
    stacker::maybe_grow(2 * STACK_BYTES, 4 * STACK_BYTES, || {
        ENGINE.with_borrow_mut(|engine| {
            let engine = match engine {
                Some(engine) => engine,
                None => engine.insert(Engine::start()?),
            };
            let context = engine.load(program)?;
            engine.enter(&context, program.limits, |ctx| work(ctx, &engine.watch))
        })
    })
}

pub fn check(program: &Program) -> Result<()> {
    with_program(program, |_, _| Ok(()))
}

pub fn run(program: &Program, arguments: &[ArrayRef], rows: usize, on_error: OnError) -> Result<Outcome> {
    with_program(program, |ctx, watch| {
        let function: Function = ctx.globals().get(FUNCTION).map_err(broken)?;
        let columns = arguments.iter().map(|column| Column::new(&ctx, column)).collect::<Result<Vec<_>>>()?;
        let (mut results, mut errors) = (Results::new(&program.returns, rows), Vec::new());
        for row in 0..rows {
            if on_error == OnError::Stop && !errors.is_empty() {
                results.add_null();
                continue;
            }
            watch.since.set(None);
            let mut values = Args::new(ctx.clone(), columns.len());
            let called = columns
                .iter()
                .try_for_each(|column| values.push_arg(column.value(&ctx, row)?))
                .and_then(|()| results.add(&function.call_arg(values)?));
            if let Err(cause) = called {
                let (message, stack) = watch.explain(&ctx, program, cause)?;
                errors.push(RowError { row, message, stack });
                results.add_null();
            }
        }
        Ok((results.finish()?, errors))
    })
}
