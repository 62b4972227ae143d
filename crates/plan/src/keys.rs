//! The keys of the config, less those that connectors and the cluster's client add.

mod streams;

use crate::Takes::{
    Bool, Choice, Duration, Either, Extended, Integer, List, Named, Size, Table, Text, Type,
};
use crate::{Extension, Setting, Takes, settings};

/// The whole config.
pub const CONFIG: Takes = Table(settings! {
    /// Listeners, the data folder and limits.
    server: Table(SERVER);
    /// Bearer tokens. Once there is one, routes need one.
    tokens: List(&Table(TOKEN));
    /// Public streams that demand signed URLs, by the stream's name.
    signing: Named(&Table(SIGNING));
    /// Tables from files for `LOOKUP` to read, by name.
    lookups: Named(&Table(streams::LOOKUP));
    /// Expressions that other expressions call, by name.
    functions: Named(&Table(streams::FUNCTION));
    /// What to read, by name.
    streams: Named(&Table(streams::STREAM)), required;
    /// Streams that give each record of one stream some fields of its match in another, by name.
    joins: Named(&Table(streams::JOIN));
    /// Turns on the ledger, and adds the stream `ledger` for rollups to read.
    ledger: Table(LEDGER);
    /// What to total, by name.
    rollups: Named(&Table(streams::ROLLUP));
    /// Where totals go, by name.
    sinks: Named(&Extended(Extension::Sink, SINK));
    /// Where records come from beside HTTP, by name.
    sources: Named(&Extended(Extension::Source, SOURCE));
    /// Makes `serve` one node of a cluster.
    cluster: Extended(Extension::Cluster, CLUSTER);
});

/// One string, or a list of them.
pub const TEXT_OR_TEXTS: Takes = Either(&[Text, List(&Text)]);

pub(crate) const ROLES: &[&str] = &["edge", "merger"];

const SERVER: &[Setting] = settings! {
    /// The IP address and port that take records. It may face the internet.
    ingest_listen: Text, or "127.0.0.1:8080";
    /// The IP address and port that serve every other route.
    api_listen: Text, or "127.0.0.1:8081";
    /// The folder of the journal, stored windows and the ledger's books.
    data_dir: Text, or "data";
    /// How many workers there are. By default, one for each core.
    threads: Integer(1, 1024);
    /// For the whole process, from 16MiB. By default, half of the machine's or cgroup's.
    memory_limit: Size;
    /// The largest body of a request, as sent. Up to 1GiB.
    max_body: Size, or "16MiB";
    /// How many connections a listener serves at once.
    max_connections: Integer(1, 1_000_000), or "10000";
    /// For a TLS handshake and a request's headers.
    header_timeout: Duration, or "10s";
    /// For a request's whole body.
    body_timeout: Duration, or "30s";
    // Load balancers commonly reuse a connection for 60 seconds, and must close it first.
    /// For a client to read a reply and start its next request.
    idle_timeout: Duration, or "75s";
    /// For requests under way when the server is told to stop.
    drain_timeout: Duration, or "10s";
    /// Turns on TLS for the ingest listener.
    ingest_tls: Table(TLS);
    /// Turns on TLS for the API listener.
    api_tls: Table(TLS);
    /// The largest body of a request once decompressed. Up to 1GiB.
    max_inflated: Size, or "64MiB";
    /// The deepest nesting in a record.
    max_depth: Integer(1, 1024), or "128";
    /// The longest text of a declared field. Up to 1MiB.
    max_string: Size, or "8KiB";
};

const TLS: &[Setting] = settings! {
    /// A PEM file of the certificate chain.
    cert: Text, required;
    /// A PEM file of the private key.
    key: Text, required;
};

const TOKEN: &[Setting] = settings! {
    /// Printable ASCII with no spaces. Clients send it as `Authorization: Bearer TOKEN`.
    token: Text, required;
    /// What it allows. `admin` includes the others.
    scopes: List(&Choice(&["ingest", "decide", "read", "admin"])), required;
};

const SIGNING: &[Setting] = settings! {
    /// Up to 8 secrets of at least 16 bytes each. The first signs, and any of them verifies.
    keys: List(&Text), required;
    /// The query parameters that a signature covers.
    params: List(&Text), required;
};

const LEDGER: &[Setting] = settings! {
    /// The streams that hold ad events.
    streams: TEXT_OR_TEXTS, required;
    /// Of all budgets, balances and costs. It cannot change once the books hold money.
    currency: Text, or "USD";
    /// What one unit of each other currency is worth, as in `EUR = "1.10"`.
    rates: Named(&Text);
    /// How long after its arrival an event's duplicates are known.
    dedup_for: Duration, or "7d";
    /// How long after a click a conversion counts.
    click_window: Duration, or "7d";
    /// How long after an impression a conversion counts.
    view_window: Duration, or "24h";
    /// How long a conversion takes actions.
    action_window: Duration, or "90d";
    /// How long a hold lasts with no notice.
    hold_for: Duration, or "60s";
    /// How long a hold lasts after a win.
    billing_wait: Duration, or "30m";
    /// How long a bid's price is remembered, to judge the price of an impression that comes late.
    bids_for: Duration, or "24h";
    /// A higher CPM is disputed. By default it is 10,000 US dollars, or the like in `currency`.
    max_cpm: Text;
    /// Pairs of keys for exchanges that encrypt prices.
    price_keys: List(&Table(PRICE_KEY));
};

const PRICE_KEY: &[Setting] = settings! {
    /// The exchange, as events name it.
    exchange: Text, required;
    /// 32 bytes in base64.
    encryption_key: Text, required;
    /// 32 bytes in base64.
    integrity_key: Text, required;
};

const SINK: &[Setting] = settings! {
    /// Whether it also gets each booked ad event. That needs a `[ledger]`.
    events: Bool, or "false";
    /// The rollups that it gets. By default, all.
    rollups: List(&Text);
    /// The joins, and the streams with `dedup`, of which it also gets each row.
    streams: List(&Text);
    /// What it writes to.
    type: Type, required;
};

const SOURCE: &[Setting] = settings! {
    /// The stream that it feeds.
    stream: Text, required;
    /// In a cluster, the edge that reads it.
    node: Text;
    /// What it reads from.
    type: Type, required;
};

const CLUSTER: &[Setting] = settings! {
    /// Prefixes the topics, the consumer group and the saved state.
    name: Text, or "bidtally";
    /// This node's name. By default, the host's name and a random suffix.
    node: Text;
    /// An edge takes records, and a merger owns partitions. By default, both.
    roles: List(&Choice(ROLES));
    /// How long a partition of totals may go unsaved.
    save_every: Duration, or "30s";
    /// How long `decide` waits for a ledger shard. Up to 1m.
    decide_timeout: Duration, or "500ms";
    /// What a partition does when Kafka has dropped messages that it needs.
    on_loss: Choice(&["stop", "skip"]), or "stop";
    /// What a partition does with counts of a rollup that its node lacks.
    on_unknown_rollup: Choice(&["pause", "skip"]), or "pause";
    /// How many partitions there are. It is fixed once the cluster is made.
    partitions: Integer(1, 1000), or "16";
    /// How much an edge may hold unsent. By default, until the disk is full.
    backlog_limit: Size;
    /// A PEM file of the authorities for nodes that have `api_tls`. By default, the system's.
    peer_ca: Text;
};
