//! A PostgreSQL connection whose calls block, each for no longer than the timeout.
//!
//! It keeps no state between transactions: no settings, named statements or temporary tables.
//! A pooler may therefore give each transaction another server connection.

use std::error::Error as _;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::hosts::Hosts;
use crate::sql::{Outcome, silence_max};

pub(super) struct Connection {
    pub client: Client,
    /// Whether it is for a partition of a cluster.
    pub is_joined: bool,
    driver: Driver,
}

/// Moves a connection's bytes while a call waits.
struct Driver {
    runtime: Option<Runtime>,
    timeout: Duration,
}

impl Connection {
    pub fn open(hosts: &Hosts, tls: rustls::ClientConfig, timeout: Duration) -> Outcome<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let driver = Driver { runtime: Some(runtime.map_err(|error| error.to_string())?), timeout };
        let client = driver.wait(hosts.connect(MakeRustlsConnect::new(tls)))??;
        Ok(Self { client, is_joined: false, driver })
    }

    pub fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Outcome<T> {
        self.driver.wait(call)?.map_err(explain)
    }

    /// Overrides whatever in the server's defaults could change a value, or lose a commit.
    pub fn begin(&self) -> Outcome<()> {
        let timeout_ms = self.driver.timeout.as_millis();
        // The first lets the server say what it waited for. The second frees the locks of a
        // client that has vanished.
        let lock_ms = timeout_ms * 2 / 3;
        let idle_ms = silence_max(self.driver.timeout, self.is_joined).as_millis();
        self.execute(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {timeout_ms}; \
             SET LOCAL lock_timeout = {lock_ms}; \
             SET LOCAL idle_in_transaction_session_timeout = {idle_ms}; SET LOCAL TimeZone = 'UTC'; \
             SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL extra_float_digits = 1; SET LOCAL jit = off; \
             SELECT set_config('synchronous_commit', 'local', true) \
             WHERE current_setting('synchronous_commit') = 'off'"
        ))
    }

    pub fn execute(&self, sql: &str) -> Outcome<()> {
        self.wait(self.client.batch_execute(sql))
    }

    /// Takes text, and gives columns of text or `bigint` as text. NULL comes back empty.
    pub fn query(&self, sql: &str, parameters: &[&str]) -> Outcome<Vec<Vec<String>>> {
        let typed = parameters.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT));
        let rows = self.wait(self.client.query_typed(sql, &typed.collect::<Vec<_>>()))?;
        let texts = |row: &Row| (0..row.len()).map(|index| text_of(row, index)).collect();
        rows.iter().map(texts).collect()
    }
}

fn text_of(row: &Row, index: usize) -> Outcome<String> {
    let text = match *row.columns()[index].type_() {
        Type::INT8 => row.try_get(index).map(|number: Option<i64>| number.map(|n| n.to_string())),
        _ => row.try_get(index),
    };
    text.map(Option::unwrap_or_default).map_err(explain)
}

impl Driver {
    fn wait<T>(&self, call: impl Future<Output = T>) -> Outcome<T> {
        let runtime = self.runtime.as_ref().expect("only dropping takes the runtime");
        let outcome = runtime.block_on(async { tokio::time::timeout(self.timeout, call).await });
        outcome.map_err(|_| "no answer within the `timeout`".into())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would wait for a name look-up that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The cause, which the client's own text leaves out.
pub(super) fn explain(error: Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => format!("{} (error {})", error.message(), error.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
