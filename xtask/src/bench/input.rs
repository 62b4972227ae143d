//! What contenders are given to count: an auction log, a shape of bid traffic, or Yahoo's.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use bidtally_load::workload::{Rollup, Shape};

use super::auctions::{AuctionDataset, Estimates, Log};
use super::dataset::{Dataset, Requests};
use super::yahoo::YahooDataset;
use crate::project;

/// A value of `--shapes`.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Auctions(Log),
    Bids(Shape),
    Yahoo,
}

impl Workload {
    fn all() -> Vec<Workload> {
        let logs = [Log::Auctions, Log::Ten, Log::Prebid].map(Workload::Auctions);
        [&logs[..], &Shape::ALL.map(Workload::Bids), &[Workload::Yahoo]].concat()
    }

    /// All whose input can be had.
    pub fn at_hand() -> Vec<Workload> {
        let mut all = Workload::all();
        all.retain(|it| *it != Workload::Auctions(Log::Prebid) || project::public_data().is_some());
        all
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Workload::Auctions(log) => log.name(),
            Workload::Bids(shape) => shape.name(),
            Workload::Yahoo => "yahoo",
        })
    }
}

impl FromStr for Workload {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Workload> {
        let names: Vec<_> = Workload::all().iter().map(Workload::to_string).collect();
        let found = Workload::all().into_iter().find(|each| each.to_string() == text);
        found.with_context(|| format!("unknown shape {text:?}: use one of {}", names.join(", ")))
    }
}

/// A workload's files and tally.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Auctions(&'a AuctionDataset),
    Bids(&'a Dataset),
    Yahoo(&'a YahooDataset),
}

impl<'a> Input<'a> {
    pub fn workload(self) -> Workload {
        match self {
            Input::Auctions(dataset) => Workload::Auctions(dataset.log),
            Input::Bids(dataset) => Workload::Bids(dataset.shape),
            Input::Yahoo(_) => Workload::Yahoo,
        }
    }

    /// The config that counts it.
    pub fn config(self) -> Result<String> {
        match self {
            Input::Auctions(dataset) => dataset.log.config(),
            Input::Bids(_) => project::bids_config(),
            Input::Yahoo(_) => project::example("yahoo"),
        }
    }

    /// Every record, uncompressed.
    pub fn records(self) -> &'a Path {
        match self {
            Input::Auctions(dataset) => &dataset.records,
            Input::Bids(dataset) => &dataset.records,
            Input::Yahoo(dataset) => &dataset.records,
        }
    }

    pub fn events(self) -> u64 {
        match self {
            Input::Auctions(dataset) => dataset.events,
            Input::Bids(dataset) => dataset.tally.events(),
            Input::Yahoo(dataset) => dataset.events,
        }
    }

    /// The records as requests.
    pub fn requests(self) -> Result<Requests<'a>> {
        match self {
            Input::Auctions(dataset) => Ok(dataset.requests()),
            Input::Bids(dataset) => {
                Ok(Requests { count: dataset.requests, bodies: &dataset.bodies })
            }
            Input::Yahoo(_) => bail!("yahoo has no requests"),
        }
    }

    /// Puts the folders for output, and any file that the job looks up, into `scratch`.
    pub fn furnish(self, scratch: &Path) -> Result<()> {
        let rollups = match self {
            Input::Auctions(dataset) => dataset.log.reports().iter().map(|it| it.name).collect(),
            Input::Bids(_) => Rollup::ALL.map(Rollup::name).to_vec(),
            Input::Yahoo(dataset) => {
                fs::write(scratch.join("yahoo-ads.csv"), &dataset.ads_csv)?;
                vec!["views"]
            }
        };
        for rollup in rollups {
            fs::create_dir_all(scratch.join("out").join(rollup))?;
        }
        Ok(())
    }

    /// Compares what is under `out` in `scratch` with the tally.
    pub fn check(self, scratch: &Path, estimates: Estimates) -> Result<()> {
        let out = scratch.join("out");
        match self {
            Input::Auctions(dataset) => dataset.check(&out, estimates),
            Input::Bids(dataset) => dataset.tally.check_folder(&out),
            Input::Yahoo(dataset) => dataset.tally.check_folder(&out),
        }
    }
}
