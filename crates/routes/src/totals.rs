//! The routes that read or act on stored totals: queries, flush, expire and resend.
#![allow(missing_docs, reason = "a doc comment here would become part of the API's description")]

pub mod expire;
pub mod query;
pub mod resend;

use bidtally_engine::{Engine, Queries, Resend, Resent};
use bidtally_state::{Held, Release, StoredTotals};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;

use crate::reply::{Failure, blocking};
use query::{Coverage, Pass};

/// The totals as the routes see them: a lone node's own, or those of a cluster's partitions.
#[allow(async_fn_in_trait, reason = "callers know the type, and so whether its futures are `Send`")]
pub trait Totals {
    /// Returns once the sinks have all that this node has acknowledged.
    async fn flush(&self) -> Result<Flushed, Failure>;

    /// What is kept only because an earlier config promised to.
    async fn held(&self) -> Result<Held, Failure>;

    /// Ends such promises, and returns once that is durable.
    async fn let_go(&self, release: Release) -> Result<(), Failure>;

    /// Returns once the order is durable, and not once the sink has the windows.
    async fn resend(&self, sink: &str, order: Resend) -> Result<Resent, Failure>;

    /// The windows that a query scans itself, once they hold all that was acknowledged.
    async fn own_windows(&self, queries: &Queries) -> Result<Option<StoredTotals>, Failure>;

    /// The rows that others have scanned for a query. `coverage` is told what they lack.
    async fn gather(&self, pass: &Pass<'_>, coverage: &mut Coverage)
    -> Result<Vec<Bytes>, Failure>;
}

/// The sinks have all that this node acknowledged.
#[derive(Serialize, JsonSchema)]
pub struct Flushed {
    pub flushed: bool,
    /// In a cluster: the other edges that did not send their counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Vec<String>>,
}

impl Totals for Engine {
    async fn flush(&self) -> Result<Flushed, Failure> {
        Engine::flush(self).await.map_err(|error| Failure::unavailable(error.to_string()))?;
        Ok(Flushed { flushed: true, waiting_for: None })
    }

    async fn held(&self) -> Result<Held, Failure> {
        let store = self.shared().window_store.clone();
        blocking(move || Ok(store.held(bidtally_store::now()))).await
    }

    async fn let_go(&self, release: Release) -> Result<(), Failure> {
        let store = self.shared().window_store.clone();
        blocking(move || store.let_go(&release).map_err(bidtally_engine::driver::survive)).await
    }

    async fn resend(&self, sink: &str, order: Resend) -> Result<Resent, Failure> {
        let (engine, sink) = (self.clone(), sink.to_owned());
        blocking(move || Engine::resend(&engine, &sink, &order)).await
    }

    async fn own_windows(&self, queries: &Queries) -> Result<Option<StoredTotals>, Failure> {
        queries.fresh_totals().await.map(Some).map_err(|it| Failure::unavailable(it.to_string()))
    }

    async fn gather(&self, _: &Pass<'_>, _: &mut Coverage) -> Result<Vec<Bytes>, Failure> {
        Ok(Vec::new())
    }
}
