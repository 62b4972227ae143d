//! `bidtally apply`: sends a catalog of accounts and campaigns to the API.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bidtally_client::http::Call;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::Usage;
use super::catalog::load_catalog;
use super::inputs::counted;
use super::remote::{Remote, json_of};

/// Small, since bidders wait while the ledger works through a chunk.
const CHUNK_BYTES: usize = 16 << 10;
/// A server says 503 while it recovers, and while it books many events that waited.
const BUSY_RETRIES_MAX: u32 = 30;
const BUSY_PAUSE: Duration = Duration::from_secs(1);

/// Send a catalog of accounts and campaigns to the API
#[derive(clap::Args)]
pub struct Args {
    /// The catalog, in TOML
    #[arg(value_name = "FILE")]
    catalog: PathBuf,

    #[command(flatten)]
    remote: Remote,
}

/// Sends nothing unless the whole file is sound.
pub fn run(args: Args) -> Result<()> {
    let file = load_catalog(&args.catalog)?;
    let catalog = serde_json::to_value(&file.catalog)?;
    let mut overview = send(args.remote.call("GET", "ledger"))?;
    for (account, place) in &file.outside_accounts {
        let path = format!("accounts/{}", utf8_percent_encode(account, NON_ALPHANUMERIC));
        if args.remote.call("GET", &path).send()?.status == 404 {
            let cause = "is neither in this file nor on the server";
            bail!(Usage(format!("{place}: the account `{account}` {cause}")));
        }
    }

    let mut sent = Vec::new();
    // Accounts go first, since campaigns name them.
    for (group, noun) in [("accounts", "account"), ("campaigns", "campaign")] {
        let entries = catalog[group].as_object().cloned().unwrap_or_default();
        sent.push(counted(entries.len() as u64, noun));
        for chunk in chunks(entries) {
            let call =
                args.remote.call("POST", "catalog").body(json!({ group: chunk }).to_string());
            let partly = "the catalog may be partly applied, and is safe to apply again";
            overview = send(call).context(partly)?;
        }
    }
    let mut report = format!("applied {}", sent.join(" and "));
    if let Some(waiting @ 1..) = overview["events"]["waiting"].as_u64() {
        report += &format!("\nstill waiting: {}; see GET /v1/ledger", counted(waiting, "event"));
    }
    // The work is done, whether or not anyone reads this.
    let _ = writeln!(io::stdout(), "{report}");
    Ok(())
}

fn send(call: Call) -> Result<Value> {
    let mut reply = call.send()?;
    for _ in 0..BUSY_RETRIES_MAX {
        if reply.status != 503 {
            break;
        }
        thread::sleep(BUSY_PAUSE);
        reply = call.send()?;
    }
    json_of(&reply)
}

fn chunks(entries: Map<String, Value>) -> Vec<Map<String, Value>> {
    let (mut chunks, mut room) = (Vec::<Map<_, _>>::new(), 0);
    for (id, settings) in entries {
        let bytes = id.len() + settings.to_string().len();
        match chunks.last_mut().filter(|_| bytes <= room) {
            Some(chunk) => drop(chunk.insert(id, settings)),
            None => {
                chunks.push(Map::from_iter([(id, settings)]));
                room = CHUNK_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    chunks
}
