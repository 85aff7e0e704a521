//! A sink whose workers each profile their rows, and which prints the whole when the job ends.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use penstock_io::read::Decimals;
use penstock_plan::{Commit, Demand, Error, Result, Shape, Sink, Staged, Worker, Writer};
use penstock_profile::Profile;

use super::{Format, Request, terminal};

#[derive(Clone)]
pub struct ProfileSink {
    request: Request,
    shape: Shape,
    decimals: Decimals,
    /// What each writer has flushed, encoded.
    flushed: Arc<Mutex<Vec<String>>>,
}

impl ProfileSink {
    pub fn new(request: Request, shape: &Shape, decimals: Decimals) -> Self {
        Self { request, shape: shape.clone(), decimals, flushed: Arc::default() }
    }

    fn blank(&self) -> Profile {
        Profile::new(&self.shape.fields, self.decimals, self.request.bytes)
    }
}

impl Sink for ProfileSink {
    fn describe(&self) -> String {
        "print a profile of each column".into()
    }

    fn demand(&self) -> Demand {
        Demand::visible(&self.shape)
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Share { profile: self.blank(), sink: self.clone() }))
    }

    fn stage(&self) -> Result<Staged> {
        Ok(Staged(std::mem::take(&mut self.flushed.lock())))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let mut all = self.blank();
        for part in commit.staged.iter().flat_map(|staged| &staged.0) {
            all.merge(Profile::decode(part)?);
        }
        let report = all.report(&self.request.name, &self.shape.fields);
        let text = match self.request.format {
            Format::Table => terminal::draw(&report),
            Format::Json => {
                serde_json::to_string_pretty(&report).map_err(|error| Error::internal(error.to_string()))? + "\n"
            }
            Format::Html => report.to_html(),
        };
        crate::terminal::print(text)
    }
}

struct Share {
    sink: ProfileSink,
    profile: Profile,
}

impl Writer for Share {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.profile.add(&self.sink.shape.fields, batch)
    }

    fn flush(&mut self) -> Result<()> {
        let part = std::mem::replace(&mut self.profile, self.sink.blank()).encode()?;
        self.sink.flushed.lock().push(part);
        Ok(())
    }
}
