//! A table's schema, and how it meets the columns of a pipeline.

use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use penstock_plan::types::{self, ANY, BYTES, TEXT};
use penstock_plan::{Error, Result};
use penstock_values::{canonical_type, map_type};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A table's columns, as the log spells them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    pub fields: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

/// A Delta type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Kind {
    Struct {
        fields: Vec<Column>,
    },
    Array {
        element_type: Box<Kind>,
        contains_null: bool,
    },
    Map {
        key_type: Box<Kind>,
        value_type: Box<Kind>,
        value_contains_null: bool,
    },
    #[serde(untagged)]
    Primitive(String),
}

/// Which types may go into a column of another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// Those whose values can be converted, and are checked as they are.
    Convertible,
    /// None: the files are already written.
    Exact,
}

fn primitives() -> [(&'static str, DataType); 13] {
    use DataType::*;
    [
        ("string", TEXT),
        ("long", Int64),
        ("integer", Int32),
        ("short", Int16),
        ("byte", Int8),
        ("double", Float64),
        ("float", Float32),
        ("boolean", Boolean),
        ("binary", BYTES),
        ("date", Date32),
        ("timestamp", types::timestamp()),
        ("timestamp_ntz", Timestamp(TimeUnit::Microsecond, None)),
        ("void", Null),
    ]
}

impl Kind {
    /// The type of a new column for values of a canonical type.
    fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let boxed = |field: &FieldRef| Self::of(field.data_type()).map(Box::new);
        Some(match data_type {
            &ANY | Null => Self::of(&TEXT)?,
            UInt8 => Self::of(&Int16)?,
            UInt16 => Self::of(&Int32)?,
            UInt32 => Self::of(&Int64)?,
            UInt64 => Self::of(&Decimal128(20, 0))?,
            Decimal128(precision, scale @ 0..) => Self::Primitive(format!("decimal({precision},{scale})")),
            List(item) => Self::Array { element_type: boxed(item)?, contains_null: true },
            Map(..) => {
                let (key, value) = entry_of(data_type)?;
                Self::Map { key_type: boxed(key)?, value_type: boxed(value)?, value_contains_null: true }
            }
            Struct(inner) if !inner.is_empty() => {
                let mut fields = Vec::new();
                extend(&mut fields, inner, Fit::Exact).ok()?;
                Self::Struct { fields }
            }
            other => Self::Primitive(primitives().into_iter().find(|(_, known)| known == other)?.0.into()),
        })
    }

    /// The Arrow type that its files are written from.
    fn stored(&self) -> Result<DataType, &str> {
        let decimal = |name: &str| {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
        };
        Ok(match self {
            Self::Struct { fields } => {
                let fields = fields.iter().map(|field| Ok(types::field(&field.name, field.kind.stored()?)));
                DataType::Struct(fields.collect::<Result<_, &str>>()?)
            }
            Self::Array { element_type, .. } => types::list(element_type.stored()?),
            Self::Map { key_type, value_type, .. } => map_type(key_type.stored()?, value_type.stored()?),
            Self::Primitive(name) => {
                let known = primitives().into_iter().find(|(known, _)| known == name).map(|(_, known)| known);
                known.or_else(|| decimal(name)).ok_or(name.as_str())?
            }
        })
    }

    /// Gives it any nested fields that `given` has and it lacks. False if it can't hold such values.
    fn admit(&mut self, given: &DataType, fit: Fit) -> bool {
        match (self, given, entry_of(given)) {
            (_, DataType::Null, _) => true,
            (Self::Struct { fields }, DataType::Struct(given), _) => {
                // Nested values are converted by their exact names.
                extend(fields, given, fit).is_ok()
                    && given.iter().all(|given| fields.iter().any(|field| field.name == *given.name()))
            }
            (Self::Array { element_type, .. }, DataType::List(item), _) => element_type.admit(item.data_type(), fit),
            (Self::Map { key_type, value_type, .. }, _, Some((key, value))) => {
                key_type.admit(key.data_type(), fit) && value_type.admit(value.data_type(), fit)
            }
            (kind, ..) => {
                kind.stored().is_ok_and(|held| held == *given || (fit != Fit::Exact && converts(given, &held)))
            }
        }
    }
}

fn entry_of(map: &DataType) -> Option<(&FieldRef, &FieldRef)> {
    let DataType::Map(entries, _) = map else { return None };
    let DataType::Struct(entry) = entries.data_type() else { return None };
    entry.first().zip(entry.get(1))
}

fn converts(given: &DataType, held: &DataType) -> bool {
    match (given, held) {
        (&ANY, &TEXT) | (DataType::Timestamp(..), DataType::Timestamp(..)) => true,
        _ => given.is_numeric() && held.is_numeric() && (given.is_integer() || !held.is_integer()),
    }
}

/// Delta's names ignore letter case.
pub fn same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// Adds the fields that are new, and gives the place of each of `given`.
fn extend(columns: &mut Vec<Column>, given: &Fields, fit: Fit) -> Result<Vec<usize>> {
    let mut known: foldhash::HashMap<String, usize> =
        columns.iter().enumerate().map(|(place, column)| (column.name.to_lowercase(), place)).collect();
    let (mut places, mut taken) = (Vec::new(), foldhash::HashMap::default());
    for field in given {
        let (name, shown) = (field.name(), types::name(field.data_type()));
        let refuse = |message: String, help: &str| Error::pipeline(message).with_help(help).about(name);
        let place = *known.entry(name.to_lowercase()).or_insert(columns.len());
        if let Some(twin) = taken.insert(place, name) {
            return Err(refuse(format!("a table can't have both `{twin}` and `{name}`"), "rename one"));
        }
        if let Some(column) = columns.get_mut(place) {
            let held = column.kind.stored().map_or_else(String::from, |held| types::name(&held));
            if !column.kind.admit(field.data_type(), fit) {
                let message = format!("the column `{name}` is {held} in the table, and {shown} in the input");
                return Err(refuse(message, "cast it, rename it, or write to another table"));
            }
        } else {
            let kind = Kind::of(field.data_type()).ok_or_else(|| {
                refuse(format!("a Delta table can't hold `{name}`, which is {shown}"), "drop it, or cast it to text")
            })?;
            columns.push(Column { name: name.clone(), kind, nullable: true, metadata: Map::new() });
        }
        places.push(place);
    }
    Ok(places)
}

impl Columns {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn to_text(&self) -> String {
        json!({"type": "struct", "fields": self.fields}).to_string()
    }

    /// Makes room for rows of `given`, and gives the columns that theirs go into, in their order.
    pub fn admit(&mut self, given: &Fields, fit: Fit) -> Result<Self> {
        let places = extend(&mut self.fields, given, fit)?;
        let mut required = self.fields.iter().enumerate().filter(|(_, column)| !column.nullable);
        if let Some((_, Column { name, .. })) = required.find(|(place, _)| !places.contains(place)) {
            let error = Error::pipeline(format!("the table's column `{name}` is NOT NULL, and the input lacks it"));
            return Err(error.with_help("add it with `MapToFields`"));
        }
        Ok(Self { fields: places.into_iter().map(|place| self.fields[place].clone()).collect() })
    }

    /// The Arrow fields that files are written from.
    pub fn stored(&self) -> Result<Fields> {
        let field = |Column { name, kind, .. }: &Column| match kind.stored() {
            Ok(data_type) => Ok(types::field(name, data_type)),
            Err(kind) => Err(Error::pipeline(format!(
                "the table's column `{name}` has the type `{kind}`, which is not supported"
            ))),
        };
        self.fields.iter().map(field).collect()
    }
}

/// The same fields, as a pipeline has them.
pub fn canonical(fields: &Fields) -> Fields {
    fields.iter().map(|field| types::field(field.name(), canonical_type(field.data_type()))).collect()
}
