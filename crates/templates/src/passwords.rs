//! Finds the secrets that a pipeline's text, a parameter or a URL spells out.

use std::sync::LazyLock;

use regex::{Match, Regex};

const PATTERN: &str = r#"(?ix) ^\s*password:\s+(.+) | ://[^/:@\s]*:([^\s]+)@
    | password['"]?\s*[:=]\s*("(?:[^"\\]|\\.)*"?|'(?:[^']|'')*'?|[^\s,}'"]+)"#;

/// Puts a `*` for each byte of a password that is written as a key, a property or part of a URL.
pub fn mask_passwords(text: &str) -> String {
    static PASSWORD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    let is_spelled_out = |value: &Match| !["${", "{{"].iter().any(|stand_in| value.as_str().contains(stand_in));
    let mask = |line: &str| {
        let mut masked = line.to_owned();
        for found in PASSWORD.iter().flat_map(|pattern| pattern.captures_iter(line)) {
            for value in found.iter().skip(1).flatten().filter(is_spelled_out) {
                masked.replace_range(value.range(), &"*".repeat(value.len()));
            }
        }
        masked
    };
    text.split('\n').map(mask).collect::<Vec<_>>().join("\n")
}

/// A template's location as it may be shown and compared: a signed URL's query is its secret, and changes.
pub fn without_query(location: &str) -> &str {
    location.split_once('?').map_or(location, |(rest, _)| rest)
}
