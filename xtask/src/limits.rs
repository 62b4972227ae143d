//! `cargo xtask limits`: memory, overload and restart, each measured against its target.

mod memory;
mod overload;
mod restart;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::project;
use crate::targets::Targets;

const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scenario {
    /// 4 and 40 million keys in one window
    Keys,
    /// 40 million values of one exact distinct count
    Distinct,
    /// 20 million keys over 5,000 windows
    Windows,
    /// 4 million idempotency keys
    Idempotency,
    /// Hundreds of large bodies at once
    Bodies,
    /// Twice the load that the server can take
    Overload,
    /// Kill -9 at full load
    Restart,
}

/// The binary, a place for files, and the rows so far.
struct Bench {
    bidtally: PathBuf,
    folder: PathBuf,
    targets: Targets,
}

pub fn run(args: &Args) -> Result<()> {
    let bidtally = project::build_release()?;
    let folder = project::target_folder()?.join("bench");
    let mut bench = Bench { bidtally, folder, targets: Targets::default() };
    let all = <Scenario as clap::ValueEnum>::value_variants();
    for scenario in if args.scenarios.is_empty() { all } else { &args.scenarios } {
        match scenario {
            Scenario::Keys => memory::keys(&mut bench)?,
            Scenario::Distinct => memory::distinct(&mut bench)?,
            Scenario::Windows => memory::windows(&mut bench)?,
            Scenario::Idempotency => memory::idempotency(&mut bench)?,
            Scenario::Bodies => memory::bodies(&mut bench)?,
            Scenario::Overload => overload::run(&mut bench)?,
            Scenario::Restart => restart::run(&mut bench)?,
        }
    }
    fs::remove_dir_all(bench.fresh("input")?)?;
    fs::remove_dir_all(bench.fresh("scratch")?)?;
    println!("{}", bench.targets.table());
    bench.targets.verdict()
}

impl Bench {
    /// An empty folder.
    fn fresh(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        project::empty_folder(&folder)?;
        Ok(folder)
    }

    fn report(&mut self, what: &str, measured: &str, target: &str, is_met: bool) {
        self.targets.report(what, measured, target, is_met);
    }

    fn report_rss(&mut self, what: &str, peak_rss_bytes: u64, limit_mib: u64) {
        let (peak_mib, max_mib) = (peak_rss_bytes as f64 / MIB, limit_mib as f64 * 1.25);
        let what = format!("{what}, under {limit_mib} MiB");
        let (measured, target) =
            (format!("{peak_mib:.0} MiB peak RSS"), format!("≤ {max_mib} MiB"));
        self.report(&what, &measured, &target, peak_mib <= max_mib);
    }
}
