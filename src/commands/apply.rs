//! `bidtally apply`: sends a catalog of accounts and campaigns to the API, and prints what changed.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bidtally_client::http::{Call, Reply};
use bidtally_ledger::{ChangedSetting, Difference, DifferenceKind, EventCounts};
use flate2::Compression;
use flate2::write::GzEncoder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::catalog::{CatalogFile, load_catalog};
use super::inputs::counted;
use super::remote::{Remote, json_of, printable, refusal};
use super::{Usage, print};

/// A server says 503 while it recovers, and while it books many events that waited.
const BUSY_RETRIES_MAX: u32 = 30;
const BUSY_PAUSE: Duration = Duration::from_secs(1);
/// A cluster takes a large catalog in many calls, each of which waits for a save.
const REPLY_WAIT_MAX: Duration = Duration::from_secs(600);
const UNSURE: &str = "the catalog may have been applied, and is safe to apply again";

/// Send a catalog of accounts and campaigns to the API
#[derive(clap::Args)]
pub struct Args {
    /// The catalog, in TOML
    #[arg(value_name = "FILE")]
    catalog: PathBuf,

    /// Reset the settings that an entry leaves out to their defaults
    #[arg(long)]
    replace: bool,

    /// Print the difference, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    remote: Remote,
}

/// The part of the server's reply that is printed.
#[derive(Deserialize)]
struct Applied {
    changes: Vec<Difference>,
    events: EventCounts,
}

pub fn run(args: Args) -> Result<()> {
    let file = load_catalog(&args.catalog)?;
    json_of(&send(args.remote.call("GET", "ledger"))?)?;
    for (account, edit) in file.outside_accounts() {
        let path = format!("accounts/{}", utf8_percent_encode(account, NON_ALPHANUMERIC));
        if args.remote.call("GET", &path).send()?.status == 404 {
            let cause = "is neither in this file nor on the server";
            bail!(Usage(format!("{}: the account `{account}` {cause}", file.place_of(&edit))));
        }
    }
    let Applied { changes, events } = post(&args, &file)?;
    print(|out| {
        changes.iter().try_for_each(|change| describe(change, out))?;
        if changes.is_empty() {
            writeln!(out, "no difference")?;
        }
        if args.dry_run {
            return Ok(());
        }
        let accounts = counted(file.catalog.accounts.len() as u64, "account");
        let campaigns = counted(file.catalog.campaigns.len() as u64, "campaign");
        writeln!(out, "applied {accounts} and {campaigns}")?;
        if events.waiting > 0 {
            let waiting = counted(events.waiting, "event");
            writeln!(out, "still waiting: {waiting}; see GET /v1/ledger")?;
        }
        Ok(())
    })
}

/// Only one request can apply whole or not at all, so the catalog is compressed to fit in one.
fn post(args: &Args, file: &CatalogFile) -> Result<Applied> {
    let mut packer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut packer, &file.catalog)?;
    let body = packer.into_inner().map_err(io::Error::from)?.finish()?;
    let path = format!("catalog?replace={}&dry_run={}", args.replace, args.dry_run);
    let call = args.remote.call("POST", &path).header("content-encoding", "gzip");
    let unsure = if args.dry_run { "nothing was changed" } else { UNSURE };
    let reply = send(call.body(body).timeout(REPLY_WAIT_MAX)).context(unsure)?;
    let located = || file.locate(reply.json().ok()?["error"].as_str()?);
    match reply.status {
        200 => serde_json::from_slice(&reply.body).context("cannot read the API's reply"),
        400 => Err(located().map_or_else(|| refusal(&reply), |fault| Usage(fault).into())),
        409 => Err(located().map_or_else(|| refusal(&reply), |conflict| anyhow!(conflict))),
        413 => {
            Err(refusal(&reply).context("the catalog is too large: split it, or raise the limit"))
        }
        500.. => Err(refusal(&reply).context(unsure)),
        _ => Err(refusal(&reply)),
    }
}

fn send(call: Call) -> Result<Reply> {
    let mut reply = call.send()?;
    for _ in 0..BUSY_RETRIES_MAX {
        if reply.status != 503 {
            break;
        }
        thread::sleep(BUSY_PAUSE);
        reply = call.send()?;
    }
    Ok(reply)
}

fn describe(change: &Difference, out: &mut dyn Write) -> io::Result<()> {
    let (sign, id) = (if change.is_new { '+' } else { '~' }, printable(&change.id));
    match change.kind {
        DifferenceKind::Account => writeln!(out, "{sign} account {id}")?,
        DifferenceKind::Campaign => writeln!(out, "{sign} campaign {id}")?,
        DifferenceKind::Deposit => {
            let account = printable(change.account.as_deref().unwrap_or_default());
            let amount = change.amount.unwrap_or_default();
            writeln!(out, "{sign} deposit {id} of {amount} to {account}")?;
        }
    }
    for ChangedSetting { name, from, to } in &change.settings {
        let before = if change.is_new { String::new() } else { format!("{} -> ", spell(from)) };
        writeln!(out, "    {}", printable(&format!("{name}: {before}{}", spell(to))))?;
    }
    Ok(())
}

fn spell(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
