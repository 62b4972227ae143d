//! The events of a run that is made again.

use serde_json::json;

use crate::support::Folder;

pub const PLAN: &str = "
    ledger.streams = ['events']
    [streams.events]
    time = 'ts'
    fields = { ts = 'time', type = 'string', campaign = 'string', auction = 'string', price = 'uint' }";

/// Books two impressions at a CPM of 1000 by `run`, under a margin.
pub fn backfill(folder: &Folder, margin: &str, flags: &str) {
    let campaign = format!("account = 'a'\npricing = {{ model = 'media', margin = '{margin}' }}");
    folder.write("catalog.toml", format!("[accounts.a]\n[campaigns.c]\n{campaign}"));
    let events = ["a1", "a2"].map(|auction| {
        let (ts, price) = ("2026-01-05T12:00:00Z", 1000);
        json!({ "type": "impression", "campaign": "c", "auction": auction, "price": price, "ts": ts })
            .to_string()
    });
    folder.write("events.json", events.join("\n"));
    folder
        .bidtally(&format!("run -c config.toml --catalog catalog.toml {flags} events.json"))
        .exits(0);
}

#[test]
fn a_repeated_run_adds_no_event_to_files_and_with_replace_corrects_them() {
    let sink = "sinks.f = { type = 'files', url = 'out', events = true }";
    let folder = Folder::with_config(&format!("{sink}\n{PLAN}"));
    for (margin, flags, spend) in [("0", "", "1"), ("0.5", "", "1"), ("0.2", "--replace", "1.2")] {
        backfill(&folder, margin, flags);
        let rows = folder.rows("out/ledger.events/date=2026-01-05");
        let spends: Vec<_> = rows.iter().map(|row| row.rsplit(',').nth(1).unwrap()).collect();
        assert_eq!(spends, [spend; 2], "{rows:?}");
        assert_eq!(folder.files("out/ledger.events").len(), 1);
    }
}
