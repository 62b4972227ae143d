//! Makes the reports of an auction log in the plainest way. It shares no code with the engine.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::{Each, Report};

/// One key's totals, for either kind of report.
#[derive(Default)]
struct Row {
    events: u64,
    wins: u64,
    /// Of floors, or of the prices that won.
    sum: f64,
    top: f64,
    users: HashSet<String>,
}

type Rows = HashMap<Vec<Option<String>>, Row>;

/// Writes a CSV file for each report, where the contenders would under their `out`.
pub fn write(records: &Path, reports: &[Report], out: &Path) -> Result<()> {
    let mut tables = Vec::from_iter(reports.iter().map(|_| Rows::new()));
    for line in BufReader::new(File::open(records)?).lines() {
        let record: Value = serde_json::from_str(&line?)?;
        reports.iter().zip(&mut tables).for_each(|(report, rows)| add(&record, report, rows));
    }
    for (report, rows) in reports.iter().zip(tables) {
        fs::create_dir_all(out.join(report.name))?;
        let mut file = csv::Writer::from_path(out.join(report.name).join("all.csv"))?;
        let measures = report.each.measures().iter().map(|(name, _)| name);
        file.write_record(["window_start"].iter().chain(report.keys).chain(measures))?;
        for (key, Row { events, wins, sum, top, users }) in rows {
            let measures = match report.each {
                Each::Slot => vec![events as f64, sum, users.len() as f64],
                Each::Bid => vec![events as f64, wins as f64, sum, top],
            };
            let key = [None].into_iter().chain(key).map(Option::unwrap_or_default);
            file.write_record(key.chain(measures.iter().map(f64::to_string)))?;
        }
        file.flush()?;
    }
    Ok(())
}

fn add(record: &Value, report: &Report, rows: &mut Rows) {
    let request = &record["request"];
    let key_of = |seat: &Value, bid: &Value| {
        let value = |key: &&str| match *key {
            "publisher" => &request["site"]["publisher"]["id"],
            "domain" => &request["site"]["domain"],
            "country" => &request["device"]["geo"]["country"],
            "os" => &request["device"]["os"],
            "seat" => &seat["seat"],
            "brand" => &bid["adomain"][0],
            other => unreachable!("no report has the key {other}"),
        };
        Vec::from_iter(report.keys.iter().map(|key| value(key).as_str().map(str::to_owned)))
    };
    if report.each == Each::Slot {
        for slot in elements(&request["imp"]) {
            let row = rows.entry(key_of(&Value::Null, &Value::Null)).or_default();
            row.events += 1;
            row.sum += slot["bidfloor"].as_f64().unwrap_or(0.0);
            row.users.extend(request["user"]["id"].as_str().map(str::to_owned));
        }
        return;
    }
    for seat in elements(&record.get("response").unwrap_or(record)["seatbid"]) {
        for bid in elements(&seat["bid"]) {
            let row = rows.entry(key_of(seat, bid)).or_default();
            let price = bid["price"].as_f64().unwrap_or(0.0);
            row.events += 1;
            row.top = row.top.max(price);
            if bid["ext"]["won"] == true {
                row.wins += 1;
                row.sum += price;
            }
        }
    }
}

fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
