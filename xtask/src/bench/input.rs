//! What contenders are given to count: one of the shapes of bid traffic, or Yahoo's.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use bidtally_load::workload::{Rollup, Shape};

use super::dataset::Dataset;
use super::yahoo::YahooDataset;

/// A value of `--shapes`.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Bids(Shape),
    Yahoo,
}

impl Workload {
    pub fn all() -> Vec<Workload> {
        Shape::ALL.into_iter().map(Workload::Bids).chain([Workload::Yahoo]).collect()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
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
    Bids(&'a Dataset),
    Yahoo(&'a YahooDataset),
}

impl<'a> Input<'a> {
    pub fn workload(self) -> Workload {
        match self {
            Input::Bids(dataset) => Workload::Bids(dataset.shape),
            Input::Yahoo(_) => Workload::Yahoo,
        }
    }

    /// The config in `examples` that counts it.
    pub fn example(self) -> &'static str {
        match self {
            Input::Bids(_) => "bids",
            Input::Yahoo(_) => "yahoo",
        }
    }

    /// Every record, uncompressed.
    pub fn records(self) -> &'a Path {
        match self {
            Input::Bids(dataset) => &dataset.records,
            Input::Yahoo(dataset) => &dataset.records,
        }
    }

    pub fn events(self) -> u64 {
        match self {
            Input::Bids(dataset) => dataset.tally.events(),
            Input::Yahoo(dataset) => dataset.events,
        }
    }

    /// The records as requests, which only bid traffic has.
    pub fn requests(self) -> Result<&'a Dataset> {
        let Input::Bids(dataset) = self else { bail!("yahoo has no requests") };
        Ok(dataset)
    }

    /// Puts the folders for output, and any file that the job looks up, into `scratch`.
    pub fn furnish(self, scratch: &Path) -> Result<()> {
        let rollups = match self {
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
    pub fn check(self, scratch: &Path) -> Result<()> {
        let out = scratch.join("out");
        match self {
            Input::Bids(dataset) => dataset.tally.check_folder(&out),
            Input::Yahoo(dataset) => dataset.tally.check_folder(&out),
        }
    }
}
