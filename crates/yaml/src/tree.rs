//! A YAML document as a tree in which every value knows where it was written.

use std::rc::Rc;

use penstock_plan::{Error, Place, Result};
use serde_json::Value as Json;

/// One value. Aliases share what they refer to, so a clone is cheap.
#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// The text as written, so that `1.10` is still `1.10` where text is wanted.
    Scalar(Rc<str>, Scalar),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

/// What a scalar's text means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Boolean(bool),
    Integer(i128),
    Float(f64),
    Text,
}

/// A key of a map, and its value.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub place: Place,
    pub node: Node,
}

impl Scalar {
    /// Reads an unquoted scalar by YAML 1.2's core schema. Digits that a number would lose stay text: a leading zero,
    /// or more than 64 bits of them.
    pub fn of_plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" => Self::Boolean(true),
            "false" | "False" | "FALSE" => Self::Boolean(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => Self::of_number(text).unwrap_or(Self::Text),
        }
    }

    fn of_number(text: &str) -> Option<Self> {
        for (prefix, radix) in [("0x", 16), ("0o", 8)] {
            if let Some(digits) = text.strip_prefix(prefix).filter(|digits| !digits.starts_with('+')) {
                return Some(Self::Integer(u64::from_str_radix(digits, radix).ok()?.into()));
            }
        }
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
            return Some(Self::Float(if text.starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY }));
        }
        if unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
            let fits = |number: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(number);
            let is_padded = unsigned.len() > 1 && unsigned.starts_with('0');
            return text.parse().ok().filter(|number| fits(number) && !is_padded).map(Self::Integer);
        }
        // Rust also reads words such as `inf` and `nan`, which YAML does not.
        text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self::Float)
    }
}

impl Node {
    /// An error that points at this value.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::pipeline(message).at(self.place.clone())
    }

    /// An error that says what should have been here.
    pub fn expected(&self, what: &str) -> Error {
        let found = match &self.value {
            Value::Scalar(_, Scalar::Null) => "nothing".into(),
            Value::Scalar(text, _) if text.len() <= 60 && !text.contains('\n') => format!("`{text}`"),
            Value::Scalar(..) => "text".into(),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn scalar(&self) -> Option<Scalar> {
        if let Value::Scalar(_, scalar) = self.value { Some(scalar) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.scalar() == Some(Scalar::Null)
    }

    /// The text of any scalar but null.
    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, scalar) if *scalar != Scalar::Null => Some(text),
            _ => None,
        }
    }

    pub fn text(&self) -> Result<&str> {
        self.as_text().ok_or_else(|| self.expected("text"))
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(String::from)
    }

    /// A boolean, which may be quoted, as a template variable often is.
    pub fn boolean(&self) -> Result<bool> {
        match self.as_text().map(Scalar::of_plain) {
            Some(Scalar::Boolean(value)) => Ok(value),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    /// A whole number from zero up.
    pub fn count(&self) -> Result<usize> {
        self.as_text().and_then(|text| text.parse().ok()).ok_or_else(|| self.expected("a whole number"))
    }

    /// A whole number from one up.
    pub fn positive_count(&self) -> Result<usize> {
        self.count().ok().filter(|count| *count > 0).ok_or_else(|| self.expected("a whole number above zero"))
    }

    pub fn list(&self) -> Result<&[Self]> {
        if let Value::List(items) = &self.value { Ok(items) } else { Err(self.expected("a list")) }
    }

    /// The items of a list, or else this value alone.
    pub fn one_or_list(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// A name, or a list of them.
    pub fn names(&self) -> Result<Vec<String>> {
        self.one_or_list().iter().map(Self::string).collect()
    }

    pub fn as_map(&self) -> Option<&[Entry]> {
        if let Value::Map(entries) = &self.value { Some(entries) } else { None }
    }

    pub fn map(&self) -> Result<&[Entry]> {
        self.as_map().ok_or_else(|| self.expected("a map"))
    }

    /// The entry of a map under `key`, even if its value is null.
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.as_map()?.iter().find(|entry| &*entry.key == key)
    }

    /// The value of a map under `key`. Null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.node).filter(|node| !node.is_null())
    }

    /// The value under `key`, as `read` understands it.
    pub fn read<'a, T>(&'a self, key: &str, read: impl FnOnce(&'a Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The value under a key that has to be there.
    pub fn require(&self, key: &str) -> Result<&Self> {
        self.map()?;
        self.get(key).ok_or_else(|| self.error(format!("the key `{key}` is missing")))
    }

    /// Refuses a map that has any key but `known`. `what` names the map.
    pub fn check_keys(&self, what: &str, known: &[&str]) -> Result<()> {
        let listed = || known.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
        let entries = self.map().map_err(|error| error.with_help(format!("its keys are {}", listed())))?;
        match entries.iter().find(|entry| !known.contains(&&*entry.key)) {
            Some(entry) => Err(entry.unknown(what, known)),
            None => Ok(()),
        }
    }

    /// The choice that this word names, in any letter case. `what` names the set.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text()?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let hint = penstock_plan::suggest(word, choices.iter().map(|(name, _)| *name));
            self.error(format!("unknown {what} `{word}`")).with_help(hint)
        })
    }

    pub fn to_json(&self) -> Result<Json> {
        Ok(match &self.value {
            Value::Scalar(_, Scalar::Null) => Json::Null,
            Value::Scalar(_, Scalar::Boolean(value)) => Json::Bool(*value),
            Value::Scalar(_, Scalar::Integer(value)) => serde_json::Number::from_i128(*value).into(),
            Value::Scalar(_, Scalar::Float(value)) if value.is_finite() => Json::from(*value),
            Value::Scalar(_, Scalar::Float(_)) => return Err(self.expected("a finite number")),
            Value::Scalar(text, Scalar::Text) => Json::from(&**text),
            Value::List(_) => Json::Array(self.json_list()?),
            Value::Map(entries) => {
                let members = entries.iter().map(|entry| Ok((entry.key.to_string(), entry.node.to_json()?)));
                Json::Object(members.collect::<Result<_>>()?)
            }
        })
    }

    pub fn json_list(&self) -> Result<Vec<Json>> {
        self.list()?.iter().map(Self::to_json).collect()
    }
}

impl Entry {
    /// An error that points at the key.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::pipeline(message).at(self.place.clone())
    }

    /// Refuses this key of the map that `what` names.
    pub fn unknown(&self, what: &str, known: &[&str]) -> Error {
        let hint = match known {
            [] => "it takes no keys".into(),
            _ => penstock_plan::suggest(&self.key, known.iter().copied()),
        };
        self.error(format!("unknown key `{}` in {what}", self.key)).with_help(hint)
    }

    /// Refuses a key that Beam has and Penstock lacks.
    pub fn unsupported(&self) -> Error {
        self.error(format!("`{}` is not supported here", self.key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_scalars_follow_the_core_schema_and_lose_no_digit() {
        assert_eq!(Scalar::of_plain("-9223372036854775808"), Scalar::Integer(i64::MIN.into()));
        assert_eq!(Scalar::of_plain("0x1F"), Scalar::Integer(31));
        assert_eq!(Scalar::of_plain("1e3"), Scalar::Float(1000.0));
        assert_eq!(Scalar::of_plain("-.5"), Scalar::Float(-0.5));
        for text in ["no", "on", "12:30", "1_000", "02134", "18446744073709551616", "inf", "nan", "-", "+", "1e999"] {
            assert_eq!(Scalar::of_plain(text), Scalar::Text, "{text}");
        }
    }
}
