//! A whole config: the plan, and the settings that lie outside it.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::{ClusterConfig, ConfigError, Plan, PriceKey, Section};

/// A checked config file.
#[derive(Clone, Debug)]
pub struct Config {
    /// Addresses and resources.
    pub server: Server,
    /// Who may do what. With none, every route is open.
    pub tokens: Vec<Token>,
    /// The public streams that demand signed URLs.
    pub signing: Vec<Signing>,
    /// The keys of exchanges that encrypt prices.
    pub price_keys: Vec<PriceKey>,
    /// What is read and counted.
    pub plan: Plan,
    /// Where totals go, in config order.
    pub sinks: Vec<SinkConfig>,
    /// Where records come from, beside HTTP.
    pub sources: Vec<SourceConfig>,
    /// `None` on a lone node.
    pub cluster: Option<ClusterConfig>,
}

/// The `[server]` table, less the limits that belong to the plan.
#[derive(Clone, Debug)]
pub struct Server {
    /// Takes records.
    pub ingest_listen: SocketAddr,
    /// Serves everything else.
    pub api_listen: SocketAddr,
    /// The data folder, already joined to the config's folder.
    pub data_dir: PathBuf,
    /// Workers. `None` means one per core.
    pub threads: Option<usize>,
    /// Bytes for the whole process. `None` means half of what there is.
    pub memory_limit: Option<u64>,
    /// Bytes of one request's body, as sent.
    pub max_body: usize,
    /// Connections that the ingest listener serves at once.
    pub max_connections: usize,
    /// How long clients may take.
    pub timeouts: Timeouts,
    /// With these, the ingest listener speaks only TLS.
    pub ingest_tls: Option<TlsFiles>,
    /// With these, the API listener speaks only TLS.
    pub api_tls: Option<TlsFiles>,
}

/// How long the server waits for a client. None is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For a TLS handshake and a request's headers.
    pub header: Duration,
    /// For a request's whole body.
    pub body: Duration,
    /// For a reply to be read and the next request to start.
    pub idle: Duration,
    /// For requests under way when the server is told to stop.
    pub drain: Duration,
}

/// Where a listener's PEM files are. The paths stay out of logs, since a slip can put the key
/// itself in their place.
#[derive(Clone)]
pub struct TlsFiles {
    /// The certificate, then any intermediates.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl fmt::Debug for TlsFiles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("TlsFiles(***)")
    }
}

/// One `[signing.STREAM]` table.
#[derive(Clone, Debug)]
pub struct Signing {
    /// A public stream, as an index into [`Plan::streams`].
    pub stream: usize,
    /// At least one. The first signs, and any of them verifies.
    pub keys: Vec<Secret>,
    /// The query parameters that a signature covers. At least one.
    pub params: Vec<String>,
    /// The parameters beside `params` that decide money in the ledger, the price aside. A URL
    /// may not carry them.
    pub forbidden: Vec<String>,
    /// The parameters beside `params` that give the ledger a price.
    pub open_prices: Vec<String>,
}

/// A bearer token and what it allows.
#[derive(Clone, Debug)]
pub struct Token {
    /// Printable ASCII, never empty.
    pub token: Secret,
    /// As listed: [`Scope::Admin`] is not expanded.
    pub scopes: Vec<Scope>,
}

impl Token {
    /// Whether the token has this scope, or `admin`.
    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}

/// A group of routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Send records.
    Ingest,
    /// Ask for bid decisions.
    Decide,
    /// Read totals, rejects and metrics.
    Read,
    /// Everything.
    Admin,
}

/// Text that must stay out of logs and errors.
///
/// ```
/// let secret = bidtally_plan::Secret::new("hunter2");
/// assert_eq!(format!("{secret:?}"), "Secret(***)");
/// assert_eq!(secret.expose(), "hunter2");
/// ```
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Wraps the text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(***)")
    }
}

/// One `[sinks.NAME]` table.
#[derive(Clone, Debug)]
pub struct SinkConfig {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// What it gets, as indexes into [`Plan::rollups`].
    pub rollups: Vec<usize>,
    /// Whether it gets each row of the `ledger` stream.
    pub events: bool,
    /// The joins and de-duplicated streams of which it gets each row, as indexes into
    /// [`Plan::streams`].
    pub streams: Vec<usize>,
    /// The table, with the keys above already read. The sink reads the rest, `type` and
    /// `url` included, and then calls [`Section::finish`].
    pub settings: Section,
}

/// When rows that have gathered go to a sink: at whichever limit comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    /// At least one.
    pub rows: u64,
    /// Not zero.
    pub wait: Duration,
}

impl Default for Batching {
    fn default() -> Self {
        Self { rows: 50_000, wait: Duration::from_secs(10) }
    }
}

impl Batching {
    /// Reads `batch_rows` and `batch_wait`.
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let rows = section.integer_or_default("batch_rows")?;
        match section.duration_or_default("batch_wait")? {
            Duration::ZERO => Err(section.error("batch_wait", "it must be longer than zero")),
            wait => Ok(Self { rows, wait }),
        }
    }
}

/// One `[sources.NAME]` table.
#[derive(Clone, Debug)]
pub struct SourceConfig {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// What it feeds, as an index into [`Plan::streams`].
    pub stream: usize,
    /// The table, with `stream` already read. The source reads the rest.
    pub settings: Section,
}
