//! The figures of data pipelines, for Prometheus.

use crate::Result;
use crate::auth::Permission;
use crate::database::{Json, Queries};
use crate::monitoring::Metrics;
use crate::routes::Call;

/// Each metric's name and help, its labels, and a query for those labels and its value among the pipelines `seen`.
const METRICS: [(&str, &str, &[&str], &str); 6] = [
    (
        "penstock_pipelines",
        "Data pipelines.",
        &["project", "type", "state"],
        "SELECT project, substr(type, 15), substr(state, 7), count(*) FROM seen GROUP BY 1, 2, 3",
    ),
    (
        "penstock_pipeline_runs_waiting",
        "Runs that have no job yet.",
        ONE_PIPELINE,
        "SELECT project, location, id, count(*) FROM seen CROSS JOIN runs ON pipeline = seen.number \
         WHERE runs.state IN ('WAITING', 'BLOCKED') GROUP BY seen.number",
    ),
    (
        "penstock_pipeline_last_success_timestamp_seconds",
        "When the latest run that succeeded ended.",
        ONE_PIPELINE,
        "SELECT project, location, id, (SELECT time / 1e6 FROM runs INDEXED BY runs_by_pipeline \
         WHERE pipeline = seen.number AND runs.state = 'DONE' ORDER BY runs.number DESC LIMIT 1) FROM seen",
    ),
    (
        "penstock_pipeline_freshness_seconds",
        "How far a stream's results are behind the clock.",
        ONE_PIPELINE,
        "SELECT seen.project, seen.location, seen.id, max(freshness) FROM seen \
         CROSS JOIN runs ON runs.pipeline = seen.number CROSS JOIN jobs ON jobs.number = job \
         WHERE runs.state = 'ACTIVE' GROUP BY seen.number",
    ),
    (
        "penstock_pipeline_freshness_objective_seconds",
        "How far a stream's results may be behind the clock.",
        ONE_PIPELINE,
        "SELECT project, location, id, freshness_objective / 1e6 FROM seen",
    ),
    (
        "penstock_pipeline_alerts_open",
        "Failures and breaches that have not recovered.",
        &["project", "location", "pipeline", "kind"],
        "SELECT project, location, id, kind, 1 FROM alerts JOIN seen ON seen.number = pipeline WHERE is_open",
    ),
];
const ONE_PIPELINE: &[&str] = &["project", "location", "pipeline"];

/// Adds the figures of the pipelines that the caller may see.
pub fn add(call: &Call, metrics: &mut Metrics) -> Result<()> {
    let projects = call.caller.projects(Permission::ViewPipelines).map(Json);
    for (name, help, labels, query) in METRICS {
        let sql = format!(
            "WITH seen AS (SELECT * FROM pipelines WHERE ?1 IS NULL OR project IN (SELECT value FROM json_each(?1))) {query}"
        );
        let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<(Vec<String>, Option<f64>)> {
            Ok(((0..labels.len()).map(|column| row.get(column)).collect::<Result<_, _>>()?, row.get(labels.len())?))
        };
        metrics.begin(name, help);
        for (values, figure) in call.service.database.read(|database| database.all(&sql, [&projects], read))? {
            let pairs: Vec<(&str, &str)> = labels.iter().copied().zip(values.iter().map(String::as_str)).collect();
            figure.into_iter().for_each(|figure| metrics.sample(&pairs, figure));
        }
    }
    Ok(())
}
