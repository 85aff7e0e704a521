//! As much of Python's `datetime` as dates a path in a template.
//!
//! The template engine adds and subtracts only numbers. So a `timedelta` is its microseconds, and a date or a time is
//! its microseconds on top of a mark that no real number comes near.

use std::fmt::Write;

use chrono::{DateTime, Local, NaiveDateTime, NaiveTime, Utc};
use minijinja::value::{Kwargs, from_args};
use minijinja::{Error, ErrorKind, Value};

/// The digits that every marked number starts with.
const MARK: i128 = 86_420_975_310_864_209;
const TIME_ZERO: i128 = MARK * 10_i128.pow(20) + 2 * 10_i128.pow(19);
const DATE_ZERO: i128 = MARK * 10_i128.pow(20) + 7 * 10_i128.pow(19);

/// The keywords of `timedelta`, in microseconds.
const UNITS: [(&str, f64); 7] = [
    ("weeks", 604_800e6),
    ("days", 86_400e6),
    ("hours", 3_600e6),
    ("minutes", 60e6),
    ("seconds", 1e6),
    ("milliseconds", 1e3),
    ("microseconds", 1.0),
];

/// The module, with its clock read once.
pub fn module() -> Value {
    let now = Utc::now();
    let giving = |moment: Moment| Value::from_function(move || moment.value());
    let local = now.with_timezone(&Local).naive_local();
    let (here, utc) = (giving(Moment::time(local)), giving(Moment::time(now.naive_utc())));
    Value::from_pairs([
        ("datetime", Value::from_pairs([("now", here.clone()), ("today", here), ("utcnow", utc)])),
        ("date", Value::from_pairs([("today", giving(Moment::date(local)))])),
        ("timedelta", Value::from_function(timedelta)),
    ])
}

fn timedelta(days: Option<f64>, keywords: Kwargs) -> Result<i64, Error> {
    let mut micros = days.unwrap_or_default() * 86_400e6;
    for (unit, length) in UNITS {
        micros += keywords.get::<Option<f64>>(unit)?.unwrap_or_default() * length;
    }
    keywords.assert_all_used()?;
    Ok(micros.round() as i64)
}

/// Refuses rendered text that shows a date or a time as its number, as `~` and filters would.
pub fn check_hidden(text: &str) -> Result<(), Error> {
    if text.contains(&MARK.to_string()) {
        let cure = "make a date or a time text with `strftime`, and move a date only by whole days";
        return Err(Error::new(ErrorKind::InvalidOperation, cure));
    }
    Ok(())
}

/// A `datetime` or a `date`.
#[derive(Clone, Copy)]
pub struct Moment {
    at: NaiveDateTime,
    is_date: bool,
}

impl Moment {
    fn time(at: NaiveDateTime) -> Self {
        Self { at, is_date: false }
    }

    fn date(at: NaiveDateTime) -> Self {
        Self { at: at.date().into(), is_date: true }
    }

    fn value(self) -> Value {
        let zero = if self.is_date { DATE_ZERO } else { TIME_ZERO };
        Value::from(zero + i128::from(self.at.and_utc().timestamp_micros()))
    }

    /// The one that `value` stands for, if any.
    pub fn of(value: &Value) -> Option<Self> {
        let number = i128::try_from(value.clone()).ok().filter(|_| value.is_integer())?;
        let since =
            |zero: i128| Some(DateTime::from_timestamp_micros(number.checked_sub(zero)?.try_into().ok()?)?.naive_utc());
        let date = since(DATE_ZERO).filter(|at| at.time() == NaiveTime::MIN);
        date.map(Self::date).or_else(|| since(TIME_ZERO).map(Self::time))
    }

    /// Calls one of Python's methods.
    pub fn call(self, method: &str, args: &[Value]) -> Result<Value, Error> {
        match method {
            "strftime" => self.format(from_args::<(&str,)>(args)?.0).map(Value::from),
            "isoformat" => self.text().map(|text| text.replace(' ', "T").into()),
            "date" => Ok(Self::date(self.at).value()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }

    /// As Python's `str` gives it.
    pub fn text(self) -> Result<String, Error> {
        self.format(if self.is_date { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S.%f" })
    }

    fn format(self, format: &str) -> Result<String, Error> {
        let mut text = String::new();
        // Python's `%f` is microseconds.
        write!(text, "{}", self.at.format(&format.replace("%f", "%6f"))).map_err(|_| {
            Error::new(ErrorKind::InvalidOperation, format!("`{format}` is not a format of a local time"))
        })?;
        Ok(text)
    }
}
