//! Data pipelines: jobs that recur on a schedule, wait for one another, or stream, with objectives to meet.
//!
//! A time of a schedule is a **period**, and one attempt at a period is a **run**. Every step from a period that has
//! come, to its run, its job and its outcome is one transaction, so a crash neither loses a run nor doubles one.

mod actions;
mod api;
mod backfill;
mod definition;
mod history;
mod lifecycle;
mod mask;
mod metrics;
mod objectives;
mod placeholders;
mod preview;
mod record;
mod runs;
mod schedule;
mod scheduler;
mod workflow;
mod workload;

pub(crate) use mask::camel_case_fields;
pub(crate) use record::Pipeline;

use crate::Part;
use crate::auth::Permission::{EditPipelines, RunPipelines, ViewPipelines};
use crate::routes::Access::{Project, SignedIn};
use crate::routes::Route;

pub(crate) const PART: Part = Part {
    routes,
    start: |service| {
        tokio::spawn(objectives::watch_freshness(service.clone()));
        scheduler::start(service)
    },
    job_changed: lifecycle::job_changed,
    metrics: metrics::add,
};

/// How many pipelines there may be, archived ones among them.
#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    /// In one project.
    pub per_project: u32,
    /// In the whole service.
    pub total: Option<u32>,
}

impl Quotas {
    /// Google's quota for a project.
    pub const PER_PROJECT: u32 = 500;
}

impl Default for Quotas {
    fn default() -> Self {
        Self { per_project: Self::PER_PROJECT, total: None }
    }
}

fn routes() -> Vec<Route> {
    use axum::http::Method;
    let all = "/v1/projects/{project}/locations/{location}/pipelines";
    let one = |rest: &str| format!("{all}/{{pipeline}}{rest}");
    let (view, edit) = (Project(ViewPipelines), Project(EditPipelines));
    vec![
        Route::post(all, edit, api::create),
        Route::get(all, view, api::list),
        Route::get(one(""), view, api::get),
        Route::new(Method::PATCH, one(""), edit, api::patch),
        Route::new(Method::DELETE, one(""), edit, actions::delete),
        Route::post(one(":run"), Project(RunPipelines), actions::run),
        Route::post(one(":stop"), edit, actions::stop),
        Route::get(one("/jobs"), view, history::jobs),
        // Google has none of the rest.
        Route::post(format!("{all}:import"), edit, api::import),
        Route::post(format!("{all}:preview"), edit, preview::preview),
        Route::post(one(":pause"), edit, actions::pause),
        Route::post(one(":resume"), edit, actions::resume),
        Route::post(one(":cancel"), edit, actions::cancel),
        Route::post(one(":backfill"), edit, backfill::backfill),
        Route::post(one(":rerun"), edit, backfill::rerun),
        Route::get(one("/runs"), view, history::runs),
        Route::get(one("/trends"), view, history::trends),
        Route::get(one("/workflow"), view, history::workflow),
        Route::get("/api/pipelines", SignedIn, api::search),
        Route::get("/api/jobs/{job}/pipeline", SignedIn, history::owner),
    ]
}
