//! Jobs: their records, their launch, and the processes that run them.
//!
//! The database is the truth. A launch, a cancel or a drain only writes a row, and the supervisor makes the
//! processes follow, after a restart too. So each can be part of any transaction. A launch is checked first, outside
//! the transaction, since that may read files.
//!
//! Other parts hear of changes through `Part::job_changed` and `Database::changes`.

mod api;
mod attempt;
mod autoscaling;
mod dataflow;
mod figures;
mod google;
mod inspect;
pub mod isolation;
mod launch;
mod lending;
mod logs;
mod metrics;
mod pool;
mod process;
pub mod protocol;
mod record;
mod recorder;
mod settings;
mod spec;
mod supervisor;
mod trust;
mod tuning;
mod upkeep;

pub(crate) use api::{show_sample, summary};
pub(crate) use figures::{Input, Sample, Step};
pub(crate) use inspect::{check_yaml, describe_template, read_yaml};
pub(crate) use launch::{Checked, Launch};
pub(crate) use logs::{Level, LogLine, LogQuery};
pub use pool::Heartbeat;
pub(crate) use record::{Job, State};
pub use settings::JobSettings;
pub(crate) use spec::Spec;
pub use spec::{HIDDEN, TYPED_VARIABLES, Workload};
pub(crate) use supervisor::Supervisor;
pub(crate) use trust::require_trust;

use crate::Part;

pub(crate) const PART: Part = Part {
    routes: || [dataflow::routes(), api::routes(), pool::routes()].into_iter().flatten().collect(),
    start: |service| {
        tokio::spawn(supervisor::supervise(service.clone()));
        tokio::spawn(upkeep::keep_up(service.clone()));
        Ok(())
    },
    metrics: metrics::add,
    ..Part::NONE
};
