//! The ledger's metrics. No label names an account or a campaign, so their number adds no series.
//!
//! In a cluster only its owner shows a shard, so sums over all nodes count nothing twice.

use std::fmt::Display;

use bidtally_ledger::Health;

use super::Page;
use crate::api::status::ServerStatus;

/// The books that this node keeps, each with its labels.
struct Books<'a> {
    page: &'a mut Page,
    all: Vec<(String, &'a Health)>,
}

impl Books<'_> {
    fn add<V: Display>(&mut self, name: &'static str, help: &str, value: impl Fn(&Health) -> V) {
        self.page.family(name, help);
        for (labels, health) in &self.all {
            self.page.sample(labels, value(health));
        }
    }
}

pub(super) fn render(page: &mut Page, status: &ServerStatus) {
    page.family("ledger_decisions_total", "Candidates that this node answered for.");
    for (reason, count) in status.decisions.iter().flatten() {
        page.sample(&format!("{{reason=\"{reason}\"}}"), count);
    }
    let all = match &status.cluster {
        None => status.ledger.iter().map(|health| (String::new(), health)).collect(),
        Some(cluster) => {
            let shards = cluster.owned().filter_map(|placed| {
                Some((format!("{{partition=\"{}\"}}", placed.name), placed.status.ledger.as_ref()?))
            });
            shards.collect()
        }
    };
    let mut books = Books { page, all };
    money(&mut books);
    events(&mut books);
}

fn money(books: &mut Books) {
    books.add("ledger_accounts", "Accounts.", |it| it.accounts);
    books.add("ledger_campaigns", "Campaigns.", |it| it.campaigns);
    books.add("ledger_overspend", "Spend beyond budgets, for all time.", |it| it.overspend);
    books.add("ledger_campaigns_overspent", "Over 1% overspent, today and yesterday.", |it| {
        it.campaigns_overspent.count
    });
    books.add("ledger_accounts_below_zero", "Prepaid accounts with a balance below zero.", |it| {
        it.accounts_below_zero.count
    });
    books.add("ledger_deficit", "How far prepaid balances are below zero.", |it| it.deficit);
    books.add("ledger_unpriced_impressions", "Impressions that have no price yet.", |it| {
        it.unpriced_impressions
    });
    books.add("ledger_campaigns_unpriced", "Over 1% unpriced, today and yesterday.", |it| {
        it.campaigns_unpriced.count
    });
    books.add("ledger_disputed_impressions", "Impressions whose price is in dispute.", |it| {
        it.disputed_impressions.count
    });
}

fn events(books: &mut Books) {
    books.add("ledger_waiting_events", "Events that wait for a campaign or a rate.", |it| {
        it.events.waiting
    });
    books.add("ledger_expired_events_total", "Events that waited in vain.", |it| it.events.expired);
    books.add("ledger_dropped_events_total", "Waiting events that were dropped by hand.", |it| {
        it.events.dropped
    });
    // A reversal moves an event from one count to the other, and a counter must not fall.
    books.add("ledger_booked_events_total", "Events booked, with those since reversed.", |it| {
        it.events.booked + it.events.reversed
    });
    books
        .add("ledger_reversed_events_total", "Events taken back by hand.", |it| it.events.reversed);
    books.add("ledger_duplicate_events_total", "Events that had been counted before.", |it| {
        it.events.duplicates
    });
    books.add("ledger_too_old_events_total", "Events dated before the books' memory.", |it| {
        it.events.too_old
    });
}
