//! Measurements beside their targets, as a Markdown table and a verdict.

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Targets {
    rows: Vec<String>,
    misses: Vec<String>,
}

impl Targets {
    pub fn report(&mut self, what: &str, measured: &str, target: &str, is_met: bool) {
        let row = format!("| {what} | {measured} | {target} |");
        eprintln!("{row}");
        self.misses.extend((!is_met).then(|| row.clone()));
        self.rows.push(row);
    }

    /// For a measurement that has a table of its own.
    pub fn add_misses(&mut self, misses: impl Iterator<Item = String>) {
        self.misses.extend(misses);
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn table(&self) -> String {
        format!("| What | Measured | Target |\n|---|---|---|\n{}", self.rows.join("\n"))
    }

    /// Fails if a target was missed.
    pub fn verdict(&self) -> Result<()> {
        ensure!(self.misses.is_empty(), "missed targets:\n  {}", self.misses.join("\n  "));
        Ok(())
    }
}
