//! Calls that count in units of time, or move between time zones.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use penstock_plan::{Error, Result, suggest, types};

use super::coerce;
use crate::kernels::times::{self, Unit};
use crate::node::{Effect, Node, spread};

/// A constant, in lower case.
pub fn word(node: &Node) -> String {
    node.as_literal().map(|word| word.to_string().to_lowercase()).unwrap_or_default()
}

fn unit(node: &Node) -> Result<Unit> {
    let name = word(node);
    times::UNITS.iter().find(|(known, _)| *known == name).map(|(_, unit)| *unit).ok_or_else(|| {
        Error::pipeline(format!("`{name}` is no unit of time"))
            .with_help(suggest(&name, times::UNITS.map(|(name, _)| name)))
    })
}

fn instant(node: &Node) -> Result<Node> {
    coerce(node.clone(), &types::timestamp())
}

/// The same clock readings with no zone, which DataFusion would look up for each row though it is UTC.
pub fn without_zone(node: Node) -> Node {
    if *node.data_type() != types::timestamp() {
        return node;
    }
    node.map(DataType::Timestamp(TimeUnit::Microsecond, None), Effect::Pure, |instants| {
        Ok(Arc::new(instants.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(None::<String>)))
    })
}

/// `date_trunc`.
pub fn truncate(to: &Node, time: &Node) -> Result<Node> {
    let unit = unit(to)?;
    Ok(instant(time)?.map(types::timestamp(), Effect::Fallible, move |instants| times::truncate(instants, unit)))
}

/// `timestampdiff`: the whole units from one time to another.
pub fn elapsed(counted: &Node, from: &Node, to: &Node) -> Result<Node> {
    let unit = unit(counted)?;
    Ok(Node::apply(vec![instant(from)?, instant(to)?], DataType::Int64, Effect::Fallible, move |both, rows| {
        times::elapsed(&spread(&both[0], rows)?, &spread(&both[1], rows)?, unit)
    }))
}

/// `timestampadd`.
pub fn add(counted: &Node, count: &Node, time: &Node) -> Result<Node> {
    let (unit, operands) = (unit(counted)?, vec![coerce(count.clone(), &DataType::Int64)?, instant(time)?]);
    Ok(Node::apply(operands, types::timestamp(), Effect::Fallible, move |both, rows| {
        times::add(&spread(&both[0], rows)?, &spread(&both[1], rows)?, unit)
    }))
}

/// `from_utc_timestamp`, or with `is_local`, `to_utc_timestamp`.
pub fn shift_zone(time: &Node, zone: &Node, is_local: bool) -> Result<Node> {
    let name = zone.as_literal().map(ToString::to_string).unwrap_or_default();
    let zone = name.parse().map_err(|_| {
        Error::pipeline(format!("`{name}` is no time zone"))
            .with_help("give a constant such as 'Europe/Paris' or '+02:00'")
    })?;
    Ok(instant(time)?
        .map(types::timestamp(), Effect::Fallible, move |instants| times::shift_zone(instants, zone, is_local)))
}
