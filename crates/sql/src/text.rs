//! A query's text: its tokens, its syntax tree, and the places in it that errors point at.

use datafusion_sql::sqlparser::ast;
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use penstock_expr::logical::{Grammar, fuse_distinct_from};
use penstock_plan::{Error, Place, Result};

use crate::table_windows;

/// The longest query, in bytes.
const MAX_LENGTH: usize = 1 << 20;
/// The most names and operators. Constants are not counted, so `VALUES` and the list of an `IN` can be long.
const MAX_TERMS: usize = 20_000;
/// The deepest nesting of brackets.
const MAX_NESTING: usize = 64;

/// The refusal of a query past a limit.
pub fn too_big(limit: impl std::fmt::Display) -> Error {
    Error::pipeline(format!("the query is too big: the limit is {limit}")).with_help("split it over several steps")
}

/// The keyword that a token is, if any.
pub fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// A query, and where it was written.
pub struct Text {
    query: String,
    place: Place,
}

impl Text {
    pub fn new(query: &str, place: Place) -> Self {
        Self { query: query.into(), place }
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The tokens of the query itself, and whether `EXPLAIN` came before it.
    pub fn tokens(&self) -> Result<(Vec<TokenWithSpan>, bool)> {
        if self.query.len() > MAX_LENGTH {
            return Err(self.blame(too_big(format_args!("{MAX_LENGTH} bytes"))));
        }
        let tokens = Tokenizer::new(&GenericDialect, &self.query).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| self.malformed(&error.to_string()))?;
        // `1_000` would be 1, with the alias `_000`.
        let is_separated = |pair: &&[TokenWithSpan]| matches!((&pair[0].token, &pair[1].token), (Token::Number(..), Token::Word(rest)) if rest.value.starts_with('_'));
        if let Some(pair) = tokens.windows(2).find(is_separated) {
            let error = Error::pipeline("a number can't hold `_`").with_help("write only its digits");
            return Err(self.point(error, pair[0].span.start));
        }
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        while tokens.pop_if(|token| token.token == Token::SemiColon).is_some() {}
        check_size(&tokens).map_err(|error| self.blame(error))?;
        forget_keywords_after_periods(&mut tokens);
        let is_explained = keyword(tokens.first()) == Keyword::EXPLAIN;
        tokens.drain(..usize::from(is_explained));
        self.check_is_query(&tokens)?;
        Ok((table_windows::expand(&fuse_distinct_from(tokens)).map_err(|error| self.blame(error))?, is_explained))
    }

    fn check_is_query(&self, tokens: &[TokenWithSpan]) -> Result<()> {
        let help = "write one query, which starts with `SELECT`, `WITH` or `VALUES`";
        let (problem, token) = match (tokens.first(), tokens.iter().find(|token| token.token == Token::SemiColon)) {
            (None, _) => return Err(self.blame(Error::pipeline("the query is empty").with_help(help))),
            (_, Some(semicolon)) => ("there is more than one statement".into(), semicolon),
            (Some(first), _) if first.token == Token::LParen => return Ok(()),
            (Some(first), _) => match keyword(Some(first)) {
                Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM => return Ok(()),
                Keyword::NoKeyword => (format!("a query can't start with `{}`", first.token), first),
                _ => (format!("`{}` is not supported, since it is not a query", first.token), first),
            },
        };
        Err(self.point(Error::pipeline(problem).with_help(help), token.span.start))
    }

    pub fn parse(&self, tokens: Vec<TokenWithSpan>) -> Result<Box<ast::Query>> {
        let grammar = Grammar::new(tokens.len());
        let parser = Parser::new(&grammar).with_recursion_limit(4 * MAX_NESTING);
        let mut parser = parser.with_tokens_with_locations(tokens);
        let query = parser.parse_query().map_err(|error| match error {
            ParserError::RecursionLimitExceeded => self.blame(too_deep()),
            ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => self.malformed(&problem),
        })?;
        match parser.peek_token() {
            TokenWithSpan { token: Token::EOF, .. } => Ok(query),
            TokenWithSpan { token, span } => {
                let error = self.malformed(&format!("unexpected `{token}`{}", span.start));
                Err(if token == Token::Div { error.with_help("put a path in single quotes") } else { error })
            }
        }
    }

    /// The parser's errors carry their place only in their text.
    fn malformed(&self, problem: &str) -> Error {
        let (problem, location) = problem.rsplit_once(" at Line: ").unwrap_or((problem, ""));
        let problem = if problem.starts_with("No infix parser") { "this operator is not supported" } else { problem };
        let problem = problem.replace("Expected:", "expected").replace("found: EOF", "found the end");
        let error = Error::pipeline(format!("the query is not valid SQL: {:.300}", problem.replace("found:", "found")));
        let location = location.split_once(", Column: ");
        match location.and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?))) {
            Some(location) => self.point(error, location),
            None => self.blame(error),
        }
    }

    /// Points at the word that starts at `location`.
    pub fn point(&self, error: Error, location: Location) -> Error {
        let lines = self.query.split_inclusive('\n').take((location.line as usize).saturating_sub(1));
        let line: usize = lines.map(str::len).sum();
        let column = (location.column as usize).checked_sub(1);
        let start = column.and_then(|column| self.query[line..].char_indices().nth(column));
        let Some((start, first)) = start.map(|(offset, first)| (line + offset, first)) else {
            return self.blame(error);
        };
        let rest = &self.query[start + first.len_utf8()..];
        let length = match first {
            '\'' | '"' | '`' => rest.find(first).map_or(0, |end| end + 1),
            _ if is_in_word(first) => rest.find(|next| !is_in_word(next) && next != '.').unwrap_or(rest.len()),
            _ => 0,
        };
        self.mark(error, start, first.len_utf8() + length)
    }

    /// Points at the error's subject, or else at the whole query.
    pub fn blame(&self, error: Error) -> Error {
        let subject = error.subject().unwrap_or_default().to_ascii_lowercase();
        let query = self.query.to_ascii_lowercase();
        let stands_alone =
            |at: &usize| !query[..*at].ends_with(is_in_word) && !query[at + subject.len()..].starts_with(is_in_word);
        match query.match_indices(&subject).map(|(at, _)| at).find(stands_alone) {
            Some(start) if !subject.is_empty() => self.mark(error, start, subject.len()),
            _ => error.at(self.place.clone()),
        }
    }

    /// YAML indents and folds the query, so a word is found in the file by how many of its like come before it.
    fn mark(&self, error: Error, start: usize, length: usize) -> Error {
        let word = &self.query[start..start + length];
        let written = self.place.text.get(self.place.span.clone()).unwrap_or_default();
        let found = written.match_indices(word).nth(self.query[..start].matches(word).count());
        let span = found.map(|(at, _)| self.place.span.start + at).map(|at| at..at + length);
        error.at(Place { span: span.unwrap_or(self.place.span.clone()), ..self.place.clone() })
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The parser would take the `user` of `t.user` for a call.
fn forget_keywords_after_periods(tokens: &mut [TokenWithSpan]) {
    for index in 1..tokens.len() {
        if let [TokenWithSpan { token: Token::Period, .. }, TokenWithSpan { token: Token::Word(word), .. }] =
            &mut tokens[index - 1..=index]
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn too_deep() -> Error {
    too_big(format_args!("{MAX_NESTING} levels of nesting"))
}

fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut terms, mut nesting) = (0, 0_usize);
    for token in tokens {
        match token.token {
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => nesting += 1,
            Token::RParen | Token::RBracket | Token::RBrace => nesting = nesting.saturating_sub(1),
            _ => terms += 1,
        }
        if nesting > MAX_NESTING {
            return Err(too_deep());
        }
    }
    if terms > MAX_TERMS { Err(too_big(format_args!("{MAX_TERMS} names and operators"))) } else { Ok(()) }
}
