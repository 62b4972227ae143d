//! Reads a report of an auction log from any contender's CSV, and compares it with the tally's.
//!
//! Not every peer tells NULL from an empty text or from zero, so here they are the same.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::csv_files;

use super::Report;

/// The tally adds money as floats, and the contenders as decimals of nine places.
const ERROR_SHARE_MAX: f64 = 1e-8;
/// The standard error of `approx_count_distinct` is 0.4%, and this is five times that.
const ESTIMATE_ERROR_SHARE_MAX: f64 = 0.02;

/// Whether to check the estimate of distinct users. DuckDB's is often a quarter off.
#[derive(Clone, Copy, PartialEq)]
pub enum Estimates {
    Checked,
    Unchecked,
}

pub struct Totals {
    report: &'static Report,
    rows: HashMap<Vec<String>, Vec<f64>>,
}

impl Totals {
    pub fn read(report: &'static Report, out: &Path) -> Result<Totals> {
        let mut totals = Totals { report, rows: HashMap::new() };
        for path in csv_files(&out.join(report.name))? {
            let added = totals.add(File::open(&path)?);
            added.with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(totals)
    }

    /// Every record is in one window, so the first column is left out.
    fn add(&mut self, file: impl Read) -> Result<()> {
        let (keys, measures) = (self.report.keys.len(), self.report.each.measures());
        for cells in csv::Reader::from_reader(file).into_records() {
            let cells = cells?;
            ensure!(cells.len() == 1 + keys + measures.len(), "{cells:?} has the wrong length");
            let key = cells.iter().skip(1).take(keys).map(str::to_owned).collect();
            let row = self.rows.entry(key).or_insert_with(|| vec![0.0; measures.len()]);
            for ((total, cell), (name, _)) in
                row.iter_mut().zip(cells.iter().skip(1 + keys)).zip(measures)
            {
                let number = if cell.is_empty() { 0.0 } else { cell.parse()? };
                *total = if *name == "top" { total.max(number) } else { *total + number };
            }
        }
        Ok(())
    }

    /// The totals of the same log repeated. Its estimates mean nothing.
    pub fn times(&self, passes: u64) -> Totals {
        let mut rows = self.rows.clone();
        for row in rows.values_mut() {
            let cells = row.iter_mut().zip(self.report.each.measures());
            cells.filter(|(_, (name, _))| *name != "top").for_each(|it| *it.0 *= passes as f64);
        }
        Totals { report: self.report, rows }
    }

    /// The slots or the bids.
    pub fn events(&self) -> u64 {
        self.rows.values().map(|row| row[0] as u64).sum()
    }

    pub fn compare(&self, exact: &Totals, estimates: Estimates) -> Result<()> {
        let (rows, expected_rows) = (self.rows.len(), exact.rows.len());
        ensure!(rows == expected_rows, "it has {rows} rows, not {expected_rows}");
        for (key, expected) in &exact.rows {
            let found = self.rows.get(key).with_context(|| format!("it lacks the row {key:?}"))?;
            let measures = self.report.each.measures().iter();
            for (((name, _), found), expected) in measures.zip(found).zip(expected) {
                let error_max = match (*name, estimates) {
                    ("users", Estimates::Unchecked) => continue,
                    // Two users may share a hash, however few there are.
                    ("users", _) => 1.0 + expected * ESTIMATE_ERROR_SHARE_MAX,
                    _ => expected.max(1.0) * ERROR_SHARE_MAX,
                };
                let is_right = (found - expected).abs() <= error_max;
                ensure!(is_right, "{name} of {key:?} is {found}, not {expected}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::reports::TEN;
    use super::*;

    const EXACT: &str =
        "window_start,publisher,slots,floors,users\n,\"a,b\",900,1.25,500\n,,2,0,0\n";

    fn compare(from: &str, to: &str, estimates: Estimates) -> Result<()> {
        let [found, exact] = [&EXACT.replace(from, to), EXACT].map(|text| {
            let mut totals = Totals { report: &TEN[2], rows: HashMap::new() };
            totals.add(text.as_bytes()).map(|()| totals)
        });
        found?.compare(&exact?, estimates)
    }

    #[test]
    fn a_report_may_differ_from_the_tally_only_in_its_estimates() {
        compare(",500", ",505", Estimates::Checked).unwrap();
        compare(",500", ",700", Estimates::Unchecked).unwrap();
        compare(",,2,0,0", ",,1,,0\n,\"\",1,,0", Estimates::Checked).unwrap();
        for (from, to, message) in [
            (",500", ",700", "users of"),
            (",900", ",901", "slots of"),
            ("1.25", "1.2501", "floors of"),
            ("a,b", "a", "lacks the row"),
            (",,2,0,0\n", "", "has 1 rows, not 2"),
        ] {
            let error = compare(from, to, Estimates::Checked).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
