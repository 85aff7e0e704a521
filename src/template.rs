//! `penstock template`: lists, shows and runs pipelines that have declared parameters.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use penstock_plan::{Error, Result};
use penstock_templates::{Launch, Metadata, Parameter, Parameters, Template, declares_parameters, without_query};
use penstock_yaml::{Pipeline, Variables};
use serde_json::Value;

use crate::arguments::{CloudArguments, RunOptions};
use crate::execute::Execution;
use crate::program::Program;
use crate::variables::assignment;
use crate::{Failure, client, print, saved};

const AFTER_HELP: &str = "\
Examples:
  penstock template run Word_Count --parameters inputFile=book.txt,output=counts
  penstock template run BigQuery_to_Parquet --local-cloud cloud --parameters '^~^tableRef=p:d.t~bucket=out~fields=a,b'";

#[derive(Subcommand)]
pub enum TemplateCommand {
    /// List the built-in templates
    List,
    /// Describe a template and its parameters
    Show {
        /// A built-in template's name, or the path or URL of your own
        name: String,
        /// What to print
        #[arg(long, default_value = "text")]
        format: Format,
        #[command(flatten)]
        cloud: CloudArguments,
    },
    /// Run a template
    #[command(after_help = AFTER_HELP)]
    Run(LaunchArguments),
    /// Validate a template's parameters, and its pipeline against a sample of its input, and write nothing
    Check(LaunchArguments),
    /// Print the optimised plan that a template makes of these parameters
    Explain(LaunchArguments),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// A description, for people
    Text,
    /// Google's metadata.json
    Json,
    /// The template's own file
    Yaml,
}

#[derive(Args)]
pub struct LaunchArguments {
    /// A built-in template's name, or the path or URL of your own
    name: String,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    parameters: ParameterArguments,
}

/// The flags that give a template's parameters.
#[derive(Args)]
#[command(next_help_heading = "Template parameters")]
pub struct ParameterArguments {
    /// Parameters with commas between them, or with DELIM if the list starts with ^DELIM^; may be repeated
    #[arg(long = "parameters", value_name = "KEY=VALUE,...")]
    lists: Vec<String>,
    /// One parameter, whatever its value holds; may be repeated
    #[arg(short = 'p', value_name = "KEY=VALUE", value_parser = assignment)]
    singles: Vec<(String, String)>,
    /// Take parameters from this JSON or YAML map, or from standard input if it is -
    #[arg(long, value_name = "FILE")]
    parameters_file: Option<PathBuf>,
}

impl ParameterArguments {
    /// Those of the file, then of the lists, then of `-p`. The last of one name wins.
    pub fn values(&self) -> Result<Parameters> {
        let mut values = self.parameters_file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        for list in &self.lists {
            values.extend(parameter_list(list)?);
        }
        values.extend(self.singles.iter().cloned());
        Ok(values)
    }
}

/// Reads gcloud's `KEY=VALUE,...` or `^DELIM^KEY=VALUEDELIM...`. An error shows none of it, as it may hold a secret.
pub fn parameter_list(list: &str) -> Result<Vec<(String, String)>> {
    let stated = list.strip_prefix('^').and_then(|rest| rest.split_once('^'));
    let (delimiter, items) = stated.filter(|(delimiter, _)| !delimiter.is_empty()).unwrap_or((",", list));
    let item = |(item, number): (&str, usize)| {
        let (key, value) = assignment(item).map_err(|_| {
            Error::pipeline(format!("item {number} of `--parameters` is not KEY=VALUE"))
                .with_help("if a value holds a comma, give it by itself with `-p`, or write `^~^a=1,2~b=3`")
        })?;
        Ok((key.trim().into(), value))
    };
    items.split(delimiter).zip(1..).filter(|(item, _)| !item.is_empty()).map(item).collect()
}

fn read_file(path: &Path) -> Result<Parameters> {
    let name = path.to_string_lossy();
    let text = match &*name {
        "-" => {
            penstock_store::decode_text(std::io::stdin()).map_err(|cause| Error::io("read standard input", &cause))?
        }
        _ => penstock_store::read_text(&name)?,
    };
    // A parser's own error would show the line, and so perhaps a secret.
    let parsed = text.parse().ok().or_else(|| penstock_yaml::to_json(&name, &text).ok());
    let Some(Value::Object(members)) = parsed else {
        return Err(Error::pipeline(format!("the parameters in {name} are not a JSON or YAML map")));
    };
    Ok(members
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, client::text(&value)))
        .collect())
}

impl TemplateCommand {
    pub fn run(&self) -> Result<(), Failure> {
        let prepare = |arguments: &LaunchArguments| arguments.execution().map_err(Failure::before_start);
        print(&match self {
            Self::List => list(),
            Self::Show { name, format, cloud } => {
                let template = cloud.enter().and_then(|()| Template::find(name)).map_err(Failure::before_start)?;
                match format {
                    Format::Text => describe(template.metadata()),
                    Format::Json => format!("{:#}\n", serde_json::json!(template.metadata())),
                    Format::Yaml => template.text().into(),
                }
            }
            Self::Run(arguments) => return prepare(arguments)?.run(),
            Self::Check(arguments) => {
                prepare(arguments)?.inspect().map(|_| format!("{} is valid\n", arguments.name))?
            }
            Self::Explain(arguments) => prepare(arguments)?.inspect()?.to_string(),
        })
    }
}

impl LaunchArguments {
    fn execution(&self) -> Result<Execution> {
        self.options.cloud.enter()?;
        let template = Template::find(&self.name)?;
        let launch = template.launch(&self.parameters.values()?)?;
        let (pipeline, identity) = (pipeline(&launch)?, launch.identity);
        let origin = without_query(template.origin());
        let directory = saved::job_directory(Path::new(origin), &Variables { json: identity, ..Variables::default() });
        Ok(Execution::of(Program::Yaml(Box::new(pipeline)), self.options.clone(), directory))
    }
}

/// The pipeline that a template makes of its parameters.
pub fn pipeline(Launch { file, text, values, trusted, .. }: &Launch) -> Result<Pipeline> {
    match trusted {
        Some(trusted) => Pipeline::from_template(file, text, values, trusted),
        None => Pipeline::from_text(file, text, &Variables { json: values.clone(), ..Variables::default() }),
    }
}

/// Run as a plain pipeline, a template would lose its defaults, its checks, and the rule that a value stays text.
pub fn refuse_as_pipeline(name: &str, text: &str, cure: &str) -> Result<()> {
    if declares_parameters(text) {
        return Err(Error::pipeline(format!("{name} is a template, since it declares parameters")).with_help(cure));
    }
    Ok(())
}

fn flow(metadata: &Metadata) -> &'static str {
    if metadata.streaming { "stream" } else { "batch" }
}

fn list() -> String {
    let all = || penstock_templates::built_in().iter().map(Template::metadata);
    let width = all().map(|metadata| metadata.name.len()).max().unwrap_or(0);
    let line = |metadata: &Metadata| {
        let summary = metadata.description.split_inclusive(". ").next().unwrap_or_default().trim_end();
        format!("{:width$}  {:6}  {summary}\n", metadata.name, flow(metadata))
    };
    all().map(line).collect()
}

fn describe(metadata: &Metadata) -> String {
    let mut text = format!("{} ({})\n{}\n", metadata.name, flow(metadata), metadata.description);
    for (heading, is_optional) in [("Required", false), ("Optional", true)] {
        let listed = metadata.parameters.iter().filter(|parameter| parameter.is_optional == is_optional);
        let entries: String = listed.map(entry).collect();
        if !entries.is_empty() {
            let _ = write!(text, "\n{heading} parameters:\n{entries}");
        }
    }
    text.extend(metadata.one_of.iter().map(|names| format!("\nGive exactly one of {}.\n", names.join(", "))));
    // A template from elsewhere must not drive the terminal.
    text.replace(|character: char| character.is_control() && character != '\n', " ")
}

fn entry(parameter: &Parameter) -> String {
    let mut notes =
        vec![if parameter.choices.is_empty() { parameter.kind.name().into() } else { parameter.choices.join(" | ") }];
    notes.extend(parameter.default_value.iter().filter(|_| !parameter.is_secret()).map(|it| format!("default {it}")));
    let conditions = parameter.required_when.iter();
    notes.extend(conditions.map(|(other, values)| format!("required when {other} is {}", values.join(" or "))));
    let help: String = parameter.help_text.lines().map(|line| format!("      {line}\n")).collect();
    format!("  {} ({})\n{help}", parameter.name, notes.join("; "))
}
