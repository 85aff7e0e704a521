//! Carries a parameter's text through the YAML parser unread.
//!
//! Jinja pastes text in before YAML is parsed, so a quote, a backslash or a `#` in a parameter would change the
//! document around it. Each such character travels as one of the code points that Unicode sets aside for a program's
//! internal use.

use std::borrow::Cow;

const MEANINGFUL: &str = "\\\"'#:,[]{}&*!|>%@`?- \t\r\n";
const FIRST_STAND_IN: u32 = 0xFDD0;

/// Adds nothing to the text of the scalar that it is in, and keeps that from being read as a number or a null.
pub const TEXT_MARK: char = '\u{FDEF}';

/// Hides the characters that mean something in YAML.
pub fn protect(text: &str) -> String {
    let stand_in = |character| char::from_u32(FIRST_STAND_IN + MEANINGFUL.find(character)? as u32);
    text.chars().map(|character| stand_in(character).unwrap_or(character)).collect()
}

/// Undoes [`protect`].
pub fn restore(text: &str) -> Cow<'_, str> {
    let original = |character| MEANINGFUL.as_bytes().get(u32::from(character).checked_sub(FIRST_STAND_IN)? as usize);
    if text.is_ascii() {
        return text.into();
    }
    let characters = text.chars().filter(|character| *character != TEXT_MARK);
    characters.map(|character| original(character).map_or(character, |byte| char::from(*byte))).collect()
}
