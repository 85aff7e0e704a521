//! The `windowing` block, and the spelling of times and lengths of time.

use penstock_model::time::{self, FOREVER};
use penstock_model::{
    Accumulation, Calendar, CalendarUnit, Micros, Sliding, TimestampCombiner, Trigger, WindowFn, Windowing, duration,
};
use penstock_plan::{Result, nearest};

use crate::parse::map_or_its_text;
use crate::tree::Node;

/// The most sliding or count windows that one row may be in.
const MAX_WINDOWS_PER_ROW: u64 = 1_000_000;

type Keys = &'static [&'static str];
type Reader<T> = fn(&Node) -> Result<T>;

/// Each type of window, with the keys that only it takes.
const WINDOWS: &[(&str, (Keys, Reader<WindowFn>))] = &[
    ("global", (&[], |_| Ok(WindowFn::Global))),
    ("fixed", (&["size", "offset"], |node| sliding(node, "size"))),
    ("sliding", (&["size", "period", "offset"], |node| sliding(node, "period"))),
    ("sessions", (&["gap"], |node| Ok(WindowFn::Sessions { gap: positive_length(node.require("gap")?)? }))),
    ("calendar", (&["unit", "time_zone"], calendar)),
    ("count", (&["size", "period"], count)),
];
const COMMON_KEYS: &[&str] = &["type", "trigger", "allowed_lateness", "accumulation", "timestamp_combiner"];

const ACCUMULATIONS: &[(&str, Accumulation)] = &[
    ("discarding", Accumulation::Discarding),
    ("accumulating", Accumulation::Accumulating),
    ("retracting", Accumulation::Retracting),
];
const TIMESTAMP_COMBINERS: &[(&str, TimestampCombiner)] = &[
    ("end_of_window", TimestampCombiner::EndOfWindow),
    ("earliest", TimestampCombiner::Earliest),
    ("latest", TimestampCombiner::Latest),
];
const UNITS: &[(&str, CalendarUnit)] = &[
    ("day", CalendarUnit::Day),
    ("week", CalendarUnit::Week),
    ("month", CalendarUnit::Month),
    ("year", CalendarUnit::Year),
];

/// Each trigger that is one key and its value.
const TRIGGERS: &[(&str, Reader<Trigger>)] = &[
    ("watermark", watermark),
    ("count", |node| Ok(Trigger::Count(node.positive_count()? as u64))),
    ("period", |node| positive_length(node).map(Trigger::Period)),
    ("delay", |node| length(node).map(Trigger::Delay)),
    ("when", |node| node.string().map(Trigger::When)),
    ("repeat", |node| Ok(Trigger::Repeat { each: inner(node)?, until: None })),
    ("sequence", |node| parts(node).map(Trigger::Sequence)),
    ("any", |node| parts(node).map(Trigger::Any)),
    ("all", |node| parts(node).map(Trigger::All)),
];

/// The keys of a `windowing` block of any type.
pub fn keys() -> impl Iterator<Item = &'static str> {
    COMMON_KEYS.iter().chain(WINDOWS.iter().flat_map(|(_, (keys, _))| *keys)).copied()
}

/// Reads a whole `windowing` block.
pub fn windowing(node: &Node) -> Result<Windowing> {
    let node = &map_or_its_text(node)?;
    let kind = node.require("type")?;
    let (keys, windows) = kind.choice("window type", WINDOWS)?;
    node.check_keys(&format!("{} windowing", kind.text()?), &[keys, COMMON_KEYS].concat())?;
    Ok(Windowing {
        windows: windows(node)?,
        trigger: node.read("trigger", trigger)?.unwrap_or_default(),
        allowed_lateness: node.read("allowed_lateness", length_or_forever)?.unwrap_or(0),
        accumulation: node.read("accumulation", |mode| mode.choice("accumulation", ACCUMULATIONS))?,
        timestamp_combiner: node
            .read("timestamp_combiner", |name| name.choice("timestamp combiner", TIMESTAMP_COMBINERS))?
            .unwrap_or_default(),
    })
}

fn sliding(node: &Node, period_key: &str) -> Result<WindowFn> {
    let (size, period) = (positive_length(node.require("size")?)?, positive_length(node.require(period_key)?)?);
    check_overlap(node, size as u64, period as u64)?;
    let offset = node.read("offset", signed_length)?.unwrap_or(0).rem_euclid(period);
    Ok(WindowFn::Sliding(Sliding { size, period, offset }))
}

fn count(node: &Node) -> Result<WindowFn> {
    let size = node.require("size")?.positive_count()?;
    let period = node.read("period", Node::positive_count)?.unwrap_or(size);
    check_overlap(node, size as u64, period as u64)?;
    Ok(WindowFn::Count { size, period })
}

fn check_overlap(node: &Node, size: u64, period: u64) -> Result<()> {
    let windows = size.div_ceil(period);
    if windows > MAX_WINDOWS_PER_ROW {
        let message = format!("each row would be in {windows} windows, and the limit is {MAX_WINDOWS_PER_ROW}");
        return Err(node.require("period")?.error(message).with_help("use a longer `period`, or a smaller `size`"));
    }
    Ok(())
}

fn calendar(node: &Node) -> Result<WindowFn> {
    let unit = node.require("unit")?.choice("calendar unit", UNITS)?;
    Ok(WindowFn::Calendar(Calendar { unit, zone: node.read("time_zone", time_zone)?.unwrap_or(chrono_tz::UTC) }))
}

fn time_zone(node: &Node) -> Result<chrono_tz::Tz> {
    let name = node.text()?;
    name.parse().map_err(|_| {
        let hint = match nearest(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())) {
            Some(zone) => format!("did you mean `{zone}`?"),
            None => "use an IANA name, such as `Europe/Paris`".into(),
        };
        node.error(format!("unknown time zone `{name}`")).with_help(hint)
    })
}

fn trigger(node: &Node) -> Result<Trigger> {
    if node.as_text() == Some("watermark") {
        return Ok(Trigger::default());
    }
    let expected = || node.expected("one trigger, such as `watermark` or `{count: 10}`");
    let entries = node.as_map().ok_or_else(expected)?;
    if let Some(until) = node.entry("until") {
        let each = node.get("repeat").ok_or_else(|| until.error("`until` needs a `repeat` beside it"))?;
        node.check_keys("a `repeat` trigger", &["repeat", "until"])?;
        return Ok(Trigger::Repeat { each: inner(each)?, until: Some(inner(&until.node)?) });
    }
    node.check_keys("a trigger", &TRIGGERS.iter().map(|(name, _)| *name).collect::<Vec<_>>())?;
    match (entries, TRIGGERS.iter().find(|(name, _)| node.entry(name).is_some())) {
        ([entry], Some((_, read))) => read(&entry.node),
        _ => Err(expected().with_help("join several with `any`, `all` or `sequence`")),
    }
}

fn inner(node: &Node) -> Result<Box<Trigger>> {
    trigger(node).map(Box::new)
}

fn watermark(node: &Node) -> Result<Trigger> {
    if !node.is_null() {
        node.check_keys("a `watermark` trigger", &["early", "late"])?;
    }
    Ok(Trigger::Watermark { early: node.read("early", inner)?, late: node.read("late", inner)? })
}

fn parts(node: &Node) -> Result<Vec<Trigger>> {
    match node.list()? {
        [] => Err(node.error("this list needs at least one trigger")),
        parts => parts.iter().map(trigger).collect(),
    }
}

/// A length of time, from zero up.
pub fn length(node: &Node) -> Result<Micros> {
    let length = node.as_text().and_then(duration::parse);
    length.ok_or_else(|| node.expected("a length of time").with_help("write it as 500ms, 10s, 5m, 1h or 1d"))
}

/// A length of time above zero.
pub fn positive_length(node: &Node) -> Result<Micros> {
    Some(length(node)?).filter(|length| *length > 0).ok_or_else(|| node.expected("a length of time above zero"))
}

fn signed_length(node: &Node) -> Result<Micros> {
    let negated = node.as_text().and_then(|text| duration::parse(text.strip_prefix('-')?));
    negated.map_or_else(|| length(node), |length| Ok(-length))
}

fn length_or_forever(node: &Node) -> Result<Micros> {
    if node.as_text() == Some("forever") { Ok(FOREVER) } else { length(node) }
}

/// Epoch seconds, or date-time text.
pub fn instant(node: &Node) -> Result<Micros> {
    let text = node.text()?;
    let instant = match (text.parse(), text.parse()) {
        (Ok(seconds), _) => time::from_seconds(seconds),
        (_, Ok(seconds)) => time::from_fractional_seconds(seconds),
        _ => time::parse(text.as_bytes()),
    };
    instant.map_err(|problem| node.error(format!("`{text}` {problem}")))
}
