//! What the suites that measure one node share: the binary, the input and the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::{Shape, Tally};
use serde::Deserialize;

use super::Args;
use super::dataset::Dataset;
use crate::meter::{Metered, Usage};
use crate::project;

pub struct Setup<'a> {
    pub args: &'a Args,
    pub bidtally: PathBuf,
    pub scratch: PathBuf,
    /// Where generated inputs and the peers are kept between runs.
    pub cache: &'a Path,
}

/// The members of a window's manifest that the suites read.
#[derive(Deserialize)]
pub struct Manifest {
    pub window_start: String,
    pub file: Option<String>,
    pub rows: usize,
}

impl<'a> Setup<'a> {
    pub fn new(args: &'a Args, folder: &'a Path) -> Result<Self> {
        Ok(Self {
            args,
            bidtally: args.bidtally()?,
            scratch: folder.join("scratch"),
            cache: folder,
        })
    }

    pub fn scaled(&self, full: u64) -> u64 {
        full.saturating_mul(self.args.scale).div_ceil(100)
    }

    pub fn dataset(&self, shape: Shape) -> Result<Dataset> {
        Dataset::prepare(shape, self.scaled(self.args.requests), self.cache)
    }

    /// Empties the scratch folder.
    pub fn clear(&self) -> Result<()> {
        project::empty_folder(&self.scratch)
    }

    /// Runs `bidtally run` in an emptied scratch folder. `command` is that program, or one that
    /// starts it.
    pub fn count(&self, mut command: Command, config: &str, inputs: &[&Path]) -> Result<Usage> {
        self.clear()?;
        fs::write(self.scratch.join("config.toml"), config)?;
        command.args(["run", "-c", "config.toml", "--at", "2026-01-05T12:00:00Z"]).args(inputs);
        Metered::start(&command, &self.scratch)?.wait()
    }

    /// Compares the published totals with a tally, and then removes them.
    pub fn check(&self, tally: &Tally) -> Result<()> {
        let out = self.scratch.join("out");
        let checked = tally.check_folder(&out);
        checked.with_context(|| format!("the output in {} is wrong", out.display()))?;
        self.clear()
    }

    /// The manifests of a rollup's published windows that have rows, oldest first.
    pub fn manifests(&self, rollup: &str) -> Result<Vec<Manifest>> {
        let (folder, mut found) = (self.scratch.join("out/_manifests").join(rollup), Vec::new());
        if !folder.exists() {
            return Ok(found);
        }
        for date in fs::read_dir(folder)? {
            let date = date?.path();
            if !date.is_dir() {
                continue;
            }
            for file in fs::read_dir(date)? {
                let path = file?.path();
                if path.extension().is_some_and(|extension| extension == "json") {
                    found.push(serde_json::from_slice::<Manifest>(&fs::read(path)?)?);
                }
            }
        }
        found.retain(|manifest| manifest.rows > 0);
        found.sort_by(|a, b| a.window_start.cmp(&b.window_start));
        Ok(found)
    }
}

/// The example config for generated traffic, with another `window` and `delay`.
pub fn bids_config(window_seconds: u64, delay_seconds: u64) -> Result<String> {
    const WINDOW: &str = r#"window = "5m""#;
    let example = project::bids_config()?;
    ensure!(example.contains(WINDOW), "the example config no longer has {WINDOW}");
    Ok(example
        .replace(WINDOW, &format!("window = '{window_seconds}s'\ndelay = '{delay_seconds}s'")))
}

/// Of at least one value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
