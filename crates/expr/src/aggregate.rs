//! A call of an aggregate function: its arguments, and DataFusion's accumulator for it.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Fields, Schema};
use datafusion_expr::{Accumulator, AggregateUDF};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_sql::sqlparser::ast::{self, Expr as Sql};
use penstock_plan::{Error, Result, Shape, suggest, types};

use crate::expression::abridge;
use crate::library::{self, refusal};
use crate::node::Node;
use crate::{Expr, Language, bind, rules, syntax};

/// The aggregates that only count or keep their values, and so take those of any type as they are.
const OPAQUE: [&str; 6] = ["count", "array_agg", "first_value", "last_value", "nth_value", "any_value"];

/// The names of the SQL aggregates.
pub fn aggregate_names() -> Vec<&'static str> {
    library::aggregates().map(|(name, _)| name).filter(|name| *name != "grouping").collect()
}

/// A call of an aggregate function.
#[derive(Clone)]
pub struct Aggregate {
    /// The function's main name: `avg` for `mean`.
    pub function: String,
    /// The arguments, in the types that the accumulator takes. `count(*)` has none.
    pub args: Vec<Expr>,
    /// The arguments as they were written.
    pub raw_args: Vec<Expr>,
    /// Whether each value counts once.
    pub distinct: bool,
    /// The rows that count. It is never null.
    pub filter: Option<Expr>,
    /// The order in which it takes its rows, if one was asked for.
    pub order: Vec<(Expr, SortOptions)>,
    text: String,
    planned: Arc<AggregateFunctionExpr>,
    data_type: DataType,
    state_fields: Fields,
}

impl Aggregate {
    /// Compiles a whole call, such as `count(DISTINCT x) FILTER (WHERE y)`.
    pub fn compile(text: &str, language: Language, shape: &Shape) -> Result<Self> {
        syntax::with_deep_stack(text, || {
            let tree = syntax::parse(text, language, shape)?;
            let Sql::Function(call @ ast::Function { args: ast::FunctionArguments::List(list), over: None, .. }) =
                &tree
            else {
                let error = Error::pipeline(format!("`{}` is not one call of an aggregate", abridge(text)));
                return Err(error.with_help("write one such as `sum(x)`, and compute on its result in a MapToFields"));
            };
            let function = find(&call.name.to_string())?;
            let compile = |tree: &Sql| bind::expression(tree, &tree.to_string(), language, shape);
            let args = arguments(function, call, list)?.into_iter().map(compile).collect::<Result<_>>()?;
            let filter = call.filter.as_deref().map(compile).transpose()?.map(|filter| filter.truthy());
            let distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
            Ok(Self { filter, text: text.trim().into(), ..Self::new(function, args, distinct)? })
        })
    }

    /// A call of the named function.
    pub fn call(function: &str, args: Vec<Expr>) -> Result<Self> {
        Self::new(find(function)?, args, false)
    }

    /// The same, with `DISTINCT`, `FILTER` and `ORDER BY`.
    pub fn with_clauses(
        function: &str,
        args: Vec<Expr>,
        distinct: bool,
        filter: Option<Expr>,
        order: Vec<(Expr, SortOptions)>,
    ) -> Result<Self> {
        // DataFusion's distinct accumulators forget the order, and the values that they are given are distinct.
        let mut call = Self::new(find(function)?, args, false)?;
        call.text.extend(distinct.then_some(" DISTINCT"));
        call.text.extend(order.iter().map(|(key, options)| format!(" BY {key} {options}")));
        call.text.extend(filter.iter().map(|filter| format!(" WHERE {filter}")));
        Ok(Self { distinct, filter: filter.map(|filter| filter.truthy()), order, ..call })
    }

    fn new(function: &Arc<AggregateUDF>, raw_args: Vec<Expr>, distinct: bool) -> Result<Self> {
        let name = function.name();
        let mut operands = raw_args.iter().map(|arg| rules::operand(arg.node().clone())).collect::<Result<Vec<_>>>()?;
        if operands.is_empty() && name == "count" {
            operands.push(Node::literal(1_i64));
        }
        if !OPAQUE.contains(&name) {
            // Values of any type have no order of their own, and nulls add up as integers do.
            let settle = |operand: Node| match operand.data_type() {
                DataType::Null if matches!(name, "sum" | "min" | "max") => rules::coerce(operand, &DataType::Int64),
                &types::ANY if matches!(name, "min" | "max") => rules::number(operand),
                _ => Ok(operand),
            };
            operands = rules::fit(name, &**function, operands.into_iter().map(settle).collect::<Result<_>>()?)?;
        }
        let planned = plan(function, &operands, distinct)?;
        let shown: Vec<String> = raw_args.iter().map(Expr::to_string).collect();
        Ok(Self {
            function: name.into(),
            args: raw_args.iter().zip(operands).map(|(arg, operand)| arg.with_node(operand)).collect(),
            text: format!("{name}({})", if shown.is_empty() { "*".into() } else { shown.join(", ") }),
            data_type: penstock_values::canonical_type(planned.field().data_type()),
            state_fields: planned.state_fields().map_err(refusal)?.into(),
            planned: Arc::new(planned),
            filter: None,
            order: Vec::new(),
            raw_args,
            distinct,
        })
    }

    /// The type of its result, once `penstock_values::convert` has respelt what the accumulator gives.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The columns of an accumulator's saved state.
    pub fn state_fields(&self) -> Fields {
        self.state_fields.clone()
    }

    /// An accumulator that has seen no rows.
    pub fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.planned.create_accumulator().map_err(refusal)
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn find(name: &str) -> Result<&'static Arc<AggregateUDF>> {
    let found = library::aggregates().find(|(known, _)| known.eq_ignore_ascii_case(name) && *known != "grouping");
    found.map(|(_, function)| function).ok_or_else(|| {
        Error::pipeline(format!("no aggregate `{name}`")).with_help(suggest(name, aggregate_names())).about(name)
    })
}

/// A call's arguments, where those of `f(p) WITHIN GROUP (ORDER BY x)` are `x, p`.
fn arguments<'a>(
    function: &AggregateUDF,
    call: &'a ast::Function,
    list: &'a ast::FunctionArgumentList,
) -> Result<Vec<&'a Sql>> {
    if let Some(treatment) = call.null_treatment {
        return Err(bind::unsupported(treatment).with_help("write `FILTER (WHERE x IS NOT NULL)`"));
    }
    if let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)] = list.args[..]
        && list.duplicate_treatment.is_none()
    {
        return Ok(Vec::new());
    }
    match &call.within_group[..] {
        [] => bind::arguments(list),
        [order] if function.supports_within_group_clause() && order.options.asc != Some(false) => {
            Ok([vec![&order.expr], bind::arguments(list)?].concat())
        }
        _ => Err(bind::unsupported(call)),
    }
}

fn plan(function: &Arc<AggregateUDF>, operands: &[Node], distinct: bool) -> Result<AggregateFunctionExpr> {
    let schema = Arc::new(Schema::new(library::fields(operands)));
    let inputs = operands.iter().enumerate().map(|(index, operand)| -> Arc<dyn PhysicalExpr> {
        match operand.as_literal() {
            Some(value) => Arc::new(Literal::new(value.clone())),
            None => Arc::new(Column::new(schema.field(index).name(), index)),
        }
    });
    let builder = AggregateExprBuilder::new(function.clone(), inputs.collect());
    let planned = builder.schema(schema).alias(function.name()).with_distinct(distinct).build().map_err(refusal)?;
    // Some functions check their arguments only here.
    planned.create_accumulator().map_err(refusal)?;
    Ok(planned)
}
