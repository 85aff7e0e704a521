//! The forms in which a step's config gives an expression.

use penstock_expr::{Expr, Language};
use penstock_plan::{Error, Result, Shape};

use crate::blame::point_into;
use crate::tree::{Node, Scalar};

/// Beam's languages, with ours for each that we run.
const LANGUAGES: &[(&str, Option<Language>)] = &[
    ("generic", Some(Language::Generic)),
    ("sql", Some(Language::Sql)),
    ("calcite", Some(Language::Sql)),
    ("python", None),
    ("javascript", None),
    ("java", None),
];
const UNSUPPORTED_KEYS: &[&str] = &["callable", "path", "name", "output_type"];

/// Compiles one step's expressions.
pub struct Compiler<'a> {
    shape: &'a Shape,
    /// The step's `language`, as it was written.
    stated: Option<&'a Node>,
    /// Absent for a language that we don't run, in which only names and literals can be used.
    pub language: Option<Language>,
}

enum Source {
    Column(Expr),
    Text(String, Language),
}

impl<'a> Compiler<'a> {
    pub fn new(config: &'a Node, shape: &'a Shape) -> Result<Self> {
        let language = config.read("language", |node| node.choice("language", LANGUAGES))?;
        Ok(Self { shape, stated: config.get("language"), language: language.unwrap_or(Some(Language::Generic)) })
    }

    /// For `Combine`, whose values are Python unless it states a language.
    pub fn defaulting_to_python(self) -> Self {
        Self { language: self.stated.and(self.language), ..self }
    }

    /// The language of a whole aggregate, such as `count(*)`, which is never Python unless the step says so.
    pub fn language_of_aggregates(&self) -> Option<Language> {
        if self.stated.is_some() { self.language } else { Some(Language::Generic) }
    }

    pub fn value(&self, node: &Node) -> Result<Expr> {
        match self.source(node)? {
            Source::Column(column) => Ok(column),
            Source::Text(text, language) => {
                Expr::compile(&text, language, self.shape).map_err(|error| point_into(error, node))
            }
        }
    }

    pub fn predicate(&self, node: &Node) -> Result<Expr> {
        let language = self.language.unwrap_or(Language::Generic);
        Expr::predicate(&self.text(node)?, language, self.shape).map_err(|error| point_into(error, node))
    }

    /// The expression as text that can be put inside a larger one.
    pub fn text(&self, node: &Node) -> Result<String> {
        Ok(match self.source(node)? {
            Source::Column(column) => format!("`{}`", column.as_column().unwrap_or_default().replace('`', "``")),
            Source::Text(text, _) => text,
        })
    }

    /// Refuses code in a language that we don't run.
    pub fn refuse(&self, node: &Node) -> Error {
        match self.stated.and_then(Node::as_text) {
            Some(language) => node
                .error(format!("`language: {language}` is not supported"))
                .with_help("write this in `language: generic` or `language: sql`"),
            None => node
                .error("with no `language` this value is Python, which is not supported")
                .with_help("add `language: generic` or `language: sql` to the config"),
        }
    }

    fn source(&self, node: &Node) -> Result<Source> {
        let node = unwrap(node)?;
        let text = node.as_text().ok_or_else(|| node.expected("an expression"))?;
        if let Some(literal) = node.scalar().and_then(literal) {
            return Ok(Source::Text(literal, Language::Generic));
        }
        if let Some((_, field)) = self.shape.fields.find(text) {
            return Ok(Source::Column(Expr::column(field)));
        }
        match self.language {
            Some(language) => Ok(Source::Text(text.into(), language)),
            None if is_name(text) && !matches!(text, "True" | "False" | "None") => {
                let field = self.shape.field(text).map_err(|error| point_into(error, node))?;
                Ok(Source::Column(Expr::column(field)))
            }
            None => Err(self.refuse(node)),
        }
    }
}

/// Whether `text` is one plain word.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// A scalar is short for `{expression: ...}`.
fn unwrap(node: &Node) -> Result<&Node> {
    let Some(entries) = node.as_map() else { return Ok(node) };
    if let Some(entry) = entries.iter().find(|entry| UNSUPPORTED_KEYS.contains(&&*entry.key)) {
        return Err(entry.unsupported().with_help("use a generic or SQL `expression`, with `CAST` to set its type"));
    }
    node.check_keys("an expression", &["expression"])?;
    node.require("expression")
}

fn literal(scalar: Scalar) -> Option<String> {
    match scalar {
        Scalar::Boolean(value) => Some(value.to_string()),
        Scalar::Integer(value) => Some(value.to_string()),
        Scalar::Float(value) if value.is_finite() => Some(format!("{value:?}")),
        Scalar::Float(value) => Some(format!("CAST('{value}' AS DOUBLE)")),
        Scalar::Null | Scalar::Text => None,
    }
}
