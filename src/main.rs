//! The command line: reads the arguments, runs a command, and prints its error once.

#[cfg(target_os = "linux")]
mod allocator;
mod commands;

use std::io::Write;
use std::process::ExitCode;

use bidtally_plan::ConfigError;
use clap::{CommandFactory, Parser};

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: allocator::HugePages = allocator::HugePages;

/// Exact totals per key and window for ad traffic
#[derive(Parser)]
#[command(version)]
enum Command {
    Demo(commands::demo::Args),
    Serve(commands::serve::Args),
    Run(commands::run::Args),
    Check(commands::check::Args),
    Init(commands::init::Args),
    Apply(commands::apply::Args),
    Status(commands::status::Args),
    Query(commands::query::Args),
    Drain(commands::drain::Args),
    Backup(commands::backup::Args),
    Export(commands::export::Args),
    Import(commands::import::Args),
    Ship(commands::ship::Args),
    Load(commands::load::Args),
    Sign(commands::sign::Args),
    Repair(commands::repair::Args),
    Completions(commands::completions::Args),
    Man(commands::man::Args),
    Schema(commands::schema::Args),
}

fn main() -> ExitCode {
    // A write past `ulimit -f` then fails as on a full disk. Every thread inherits this.
    let _ = nix::sys::signal::SigSet::from(nix::sys::signal::SIGXFSZ).thread_block();
    #[cfg(target_os = "linux")]
    allocator::merge_freed_blocks_at_once();
    let outcome = match Command::parse() {
        Command::Demo(args) => commands::demo::run(args),
        Command::Serve(args) => commands::serve::run(args),
        Command::Run(args) => commands::run::run(args),
        Command::Check(args) => commands::check::run(args),
        Command::Init(args) => commands::init::run(args),
        Command::Apply(args) => commands::apply::run(args),
        Command::Status(args) => commands::status::run(args),
        Command::Query(args) => commands::query::run(args),
        Command::Drain(args) => commands::drain::run(args),
        Command::Backup(args) => commands::backup::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Import(args) => commands::import::run(args),
        Command::Ship(args) => commands::ship::run(args),
        Command::Load(args) => commands::load::run(args),
        Command::Sign(args) => commands::sign::run(args),
        Command::Repair(args) => commands::repair::run(args),
        Command::Completions(args) => commands::completions::run(args, Command::command()),
        Command::Man(args) => commands::man::run(args, Command::command()),
        Command::Schema(args) => commands::schema::run(args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let (text, code) = match error.downcast_ref::<ConfigError>() {
        Some(in_config) => (in_config.to_string(), 2),
        None => (format!("error: {error:#}"), if error.is::<commands::Usage>() { 2 } else { 1 }),
    };
    if commands::json_log::is_on() {
        tracing::error!(exit_code = code, "{}", text.strip_prefix("error: ").unwrap_or(&text));
        return ExitCode::from(code);
    }
    // With standard error closed, the exit code is all that can be said.
    let _ = writeln!(std::io::stderr(), "{text}");
    ExitCode::from(code)
}
