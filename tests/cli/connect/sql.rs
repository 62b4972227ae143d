//! The cases that the `mysql` and `postgres` sinks share, and a database to run them in.

pub mod access;
pub mod joins;
pub mod ledger;
pub mod losses;
pub mod ownership;
pub mod parts;
pub mod shapes;
pub mod values;

use std::process::Command;

use bidtally_testbed::{Service, System, output};

use super::suite::{self, Case, Fault, Row, TOTAL_COLUMNS, WRONG_PASSWORD, split_rows};
use crate::server::folder_for;
use crate::support::{Finished, Folder, finish};

/// `hits` counted by site, in windows that never get too old.
pub const SITES: &str = "
    streams.hits = { time = 'ts', keep = 'forever', fields = { ts = 'time', site = 'string' } }
    rollups.sites = { stream = 'hits', keys = ['site'], measures = { hits = 'count(*)' } }";

/// A database of its own, on a real server.
pub struct Database {
    pub service: Service,
    pub system: System,
    pub name: String,
}

impl Database {
    pub fn start(system: System) -> Self {
        let service = Service::start(system).unwrap();
        let mut database = Self { name: service.database().into(), service, system };
        database.renew();
        database
    }

    /// Moves to an empty database, whose defaults are the least helpful.
    pub fn renew(&mut self) {
        let name = format!("db{:012x}", fastrand::u64(..1 << 48));
        self.sql(&format!("CREATE DATABASE {name} {}", self.pick("CHARACTER SET latin1", "")));
        self.name = name;
    }

    pub fn pick<T>(&self, mysql: T, postgres: T) -> T {
        if self.system == System::Mysql { mysql } else { postgres }
    }

    pub fn url(&self) -> String {
        self.service.url_of(&self.name)
    }

    /// The system's own client, in UTC, and with double quotes around names.
    pub fn client(&self) -> Command {
        let mut client = self.service.client().unwrap();
        if self.system == System::Mysql {
            let settings = "--init-command=SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'";
            client.args([settings, "--unbuffered", "-D", &self.name]);
        } else {
            client.args(["-P", "null=NULL", "-d", &self.url()]).env("PGDATESTYLE", "ISO");
        }
        client
    }

    /// A line for each row, with `|` between its cells.
    pub fn try_sql(&self, sql: &str) -> Result<Vec<String>, String> {
        let text = output(self.client().args([self.pick("-e", "-c"), sql]));
        let text = text.map_err(|error| error.to_string())?;
        Ok(text.lines().map(|line| line.replace('\t', "|")).collect())
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.try_sql(sql).unwrap()
    }

    /// For [`suite::eventually`].
    pub fn gives(&self, sql: &str, expected: &[&str]) -> Result<(), String> {
        let rows = self.try_sql(sql)?;
        if rows == expected { Ok(()) } else { Err(format!("{rows:?}")) }
    }

    pub fn tables(&self) -> Vec<String> {
        let schema = self.pick("DATABASE()", "'public'");
        let mut names = self.sql(&format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
        ));
        names.sort();
        names
    }

    /// The keys of a sink or a source at `url`.
    pub fn keys(&self, url: &str) -> String {
        format!("type = '{}'\nurl = '{url}'\n", self.system.name())
    }

    /// A folder whose config is `plan`, and a sink that writes here with more keys.
    pub fn folder(&self, plan: &str, keys: &str) -> Folder {
        folder_for(&format!("{plan}\n[sinks.db]\n{}{keys}", self.keys(&self.url())), "threads = 2")
    }

    /// None while the table is missing.
    fn rows(&self, table: &str, columns: &[&str]) -> Vec<Row> {
        let lines = self.try_sql(&format!("SELECT {} FROM {table}", columns.join(", ")));
        split_rows(&lines.unwrap_or_default().join("\n"), '|', columns)
    }

    fn cell(&self, column: &str, table: &str, id: &str) -> Option<String> {
        self.try_sql(&format!("SELECT {column} FROM {table} WHERE id = '{id}'")).ok()?.pop()
    }
}

/// `bidtally run` over some records, with more flags.
pub fn run(folder: &Folder, flags: &str, records: &str) -> Finished {
    finish(&mut folder.command(&format!("run -c config.toml {flags} -")), records.as_bytes())
}

pub fn check(folder: &Folder) -> Finished {
    folder.bidtally("check -c config.toml --connect")
}

/// Records for [`SITES`], in the window of 2026-01-05 at 12:00.
pub fn hits<T: std::fmt::Display>(sites: impl IntoIterator<Item = T>) -> String {
    let record = |site| format!("{{\"ts\": \"2026-01-05T12:00:00Z\", \"site\": \"{site}\"}}\n");
    sites.into_iter().map(record).collect()
}

impl suite::Connector for Database {
    fn create(&mut self, _: &Case) -> String {
        format!("{}batch_wait = '200ms'", self.keys(&self.url()))
    }

    fn faults(&mut self, _: &Case, table: &str) -> Vec<Fault> {
        let wrong_password = table.replace(&self.service.password(), WRONG_PASSWORD);
        vec![
            Fault::new(wrong_password, self.pick("access denied", "password authentication")),
            Fault::new(
                table.replace(&self.name, "absent"),
                self.pick("unknown database 'absent'", "database \"absent\" does not exist"),
            ),
        ]
    }

    fn outage(&mut self, _: &Case, while_down: &mut dyn FnMut()) {
        self.service.outage(while_down).unwrap();
    }
}

impl suite::TotalsSink for Database {
    fn totals(&mut self, case: &Case) -> Vec<Row> {
        self.rows(&case.name, &TOTAL_COLUMNS)
    }
}

impl suite::EventsSink for Database {
    fn events(&mut self, _: &Case) -> Vec<Row> {
        self.rows("bidtally_events", &["row_id", "auction", "campaign", "spend"])
    }
}

impl suite::BooksSink for Database {
    fn balance(&mut self, _: &Case, account: &str) -> Option<String> {
        self.cell("balance", "bidtally_accounts", account)
    }

    fn status(&mut self, _: &Case, campaign: &str) -> Option<String> {
        self.cell("status", "bidtally_campaigns", campaign)
    }
}
