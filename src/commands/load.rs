//! `bidtally load`: sends traffic to a stream, and prints throughput and latency.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bidtally_client::http::Protocol;
use bidtally_load::workload::Shape;
use bidtally_load::{Options, Source};

/// Generate traffic at a fixed rate or flat out; print throughput and latency
#[derive(clap::Args)]
pub struct Args {
    /// A stream's URL, such as http://127.0.0.1:8080/v1/streams/auctions; a bare origin means
    /// that stream
    #[allow(rustdoc::bare_urls, reason = "this is help text")]
    url: String,

    /// Requests per second, each timed from when it was due [default: flat out]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,

    /// Stop after this long, such as 30s or 5m [default: 10s, unless --requests is given]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Stop after this many requests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,

    /// Connections, each with one request at a time
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,

    /// The generated traffic: lean (only the counted fields), many (ten times the keys), rich
    /// (with fields that are not counted) or shuffled (rich, in varying layouts)
    #[arg(long, default_value_t = Shape::Lean, conflicts_with = "file")]
    shape: Shape,

    /// The same seed generates the same requests
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "file")]
    seed: u64,

    /// Send this file's bodies in turn; each follows its length, a little-endian u32
    #[arg(long, value_name = "FILE", group = "file")]
    bodies: Option<PathBuf>,

    /// Send this file as the body of every request
    #[arg(long, value_name = "FILE", group = "file")]
    body: Option<PathBuf>,

    /// Speak HTTP/2, with prior knowledge
    #[arg(long)]
    http2: bool,

    /// A bearer token with the ingest scope
    #[arg(long, env = "BIDTALLY_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// Give each request its own Idempotency-Key
    #[arg(long)]
    idempotency_keys: bool,

    /// Retry 503s and broken connections under the same key, for up to 30s a request; implies
    /// --idempotency-keys
    #[arg(long)]
    retry: bool,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// Sends the load and prints the report. It fails if no request succeeded.
pub fn run(args: Args) -> anyhow::Result<()> {
    let source = match (args.bodies, args.body) {
        (Some(path), _) => Source::BodiesFile(path),
        (None, Some(path)) => Source::BodyFile(path),
        (None, None) => Source::Generated { shape: args.shape, seed: args.seed },
    };
    let report = bidtally_load::run(Options {
        source,
        connections: args.connections.into(),
        rate: args.rate,
        duration: args.duration,
        requests: args.requests,
        protocol: if args.http2 { Protocol::Http2 } else { Protocol::Http1 },
        token: args.token.filter(|token| !token.is_empty()),
        idempotency_keys: args.idempotency_keys,
        retry: args.retry,
        ..Options::new(args.url)
    })?;

    let text = if args.json { report.to_json() } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}").context("cannot print the report")?;
    if report.succeeded == 0 {
        let cause = report.first_error.as_deref().unwrap_or("none was sent in the time given");
        bail!("no request succeeded: {cause}");
    }
    Ok(())
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("expected a number above zero")
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    match bidtally_plan::parse_duration(text)? {
        Duration::ZERO => Err("expected a duration above zero".into()),
        duration => Ok(duration),
    }
}
