//! Compares the cluster's files, SQL rows and books with the tally's and a lone node's.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use bidtally_expr::{Decimal, parse_decimal};
use bidtally_testbed::{Service, output};
use serde_json::{Value, json};

use super::load::{Load, now_seconds};
use super::tally::{ACCOUNTS, CAMPAIGNS, Tally, WINDOW_SECONDS, window_of};
use crate::cluster::harness::*;
use crate::server::{Expect, Server};
use crate::support::Folder;

const BID_COLUMNS: &str = "site, bids, users, trim_scale(cost)";
const ROLLUPS: [(&str, &str); 3] = [
    ("sites", BID_COLUMNS),
    ("spend", "campaign, impressions, trim_scale(spend)"),
    ("daily", BID_COLUMNS),
];
const WINDOW_START: &str = r#"to_char(window_start, 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#;

pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub load: &'a Load,
    /// The cluster's tables are in the schema that has its name.
    pub postgres: &'a Service,
    pub lone: &'a Server<'a>,
    pub lone_folder: &'a Folder,
    pub lone_schema: &'a str,
}

impl Judge<'_> {
    pub fn create_catalog(&self, node: &Node) {
        let accounts = (0..ACCOUNTS).map(|id| (format!("a{id}"), json!({})));
        let pricing = json!({ "model": "media", "margin": "0.5" });
        let campaigns = (0..CAMPAIGNS).map(|id| {
            let account = format!("a{}", id % ACCOUNTS);
            (format!("c{id}"), json!({ "account": account, "pricing": pricing }))
        });
        let catalog = json!({ "accounts": Value::from_iter(accounts), "campaigns": Value::from_iter(campaigns) });
        self.change(node, "catalog", catalog);
    }

    /// Pays into every account, and so reaches every shard.
    pub fn deposit(&self, node: &Node, id: &str) {
        let deposit = |account| {
            let deposit = json!({ "id": id.replace(' ', "-"), "amount": "12.5" });
            self.change(node, &format!("accounts/a{account}/deposits"), deposit);
            self.load.tally.lock().unwrap().add_deposit(account, 25 * Decimal::SCALE / 2);
        };
        thread::scope(|scope| {
            (0..ACCOUNTS).for_each(|account| drop(scope.spawn(move || deposit(account))));
        });
    }

    fn change(&self, node: &Node, path: &str, body: Value) {
        eventually(path, || json_of(&node.ask("POST", path, body.clone())));
        self.lone.ask("POST", path, body).gives(200);
    }

    /// Holds the load back, and compares everything. Nothing is flushed until the clock has
    /// published all that it should.
    pub fn compare(&self, after: &str, node: &Node) {
        Load::goes_on(&self.load.bidders);
        let _held = self.load.hold();
        let (tally, end_seconds) = (&*self.load.tally.lock().unwrap(), now_seconds());
        eventually(&format!("the clock publishes all, after {after}"), || {
            for rollup in ["sites", "spend"] {
                same(rollup, self.cluster.try_rows(rollup)?, &tally.rows(rollup))?;
                self.check_manifests(rollup, end_seconds)?;
            }
            self.check_tables(&self.cluster.name, tally)
        });
        node.flush();
        self.lone.flush();
        let checks = || {
            same("daily", self.cluster.rows("daily"), &tally.rows("daily"))?;
            check_books(node, tally)?;
            for (rollup, _) in ROLLUPS {
                let rows = self.lone_folder.rows(&format!("out/{rollup}"));
                same(&format!("the lone node's {rollup}"), rows, &tally.rows(rollup))?;
            }
            self.check_tables(self.lone_schema, tally)?;
            check_books(self.lone, tally)
        };
        checks().unwrap_or_else(|fault| panic!("after {after} and a flush, {fault}"));
    }

    /// Every window of the load has every part, closed and waiting for nobody.
    fn check_manifests(&self, rollup: &str, end_seconds: u64) -> Result<(), String> {
        let manifests = self.cluster.manifests(rollup);
        for seconds in (self.load.start_seconds..end_seconds).step_by(WINDOW_SECONDS as usize) {
            let start = window_of(seconds);
            let parts: Vec<_> = manifests.iter().filter(|it| it["window_start"] == start).collect();
            let is_final = |it: &&Value| it["closed"] == true && it["waiting_for"] == json!([]);
            if parts.len() != self.cluster.partitions as usize || !parts.iter().all(is_final) {
                return Err(format!("{rollup} at {start} has {}", json!(parts)));
            }
        }
        Ok(())
    }

    fn check_tables(&self, schema: &str, tally: &Tally) -> Result<(), String> {
        let check = |table: &str, columns: &str, rest: &str, expected: Vec<String>| {
            let sql = format!("SELECT {columns} FROM {schema}.{table} {rest}");
            let text = output(self.postgres.client().unwrap().args(["-c", &sql]));
            let text = text.map_err(|error| format!("{error:#}"))?.replace('\t', ",");
            same(&sql, text.lines().map(str::to_owned).collect(), &expected)
        };
        for (rollup, columns) in ROLLUPS {
            check(rollup, &format!("{WINDOW_START}, {columns}"), "", tally.rows(rollup))?;
        }
        check("bidtally_accounts", "id, trim_scale(balance)", "", tally.balances())?;
        let totals = "id, impressions, trim_scale(spend), duplicates";
        check("bidtally_campaigns", totals, "", tally.campaigns(true))?;
        let sums = "campaign, count(*) FILTER (WHERE type = 'impression'), trim_scale(sum(spend))";
        check("bidtally_events", sums, "GROUP BY 1", tally.campaigns(false))
    }

    /// The files of booked events hold each row once. Call it with the load held and flushed.
    pub fn check_event_files(&self) {
        let (mut ids, mut sums) = (BTreeSet::new(), BTreeMap::<String, (u64, i128)>::new());
        for name in self.cluster.list("out/ledger.events").iter().filter(|it| it.ends_with(".csv"))
        {
            let text = self.cluster.read(name).unwrap();
            let header: Vec<_> = text.lines().next().unwrap().split(',').collect();
            for line in text.lines().skip(1) {
                let row: BTreeMap<_, _> = header.iter().copied().zip(line.split(',')).collect();
                assert!(ids.insert(row["row_id"].to_owned()), "{name} repeats {line}");
                let sum = sums.entry(row["campaign"].to_owned()).or_default();
                sum.0 += u64::from(row["type"] == "impression");
                sum.1 += parse_decimal(row["spend"].as_bytes()).map_or(0, |spend| spend.0);
            }
        }
        let rows =
            sums.iter().map(|(id, (count, spend))| format!("{id},{count},{}", Decimal(*spend)));
        let expected = self.load.tally.lock().unwrap().campaigns(false);
        same("the files of events", rows.collect(), &expected).unwrap();
    }
}

fn check_books(server: &Server, tally: &Tally) -> Result<(), String> {
    let list = |kind: &str, pointers: &[&str]| {
        let row = |item: &Value| {
            let cells = pointers.iter().map(|pointer| item.pointer(pointer).unwrap().to_string());
            cells.collect::<Vec<_>>().join(",").replace('"', "")
        };
        server.get(kind)[kind].as_array().unwrap().iter().map(row).collect()
    };
    same("balances", list("accounts", &["/id", "/balance"]), &tally.balances())?;
    let totals = ["/id", "/totals/impressions", "/totals/spend", "/totals/duplicates"];
    same("campaigns", list("campaigns", &totals), &tally.campaigns(true))
}

/// The error shows the first few rows that differ.
fn same(what: &str, mut found: Vec<String>, expected: &[String]) -> Result<(), String> {
    found.sort();
    if found == expected {
        return Ok(());
    }
    let only_in = |one: &[String], other: &[String]| -> Vec<String> {
        one.iter().filter(|row| other.binary_search(row).is_err()).take(8).cloned().collect()
    };
    let (lacking, extra) = (only_in(expected, &found), only_in(&found, expected));
    Err(format!(
        "{what}: {} rows of {}, lacking {lacking:#?} and with {extra:#?}",
        found.len(),
        expected.len()
    ))
}
