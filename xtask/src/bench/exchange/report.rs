//! Reads the exchange's report from CSV, and compares two programs' reports.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// The window's start and the rollup's keys.
const KEY_COLUMNS: usize = 5;
const QUANTILES: [&str; 2] = ["median_second", "p95_second"];
const QUANTILE_ERROR_SHARE_MAX: f64 = 0.01;
/// bidtally's quotients have nine decimals, while DuckDB's are floats.
const ERROR_MAX: f64 = 1.5e-9;

pub struct Report {
    measures: Vec<String>,
    /// Each key's measures. NULL is `None`.
    rows: BTreeMap<String, Vec<Option<f64>>>,
}

impl Report {
    pub fn read(path: &Path) -> Result<Report> {
        let read = || Report::parse(&fs::read_to_string(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// No generated key has a comma or a quote, so no cell is quoted.
    fn parse(text: &str) -> Result<Report> {
        let mut lines = text.lines();
        let header = lines.next().unwrap_or_default();
        let measures = Vec::from_iter(header.split(',').skip(KEY_COLUMNS).map(str::to_owned));
        let mut rows = BTreeMap::new();
        for line in lines {
            let cells = Vec::from_iter(line.split(','));
            ensure!(
                cells.len() == KEY_COLUMNS + measures.len(),
                "{line:?} does not fit {header:?}"
            );
            let (key, numbers) = cells.split_at(KEY_COLUMNS);
            let number = |cell: &&str| (!cell.is_empty()).then(|| cell.parse()).transpose();
            let numbers = numbers.iter().map(number).collect::<Result<_, _>>();
            let numbers = numbers.with_context(|| format!("{line:?} has a bad number"))?;
            ensure!(rows.insert(key.join(","), numbers).is_none(), "{line:?} repeats a key");
        }
        Ok(Report { measures, rows })
    }

    /// A measure's sum over all rows.
    pub fn total(&self, measure: &str) -> Result<f64> {
        let column = self.measures.iter().position(|name| name == measure);
        let column = column.with_context(|| format!("the report has no {measure}"))?;
        Ok(self.rows.values().filter_map(|row| row[column]).sum())
    }

    /// Fails unless the two have the same rows and numbers. `exact` has the true quantiles.
    pub fn compare(&self, exact: &Report) -> Result<()> {
        let (ours, theirs) = (&self.measures, &exact.measures);
        ensure!(ours == theirs, "the measures are {ours:?}, against {theirs:?}");
        for key in self.rows.keys().chain(exact.rows.keys()) {
            let (Some(ours), Some(theirs)) = (self.rows.get(key), exact.rows.get(key)) else {
                bail!("only one of them has the row {key}");
            };
            for ((measure, &ours), &theirs) in self.measures.iter().zip(ours).zip(theirs) {
                ensure!(
                    agree(measure, ours, theirs),
                    "{measure} of {key} is {ours:?}, against {theirs:?}"
                );
            }
        }
        Ok(())
    }
}

fn agree(measure: &str, found: Option<f64>, exact: Option<f64>) -> bool {
    let (Some(found), Some(exact)) = (found, exact) else { return found == exact };
    let is_quantile = QUANTILES.contains(&measure);
    let error_max = if is_quantile { exact.abs() * QUANTILE_ERROR_SHARE_MAX } else { ERROR_MAX };
    (found - exact).abs() <= error_max
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXACT: &str = "window_start,property,country,media,currency,slots,bid_rate,p95_second\n\
                         noon,a.example,USA,banner,USD,3,0.6666666666666666,2.000000000\n\
                         noon,b.example,USA,video,USD,1,0.0,\n";

    fn compare(from: &str, to: &str) -> Result<()> {
        Report::parse(&EXACT.replace(from, to))?.compare(&Report::parse(EXACT)?)
    }

    #[test]
    fn reports_may_differ_only_by_rounding_and_the_error_of_a_quantile() {
        compare("0.6666666666666666,2.000000000", "0.666666667,2.01").unwrap();
        assert_eq!(Report::parse(EXACT).unwrap().total("slots").unwrap(), 4.0);
        for (from, to, message) in [
            ("2.000000000", "2.03", "p95_second of noon,a.example"),
            ("0.6666666666666666", "0.66666667", "bid_rate of"),
            (",3,", ",4,", "slots of"),
            ("0.0,\n", "0.0,0\n", "is Some(0.0), against None"),
            ("noon,b.example,USA,video,USD,1,0.0,\n", "", "only one of them has the row noon,b"),
            ("0.0,\n", "0.0,\nnoon,c.example,USA,video,USD,1,0,\n", "has the row noon,c"),
            ("b.example,USA,video", "a.example,USA,banner", "repeats a key"),
            ("bid_rate", "win_rate", "the measures are"),
        ] {
            let error = compare(from, to).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
