//! Decides a source's columns, from what the pipeline declares and what the survey saw.

use arrow::datatypes::{DataType, Fields};
use penstock_plan::types::{self, ANY, TEXT};
use penstock_plan::{Error, Result, Use, suggest};

use super::cells::{Basis, Column};
use super::csv::{UNNAMED, match_names};
use super::learned::Lesson;
use super::lines::LINE;
use super::survey::Survey;
use super::tally::Tally;
use super::{ReadFormat, ReadOptions};

/// The columns of the files, in order. `is_settled` says that no later value can widen them.
pub fn plan(options: &ReadOptions, lesson: &Lesson, is_settled: bool) -> Result<Vec<Column>> {
    if !lesson.presumed.is_empty() && options.schema.is_none() {
        return Ok(lesson.presumed.iter().map(|name| declared(name, &DataType::Null)).collect());
    }
    let nothing = Survey::default();
    let survey = lesson.survey.as_deref().unwrap_or(&nothing);
    let inferred = |clash: DataType| {
        // A column that has been blank so far must take whatever comes, if it can't be widened then.
        let blank = if is_settled && !survey.is_complete { clash.clone() } else { DataType::Null };
        let may_widen = !is_settled && !survey.is_complete;
        let named = survey.columns.iter().filter(|(name, tally)| !(tally.is_blank() && name.starts_with(UNNAMED)));
        let column = |(name, tally): (&str, &Tally)| {
            let is_numeric = tally.is_undecided() && lesson.numeric.iter().any(|known| known == name);
            let number = if blank == DataType::Null { DataType::Int64 } else { DataType::Float64 };
            match tally.time_type().filter(|_| options.infer_times).or(is_numeric.then_some(number)) {
                Some(data_type) => Column { name: name.into(), data_type, basis: Basis::Inferred },
                None => infer(name, tally, lesson, [&clash, &blank], may_widen),
            }
        };
        named.map(column).collect::<Vec<_>>()
    };
    let (mut columns, types) = match (&options.format, &options.schema) {
        (ReadFormat::Text, _) => return Ok(vec![declared(LINE, &TEXT)]),
        (ReadFormat::Json, None) => return Ok(inferred(ANY)),
        (ReadFormat::Csv(csv), None) => (inferred(TEXT), &csv.types[..]),
        (ReadFormat::Csv(csv), Some(schema)) => (from_schema(schema, survey.columns.names())?, &csv.types[..]),
        (ReadFormat::Json, Some(schema)) => return from_schema(schema, &[]),
        (ReadFormat::Parquet { columns }, schema) => return stored(survey, columns.as_deref(), schema.as_ref()),
        (ReadFormat::Avro, schema) => return stored(survey, None, schema.as_ref()),
    };
    if columns.is_empty() {
        return Ok(types.iter().map(|(name, data_type)| declared(name, data_type)).collect());
    }
    for (name, data_type) in types {
        let place = find(&columns, name)?;
        columns[place] = declared(&columns[place].name, data_type);
    }
    match columns.iter().find(|column| column.data_type.is_nested()) {
        Some(Column { name, data_type, .. }) => {
            let error =
                Error::pipeline(format!("`{name}` is given as {}, which CSV can't hold", types::name(data_type)));
            Err(error.with_help("read it as a string, and parse it in a later step").about(name))
        }
        None => Ok(columns),
    }
}

/// Where the column of this name is, or else the one that differs from it only in case.
pub fn find(columns: &[Column], name: &str) -> Result<usize> {
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    match_names(&[name.into()], &names)[0].ok_or_else(|| absent(name, &names))
}

fn absent(name: &str, names: &[String]) -> Error {
    let hint = suggest(name, names.iter().map(String::as_str));
    Error::pipeline(format!("no column `{name}` in the input")).with_help(hint).about(name)
}

fn declared(name: &str, data_type: &DataType) -> Column {
    Column { name: name.into(), data_type: data_type.clone(), basis: Basis::Declared }
}

/// The declared columns. One that a file lacks is null, but one that looks like a slip for a column in `found` is
/// refused, and so is a schema that has nothing in common with them.
fn from_schema(schema: &Fields, found: &[String]) -> Result<Vec<Column>> {
    let names: Vec<String> = schema.iter().map(|field| field.name().clone()).collect();
    let places = match_names(found, &names);
    let spare = || found.iter().zip(&places).filter(|(_, place)| place.is_none()).map(|(name, _)| name.as_str());
    let is_disjoint = !found.is_empty() && places.iter().all(Option::is_none);
    let mut missing = names.iter().zip(match_names(&names, found)).filter(|(_, place)| place.is_none());
    match missing.find(|(name, _)| is_disjoint || penstock_plan::nearest(name, spare()).is_some()) {
        Some((name, _)) => Err(absent(name, found).within("in `schema`")),
        None => Ok(schema.iter().map(|field| declared(field.name(), field.data_type())).collect()),
    }
}

fn stored(survey: &Survey, chosen: Option<&[String]>, schema: Option<&Fields>) -> Result<Vec<Column>> {
    let stated = survey.stated.iter().cloned();
    let mut columns: Vec<Column> =
        stated.map(|(name, data_type)| Column { name, data_type, basis: Basis::Inferred }).collect();
    if let Some(schema) = schema {
        columns = from_schema(schema, &columns.into_iter().map(|column| column.name).collect::<Vec<_>>())?;
    }
    match chosen {
        Some(chosen) => chosen.iter().map(|name| Ok(columns[find(&columns, name)?].clone())).collect(),
        None => Ok(columns),
    }
}

/// A column of numbers with a stray word is numeric, unless all that is asked of it is to carry its values.
fn infer(name: &str, tally: &Tally, lesson: &Lesson, [clash, blank]: [&DataType; 2], may_widen: bool) -> Column {
    let usage = lesson.demand.usage(name);
    let numeric = tally
        .numeric_type()
        .filter(|_| usage != Some(Use::Carried) && !lesson.not_numeric.iter().any(|known| known == name));
    let basis = match usage {
        Some(Use::Computed) if numeric.is_some() => Basis::Computed,
        _ if tally.is_dates() => Basis::Dates,
        _ if may_widen && tally.is_undecided() && !tally.is_blank() => Basis::NullWords,
        _ => Basis::Inferred,
    };
    Column { name: name.into(), data_type: numeric.unwrap_or_else(|| tally.exact_type(clash, blank)), basis }
}
