//! A message's text, and the functions that fill its `{{holes()}}`.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use penstock_model::Micros;
use penstock_plan::{Error, Result, suggest};

const MAX_DEPTH: usize = 32;
const MAX_LETTERS: usize = 1 << 20;
const COUNTRIES: [&str; 8] = ["Brazil", "Canada", "Egypt", "France", "India", "Japan", "Kenya", "Peru"];

/// Each function, as it is called.
const FUNCTIONS: [&str; 19] = [
    "uuid()",
    "bool()",
    "timestamp()",
    "index()",
    "ipv4()",
    "ipv6()",
    "country()",
    "username()",
    "email()",
    "integer(LEAST, MOST)",
    "long(LEAST, MOST)",
    "float(LEAST, MOST)",
    "double(LEAST, MOST)",
    "alpha(SHORTEST, LONGEST)",
    "alphaNumeric(SHORTEST, LONGEST)",
    "random(VALUE, ...)",
    "concat(VALUE, ...)",
    "put(\"KEY\", VALUE)",
    "get(\"KEY\")",
];

/// Text, or a way to make some.
#[derive(Debug)]
pub enum Form {
    Text(String),
    Concat(Vec<Form>),
    Random(Vec<Form>),
    Integer(RangeInclusive<i64>),
    Float(f64, f64),
    Letters(RangeInclusive<usize>, fn(&mut fastrand::Rng) -> char),
    Put(String, Box<Form>),
    Get(String),
    Plain(fn(&mut Filling, &mut String) -> std::fmt::Result),
}

/// What the holes of one message are filled from.
#[derive(Debug, Default)]
pub struct Filling {
    random: fastrand::Rng,
    kept: HashMap<String, String>,
    number: u64,
    now: Micros,
}

impl Filling {
    /// Starts on the message of this number.
    pub fn at(&mut self, number: u64, now: Micros) -> &mut Self {
        (self.number, self.now) = (number, now);
        self.kept.values_mut().for_each(String::clear);
        self
    }
}

impl Form {
    /// Line breaks go, with the spaces around them, so that each message is one line.
    pub fn parse(template: &str) -> Result<Self> {
        let template: String = template.lines().map(str::trim).collect();
        let (mut parts, mut parser) = (Vec::new(), Parser { rest: &template, keys: Vec::new() });
        while let Some(at) = parser.rest.find("{{") {
            // Of three braces, the first is the text's own.
            let at = at + parser.rest[at..].bytes().take_while(|byte| *byte == b'{').count() - 2;
            parts.push(Self::Text(parser.rest[..at].into()));
            let hole = &parser.rest[at..];
            parser.rest = &hole[2..];
            let blame = |error: Error| {
                error.within(format_args!(
                    "in the message's hole `{:.60}`",
                    hole.split_inclusive("}}").next().unwrap_or(hole)
                ))
            };
            parts.push(parser.value(0).and_then(|form| parser.expect("}}").map(|()| form)).map_err(blame)?);
        }
        parts.push(Self::Text(parser.rest.into()));
        Ok(Self::Concat(parts))
    }

    pub fn fill(&self, filling: &mut Filling, out: &mut String) {
        let random = &mut filling.random;
        // Writing to a string never fails.
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Concat(parts) => parts.iter().for_each(|part| part.fill(filling, out)),
            Self::Random(choices) => random.choice(choices).into_iter().for_each(|choice| choice.fill(filling, out)),
            Self::Integer(range) => drop(write!(out, "{}", random.i64(range.clone()))),
            Self::Float(least, most) => drop(write!(out, "{:?}", least + random.f64() * (most - least))),
            Self::Letters(lengths, letter) => out.extend((0..random.usize(lengths.clone())).map(|_| letter(random))),
            Self::Put(key, value) => {
                let start = out.len();
                value.fill(filling, out);
                filling.kept.insert(key.clone(), out[start..].into());
            }
            Self::Get(key) => out.push_str(filling.kept.get(key).map_or("", String::as_str)),
            Self::Plain(write) => drop(write(filling, out)),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// Those that have been put.
    keys: Vec<String>,
}

impl Parser<'_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.trim_start().strip_prefix(text).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(Error::pipeline(format!("expected `{text}`"))) }
    }

    /// A call, text in quotes, or a number.
    fn value(&mut self, depth: usize) -> Result<Form> {
        if let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) {
            // Escapes stay as they are, since the text is mostly JSON.
            let mut is_escaped = false;
            let is_end = |it: char| {
                let is_bare = !is_escaped;
                is_escaped = is_bare && it == '\\';
                is_bare && quote.starts_with(it)
            };
            let (text, rest) =
                self.rest.split_once(is_end).ok_or_else(|| Error::pipeline("a quote is never closed"))?;
            self.rest = rest;
            return Ok(Form::Text(text.into()));
        }
        let rest = self.rest.trim_start();
        let word;
        (word, self.rest) =
            rest.split_at(rest.find(|it: char| !it.is_alphanumeric() && !"_.+-".contains(it)).unwrap_or(rest.len()));
        if !self.eat("(") {
            let is_constant = word.parse::<f64>().is_ok() || word.parse::<bool>().is_ok();
            return if is_constant {
                Ok(Form::Text(word.into()))
            } else {
                Err(Error::pipeline("expected a call, such as `uuid()`"))
            };
        }
        if depth > MAX_DEPTH {
            return Err(Error::pipeline(format!("calls nest more than {MAX_DEPTH} deep")));
        }
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.value(depth + 1)?);
        }
        self.call(word, arguments).ok_or_else(|| misuse(word))
    }

    fn call(&mut self, name: &str, mut arguments: Vec<Form>) -> Option<Form> {
        let lower = |lengths| Form::Letters(lengths, fastrand::Rng::lowercase);
        Some(match (name, &arguments[..]) {
            ("uuid", []) => Form::Plain(|it, out| {
                write!(out, "{}", uuid::Builder::from_random_bytes(it.random.u128(..).to_le_bytes()).as_uuid())
            }),
            ("bool", []) => Form::Plain(|it, out| write!(out, "{}", it.random.bool())),
            ("timestamp", []) => Form::Plain(|it, out| write!(out, "{}", it.now / 1000)),
            ("index", []) => Form::Plain(|it, out| write!(out, "{}", it.number)),
            ("ipv4", []) => Form::Plain(|it, out| write!(out, "{}", Ipv4Addr::from(it.random.u32(..)))),
            ("ipv6", []) => Form::Plain(|it, out| write!(out, "{}", Ipv6Addr::from(it.random.u128(..)))),
            ("country", []) => Form::Random(COUNTRIES.map(|country| Form::Text(country.into())).into()),
            ("username", []) => lower(6..=10),
            ("email", []) => Form::Concat(vec![lower(6..=10), Form::Text("@example.com".into())]),
            ("integer" | "long", [_, _]) => Form::Integer(bounds(&arguments)?),
            ("float" | "double", [_, _]) => bounds::<f64>(&arguments)
                .filter(|it| (it.end() - it.start()).is_finite())
                .map(|it| Form::Float(*it.start(), *it.end()))?,
            ("alpha" | "alphaNumeric", _) => {
                let lengths = if arguments.is_empty() {
                    10..=20
                } else {
                    bounds(&arguments).filter(|it| *it.end() <= MAX_LETTERS)?
                };
                Form::Letters(
                    lengths,
                    if name == "alpha" { fastrand::Rng::alphabetic } else { fastrand::Rng::alphanumeric },
                )
            }
            ("random", [_, ..]) => Form::Random(arguments),
            ("concat", _) => Form::Concat(arguments),
            ("put", [Form::Text(key), _]) => {
                self.keys.push(key.clone());
                Form::Put(key.clone(), Box::new(arguments.pop()?))
            }
            ("get", [Form::Text(key)]) if self.keys.contains(key) => Form::Get(key.clone()),
            _ => return None,
        })
    }
}

/// Two numbers in order, or one for both.
fn bounds<T: std::str::FromStr + PartialOrd>(arguments: &[Form]) -> Option<RangeInclusive<T>> {
    let ([Form::Text(least), ..], [Form::Text(most)] | [_, Form::Text(most)]) = (arguments, arguments) else {
        return None;
    };
    Some(least.parse().ok()?..=most.parse().ok()?).filter(|range| !range.is_empty())
}

fn misuse(name: &str) -> Error {
    let names = FUNCTIONS.map(|usage| usage.split('(').next().unwrap_or(usage));
    match names.iter().position(|known| *known == name) {
        Some(_) if name == "get" => Error::pipeline("`get` needs the key of an earlier `put`"),
        Some(place) => Error::pipeline(format!("`{name}` has the wrong arguments"))
            .with_help(format!("write {}", FUNCTIONS[place])),
        None => Error::pipeline(format!("the function `{name}` is not supported")).with_help(suggest(name, names)),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn holes_are_filled_within_their_bounds_and_a_message_is_one_line() {
        let template = r#"{"n": {{put("k", integer(-1, 1))}}, "same": {{ get("k") }}, "x": {{float(0.5, 1)}},
            "word": "{{concat(random("a,", 'b)'), alpha(2, 2))}}", "inner": {"id": "{{uuid()}}", "i": {{index()}}}}"#;
        let (form, mut filling, mut seen) = (Form::parse(template).unwrap(), Filling::default(), BTreeSet::new());
        filling.random.seed(1);
        for number in 0..100 {
            let mut text = String::new();
            form.fill(filling.at(number, 0), &mut text);
            let message: Value = text.parse().unwrap();
            let (word, x) = (message["word"].as_str().unwrap(), message["x"].as_f64().unwrap());
            assert!(!text.contains('\n') && word.len() == 4 && (0.5..=1.0).contains(&x), "{text}");
            assert_eq!([&message["same"], &message["inner"]["i"]], [&message["n"], &json!(number)]);
            assert_eq!(uuid::Uuid::parse_str(message["inner"]["id"].as_str().unwrap()).unwrap().get_version_num(), 4);
            seen.extend([message["n"].to_string(), word[..2].into()]);
        }
        assert_eq!(Vec::from_iter(seen), ["-1", "0", "1", "a,", "b)"]);
    }

    #[test]
    fn a_quote_closes_after_an_escaped_backslash() {
        let mut text = String::new();
        Form::parse(r#"{{concat("a\\", "\"b")}}"#).unwrap().fill(Filling::default().at(0, 0), &mut text);
        assert_eq!(text, r#"a\\\"b"#);
    }

    #[test]
    fn a_faulty_hole_is_named() {
        for (template, words) in [
            ("{{uid()}}", "`{{uid()}}`: the function `uid` is not supported; did you mean `uuid`?"),
            ("{{integer(2, 1)}}", "write integer(LEAST, MOST)"),
            ("{{get('k')}}", "an earlier `put`"),
            ("{{bool()", "expected `}}`"),
            (&format!("{{{{{}", "concat(".repeat(50)), "nest"),
        ] {
            let refusal = Form::parse(template).unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
