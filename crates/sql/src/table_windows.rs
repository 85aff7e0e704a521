//! Respells the table functions `TUMBLE`, `HOP` and `SESSION`, which the parser does not know, as subqueries.
//!
//! `TABLE(HOP(TABLE t, DESCRIPTOR(ts), a, b))` becomes
//! `(SELECT *, hop_start(ts, a, b) AS window_start, hop_end(ts, a, b) AS window_end FROM t)`.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use penstock_plan::{Error, Result};

use crate::text::keyword;

type Tokens<'a> = &'a [TokenWithSpan];

/// The functions, each with the names of its parameters in the order that its bounds take them.
pub const WINDOW_FUNCTIONS: [(&str, &[&str]); 3] = [
    ("tumble", &["data", "timecol", "size", "offset"]),
    ("hop", &["data", "timecol", "slide", "size", "offset"]),
    ("session", &["data", "timecol", "size", "gap", "key"]),
];

/// The same query, without those table functions.
pub fn expand(mut tokens: Tokens) -> Result<Vec<TokenWithSpan>> {
    let mut expanded = Vec::with_capacity(tokens.len());
    while let Some(first) = tokens.first() {
        let wrapped = call(tokens, "table").and_then(|(inner, rest)| Some((table_window(inner)?, rest)));
        match wrapped.or_else(|| table_window(tokens).map(|found| (found, found.rest))) {
            Some((found, rest)) => {
                expanded.extend(found.as_subquery()?);
                tokens = rest;
            }
            None => {
                expanded.push(first.clone());
                tokens = &tokens[1..];
            }
        }
    }
    Ok(expanded)
}

fn is_word(token: Option<&TokenWithSpan>, name: &str) -> bool {
    matches!(token.map(|token| &token.token), Some(Token::Word(word)) if word.value.eq_ignore_ascii_case(name))
}

/// Each token, with how many brackets are open after it.
fn depths(tokens: Tokens<'_>) -> impl Iterator<Item = (&Token, isize)> {
    tokens.iter().scan(0, |depth, TokenWithSpan { token, .. }| {
        *depth += isize::from(*token == Token::LParen) - isize::from(*token == Token::RParen);
        Some((token, *depth))
    })
}

/// What is inside the brackets that `tokens` start with, and what follows them.
fn bracketed(tokens: Tokens<'_>) -> Option<(Tokens<'_>, Tokens<'_>)> {
    let end = depths(tokens).position(|(_, depth)| depth <= 0).filter(|end| *end > 0)?;
    Some((&tokens[1..end], &tokens[end + 1..]))
}

fn call<'a>(tokens: Tokens<'a>, name: &str) -> Option<(Tokens<'a>, Tokens<'a>)> {
    is_word(tokens.first(), name).then(|| bracketed(&tokens[1..])).flatten()
}

fn split_at_commas(tokens: Tokens<'_>) -> Vec<Tokens<'_>> {
    let mut depths = depths(tokens);
    tokens.split(|_| depths.next() == Some((&Token::Comma, 0))).collect()
}

#[derive(Clone, Copy)]
struct TableWindow<'a> {
    function: &'static str,
    parameters: &'static [&'static str],
    arguments: Tokens<'a>,
    rest: Tokens<'a>,
}

/// The table function that `tokens` start with. Only its `DESCRIPTOR` tells it from the call in a `GROUP BY`.
fn table_window(tokens: Tokens<'_>) -> Option<TableWindow<'_>> {
    let &(function, parameters) = WINDOW_FUNCTIONS.iter().find(|(name, _)| is_word(tokens.first(), name))?;
    let (arguments, rest) = call(tokens, function)?;
    let has_descriptor = arguments.iter().any(|token| is_word(Some(token), "descriptor"));
    (has_descriptor || keyword(arguments.first()) == Keyword::TABLE).then_some(TableWindow {
        function,
        parameters,
        arguments,
        rest,
    })
}

impl<'a> TableWindow<'a> {
    fn misuse(&self) -> Error {
        let lengths =
            if self.function == "hop" { "INTERVAL '1' MINUTE, INTERVAL '5' MINUTE" } else { "INTERVAL '1' MINUTE" };
        let name = self.function.to_uppercase();
        Error::pipeline(format!("the arguments of `{name}` are wrong"))
            .with_help(format!("write `{name}(TABLE t, DESCRIPTOR(ts), {lengths})`"))
            .about(name)
    }

    /// The arguments in the order of the parameters.
    fn ordered_arguments(&self) -> Result<Vec<Tokens<'a>>> {
        let placed = split_at_commas(self.arguments).into_iter().enumerate().map(|(position, argument)| {
            let [name, TokenWithSpan { token: Token::RArrow, .. }, value @ ..] = argument else {
                return Ok((position, argument));
            };
            let position = self.parameters.iter().position(|parameter| is_word(Some(name), parameter));
            Ok((position.ok_or_else(|| self.misuse())?, value))
        });
        let mut placed = placed.collect::<Result<Vec<_>>>()?;
        placed.sort_by_key(|(position, _)| *position);
        Ok(placed.into_iter().map(|(_, argument)| argument).collect())
    }

    fn as_subquery(&self) -> Result<Vec<TokenWithSpan>> {
        let arguments = self.ordered_arguments()?;
        let [data, time, others @ ..] = &arguments[..] else { return Err(self.misuse()) };
        let descriptor = |argument| call(argument, "descriptor").map(|(columns, _)| columns);
        let time = descriptor(time).ok_or_else(|| self.misuse())?;
        let data = &data[usize::from(keyword(data.first()) == Keyword::TABLE)..];
        let (table, partition) = split_partition(data);
        let keys: Vec<Tokens> = others.iter().filter_map(|argument| descriptor(argument)).chain(partition).collect();
        if !keys.is_empty() && self.function != "session" {
            return Err(self.misuse());
        }
        let lengths = others.iter().copied().filter(|argument| descriptor(argument).is_none());
        let operands = [time].into_iter().chain(lengths).chain(keys).collect::<Vec<_>>();
        let operands = operands.join(&TokenWithSpan::wrap(Token::Comma));

        let made = |tokens: &[Token]| tokens.iter().cloned().map(TokenWithSpan::wrap).collect::<Vec<_>>();
        let word = Token::make_keyword;
        let mut query = made(&[Token::LParen, word("SELECT"), Token::Mul]);
        for bound in ["start", "end"] {
            query.extend(made(&[Token::Comma, word(&format!("{}_{bound}", self.function)), Token::LParen]));
            query.extend(operands.iter().cloned());
            query.extend(made(&[Token::RParen, word("AS"), word(&format!("window_{bound}"))]));
        }
        Ok([query, made(&[word("FROM")]), expand(table)?, made(&[Token::RParen])].concat())
    }
}

/// A table, and the columns of the `PARTITION BY` that follows it.
fn split_partition(data: Tokens<'_>) -> (Tokens<'_>, Option<Tokens<'_>>) {
    let is_clause = |(token, (_, depth))| depth == 0 && keyword(Some(token)) == Keyword::PARTITION;
    let Some(start) = data.iter().zip(depths(data)).position(is_clause) else { return (data, None) };
    let columns = data.get(start + 2..).unwrap_or_default();
    (&data[..start], Some(bracketed(columns).map_or(columns, |(inner, _)| inner)))
}
