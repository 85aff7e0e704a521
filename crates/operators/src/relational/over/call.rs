//! One window function, planned: ours where it is common or DataFusion's would wrap, and otherwise DataFusion's.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{WindowFrame, WindowFrameBound, WindowFunctionDefinition};
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion_physical_plan::WindowExpr;
use datafusion_physical_plan::windows::create_window_expr;
use penstock_expr::{Expr, from_datafusion};
use penstock_plan::{Demand, Error, Result, Use, hidden, types};

use crate::relational::order::{SortKey, list};

/// Holds any sum of integers that a job could reach.
pub const WIDE: DataType = DataType::Decimal128(38, 0);

/// A call of a window function, or of an aggregate over a frame.
#[derive(Clone, Debug)]
pub struct WindowCall {
    /// The column that it gives.
    pub name: String,
    /// What it calls.
    pub function: WindowFunctionDefinition,
    /// Its arguments, of types that the function takes.
    pub arguments: Vec<Expr>,
    /// Which rows of the partition it looks at.
    pub frame: WindowFrame,
    /// `IGNORE NULLS`.
    pub ignore_nulls: bool,
    /// `DISTINCT`.
    pub distinct: bool,
    /// `FILTER (WHERE ...)`.
    pub filter: Option<Expr>,
}

#[derive(Clone)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    /// The value this many rows before; after, if it is negative.
    Lag(i64),
    First,
    Last,
    Count,
    Sum,
    Mean,
    Least,
    Greatest,
    /// It is given a batch of the call's inputs, and then of the terms of the order.
    Foreign(Arc<dyn WindowExpr>, SchemaRef),
}

#[derive(Clone)]
pub struct Call {
    /// `None` if it is only a means to an end.
    pub name: Option<String>,
    pub text: String,
    pub function: Function,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    pub frame: WindowFrame,
    pub data_type: DataType,
    /// Whether its frame is all that it looks at.
    pub is_framed: bool,
    /// The first of the calls whose values carry it from one step of a stream to the next, if they are not its own.
    pub helper: Option<usize>,
}

fn refusal(error: DataFusionError) -> Error {
    Error::pipeline(from_datafusion(error).message())
}

/// An expression's value, if it is the same for every row.
fn constant(expr: &Expr) -> Result<Option<ScalarValue>> {
    let mut read = Demand::default();
    expr.add_to(&mut read, Use::Carried);
    if read.iter().next().is_some() || expr.is_volatile() {
        return Ok(None);
    }
    let value = expr.evaluate(&hidden::batch(1, Vec::<(String, ArrayRef)>::new())?)?;
    ScalarValue::try_from_array(&value, 0).map(Some).map_err(refusal)
}

/// DataFusion's way to compute a call, and the batch that it takes.
fn foreign(call: &WindowCall, order_by: &[SortKey]) -> Result<(Arc<dyn WindowExpr>, SchemaRef)> {
    let inputs =
        call.arguments.iter().chain(&call.filter).cloned().chain(order_by.iter().map(|key| key.expr.sort_key()));
    let fields: Vec<Field> =
        inputs.enumerate().map(|(place, expr)| types::field(place.to_string(), expr.data_type().clone())).collect();
    let schema = Arc::new(Schema::new(fields));
    let column = |place: usize| Arc::new(Column::new(&place.to_string(), place)) as Arc<dyn PhysicalExpr>;
    // Functions read their settings, such as how many tiles there are, from literals.
    let argument =
        |(place, expr)| Ok(constant(expr)?.map_or_else(|| column(place), |value| Arc::new(Literal::new(value))));
    let arguments: Vec<_> = call.arguments.iter().enumerate().map(argument).collect::<Result<_>>()?;
    let term = |(key, place): (&SortKey, usize)| {
        PhysicalSortExpr::new(column(place), SortOptions { descending: key.descending, nulls_first: key.nulls_first })
    };
    let order: Vec<_> = order_by.iter().zip(schema.fields().len() - order_by.len()..).map(term).collect();
    let (frame, filter) = (Arc::new(call.frame.clone()), call.filter.as_ref().map(|_| column(arguments.len())));
    let WindowCall { function, name, ignore_nulls, distinct, .. } = call;
    let expr = create_window_expr(
        function,
        name.clone(),
        &arguments,
        &[],
        &order,
        frame,
        schema.clone(),
        *ignore_nulls,
        *distinct,
        filter,
    );
    Ok((expr.map_err(refusal)?, schema))
}

/// Our own way to compute a call, if there is one.
fn native(call: &WindowCall) -> Result<Option<Function>> {
    let types: Vec<&DataType> = call.arguments.iter().map(Expr::data_type).collect();
    let is_aggregate = matches!(call.function, WindowFunctionDefinition::AggregateUDF(_));
    let distance = || match call.arguments.get(1) {
        Some(distance) => {
            Ok(constant(distance)?.and_then(|value| i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok()))
        }
        None => Ok::<_, Error>(Some(1)),
    };
    Ok(Some(match (call.function.name(), &types[..]) {
        (name @ ("min" | "max"), [only]) if **only == types::ANY => {
            let error = Error::pipeline(format!("`{name}` over a frame can't take values of several types"));
            return Err(error.with_help("cast them first").about(name));
        }
        ("min", [_]) => Function::Least,
        ("max", [_]) => Function::Greatest,
        _ if call.distinct || (call.ignore_nulls && !is_aggregate) => return Ok(None),
        ("row_number", []) => Function::RowNumber,
        ("rank", []) => Function::Rank,
        ("dense_rank", []) => Function::DenseRank,
        ("lag", [_, ..]) => return Ok(distance()?.map(Function::Lag)),
        ("lead", [_, ..]) => return Ok(distance()?.map(|rows| Function::Lag(rows.saturating_neg()))),
        ("first_value", [_]) if !is_aggregate => Function::First,
        ("last_value", [_]) if !is_aggregate => Function::Last,
        ("count", [] | [_]) => Function::Count,
        ("sum", [only]) if only.is_integer() || matches!(only, DataType::Float64 | DataType::Decimal128(..)) => {
            Function::Sum
        }
        ("avg", [DataType::Float64]) => Function::Mean,
        _ => return Ok(None),
    }))
}

impl Call {
    pub fn new(mut call: WindowCall, order_by: &[SortKey]) -> Result<Self> {
        let name = call.function.name().to_owned();
        let filter = call.filter.as_ref().map(|filter| format!(" where {filter}")).unwrap_or_default();
        let options = [(call.distinct, " distinct"), (call.ignore_nulls, " ignoring nulls")]
            .map(|(is_set, word)| if is_set { word } else { "" });
        let is_framed = matches!(call.function, WindowFunctionDefinition::AggregateUDF(_)) || name.ends_with("_value");
        let frame = if is_framed { format!(" {}", call.frame).to_lowercase() } else { String::new() };
        let text = format!("{name}({}){}{filter}{frame}", list(&call.arguments), options.concat());
        call.filter = call.filter.as_ref().map(Expr::truthy);
        let fields: Vec<FieldRef> =
            call.arguments.iter().map(|argument| types::field("", argument.data_type().clone()).into()).collect();
        let data_type = match call.function.return_field(&fields, &call.name).map_err(refusal)?.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 => types::TEXT,
            other => other.clone(),
        };
        let function = native(&call)?;
        match (&function, &mut call.arguments[..]) {
            (Some(Function::Sum | Function::Lag(_)), [value, ..]) if *value.data_type() != data_type => {
                *value = value.cast(&data_type)?
            }
            (None, [value]) if name == "sum" && value.data_type().is_integer() => *value = value.cast(&WIDE)?,
            _ => {}
        }
        if let (Some(Function::Lag(_)), Some(default)) = (&function, call.arguments.get_mut(2)) {
            *default = default.cast(&data_type)?;
        }
        let function = match function {
            Some(function) => function,
            None => {
                let (expr, schema) = foreign(&call, order_by)?;
                if matches!(call.function, WindowFunctionDefinition::AggregateUDF(_)) && !call.frame.is_ever_expanding()
                {
                    expr.evaluate(&RecordBatch::new_empty(schema.clone())).map_err(|_| {
                        Error::pipeline(format!("`{name}` can't be computed over a frame whose start moves"))
                            .with_help("start the frame at `UNBOUNDED PRECEDING`")
                            .about(&name)
                    })?;
                }
                Function::Foreign(expr, schema)
            }
        };
        let WindowCall { name, arguments, filter, frame, .. } = call;
        Ok(Self { name: Some(name), text, function, arguments, filter, frame, data_type, is_framed, helper: None })
    }

    pub fn row_number() -> Self {
        Self {
            name: None,
            text: String::new(),
            function: Function::RowNumber,
            arguments: Vec::new(),
            filter: None,
            frame: WindowFrame::new(Some(true)),
            data_type: DataType::UInt64,
            is_framed: false,
            helper: None,
        }
    }

    pub fn ranks(&self) -> bool {
        matches!(self.function, Function::RowNumber | Function::Rank | Function::DenseRank)
    }

    /// Whether no later row can change its value.
    pub fn looks_back(&self) -> bool {
        match self.function {
            Function::Lag(rows) => rows >= 0,
            _ if self.is_framed => !matches!(self.frame.end_bound, WindowFrameBound::Following(_)),
            _ => self.ranks(),
        }
    }

    /// Its arguments, and then its filter.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter)
    }

    pub fn usage(&self) -> Use {
        match self.function {
            Function::Lag(_) | Function::First | Function::Last | Function::Count => Use::Carried,
            _ => Use::Computed,
        }
    }
}
