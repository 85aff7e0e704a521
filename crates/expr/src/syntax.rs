//! From text to a syntax tree: SQL's grammar, with the tokens adjusted where the language differs.

use datafusion_sql::sqlparser::ast;
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use penstock_plan::{Error, Result, Shape};

use crate::Language;
use crate::expression::abridge;
use crate::grammar::Grammar;

/// The operator that generic `!=` and `IS DISTINCT FROM` are parsed as. SQL takes `!=` for `<>`.
pub const DIFFERS: &str = "!=";

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 1 << 20;
/// The most names, operators and brackets. Constants are not counted, so the list of an `IN` can be long.
const MAX_TERMS: usize = 10_000;
/// The deepest nesting of brackets, calls and `CASE`s.
const MAX_NESTING: usize = 64;
/// Room for the parser and the binder at those limits, even unoptimised. Only what is used is ever mapped.
const STACK_BYTES: usize = 128 << 20;
/// Each level of nesting takes a symbol or a space. With no more than these, any thread's stack is enough.
const FEW_SYMBOLS: usize = 24;

/// Runs `compile`, which recurses over the syntax tree of `text`, on a stack that is deep enough.
pub fn with_deep_stack<T: Send>(text: &str, compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if text.matches(|character: char| !character.is_alphanumeric()).nth(FEW_SYMBOLS).is_none() {
        return compile();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile);
        let thread = thread.map_err(|cause| Error::io("start a thread", &cause))?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("compiling an expression panicked")))
    })
}

/// The refusal of an expression past a limit.
pub fn too_big(limit: impl std::fmt::Display) -> Error {
    Error::pipeline(format!("the expression is too big: the limit is {limit}")).with_help("split it over several steps")
}

/// Parses one whole expression.
pub fn parse(text: &str, language: Language, shape: &Shape) -> Result<ast::Expr> {
    let mut tokens = tokenize(text)?;
    if language == Language::Generic {
        check_quoted_names(&tokens, shape)?;
        respell_generic(text, &mut tokens);
    }
    let mut tokens = fuse_distinct_from(tokens);
    quote_keyword_columns(&mut tokens, shape);
    let grammar = Grammar::new(tokens.len());
    let parser = Parser::new(&grammar).with_recursion_limit(4 * MAX_NESTING);
    let mut parser = parser.with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => malformed(text, &problem),
    })?;
    match parser.peek_token().token {
        Token::EOF => Ok(tree),
        extra => Err(malformed(text, &format!("unexpected `{extra}`"))),
    }
}

fn too_deep() -> Error {
    too_big(format_args!("{MAX_NESTING} levels of nesting"))
}

fn malformed(text: &str, problem: &str) -> Error {
    let problem = problem.replace("Expected:", "expected").replace("found: EOF", "found the end");
    let problem = problem.replace("found:", "found").replace("Line: 1, Column:", "character");
    Error::pipeline(format!("`{}` is not a valid expression: {}", abridge(text.trim()), abridge(&problem)))
        .with_help("expressions are written as in SQL, with text in 'quotes' and awkward names in `backticks`")
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_LENGTH {
        return Err(too_big(format_args!("{MAX_LENGTH} bytes")));
    }
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| malformed(text, &error.to_string()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let (mut terms, mut nesting) = (0, 0_usize);
    for (index, token) in tokens.iter().enumerate() {
        match &token.token {
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => continue,
            Token::Minus if index > 0 && tokens[index - 1].token == Token::Comma => continue,
            Token::Word(word) if word.quote_style == Some('"') => continue,
            Token::LParen | Token::LBracket | Token::LBrace => nesting += 1,
            Token::RParen | Token::RBracket | Token::RBrace => nesting = nesting.saturating_sub(1),
            _ => {}
        }
        terms += 1;
        if nesting > MAX_NESTING {
            return Err(too_deep());
        }
    }
    if terms > MAX_TERMS { Err(too_big(format_args!("{MAX_TERMS} names, operators and brackets"))) } else { Ok(tokens) }
}

/// `"name" = 'x'` is SQL's way to write a column. Here it would compare two constants, and quietly match no row.
fn check_quoted_names(tokens: &[TokenWithSpan], shape: &Shape) -> Result<()> {
    use Token::*;
    let tokens: Vec<&Token> = tokens.iter().map(|it| &it.token).filter(|it| !matches!(it, Whitespace(_))).collect();
    for (place, three) in tokens.windows(3).enumerate() {
        let is_whole_operand =
            !matches!(tokens[..place].last(), Some(Period | StringConcat | Plus | Minus | Mul | Div));
        if let [Word(word), Eq | Neq | DoubleEq | Lt | LtEq | Gt | GtEq, SingleQuotedString(_) | Number(..)] = three
            && is_whole_operand
            && word.quote_style == Some('"')
            && shape.fields.find(&word.value).is_some()
        {
            let name = &word.value;
            let error =
                Error::pipeline(format!("\"{name}\" is text in this language, and not the column of that name"));
            return Err(
                error.with_help(format!("write the column in backticks, as `{name}`, or text in single quotes"))
            );
        }
    }
    Ok(())
}

fn respell_generic(text: &str, tokens: &mut [TokenWithSpan]) {
    let lines: Vec<Vec<char>> = text.split('\n').map(|line| line.chars().collect()).collect();
    for TokenWithSpan { token, span } in tokens {
        let first = || lines.get(span.start.line as usize - 1)?.get(span.start.column as usize - 1);
        *token = match &*token {
            Token::Word(word) if word.quote_style == Some('"') => Token::SingleQuotedString(word.value.clone()),
            Token::DoubleEq => Token::Spaceship,
            Token::Neq if first() == Some(&'!') => Token::CustomBinaryOperator(DIFFERS.into()),
            _ => continue,
        };
    }
}

/// Makes `IS [NOT] DISTINCT FROM` one operator. The parser would give it all that follows, `AND` and `OR` too.
pub fn fuse_distinct_from(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{DISTINCT, FROM, IS, NOT};
    let mut fused: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut token in tokens {
        let back = |steps: usize| keyword(fused.get(fused.len().wrapping_sub(steps)));
        let (words, operator) = match [back(3), back(2), back(1), keyword(Some(&token))] {
            [_, IS, DISTINCT, FROM] => (2, Token::CustomBinaryOperator(DIFFERS.into())),
            [IS, NOT, DISTINCT, FROM] => (3, Token::Spaceship),
            _ => (0, token.token),
        };
        fused.truncate(fused.len() - words);
        token.token = operator;
        fused.push(token);
    }
    fused
}

fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Quotes each keyword that stands where a value must and is a column's name, such as `end` in `end - start`.
fn quote_keyword_columns(tokens: &mut [TokenWithSpan], shape: &Shape) {
    let mut wants_value = true;
    for index in 0..tokens.len() {
        let before = |steps: usize| tokens.get(index.wrapping_sub(steps));
        let is_member = before(1).is_some_and(|token| token.token == Token::Period);
        let is_unit = keyword(before(2)) == Keyword::EXTRACT;
        if let Token::Word(word) = &tokens[index].token
            && word.keyword != Keyword::NoKeyword
            && (is_member
                || wants_value
                    && !is_unit
                    && !opens_construct(word.keyword, tokens.get(index + 1))
                    && shape.field(&word.value).is_ok())
        {
            tokens[index].token = Token::make_word(&word.value, Some('`'));
        }
        wants_value = is_followed_by_value(&tokens[index].token, wants_value);
    }
}

/// Whether a keyword, where a value must stand, starts some syntax of its own.
fn opens_construct(word: Keyword, next: Option<&TokenWithSpan>) -> bool {
    use Keyword::*;
    let next_is_infix = matches!(keyword(next), AND | OR | IS | IN | LIKE | BETWEEN | AS | THEN | ELSE | END);
    match (word, next.map(|token| &token.token)) {
        (NULL | TRUE | FALSE | NOT, _) | (_, Some(Token::LParen | Token::SingleQuotedString(_))) => true,
        (CASE | WHEN | DISTINCT | INTERVAL, Some(Token::Word(_) | Token::Number(..))) => !next_is_infix,
        _ => false,
    }
}

fn is_followed_by_value(token: &Token, stands_for_value: bool) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) if matches!(word.keyword, NOT | DISTINCT) => stands_for_value,
        Token::Word(word) => {
            matches!(
                word.keyword,
                AND | OR | CASE | WHEN | THEN | ELSE | BETWEEN | LIKE | ILIKE | FROM | FOR | IN | WHERE | BY
            )
        }
        Token::Number(..) | Token::SingleQuotedString(_) | Token::DoubleColon => false,
        Token::RParen | Token::RBracket | Token::RBrace => false,
        _ => true,
    }
}
