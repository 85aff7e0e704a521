//! The flags that give template variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::Args;
use penstock_yaml::Variables;
use serde_json::Value;

const NAMES_FLAG: &str = "--jinja_variable_flags";
const NAMED_FLAG: &str = "--named-variable";

#[derive(Args)]
#[command(next_help_heading = "Template variables")]
pub struct VariableArguments {
    /// Set a variable to exactly this text; may be repeated
    #[arg(short = 'p', value_name = "KEY=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// Set variables of any type from a JSON object
    #[arg(long = "jinja_variables", alias = "jinja-variables", value_name = "JSON", value_parser = object)]
    json: Vec<BTreeMap<String, Value>>,
    /// Take `--NAME=VALUE` as a variable, for each of these comma-separated names
    #[arg(long = &NAMES_FLAG[2..], value_name = "NAMES")]
    _names: Vec<String>,
    #[arg(long = &NAMED_FLAG[2..], hide = true, value_parser = assignment)]
    named: Vec<(String, String)>,
}

impl VariableArguments {
    pub fn values(&self) -> Variables {
        let named = self.named.iter().map(|(key, text)| (key.clone(), Value::from(text.as_str())));
        let json = self.json.iter().flat_map(Clone::clone).chain(named).collect();
        Variables { json, text: self.parameters.iter().cloned().collect() }
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn object(text: &str) -> Result<BTreeMap<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))
}

/// Rewrites each flag that `--jinja_variable_flags` names as one that the parser knows beforehand.
pub fn gather_named_flags(arguments: Vec<OsString>) -> Vec<OsString> {
    let lists = (0..arguments.len()).filter_map(|at| flag_value(&arguments[at..], NAMES_FLAG));
    let names: Vec<&str> = lists.flat_map(|(list, _)| list.split(',')).filter(|name| !name.is_empty()).collect();
    let (mut rewritten, mut rest) = (Vec::new(), &arguments[..]);
    while let Some(word) = rest.first() {
        let named = names.iter().find_map(|name| Some((name, flag_value(rest, &format!("--{name}"))?)));
        let (word, used) = match named {
            Some((name, (value, used))) => (format!("{NAMED_FLAG}={name}={value}").into(), used),
            None => (word.clone(), 1),
        };
        rewritten.push(word);
        rest = &rest[used..];
    }
    rewritten
}

/// The value of `FLAG=VALUE` or `FLAG VALUE` at the start of `words`, and how many words that is.
fn flag_value<'a>(words: &'a [OsString], flag: &str) -> Option<(&'a str, usize)> {
    match words.first()?.to_str()?.strip_prefix(flag)? {
        "" => Some((words.get(1)?.to_str()?, 2)),
        rest => Some((rest.strip_prefix('=')?, 1)),
    }
}
