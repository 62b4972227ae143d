//! Chores: tests and benchmarks.

mod bench;
mod checks;
mod project;

use std::process::ExitCode;

use clap::Parser;

/// The project's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Check formatting and lints, then run every test
    Test,
    /// Measure events per CPU-second beside DuckDB; fail on a wrong count or a missed target
    Bench(bench::Args),
    /// Run one program for the benchmark, and write down what it used
    #[command(hide = true)]
    Meter(bench::meter::Args),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Test => checks::run(),
        Chore::Bench(args) => bench::run(&args),
        Chore::Meter(args) => bench::meter::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
