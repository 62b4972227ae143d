//! What a case of the `latency` suite sends, with its config and its right totals.

use std::path::Path;

use anyhow::{Result, ensure};
use bidtally_load::workload::{Rollup, Shape};

use super::Case;
use crate::bench::auctions::{AuctionDataset, Log};
use crate::bench::dataset::{Dataset, Requests};
use crate::bench::setup::{Setup, bids_config};

const DELAY_SECONDS: u64 = 1;

pub enum Traffic {
    Auctions(AuctionDataset),
    Bids(Dataset),
}

impl Traffic {
    pub fn of(case: Case, setup: &Setup) -> Result<Self> {
        Ok(match case {
            Case::Auctions => {
                let requests = setup.scaled(setup.args.requests);
                Self::Auctions(AuctionDataset::prepare(Log::Auctions, requests, setup.cache)?)
            }
            Case::Many => Self::Bids(setup.dataset(Shape::Many)?),
            _ => Self::Bids(setup.dataset(Shape::Lean)?),
        })
    }

    pub fn requests(&self) -> Requests<'_> {
        match self {
            Self::Auctions(dataset) => dataset.requests(),
            Self::Bids(dataset) => Requests { count: dataset.requests, bodies: &dataset.bodies },
        }
    }

    pub fn bodies(&self) -> &Path {
        self.requests().bodies
    }

    /// The name of one of its rollups.
    pub fn rollup(&self) -> &'static str {
        match self {
            Self::Auctions(dataset) => dataset.log.reports()[0].name,
            Self::Bids(_) => Rollup::Bids.name(),
        }
    }

    /// Records are dated by their arrival, so that windows close during the run.
    pub fn config(&self, window_seconds: u64) -> Result<String> {
        const TIME: &str = "time = \"ts\"\nkeep = \"forever\"\n";
        const STREAM: &str = "stream = \"auctions\"\n";
        let Self::Auctions(dataset) = self else {
            return bids_config(window_seconds, DELAY_SECONDS);
        };
        let example = dataset.log.config()?;
        ensure!(example.contains(TIME) && example.contains(STREAM), "the example has changed");
        let timing = format!("{STREAM}window = '{window_seconds}s'\ndelay = '{DELAY_SECONDS}s'\n");
        Ok(example.replace(TIME, "").replace(STREAM, &timing))
    }

    /// Compares the published totals with those of `passes` copies of every body.
    pub fn check(&self, setup: &Setup, passes: u64) -> Result<()> {
        match self {
            Self::Auctions(dataset) => dataset.check_passes(&setup.scratch.join("out"), passes),
            Self::Bids(dataset) => setup.check(&dataset.tally.times(passes)),
        }
    }
}
