//! Pipelines with declared parameters, and Google's templates.
//!
//! A template is a pipeline's file with a `template:` block (`header`) that declares its parameters (`metadata`). Their
//! values are checked (`check`), and handed to the YAML front end with the rest of the file, as a [`Launch`].

mod built_in;
mod check;
mod header;
mod launch;
mod locate;
mod metadata;
mod passwords;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use built_in::built_in;
pub use header::declares_parameters;
pub use launch::Launch;
pub use metadata::{Kind, Metadata, Parameter};
pub use passwords::{mask_passwords, without_query};
use penstock_plan::Result;

/// The text that is given for each parameter, by its name.
pub type Parameters = BTreeMap<String, String>;

/// A pipeline with declared parameters.
#[derive(Clone, Debug)]
pub struct Template {
    metadata: Metadata,
    /// A built-in template's name, or else where its file is.
    origin: String,
    text: String,
    /// The text with blank lines for its `template:` block.
    body: String,
    is_built_in: bool,
}

impl Template {
    /// The built-in template of this name, with or without `_Flex`, or at this `gs://dataflow-templates` path; or else
    /// the one in this file, or at this `gs://`, `s3://`, `http://` or `https://` URL.
    ///
    /// It blocks, so it must not be called on an async runtime's own threads.
    pub fn find(name: &str) -> Result<Self> {
        locate::find(name)
    }

    /// The same if it is built in, with no file read.
    pub fn find_built_in(name: &str) -> Option<Result<Self>> {
        locate::find_built_in(name)
    }

    /// Reads a template's text. `origin` is what errors call it.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        header::read(origin, text, || Ok(None))
    }

    /// Its name, what it does, and its parameters.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// A built-in template's name, or else where its file is.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Whether it comes with Penstock.
    pub fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// Its whole file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Refuses parameters that are unknown, missing or malformed. It reads no file, and shows no secret.
    pub fn check(&self, parameters: &Parameters) -> Result<()> {
        check::settle(&self.metadata, parameters).map(drop)
    }

    /// Checks the parameters, and reads the files whose contents they stand for.
    pub fn launch(&self, parameters: &Parameters) -> Result<Launch> {
        launch::prepare(self, parameters)
    }
}
