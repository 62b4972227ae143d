//! What every output must hold, worked out from the requests alone.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::{Decimal, format_time};

pub const WINDOW_SECONDS: u64 = 5;
pub const ACCOUNTS: u64 = 8;
pub const CAMPAIGNS: u64 = 2 * ACCOUNTS;
const DAY_SECONDS: u64 = 86_400;

/// Money is in billionths.
#[derive(Default)]
pub struct Tally {
    /// By rollup, window and site.
    bids: BTreeMap<(&'static str, u64, String), Bids>,
    /// Impressions and spend, by window and campaign.
    spend: BTreeMap<(u64, u64), (u64, i128)>,
    /// By campaign.
    duplicates: BTreeMap<u64, u64>,
    /// By account.
    deposits: BTreeMap<u64, i128>,
}

#[derive(Default)]
struct Bids {
    count: u64,
    users: BTreeSet<u64>,
    cost: i128,
}

/// The start of the window that holds a Unix time, as outputs spell it.
pub fn window_of(seconds: u64) -> String {
    format_time((seconds - seconds % WINDOW_SECONDS) as i64 * 1_000_000_000)
}

impl Tally {
    pub fn add_bid(&mut self, seconds: u64, site: &str, user: u64, price: i128) {
        for (rollup, window) in [("sites", WINDOW_SECONDS), ("daily", DAY_SECONDS)] {
            let start = seconds - seconds % window;
            let row = self.bids.entry((rollup, start, site.to_owned())).or_default();
            (row.count, row.cost) = (row.count + 1, row.cost + price);
            row.users.insert(user);
        }
    }

    pub fn add_impression(&mut self, seconds: u64, campaign: u64, spend: i128) {
        let row = self.spend.entry((seconds - seconds % WINDOW_SECONDS, campaign)).or_default();
        *row = (row.0 + 1, row.1 + spend);
    }

    pub fn add_duplicate(&mut self, campaign: u64) {
        *self.duplicates.entry(campaign).or_default() += 1;
    }

    pub fn add_deposit(&mut self, account: u64, amount: i128) {
        *self.deposits.entry(account).or_default() += amount;
    }

    /// As CSV, sorted as text.
    pub fn rows(&self, rollup: &str) -> Vec<String> {
        let mut rows = Vec::new();
        for ((_, start, site), row) in self.bids.iter().filter(|(key, _)| key.0 == rollup) {
            let (users, cost) = (row.users.len(), Decimal(row.cost));
            rows.push(format!("{},{site},{},{users},{cost}", window_of(*start), row.count));
        }
        for ((start, campaign), (count, spend)) in self.spend.iter().filter(|_| rollup == "spend") {
            rows.push(format!("{},c{campaign},{count},{}", window_of(*start), Decimal(*spend)));
        }
        rows.sort();
        rows
    }

    /// `ID,BALANCE`, sorted as text.
    pub fn balances(&self) -> Vec<String> {
        let mut balances = self.deposits.clone();
        for ((_, campaign), (_, spend)) in &self.spend {
            *balances.entry(campaign % ACCOUNTS).or_default() -= spend;
        }
        balances.iter().map(|(id, &balance)| format!("a{id},{}", Decimal(balance))).collect()
    }

    /// `ID,IMPRESSIONS,SPEND`, sorted as text, and then `,DUPLICATES` if that is asked for.
    pub fn campaigns(&self, has_duplicates: bool) -> Vec<String> {
        let row = |campaign| {
            let own = self.spend.iter().filter(|(key, _)| key.1 == campaign).map(|(_, row)| row);
            let (count, spend) = own.fold((0, 0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
            let duplicates = self.duplicates.get(&campaign).unwrap_or(&0);
            let end = if has_duplicates { format!(",{duplicates}") } else { String::new() };
            format!("c{campaign},{count},{}{end}", Decimal(spend))
        };
        let mut rows: Vec<_> = (0..CAMPAIGNS).map(row).collect();
        rows.sort();
        rows
    }
}
