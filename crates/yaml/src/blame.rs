//! Points an error from another crate at the word in the document that caused it.

use penstock_plan::{Error, Place};

use crate::tree::{Node, Value};

/// Names the step that `error` came of, and points at its subject in `config`, or failing that at `step`.
pub fn blame(error: Error, label: &str, config: Option<&Node>, step: &Place) -> Error {
    let error = config.iter().fold(error, |error, config| point_at_subject(error, config)).at(step.clone());
    if error.message().ends_with(" in the input") {
        let message = format!("{} of {label}", error.message());
        return error.with_message(message);
    }
    error.within(label)
}

/// Points at the error's subject within `node`, or else at all of `node`.
pub fn point_into(error: Error, node: &Node) -> Error {
    point_at_subject(error, node).at(node.place.clone())
}

fn point_at_subject(error: Error, node: &Node) -> Error {
    let Some(subject) = error.subject().filter(|subject| !subject.is_empty()) else { return error };
    let (mut values, mut keys) = (Vec::new(), Vec::new());
    collect_scalars(node, &mut values, &mut keys);
    let scalars = || values.iter().chain(&keys);
    let whole = scalars().find(|(text, _)| *text == subject).map(|(_, place)| (*place).clone());
    match whole.or_else(|| scalars().find_map(|(_, place)| word_in(place, subject))) {
        Some(place) => error.at(place),
        None => error,
    }
}

type Scalars<'a> = Vec<(&'a str, &'a Place)>;

fn collect_scalars<'a>(node: &'a Node, values: &mut Scalars<'a>, keys: &mut Scalars<'a>) {
    match &node.value {
        Value::Scalar(text, _) => values.push((text, &node.place)),
        Value::List(items) => items.iter().for_each(|item| collect_scalars(item, values, keys)),
        Value::Map(entries) => {
            for entry in entries.iter() {
                keys.push((&entry.key, &entry.place));
                collect_scalars(&entry.node, values, keys);
            }
        }
    }
}

fn word_in(place: &Place, word: &str) -> Option<Place> {
    let start = place.span.start + find_word(place.text.get(place.span.clone())?, word)?;
    Some(Place { span: start..start + word.len(), ..place.clone() })
}

/// Where `word` first stands in `text` as a whole word.
pub fn find_word(text: &str, word: &str) -> Option<usize> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    let stands_alone = |at: &usize| !text[..*at].ends_with(in_word) && !text[at + word.len()..].starts_with(in_word);
    text.match_indices(word).map(|(at, _)| at).find(stands_alone)
}
