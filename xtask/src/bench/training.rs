//! Puts a binary through small runs of the benchmarks, to make the profile that optimises it.
//!
//! Code that the profile never saw is optimised for size, so every hot path needs a run here.

use std::path::Path;

use anyhow::Result;
use clap::Parser;

use super::setup::Setup;
use super::{Args, exchange, measure};
use crate::project;

/// It leaves out `prebid`, whose records a checkout does not have.
const FLAGS: &str = "bench --suites rollups,ledger,decide,query,configs --contenders run,serve \
    --shapes auctions,ten,lean,many,rich,shuffled,yahoo --requests 10000 --scale 2 --rounds 1";

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

/// Totals are checked, but no target is judged.
pub fn run(binary: &Path) -> Result<()> {
    let Line { mut args } = Line::try_parse_from(FLAGS.split_whitespace())?;
    args.binary = Some(binary.to_owned());
    measure(&args)?;
    args.scale = 20;
    exchange::alone(&Setup::new(&args, &project::target_folder()?.join("bench"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmarks_take_its_flags() {
        let Line { args } = Line::try_parse_from(FLAGS.split_whitespace()).unwrap();
        assert_eq!(args.rounds, 1);
    }
}
