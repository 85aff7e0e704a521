//! From an aggregate as a pipeline names it to the state that computes it.

use std::fmt;

use arrow::array::AsArray;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, and, cast, is_not_null};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::row::SortField;
use penstock_expr::{Aggregate, Expr, aggregate_names};
use penstock_plan::{Demand, Error, Flow, Hidden, Result, Shape, Use, hidden, suggest, types};

use super::bag::{BagSpec, Reading};
use super::{Factory, States, foreign, mixed, numbers, texts};

/// Beam's own combiners.
const BUILT_IN: [&str; 9] = ["sum", "min", "max", "mean", "count", "any", "all", "group", "concat"];

/// SQL aggregates whose result depends on the order of their rows.
const ORDER_SENSITIVE: [&str; 5] = ["array_agg", "string_agg", "first_value", "last_value", "nth_value"];

/// An aggregate function with its arguments.
#[derive(Clone)]
pub struct Combiner(Call);

#[derive(Clone)]
enum Call {
    BuiltIn(&'static str, Expr),
    Sql(Aggregate),
    Custom(Box<Measure>),
    Script { combiner: Expr, value: Expr, top: Option<(usize, bool)> },
}

/// A column that an aggregate reads.
#[derive(Clone)]
pub enum Argument {
    Expr(Expr, Use),
    Column(Field, Use),
    /// The row's event time, or null if the row was behind the watermark.
    Stamp,
}

/// An aggregate that is ready to run.
#[derive(Clone)]
pub struct Measure {
    pub arguments: Vec<Argument>,
    pub data_type: DataType,
    /// Rows count only where this is true.
    filter: Option<Expr>,
    /// Rows count only where this is not null.
    counted: Option<Expr>,
    /// Its result for a pane of no rows is zero, as in Beam, though for rows that are all null it is null.
    pub is_sum: bool,
    factory: Factory,
}

impl Combiner {
    /// One of Beam's combiners, or else the SQL aggregate of that name.
    pub fn named(function: &str, value: Expr) -> Result<Self> {
        if let Some(name) = BUILT_IN.iter().find(|name| name.eq_ignore_ascii_case(function)) {
            return Ok(Self(Call::BuiltIn(name, value)));
        }
        if !aggregate_names().iter().any(|name| name.eq_ignore_ascii_case(function)) {
            let others = aggregate_names().into_iter().filter(|name| !BUILT_IN.contains(name));
            let hint = suggest(function, BUILT_IN.into_iter().chain(others));
            return Err(Error::pipeline(format!("no aggregate function `{function}`")).with_help(hint).about(function));
        }
        Self::sql(Aggregate::call(function, vec![value])?)
    }

    /// A whole SQL aggregate.
    pub fn sql(aggregate: Aggregate) -> Result<Self> {
        Ok(Self(Call::Sql(aggregate)))
    }

    /// A script that is given all of a group's values, as [`penstock_expr::Script::combiner`] compiles it. Keeping the
    /// values, not the script's accumulators, lets any combiner be merged, taken back from and saved.
    ///
    /// One that needs only so many of the greatest values, or with `false` of the least, says so in `top`.
    pub fn script(combiner: Expr, value: Expr, top: Option<(usize, bool)>) -> Self {
        // Python orders these as a bag does.
        let top = top.filter(|_| value.data_type().is_numeric() || value.data_type() == &types::TEXT);
        Self(Call::Script { combiner, value, top })
    }

    /// An aggregate that keeps its own states, which are never asked to take a row back.
    pub fn with_states(value: Expr, data_type: DataType, open: Factory) -> Self {
        Self(Call::Custom(Box::new(Measure::new(vec![Argument::Expr(value, Use::Computed)], data_type, open))))
    }

    pub(crate) fn measure(&self, input: &Shape) -> Result<Measure> {
        match &self.0 {
            Call::Custom(_) if input.retracts => {
                Err(Error::pipeline("a custom combiner can't take retractions").with_help("use `group_by_key`"))
            }
            Call::Custom(measure) => Ok((**measure).clone()),
            Call::BuiltIn(name, value) => built_in(name, value, input),
            Call::Sql(aggregate) => Ok(Measure { filter: aggregate.filter.clone(), ..sql(aggregate, input)? }),
            Call::Script { combiner, value, top: Some((limit, descending)) } => {
                // Nulls are kept, for Python to object to.
                let options = SortOptions { descending: *descending, nulls_first: true };
                let columns = vec![SortField::new_with_options(value.data_type().clone(), options)];
                let kept = BagSpec { columns, limit: *limit, ..spec(Reading::Script(combiner.clone()), input) };
                Measure::bag(vec![Argument::Expr(value.clone(), Use::Computed)], kept)
            }
            Call::Script { combiner, value, top: None } => Measure::bag(
                in_input_order(vec![Argument::Expr(value.clone(), Use::Computed)], input),
                spec(Reading::Script(combiner.clone()), input),
            ),
        }
    }
}

/// The alternate form, `{:#}`, leaves out how scripts are run, and so can be stored.
impl fmt::Display for Combiner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Call::BuiltIn(name, value) if f.alternate() => write!(f, "{name}({value:#})"),
            Call::BuiltIn(name, value) => write!(f, "{name}({value})"),
            Call::Script { combiner, value, .. } if f.alternate() => write!(f, "{combiner:#} of {value:#}"),
            Call::Script { combiner, value, .. } => write!(f, "{combiner} of {value}"),
            Call::Sql(aggregate) => aggregate.fmt(f),
            Call::Custom(_) => write!(f, "a Rust combiner"),
        }
    }
}

fn built_in(name: &str, value: &Expr, input: &Shape) -> Result<Measure> {
    let value_type = value.data_type();
    let (carried, computed) =
        (Argument::Expr(value.clone(), Use::Carried), Argument::Expr(value.clone(), Use::Computed));
    let unfit = |wanted: &str, help: &str| {
        let message = format!("`{name}` takes {wanted}, and `{value}` is of type {}", types::name(value_type));
        Error::pipeline(message).with_help(help).about(format!("{value:#}"))
    };
    let not_numbers = || unfit("numbers", "cast it first, or give the column's type in the reader's `schema`");
    match name {
        "count" => Ok(Measure::count()),
        "sum" => {
            let mixed = mixed::sum(input.retracts).filter(|_| *value_type == types::ANY).map(|sum| (sum, types::ANY));
            let (factory, data_type) = numbers::sum(value_type, input.retracts).or(mixed).ok_or_else(not_numbers)?;
            Ok(Measure { is_sum: true, ..Measure::new(vec![computed], data_type, factory) })
        }
        "mean" if *value_type == types::ANY => built_in(name, &value.cast(&DataType::Float64)?, input),
        "mean" => Ok(Measure::new(
            vec![computed],
            DataType::Float64,
            numbers::mean(value_type, input.retracts).ok_or_else(not_numbers)?,
        )),
        "min" | "max" if *value_type == types::ANY => {
            let order = Argument::Expr(value.sort_key(), Use::Computed);
            let options = SortOptions { descending: name == "max", nulls_first: false };
            let columns = vec![SortField::new_with_options(order.data_type(), options)];
            let first = BagSpec { columns, limit: 1, skips_nulls: true, ..spec(Reading::First, input) };
            Measure::bag(vec![order, computed], first)
        }
        "min" | "max" => Measure::extreme(computed, name == "max", input),
        "any" | "all" => Ok(Measure::truth(value.truthy(), Some(value.clone()), name == "all")),
        "concat" if *value_type == types::ANY => built_in(name, &value.any_as_lists(), input),
        "concat" if !matches!(value_type, DataType::List(_)) => {
            Err(unfit("lists", "use `group` to gather single values"))
        }
        "concat" => Measure::bag(
            in_input_order(vec![carried], input),
            BagSpec { skips_nulls: true, ..spec(Reading::Concat, input) },
        ),
        _ => Measure::bag(in_input_order(vec![carried], input), spec(Reading::List, input)),
    }
}

fn sql(aggregate: &Aggregate, input: &Shape) -> Result<Measure> {
    let arguments = || aggregate.args.iter().map(|argument| Argument::Expr(argument.clone(), Use::Computed)).collect();
    let kept = BagSpec { distinct: aggregate.distinct, ..spec(Reading::Foreign(aggregate.clone().into()), input) };
    match (aggregate.function.as_str(), &aggregate.raw_args[..], aggregate.distinct) {
        ("count", [], _) => Ok(Measure::count()),
        ("count", [value], false) => Ok(Measure { counted: Some(value.clone()), ..Measure::count() }),
        ("count", [value], true) => Measure::bag(
            vec![Argument::Expr(value.clone(), Use::Carried)],
            BagSpec { reading: Reading::Count, skips_nulls: true, ..kept },
        ),
        (name @ ("min" | "max"), [value], _) | (name @ "sum", [value], false) => built_in(name, value, input),
        ("avg", [value], false) => built_in("mean", value, input),
        (name, _, distinct) if ORDER_SENSITIVE.contains(&name) => {
            let order = aggregate.order.iter().map(|(key, options)| (key.sort_key(), *options));
            let columns =
                order.clone().map(|(key, options)| SortField::new_with_options(key.data_type().clone(), options));
            let values = if distinct { arguments() } else { in_input_order(arguments(), input) };
            let all = order.map(|(key, _)| Argument::Expr(key, Use::Computed)).chain(values);
            Measure::bag(all.collect(), BagSpec { columns: columns.collect(), ..kept })
        }
        (_, _, distinct) if distinct || input.retracts => Measure::bag(arguments(), kept),
        _ => Ok(Measure::new(
            arguments(),
            penstock_values::canonical_type(aggregate.data_type()),
            foreign::factory(aggregate.clone()),
        )),
    }
}

fn spec(reading: Reading, input: &Shape) -> BagSpec {
    let (retracts, is_streamed) = (input.retracts, input.flow != Flow::Batch);
    BagSpec {
        columns: Vec::new(),
        reading,
        limit: usize::MAX,
        distinct: false,
        skips_nulls: false,
        retracts,
        is_streamed,
    }
}

/// Makes values sort by their place in the input, where they have one, so that no result depends on the workers.
fn in_input_order(mut arguments: Vec<Argument>, input: &Shape) -> Vec<Argument> {
    if input.ordered {
        arguments.insert(0, Argument::hidden(Hidden::Order));
    }
    arguments
}

impl Argument {
    pub fn hidden(column: Hidden) -> Self {
        Self::Column(types::field(column.name(), column.data_type()), Use::Carried)
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Expr(expr, _) => expr.data_type().clone(),
            Self::Column(field, _) => field.data_type().clone(),
            Self::Stamp => types::timestamp(),
        }
    }
}

impl Measure {
    fn new(arguments: Vec<Argument>, data_type: DataType, factory: Factory) -> Self {
        Self { arguments, data_type, filter: None, counted: None, is_sum: false, factory }
    }

    /// Arguments that `spec.columns` does not cover sort upwards.
    fn bag(arguments: Vec<Argument>, mut spec: BagSpec) -> Result<Self> {
        spec.columns
            .extend(arguments[spec.columns.len()..].iter().map(|argument| SortField::new(argument.data_type())));
        let data_type = spec.reading.data_type(&arguments.last().map_or(DataType::Null, Argument::data_type));
        Ok(Self::new(arguments, data_type, spec.into_factory()?))
    }

    /// The number of rows, less those taken back.
    pub fn count() -> Self {
        Self::new(Vec::new(), DataType::Int64, numbers::count())
    }

    /// Whether a predicate holds for any or all of the rows in which `counted` is not null.
    pub fn truth(predicate: Expr, counted: Option<Expr>, all: bool) -> Self {
        Self {
            counted,
            ..Self::new(vec![Argument::Expr(predicate, Use::Computed)], DataType::Boolean, numbers::truth(all))
        }
    }

    /// The least or the greatest value.
    pub fn extreme(argument: Argument, max: bool, input: &Shape) -> Result<Self> {
        let data_type = argument.data_type();
        let plain = numbers::extreme(&data_type, max).or_else(|| texts::extreme(&data_type, max));
        if let Some(factory) = plain.filter(|_| !input.retracts) {
            return Ok(Self::new(vec![argument], data_type, factory));
        }
        let columns = vec![SortField::new_with_options(data_type, SortOptions { descending: max, nulls_first: false })];
        Self::bag(vec![argument], BagSpec { columns, limit: 1, skips_nulls: true, ..spec(Reading::First, input) })
    }

    /// A list of the first `limit` rows by `order`, each with whether it descends. Nulls come last, and ties go by
    /// input order, or else by the rows' other values.
    pub fn top(limit: usize, order: Vec<(Argument, bool)>, fields: Fields, input: &Shape) -> Result<Self> {
        let sort = |(argument, descending): &(Argument, bool)| {
            SortField::new_with_options(
                argument.data_type(),
                SortOptions { descending: *descending, nulls_first: false },
            )
        };
        let columns = order.iter().map(sort).collect();
        let row = in_input_order(
            fields.iter().map(|field| Argument::Column((**field).clone(), Use::Carried)).collect(),
            input,
        );
        let arguments = order.into_iter().map(|(argument, _)| argument).chain(row).collect();
        Self::bag(arguments, BagSpec { columns, limit, ..spec(Reading::Rows(fields), input) })
    }

    /// The types that its state is made of.
    pub fn signature(&self) -> String {
        let arguments: Vec<String> = self.arguments.iter().map(|argument| types::name(&argument.data_type())).collect();
        format!("({}) {}", arguments.join(", "), types::name(&self.data_type))
    }

    pub fn open(&self) -> Result<Box<dyn States>> {
        (self.factory)()
    }

    pub fn add_to(&self, demand: &mut Demand) {
        for argument in &self.arguments {
            match argument {
                Argument::Expr(expr, usage) => expr.add_to(demand, *usage),
                Argument::Column(field, usage) => demand.add(field.name(), *usage),
                Argument::Stamp => demand.add(Hidden::Time.name(), Use::Carried),
            }
        }
        self.filter.iter().chain(&self.counted).for_each(|expr| expr.add_to(demand, Use::Carried));
    }

    /// All that it computes from a row.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let arguments =
            self.arguments.iter().filter_map(|it| if let Argument::Expr(expr, _) = it { Some(expr) } else { None });
        arguments.chain(&self.filter).chain(&self.counted)
    }

    /// Whether [`Measure::columns`] ends with a column that says which rows count.
    pub fn is_selective(&self) -> bool {
        self.filter.is_some() || self.counted.is_some()
    }

    /// Its arguments for each row of `batch`.
    pub fn columns(&self, batch: &RecordBatch, stamps: impl Fn() -> Result<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let column = |argument: &Argument| match argument {
            Argument::Expr(expr, _) => expr.evaluate(batch),
            Argument::Column(field, _) => hidden::column(batch, field.name()).cloned(),
            Argument::Stamp => stamps(),
        };
        let mut columns = self.arguments.iter().map(column).collect::<Result<Vec<_>>>()?;
        let mut selection: Option<BooleanArray> =
            self.counted.as_ref().map(|expr| Ok::<_, Error>(is_not_null(&expr.evaluate(batch)?)?)).transpose()?;
        if let Some(filter) = &self.filter {
            let passes = cast(&filter.evaluate(batch)?, &DataType::Boolean)?.as_boolean().clone();
            selection = Some(selection.map_or(Ok(passes.clone()), |selection| and(&selection, &passes))?);
        }
        columns.extend(selection.map(|selection| std::sync::Arc::new(selection) as ArrayRef));
        Ok(columns)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;

    use super::*;

    #[test]
    fn extremes_take_up_the_bags_that_format_1_kept_them_in() {
        for data_type in [DataType::Date32, DataType::Decimal128(9, 2), DataType::UInt8, DataType::UInt64, types::TEXT]
        {
            let column = |values: &[Option<i32>]| cast(&Int32Array::from(values.to_vec()), &data_type).unwrap();
            let (argument, input) =
                (Argument::Column(types::field("v", data_type.clone()), Use::Computed), Shape::default());
            let first = BagSpec { limit: 1, skips_nulls: true, ..spec(Reading::First, &input) };
            let measures = [Measure::bag(vec![argument.clone()], first), Measure::extreme(argument, false, &input)];
            let [mut old, mut new] = measures.map(|measure| measure.unwrap().open().unwrap());
            [&mut old, &mut new].into_iter().for_each(|states| states.grow(3));
            old.update(&[column(&[Some(7), None, Some(5), Some(9)])], &[0, 1, 0, 2], None).unwrap();
            new.update(&[column(&[Some(6), Some(8)])], &[0, 2], None).unwrap();
            new.absorb(&old.save(&[0, 1, 2]).unwrap(), &[0, 1, 2]).unwrap();
            assert_eq!(&new.evaluate(&[0, 1, 2]).unwrap(), &column(&[Some(5), None, Some(8)]));
        }
    }
}
