//! Chores: tests, benchmarks and the release archive.

mod artifacts;
mod bench;
mod checks;
mod dist;
mod installs;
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
    /// Install what the tests need, check formatting and lints, run every test, and sum up
    Test(checks::Args),
    /// Build the release archive, and its SHA-256 file
    Dist(dist::Args),
    /// Install a dev build from an archive and with `cargo install --git`, and run each one's demo
    Installs,
    /// Keep test servers up until Ctrl-C, and print the variables that point tests at them
    Servers(servers::Args),
    /// Measure rollups beside their peers, and the ledger; fail on a wrong count or a missed target
    Bench(bench::Args),
    /// Measure memory, overload and restart; fail on a wrong count or a missed target
    Limits(limits::Args),
    /// Run one program for the benchmark, and write down what it used
    #[command(hide = true)]
    Meter(meter::Args),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Test(args) => checks::run(&args),
        Chore::Dist(args) => dist::run(&args),
        Chore::Installs => installs::run(),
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
