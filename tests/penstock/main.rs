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

mod cases;
mod command_line;
mod examples;
mod failures;
mod files;
mod reference;
mod sandbox;
mod streams;

fn main() -> std::process::ExitCode {
    let suites = [
        cases::trials,
        command_line::trials,
        examples::trials,
        failures::trials,
        files::trials,
        reference::trials,
        streams::trials,
    ];
    let trials = suites.into_iter().flat_map(|suite| suite()).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
