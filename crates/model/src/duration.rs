//! Lengths of time, spelled as Beam spells them.

use crate::time::{DAY, HOUR, MAX_TIME, MIN_TIME, MINUTE, Micros, SECOND};

const UNITS: [(&str, Micros); 5] = [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1000)];

/// Reads `500ms`, `10s`, `1.5m`, `1h` or `1d`; a bare number is seconds. `None` if the text is none of those, is
/// negative, or is longer than the range of event time.
pub fn parse(text: &str) -> Option<Micros> {
    let text = text.trim();
    let (number, suffix) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let unit = if suffix.is_empty() { SECOND } else { UNITS.iter().find(|(name, _)| *name == suffix)?.1 };
    let micros = (number.trim().parse::<f64>().ok()? * unit as f64).round();
    (0.0..=(MAX_TIME - MIN_TIME) as f64).contains(&micros).then_some(micros as Micros)
}

/// Spells a length of time in the largest unit that divides it.
pub fn to_text(length: Micros) -> String {
    match UNITS.iter().find(|(_, unit)| length != 0 && length % unit == 0) {
        Some((name, unit)) => format!("{}{name}", length / unit),
        None => format!("{}s", length as f64 / SECOND as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_beam_spells_them() {
        for (text, micros) in
            [("500ms", 500_000), ("10", 10 * SECOND), ("1.5m", 90 * SECOND), ("1d", 24 * HOUR), ("0", 0)]
        {
            assert_eq!(parse(text), Some(micros));
            assert_eq!(parse(&to_text(micros)), Some(micros));
        }
        for text in ["", "m", "-1s", "5 minutes", "inf", "nan", "1e30d"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
