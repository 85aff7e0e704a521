//! The columns that JavaScript can read. Its words are enough to tell: one in a string or a comment costs only a
//! column that is passed and not used.

use std::collections::BTreeSet;

use penstock_plan::Shape;
use penstock_script::Code;

use super::{Input, named_inputs, whole_row};

/// The words that can't name a variable.
const RESERVED: &str = "break case catch class const continue debugger default delete do else enum export extends \
    false finally for function if import in instanceof new null return super switch this throw true try typeof var \
    void while with";
/// The globals that no column of another letter case replaces.
const GLOBALS: &str = "Array BigInt Boolean Date Error Infinity JSON Map Math NaN Number Object RegExp Set String \
    Symbol console undefined";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

/// Each word, with the text that follows it.
fn words(source: &str) -> impl Iterator<Item = (&str, &str)> {
    let words = source.split(|character| !is_in_word(character));
    let words = words.filter(|word| word.starts_with(|first: char| !first.is_numeric()));
    words.map(move |word| (word, &source[word.as_ptr().addr() - source.as_ptr().addr() + word.len()..]))
}

pub fn inputs(code: &Code, shape: &Shape) -> Vec<Input> {
    match code {
        Code::Expression { source } => {
            let is_variable = |word: &&str| {
                !is_in(RESERVED, word)
                    && shape.field(word).is_ok_and(|field| field.name() == word || !is_in(GLOBALS, word))
            };
            named_inputs(
                words(source).map(|(word, _)| word).collect::<BTreeSet<_>>().into_iter().filter(is_variable),
                shape,
            )
        }
        Code::Callable { source } => {
            fields(source).map_or_else(|| whole_row(shape), |names| named_inputs(names, shape))
        }
        _ => whole_row(shape),
    }
}

/// The fields that a function reads, if it does nothing with its one parameter but write `row.field`.
fn fields(source: &str) -> Option<Vec<&str>> {
    let source = source.trim_start();
    let (parameter, body) = match words(source).next()? {
        (word, rest) if source.starts_with(word) && rest.trim_start().starts_with("=>") => (word, rest),
        (word, _) if source.starts_with('(') || (word == "function" && source.starts_with(word)) => {
            let (parameter, body) = source.split_once('(')?.1.split_once(')')?;
            (parameter.trim(), body)
        }
        _ => return None,
    };
    let is_plain =
        !parameter.is_empty() && parameter.chars().all(is_in_word) && body.trim_start().starts_with(['{', '=']);
    if !is_plain || words(body).any(|(word, _)| matches!(word, "arguments" | "eval")) {
        return None;
    }
    let uses = words(body).filter(|(word, _)| *word == parameter);
    uses.map(|(_, rest)| rest.strip_prefix('.')?.split(|character| !is_in_word(character)).next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_known_only_while_the_row_does_not_escape() {
        assert_eq!(fields("r => r.a + r.b.c"), Some(vec!["a", "b"]));
        assert_eq!(fields("function f( row ) { return `${row.a}`; }"), Some(vec!["a"]));
        for source in
            ["r => r", "r => r['a']", "({a}) => a", "function (r) { return arguments[0].a }", "(f)(g)", "String"]
        {
            assert_eq!(fields(source), None, "{source}");
        }
    }
}
