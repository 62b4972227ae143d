//! Chores: tests and benchmarks.

mod bench;
mod checks;
mod limits;
mod meter;
mod project;
mod server;
mod servers;
mod targets;

use std::process::ExitCode;

use clap::Parser;

/// The project's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Install the test servers, check formatting and lints, then run every test
    Test,
    /// Keep test servers up until Ctrl-C, and print the variables that point tests at them
    Servers(servers::Args),
    /// Measure rollups beside DuckDB, and the ledger; fail on a wrong count or a missed target
    Bench(bench::Args),
    /// Measure memory, overload and restart; fail on a wrong count or a missed target
    Limits(limits::Args),
    /// Run one program for the benchmark, and write down what it used
    #[command(hide = true)]
    Meter(meter::Args),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Test => checks::run(),
        Chore::Servers(args) => servers::run(&args),
        Chore::Bench(args) => bench::run(&args),
        Chore::Limits(args) => limits::run(&args),
        Chore::Meter(args) => meter::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
