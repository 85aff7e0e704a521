//! Tests of the real binary: the cases in `tests/cases`, the examples, and how the process behaves.

/// Makes a trial of each test function, named after it.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().rsplit("::").next().unwrap_or_default();
            let name = |test: &str| format!("{module}: {}", test.replace('_', " "));
            vec![$(libtest_mimic::Trial::test(name(stringify!($test)), || {
                $test();
                Ok(())
            })),*]
        }
    };
}

mod aggregates;
mod broker;
mod cases;
mod cluster;
mod command_line;
mod delta;
mod door;
mod emulator;
mod examples;
mod failures;
mod features;
mod files;
mod google;
mod iteration;
mod messages;
mod minio;
mod objects;
mod pipeline_tests;
mod pipelines;
mod postgres;
mod profile;
mod recovery;
mod reference;
mod relational;
mod rust_api;
mod sandbox;
mod science;
mod scripts;
mod service;
mod sql;
mod sql_streams;
mod stores;
mod streams;
mod thresholds;
mod topics;

fn main() -> std::process::ExitCode {
    if std::env::var_os(rust_api::AS_PROGRAM).is_some() {
        return rust_api::program();
    }
    // SAFETY: no thread has been started.
    unsafe { sandbox::keep_off_the_cloud() };
    let suites = [
        aggregates::trials,
        cases::trials,
        cluster::trials,
        command_line::trials,
        delta::trials,
        delta::bucket_trials,
        delta::peer_trials,
        examples::trials,
        failures::trials,
        features::trials,
        files::trials,
        google::trials,
        iteration::trials,
        messages::trials,
        objects::trials_if_installed,
        pipeline_tests::trials,
        pipelines::trials,
        postgres::trials,
        profile::trials,
        recovery::trials,
        reference::trials,
        relational::trials,
        rust_api::trials,
        science::trials,
        scripts::trials,
        service::trials,
        sql::trials,
        sql_streams::trials,
        stores::trials,
        streams::trials,
        thresholds::trials,
        topics::trials,
    ];
    let trials = suites.into_iter().flat_map(|suite| suite()).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
