//! The type of Python's results, where its rules make it certain. Any result may also be `None`.

use std::collections::HashMap;

use arrow::datatypes::DataType::{self, Boolean, Float64, Int64, List, Null, Struct};
use penstock_plan::types::{self, ANY, BYTES, TEXT};
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::{self as ast, Expr, Number, Operator, Stmt, UnaryOp};

use super::{MAX_DEPTH, Scope};

pub struct Inference<'a> {
    scope: Scope<'a>,
    /// The variables that are bound once.
    locals: HashMap<String, DataType>,
    /// The type of the `return`s so far.
    returned: DataType,
    depth: usize,
}

/// The type that holds both. Unlike a column's, it is `any` for an integer and a float: 0 must not become 0.0.
fn either(one: DataType, other: DataType) -> DataType {
    match (one, other) {
        (Null, only) | (only, Null) => only,
        (List(one), List(other)) => types::list(either(one.data_type().clone(), other.data_type().clone())),
        (one, other) if one == other => one,
        _ => ANY,
    }
}

/// The type in which Python's view of a column comes back.
fn seen(data_type: &DataType) -> DataType {
    match data_type {
        number if number.is_integer() && number != &DataType::UInt64 => Int64,
        number if number.is_floating() => Float64,
        other => other.clone(),
    }
}

fn item(container: DataType) -> DataType {
    match container {
        List(item) => seen(item.data_type()),
        TEXT => TEXT,
        _ => ANY,
    }
}

fn is_whole(data_type: &DataType) -> bool {
    matches!(data_type, Int64 | Boolean)
}

impl<'a> Inference<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, locals: HashMap::new(), returned: Null, depth: 0 }
    }

    pub fn of_expression(mut self, tree: &Expr) -> DataType {
        Some(self.of(tree)).filter(|found| !found.is_null()).unwrap_or(ANY)
    }

    pub fn of_body(mut self, body: &[Stmt]) -> DataType {
        self.visit_body(body);
        Some(self.returned).filter(|found| !found.is_null()).unwrap_or(ANY)
    }

    fn of(&mut self, tree: &Expr) -> DataType {
        self.depth += 1;
        let found = if self.depth > MAX_DEPTH { ANY } else { self.construct(tree) };
        self.depth -= 1;
        found
    }

    fn of_any<'t>(&mut self, trees: impl IntoIterator<Item = &'t Expr>) -> DataType {
        trees.into_iter().fold(Null, |found, tree| either(found, self.of(tree)))
    }

    fn bind(&mut self, target: &Expr, data_type: DataType) {
        if let Some(name) = target.as_name_expr().filter(|name| self.scope.names.times_bound(&name.id) == 1) {
            // A list can be changed through its variable, to hold anything.
            let is_column = self.scope.row.is_none() && self.scope.inputs.iter().any(|(known, _)| *known == *name.id);
            let is_sure = !is_column && !data_type.is_nested();
            self.locals.insert(name.id.to_string(), if is_sure { data_type } else { ANY });
        }
    }

    fn construct(&mut self, tree: &Expr) -> DataType {
        if let Some((_, field)) = self.scope.input(tree) {
            let can_change = field.data_type().is_nested() && self.scope.names.changes_containers;
            return if can_change { ANY } else { seen(field.data_type()) };
        }
        match tree {
            Expr::NoneLiteral(_) => Null,
            Expr::BooleanLiteral(_) | Expr::Compare(_) => Boolean,
            Expr::StringLiteral(_) | Expr::FString(_) => TEXT,
            Expr::BytesLiteral(_) => BYTES,
            Expr::NumberLiteral(ast::ExprNumberLiteral { value: Number::Int(_), .. }) => Int64,
            Expr::NumberLiteral(ast::ExprNumberLiteral { value: Number::Float(_), .. }) => Float64,
            Expr::Name(name) => self.locals.get(name.id.as_str()).cloned().unwrap_or(ANY),
            Expr::UnaryOp(unary) if unary.op == UnaryOp::Not => Boolean,
            Expr::UnaryOp(unary) => {
                Some(self.of(&unary.operand)).filter(|of| matches!(of, Int64 | Float64)).unwrap_or(ANY)
            }
            Expr::BinOp(binary) => self.binary(binary),
            Expr::BoolOp(logic) => self.of_any(&logic.values),
            Expr::If(choice) => self.of_any([&*choice.body, &choice.orelse]),
            Expr::List(list) => types::list(self.of_any(&list.elts)),
            Expr::ListComp(list) => types::list(self.comprehension(&list.elt, &list.generators)),
            Expr::Generator(list) => types::list(self.comprehension(&list.elt, &list.generators)),
            Expr::Subscript(part) => match (self.of(&part.value), &*part.slice) {
                (whole @ (TEXT | BYTES | List(_)), Expr::Slice(_)) => whole,
                (whole, _) => item(whole),
            },
            Expr::Attribute(field) => match self.of(&field.value) {
                Struct(fields) => fields.find(&field.attr).map_or(ANY, |(_, field)| seen(field.data_type())),
                DataType::Timestamp(..) | DataType::Date32 if is_listed(TIME_PARTS, &field.attr) => Int64,
                _ => ANY,
            },
            Expr::Call(call) => self.call(call),
            _ => ANY,
        }
    }

    fn comprehension(&mut self, element: &Expr, loops: &[ast::Comprehension]) -> DataType {
        for each in loops {
            let source = self.of(&each.iter);
            self.bind(&each.target, item(source));
        }
        self.of(element)
    }

    fn binary(&mut self, binary: &ast::ExprBinOp) -> DataType {
        use Operator::*;
        let (left, right) = (self.of(&binary.left), self.of(&binary.right));
        let are_numbers = [&left, &right].iter().all(|of| is_whole(of) || **of == Float64);
        let are_whole = is_whole(&left) && is_whole(&right);
        match (binary.op, left, right) {
            (Add | Sub | Mult | FloorDiv | Mod | LShift | RShift, ..) if are_whole => Int64,
            (BitAnd | BitOr | BitXor, Int64, Int64) => Int64,
            (Add | Sub | Mult | FloorDiv | Mod | Div, ..) if are_numbers => Float64,
            // A negative power of an integer is a float. A root of a negative float is complex, which no field holds.
            (Pow, ..) if are_whole && binary.right.is_number_literal_expr() => Int64,
            (Pow, ..) if are_numbers && !are_whole => Float64,
            (Add | Mod | Mult, TEXT, _) | (Add | Mult, _, TEXT) => TEXT,
            (Add, left @ List(_), right @ List(_)) => either(left, right),
            _ => ANY,
        }
    }

    fn call(&mut self, call: &ast::ExprCall) -> DataType {
        let (arguments, keywords) = (&call.arguments.args[..], &call.arguments.keywords);
        if let Expr::Attribute(method) = &*call.func {
            return match (self.scope.builtin(&method.value), method.attr.as_str()) {
                (Some("beam"), "Row") if arguments.is_empty() => self.row(keywords).unwrap_or(ANY),
                (_, name) => method_result(self.of(&method.value), &method.value, name),
            };
        }
        match (self.scope.builtin(&call.func).unwrap_or_default(), arguments) {
            ("len" | "int" | "ord" | "hash", _) => Int64,
            ("round", [_]) if keywords.is_empty() => Int64,
            ("float", _) => Float64,
            ("str" | "repr" | "chr" | "format" | "hex" | "bin" | "oct" | "ascii", _) => TEXT,
            ("bool" | "any" | "all" | "isinstance" | "hasattr", _) => Boolean,
            ("bytes", _) => BYTES,
            ("range", _) => types::list(Int64),
            ("sorted" | "list" | "reversed", [items]) => types::list(item(self.of(items))),
            ("abs" | "round", [number, ..]) => {
                Some(self.of(number)).filter(|of| matches!(of, Int64 | Float64)).unwrap_or(ANY)
            }
            ("sum", [items]) if keywords.is_empty() && is_whole(&item(self.of(items))) => Int64,
            ("min" | "max", [items]) if keywords.is_empty() => item(self.of(items)),
            ("min" | "max", [_, _, ..]) => self.of_any(arguments),
            _ => ANY,
        }
    }

    fn row(&mut self, keywords: &[ast::Keyword]) -> Option<DataType> {
        let fields =
            keywords.iter().map(|keyword| Some(types::field(keyword.arg.as_deref()?, self.of(&keyword.value))));
        fields.collect::<Option<_>>().map(Struct)
    }
}

const TIME_PARTS: &str = "year month day hour minute second microsecond";
const TEXT_METHODS: &str = "capitalize casefold center expandtabs format join ljust lower lstrip removeprefix \
    removesuffix replace rjust rstrip strip swapcase title translate upper zfill";

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// What a method of text gives, or a function that means one thing throughout the standard library.
fn method_result(of: DataType, receiver: &Expr, name: &str) -> DataType {
    let module = receiver.as_name_expr().map(|module| module.id.as_str());
    match (of, module.unwrap_or_default(), name) {
        (TEXT, ..) if is_listed(TEXT_METHODS, name) => TEXT,
        (TEXT, _, "split" | "rsplit" | "splitlines" | "partition" | "rpartition") => types::list(TEXT),
        (TEXT, _, "count" | "find" | "rfind" | "index" | "rindex") | (_, "math", "floor" | "ceil" | "trunc") => Int64,
        (TEXT, ..) if name.starts_with("is") || name.ends_with("swith") => Boolean,
        (TEXT, _, "encode") | (.., "digest") | (_, "base64", "b64encode" | "b64decode") => BYTES,
        (BYTES, _, "decode" | "hex") | (.., "strftime" | "isoformat" | "hexdigest") | (_, "json", "dumps") => TEXT,
        (.., "total_seconds" | "timestamp") => Float64,
        (_, "math", "sqrt" | "exp" | "log" | "log2" | "log10" | "pow" | "sin" | "cos" | "tan" | "hypot") => Float64,
        _ => ANY,
    }
}

impl StatementVisitor<'_> for Inference<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::FunctionDef(_) | Stmt::ClassDef(_) => {}
            Stmt::Assign(assignment) => {
                let found = self.of(&assignment.value);
                assignment.targets.iter().for_each(|target| self.bind(target, found.clone()));
            }
            Stmt::Return(result) => {
                let found = self.of_any(result.value.as_deref());
                self.returned = either(self.returned.clone(), found);
            }
            _ => statement_visitor::walk_stmt(self, statement),
        }
    }
}
