//! The names that Python code reads and binds, whatever their scopes.

use std::collections::{HashMap, HashSet};

use penstock_plan::Shape;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Expr, Stmt};

/// The globals that are used as values, and that no column of another letter case replaces.
const GLOBALS: [&str; 12] = ["abs", "beam", "bool", "dict", "float", "int", "len", "list", "max", "min", "str", "sum"];

#[derive(Default)]
pub struct Names<'a> {
    /// For each name that is read, the attribute that is taken of it each time, if any.
    reads: HashMap<&'a str, Vec<Option<&'a str>>>,
    called: HashSet<&'a str>,
    bindings: HashMap<&'a str, usize>,
    pub yields: bool,
    /// It has statements that could put a value of another type in a list that it was given.
    pub changes_containers: bool,
}

impl<'a> Names<'a> {
    pub fn of_expression(tree: &'a Expr) -> Self {
        let mut names = Self::default();
        names.visit_expr(tree);
        names
    }

    pub fn of_statements(statements: &'a [Stmt]) -> Self {
        let mut names = Self::default();
        names.visit_body(statements);
        names
    }

    /// The same, but that `name` is bound as often as it is in `part`.
    pub fn with_count_of(mut self, name: &'a str, part: &Self) -> Self {
        self.bindings.insert(name, part.times_bound(name));
        self
    }

    pub fn times_bound(&self, name: &str) -> usize {
        self.bindings.get(name).copied().unwrap_or(0)
    }

    pub fn is_bound(&self, name: &str) -> bool {
        self.times_bound(name) > 0
    }

    /// The names that stand for columns.
    pub fn variables(&self, shape: &Shape) -> impl Iterator<Item = &'a str> {
        let is_global = |name| GLOBALS.contains(&name) || self.called.contains(name);
        let names = self.reads.keys().copied();
        names.filter(move |name| shape.field(name).is_ok_and(|field| field.name() == name || !is_global(*name)))
    }

    /// The attributes that are read of `row`, if nothing else is done with it.
    pub fn fields_of(&self, row: &str) -> Option<Vec<&'a str>> {
        let sees_locals = ["locals", "vars", "eval", "exec"].iter().any(|name| self.called.contains(name));
        self.reads.get(row).into_iter().flatten().copied().collect::<Option<_>>().filter(|_| !sees_locals)
    }

    fn bind(&mut self, name: &'a str) {
        *self.bindings.entry(name).or_default() += 1;
    }
}

impl<'a> Visitor<'a> for Names<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(def) => self.bind(&def.name),
            Stmt::ClassDef(def) => self.bind(&def.name),
            Stmt::AugAssign(_) => self.changes_containers = true,
            Stmt::Expr(effect) => self.changes_containers |= effect.value.is_call_expr(),
            Stmt::Assign(store) => self.changes_containers |= store.targets.iter().any(Expr::is_subscript_expr),
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_expr(&mut self, tree: &'a Expr) {
        match tree {
            Expr::Name(name) if name.ctx.is_load() => self.reads.entry(&name.id).or_default().push(None),
            Expr::Name(name) => self.bind(&name.id),
            Expr::Attribute(field) if let Expr::Name(name) = &*field.value => {
                return self.reads.entry(&name.id).or_default().push(Some(&field.attr));
            }
            Expr::Call(call) if let Expr::Name(name) = &*call.func => self.called.extend([name.id.as_str()]),
            Expr::Yield(_) | Expr::YieldFrom(_) => self.yields = true,
            _ => {}
        }
        visitor::walk_expr(self, tree);
    }

    fn visit_parameter(&mut self, parameter: &'a ast::Parameter) {
        self.bind(&parameter.name);
        visitor::walk_parameter(self, parameter);
    }

    fn visit_alias(&mut self, alias: &'a ast::Alias) {
        self.bind(alias.asname.as_ref().unwrap_or(&alias.name));
    }

    fn visit_except_handler(&mut self, handler: &'a ast::ExceptHandler) {
        let ast::ExceptHandler::ExceptHandler(clause) = handler;
        clause.name.iter().for_each(|name| self.bind(name));
        visitor::walk_except_handler(self, handler);
    }

    fn visit_pattern(&mut self, pattern: &'a ast::Pattern) {
        pattern.as_match_as().and_then(|capture| capture.name.as_ref()).into_iter().for_each(|name| self.bind(name));
        visitor::walk_pattern(self, pattern);
    }
}
