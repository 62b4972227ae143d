//! What to send, where, how fast and for how long.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, ensure};
use bidtally_client::http::Protocol;

use crate::Source;
use crate::workload::Shape;

/// One address has no more ports than this.
const CONNECTIONS_MAX: usize = 65_535;

/// The settings of one run. It is not `Debug`, because it holds a token.
#[derive(Clone)]
pub struct Options {
    /// A stream's URL. A bare origin means its `/v1/streams/auctions`.
    pub url: String,
    /// The bodies, which are sent in order and then again from the first.
    pub source: Source,
    /// How many connections, and so how many requests at once.
    pub connections: usize,
    /// Requests per second, or `None` for flat out.
    pub rate: Option<f64>,
    /// How long to go on starting requests. With neither this nor `requests`, 10 seconds.
    pub duration: Option<Duration>,
    /// How many requests to send. A retry is not another request.
    pub requests: Option<u64>,
    /// Which HTTP to speak.
    pub protocol: Protocol,
    /// A bearer token.
    pub token: Option<String>,
    /// Gives each request an `Idempotency-Key` that no other request or run has.
    pub idempotency_keys: bool,
    /// Sends a request again after a 503 or a broken connection. It turns on
    /// `idempotency_keys`, without which a retry could be counted twice.
    pub retry: bool,
    /// How long one request may take, with all its retries.
    pub timeout: Duration,
    /// Set it to end the run early. Requests under way get two more seconds.
    pub stop: Arc<AtomicBool>,
}

impl Options {
    /// Ten seconds of `lean` traffic, flat out over 64 HTTP/1.1 connections.
    pub fn new(url: impl Into<String>) -> Options {
        Options {
            url: url.into(),
            source: Source::Generated { shape: Shape::Lean, seed: 1 },
            connections: 64,
            rate: None,
            duration: None,
            requests: None,
            protocol: Protocol::Http1,
            token: None,
            idempotency_keys: false,
            retry: false,
            timeout: Duration::from_secs(30),
            stop: Arc::default(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=CONNECTIONS_MAX).contains(&self.connections),
            "the number of connections must be from 1 to {CONNECTIONS_MAX}"
        );
        ensure!(
            self.rate.is_none_or(|rate| rate.is_finite() && rate > 0.0),
            "the rate must be a number above zero"
        );
        ensure!(self.requests != Some(0), "the number of requests must be above zero");
        ensure!(self.duration != Some(Duration::ZERO), "the duration must be above zero");
        Ok(())
    }
}
