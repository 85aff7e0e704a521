//! What can be told from Python's text without running it: the columns that it reads (`names`), the type that it gives
//! (`infer`), and for the common forms the same function of whole columns (`translate`).
//!
//! CPython defines the meaning. Text that is not understood here, wrong text too, is simply left to it.

mod calls;
mod infer;
mod names;
mod numbers;
mod text;
mod translate;

use arrow::datatypes::DataType;
use penstock_plan::{Result, Shape, types};
use penstock_script::Code;
use ruff_python_ast::{self as ast, Stmt};

use crate::script::{Analysis, Input, Script, named_inputs, whole_row};
use crate::{rules, syntax};
use infer::Inference;
use names::Names;
use translate::Translator;
pub use translate::Vector;

/// The most symbols and spaces in text that is parsed. Each can be a level of the tree, which is walked recursively.
const MAX_SYMBOLS: usize = 20_000;
/// The deepest tree that is typed or translated.
const MAX_DEPTH: usize = 100;

/// How code reaches the columns.
#[derive(Clone, Copy)]
struct Scope<'a> {
    inputs: &'a [Input],
    /// The parameter that they are fields of, unless they are variables.
    row: Option<&'a str>,
    names: &'a Names<'a>,
}

impl<'a> Scope<'a> {
    /// The input that `tree` is.
    fn input(&self, tree: &ast::Expr) -> Option<&'a Input> {
        let name = match (tree, self.row) {
            (ast::Expr::Name(name), None) if !self.names.is_bound(&name.id) => name.id.as_str(),
            (ast::Expr::Attribute(field), Some(row))
                if field.value.as_name_expr()?.id == row && self.names.times_bound(row) == 1 =>
            {
                field.attr.as_str()
            }
            _ => return None,
        };
        self.inputs.iter().find(|(known, _)| known == name)
    }

    /// The name that `tree` is, if it still means what it does in any Python.
    fn builtin<'t>(&self, tree: &'t ast::Expr) -> Option<&'t str> {
        let name = tree.as_name_expr()?.id.as_str();
        let is_column = self.row.is_none() && self.inputs.iter().any(|(known, _)| known == name);
        (!is_column && !self.names.is_bound(name) && !self.names.is_bound("*")).then_some(name)
    }
}

pub fn analyse(script: &Script, shape: &Shape, is_condition: bool) -> Result<Analysis> {
    let source = script.code.source();
    let is_expression = matches!(script.code, Code::Expression { .. });
    let unknown = || Analysis::reading(if is_expression { Vec::new() } else { whole_row(shape) });
    if source.matches(|character: char| !character.is_alphanumeric()).nth(MAX_SYMBOLS).is_some() {
        return if is_expression { Err(syntax::too_big(format_args!("{MAX_SYMBOLS} symbols"))) } else { Ok(unknown()) };
    }
    let mut analysis = syntax::with_deep_stack(source, || {
        let analysis = match &script.code {
            Code::Expression { .. } => of_expression(source, shape, is_condition),
            Code::File { name, .. } => of_function(source, Some(name), shape, is_condition),
            _ => of_function(source, None, shape, is_condition),
        };
        Ok(analysis.unwrap_or_else(unknown))
    })?;
    if let Some(stated) = &script.output_type {
        analysis.vector = analysis.vector.and_then(|vector| match (vector.node.data_type(), stated) {
            (found, _) if found == stated => Some(vector),
            (DataType::Int64, DataType::Float64) => {
                Some(Vector { node: rules::cast(vector.node, stated).ok()?, ..vector })
            }
            (&types::TEXT, DataType::Timestamp(..)) => rules::try_cast(vector.node, stated).ok().map(Vector::from),
            _ => None,
        });
    }
    Ok(analysis)
}

fn of_expression(source: &str, shape: &Shape, is_condition: bool) -> Option<Analysis> {
    let tree = ruff_python_parser::parse_expression(&format!("(\n{source}\n)")).ok()?.into_expr();
    let names = Names::of_expression(&tree);
    let inputs = named_inputs(names.variables(shape), shape);
    let scope = Scope { inputs: &inputs, row: None, names: &names };
    let (data_type, vector) = of_result(&tree, scope, is_condition);
    Some(Analysis { inputs, data_type, vector })
}

fn of_result(tree: &ast::Expr, scope: Scope, is_condition: bool) -> (DataType, Option<Vector>) {
    let mut translator = Translator::new(scope);
    match if is_condition { translator.condition(tree) } else { translator.value(tree) } {
        Ok(vector) => (vector.node.data_type().clone(), Some(vector)),
        Err(_) => (Inference::new(scope).of_expression(tree), None),
    }
}

/// A script whose function is the one named, or else its last statement.
fn of_function(source: &str, name: Option<&str>, shape: &Shape, is_condition: bool) -> Option<Analysis> {
    let module = ruff_python_parser::parse_module(source).ok()?.into_suite();
    let names = Names::of_statements(&module);
    let is_named = |statement: &&Stmt| {
        statement.as_function_def_stmt().is_some_and(|def| Some(def.name.as_str()) == name)
            && name.is_some_and(|name| names.times_bound(name) == 1)
    };
    let function = if name.is_some() { module.iter().find(is_named) } else { module.last() }?;
    let (parameters, body, result) = match function {
        Stmt::FunctionDef(def) if def.decorator_list.is_empty() && !def.is_async => {
            let result = match &def.body[..] {
                [Stmt::Return(only)] => only.value.as_deref(),
                _ => None,
            };
            (&def.parameters, &def.body[..], result)
        }
        Stmt::Expr(last) => {
            let lambda = last.value.as_lambda_expr()?;
            (lambda.parameters.as_ref()?, &[][..], Some(&*lambda.body))
        }
        _ => return None,
    };
    let row = parameters.args.first().filter(|_| parameters.len() == 1)?.parameter.name.as_str();
    let own = Names::of_statements(std::slice::from_ref(function));
    let inputs = own.fields_of(row).map_or_else(|| whole_row(shape), |fields| named_inputs(fields, shape));
    // The rest of the script matters only for the builtins that it replaces.
    let names = names.with_count_of(row, &own);
    let scope = Scope { inputs: &inputs, row: Some(row), names: &names };
    let (data_type, vector) = match result {
        Some(result) if module.len() == 1 => of_result(result, scope, is_condition),
        Some(result) => (Inference::new(scope).of_expression(result), None),
        None if own.yields => (types::ANY, None),
        None => (Inference::new(scope).of_body(body), None),
    };
    Some(Analysis { inputs, data_type, vector })
}
