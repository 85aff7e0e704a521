//! Spells a case as a pipeline, in which every branch prints its rows under its number.

use serde_json::{Value, json};

use super::case::{Branch, Case, Event, seconds};
use super::model::{
    FOREVER, Fields, Function, Grouping, Row, Rule, Stage, Stamp, Summary, Trigger, Windowing, Windows,
};

pub fn document(case: &Case) -> String {
    let mut steps = source(case);
    for (number, branch) in case.branches.iter().enumerate() {
        steps.extend(chain(number, branch));
    }
    steps.iter().fold("pipeline:\n  transforms:\n".into(), |text, step| format!("{text}    - {step}\n"))
}

fn source(case: &Case) -> Vec<Value> {
    let elements = |rows: &[Row]| rows.iter().map(|row| row.fields.clone()).collect::<Vec<_>>();
    if case.batch {
        return vec![
            json!({"type": "Create", "config": {"elements": elements(&case.rows())}}),
            json!({"type": "AssignTimestamps", "name": "In", "input": "Create", "config": {"timestamp": "t"}}),
        ];
    }
    let events = case.events.iter().map(|event| match event {
        Event::Rows(rows) => json!({"rows": elements(rows)}),
        Event::Watermark(time) => json!({"watermark": seconds(*time)}),
        Event::Clock(time) => json!({"clock": seconds(*time)}),
    });
    vec![json!({"type": "TestStream", "name": "In", "config": {"timestamp": "t", "events": Value::from_iter(events)}})]
}

fn chain(number: usize, branch: &Branch) -> Vec<Value> {
    let (mut steps, mut input) = (Vec::new(), "In".to_string());
    let print = |input: &str, mut steps: Vec<Value>, labels: Value| {
        steps.push(json!({"type": "ToChangelog"}));
        steps.push(json!({"type": "MapToFields", "config": {"append": true, "fields": labels}}));
        steps.push(json!({"type": "WriteToJson", "config": {"path": "-"}}));
        json!({"type": "chain", "name": format!("Print{}", input.replace('.', "")), "input": input, "transforms": steps})
    };
    for (place, stage) in branch.stages.iter().enumerate() {
        let mut step = transform(stage);
        step["input"] = json!(input);
        input = format!("B{number}S{place}");
        step["name"] = json!(input);
        steps.push(step);
        if let Stage::Group(_) = stage {
            steps.push(print(&format!("{input}.late"), vec![], json!({"branch": number, "late_at": place})));
        }
    }
    let shown = if branch.groups() { 3 + usize::from(branch.shows_panes) } else { 1 };
    let items = &["timestamp", "window_start", "window_end", "pane_info"][..shown];
    let show = vec![json!({"type": "ExtractWindowingInfo", "config": {"fields": items}})];
    steps.push(print(&input, show, json!({"branch": number})));
    steps
}

fn transform(stage: &Stage) -> Value {
    let step = |kind: &str, config: Value| json!({"type": kind, "config": config});
    match stage {
        Stage::Group(grouping) => group(grouping),
        Stage::Filter(bound) => step("Filter", json!({"keep": format!("v < {bound}")})),
        Stage::Rekey(bound) => step(
            "MapToFields",
            json!({"fields": {"v": "v", "k": format!("CASE WHEN v > {bound} THEN 'x' ELSE 'y' END")}}),
        ),
        Stage::Explode => json!({"type": "chain", "transforms": [
            step("Explode", json!({"fields": "all"})),
            step("MapToFields", json!({"fields": {"v": "`all`", "k": "'x'"}})),
        ]}),
        Stage::Trail(delay) => step("AssignTimestamps", json!({"timestamp": "t", "max_delay": seconds(*delay)})),
        Stage::Deduplicate { within: None } => step("Deduplicate", json!({"by": "k"})),
        Stage::Deduplicate { within: Some(within) } => {
            step("Deduplicate", json!({"by": "k", "within": seconds(*within)}))
        }
    }
}

fn group(grouping: &Grouping) -> Value {
    let mut step = match &grouping.summary {
        Summary::Top { n, descending } => {
            json!({"type": "Top", "config": {"n": n, "order_by": "v", "descending": descending}})
        }
        Summary::Combine(functions) => {
            let combine: Fields =
                functions.iter().map(|(name, function)| (name.to_string(), aggregate(*function))).collect();
            json!({"type": "Combine", "config": {"combine": combine}})
        }
    };
    step["config"]["group_by"] = if grouping.keyed { json!(["k"]) } else { json!([]) };
    if !grouping.inherited {
        step["windowing"] = windowing(&grouping.windowing);
    }
    step
}

fn lower_case(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn aggregate(function: Function) -> Value {
    match function {
        Function::CountDistinct => json!("count(distinct v)"),
        Function::Median => json!("median(CAST(v AS DOUBLE))"),
        _ => json!({"value": "v", "fn": lower_case(function)}),
    }
}

fn windowing(windowing: &Windowing) -> Value {
    let mut block = match windowing.windows {
        Windows::Global => json!({"type": "global"}),
        Windows::Fixed { size, offset } => json!({"type": "fixed", "size": seconds(size), "offset": seconds(offset)}),
        Windows::Sliding { size, period, offset } => {
            json!({"type": "sliding", "size": seconds(size), "period": seconds(period), "offset": seconds(offset)})
        }
        Windows::Sessions { gap } => json!({"type": "sessions", "gap": seconds(gap)}),
        Windows::Calendar { unit, zone } => {
            json!({"type": "calendar", "unit": lower_case(unit), "time_zone": zone.name()})
        }
        Windows::Count { size, period } => json!({"type": "count", "size": size, "period": period}),
    };
    if windowing.trigger != Trigger::default() {
        block["trigger"] = trigger(&windowing.trigger);
    }
    match windowing.lateness {
        0 => {}
        FOREVER => block["allowed_lateness"] = json!("forever"),
        lateness => block["allowed_lateness"] = json!(seconds(lateness)),
    }
    if let Some(mode) = windowing.mode {
        block["accumulation"] = json!(lower_case(mode));
    }
    if windowing.stamp != Stamp::EndOfWindow {
        block["timestamp_combiner"] = json!(lower_case(windowing.stamp));
    }
    block
}

fn trigger(Trigger { rule, .. }: &Trigger) -> Value {
    let list = |parts: &[Trigger]| Value::from_iter(parts.iter().map(trigger));
    let map = |parts: [(&str, Option<&Trigger>); 2]| {
        Value::from_iter(parts.into_iter().filter_map(|(key, part)| Some((key, trigger(part?)))))
    };
    match rule {
        Rule::Watermark { early: None, late: None } => json!("watermark"),
        Rule::Watermark { early, late } => {
            json!({"watermark": map([("early", early.as_deref()), ("late", late.as_deref())])})
        }
        Rule::Count(rows) => json!({"count": rows}),
        Rule::Period(period) => json!({"period": seconds(*period)}),
        Rule::Delay(delay) => json!({"delay": seconds(*delay)}),
        Rule::Above(bound) => json!({"when": format!("v > {bound}")}),
        Rule::Repeat { each, until } => map([("repeat", Some(each)), ("until", until.as_deref())]),
        Rule::Sequence(parts) => json!({"sequence": list(parts)}),
        Rule::Any(parts) => json!({"any": list(parts)}),
        Rule::All(parts) => json!({"all": list(parts)}),
    }
}
