//! The ledger's part in `bidtally run`: its catalog, and its lines of the summary.

use std::path::Path;

use anyhow::bail;
use bidtally_batch::{Backfill, Booked, Input};
use bidtally_plan::Config;
use indicatif::HumanCount;

use super::Usage;
use super::catalog::load_catalog;
use super::inputs::counted;

const CAUSES_LISTED_MAX: usize = 10;

pub fn load_backfill(
    config: &Config,
    catalog: Option<&Path>,
    inputs: &[Input],
    publishes: bool,
) -> anyhow::Result<Backfill> {
    let Some(path) = catalog else {
        if let Some(input) = inputs.iter().find(|input| input.reaches_ledger(&config.plan)) {
            let stream = &config.plan.streams[input.stream].name;
            let help = "name its accounts and campaigns with --catalog FILE";
            bail!(Usage(format!("the ledger books the stream `{stream}`, so {help}")));
        }
        return Ok(Backfill::default());
    };
    if config.plan.ledger.is_none() {
        bail!(Usage("--catalog is for a ledger, and the config has no `[ledger]`".into()));
    }
    let keeps_events = publishes && config.sinks.iter().any(|sink| sink.events);
    let (catalog, price_keys) = (load_catalog(path)?.changes()?, config.price_keys.clone());
    Ok(Backfill { catalog, price_keys, keeps_events, ..Backfill::default() })
}

/// A line for each of the first things that events wait for, and then a line of counts.
pub fn describe_booked(Booked { overview, spend, disputed }: &Booked, config: &Config) -> String {
    let campaigns = overview.waiting.campaigns.iter().map(|(id, count)| {
        (format!("the catalog lacks the campaign `{}`", id.escape_debug()), count)
    });
    let currencies = overview.waiting.currencies.iter();
    let currencies = currencies.map(|(code, count)| (format!("`rates` lacks {code}"), count));
    let mut text = String::new();
    for (cause, count) in currencies.chain(campaigns).take(CAUSES_LISTED_MAX) {
        text += &format!("{} not booked: {cause}\n", counted(*count, "event"));
    }
    if *disputed > 0 {
        let cause = "the price is above twice the bid, or above `max_cpm`";
        text += &format!(
            "{} booked at the bid or unpriced: {cause}\n",
            counted(*disputed, "impression")
        );
    }
    let events = &overview.events;
    text += &format!(
        "ledger: {} booked, {}, {} waiting",
        HumanCount(events.booked),
        counted(events.duplicates, "duplicate"),
        HumanCount(events.waiting),
    );
    if events.unattributed > 0 {
        text += &format!(", {} unattributed", HumanCount(events.unattributed));
    }
    if events.audits > 0 {
        text += &format!(", {}", counted(events.audits, "audit"));
    }
    let currency = config.plan.ledger.as_ref().map_or("", |ledger| &ledger.terms.currency);
    text + &format!("; spend {spend} {currency}")
}
