//! What a recorder keeps of events, books and devices, and the rules that it holds them to.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_connector::{BookRows, DeviceRow, EventBatch, Wants};
use bidtally_expr::{Nanos, parse_decimal};
use bidtally_ledger::{AccountView, Books, CampaignView, Totals};

/// Values as text, by column. NULLs are left out.
pub type EventRow = BTreeMap<String, String>;

#[derive(Default)]
pub struct Fed {
    /// By number, each with its `booked_at`.
    pub batches: BTreeMap<u64, (Nanos, Vec<EventRow>)>,
    pub repeated_batches: u64,
    row_ids: BTreeSet<String>,
    pub revision: u64,
    pub accounts: BTreeMap<String, AccountView>,
    pub campaigns: BTreeMap<String, CampaignView>,
    /// By revision.
    pub devices: BTreeMap<u64, DeviceRow>,
}

impl Fed {
    pub fn events(&self) -> impl Iterator<Item = &EventRow> {
        self.batches.values().flat_map(|(_, rows)| rows)
    }

    pub fn take_events(&mut self, batch: &EventBatch) -> Result<(), String> {
        let rows = batch.rows().map(|values| {
            let cells = batch.columns.iter().zip(values);
            let cells = cells.filter(|(_, value)| **value != bidtally_expr::Value::Null);
            cells.map(|(column, value)| (column.name.clone(), value.to_string())).collect()
        });
        let (number, new) = (batch.number, (batch.booked_at, rows.collect::<Vec<EventRow>>()));
        match self.batches.last_key_value() {
            Some((&last, old)) if last == number && *old == new => self.repeated_batches += 1,
            Some((&last, _)) if last >= number => {
                return Err(format!("batch {number} came after {last}, and is no repeat of it"));
            }
            _ if new.1.is_empty() => return Err(format!("batch {number} is empty")),
            _ => {
                if let Some(row) =
                    new.1.iter().find(|row| !self.row_ids.insert(row["row_id"].clone()))
                {
                    return Err(format!("a row id came twice: {row:?}"));
                }
                self.batches.insert(number, new);
            }
        }
        Ok(())
    }

    /// It takes no corrections that lower spend.
    pub fn take_books(&mut self, rows: &BookRows) -> Result<(), String> {
        if std::mem::replace(&mut self.revision, rows.revision) >= rows.revision {
            return Err(format!("the books' revision did not rise to {}", rows.revision));
        }
        self.campaigns.extend(rows.campaigns.iter().map(|row| (row.id.clone(), row.clone())));
        for new in &rows.accounts {
            let old = self.accounts.insert(new.id.clone(), new.clone());
            if old.as_ref().is_some_and(|old| old.spend > new.spend || old.deposits > new.deposits)
            {
                return Err(format!("money was taken back: {old:?}, then {new:?}"));
            }
        }
        Ok(())
    }

    pub fn take_devices(&mut self, rows: &[DeviceRow]) -> Result<(), String> {
        for row in rows {
            let is_newest = self.devices.last_key_value().is_none_or(|last| *last.0 < row.revision);
            match self.devices.insert(row.revision, row.clone()) {
                None if is_newest => {}
                Some(old) if old == *row => {}
                old => return Err(format!("{row:?} is out of order, or was once {old:?}")),
            }
        }
        Ok(())
    }

    /// Holds a sink that has just been flushed against the books. It must have been there all along.
    pub fn check(&self, wants: Wants, books: &mut Books, now: Nanos) -> Result<(), String> {
        let campaigns = books.campaigns(None, 1000, None, now).unwrap().items;
        let accounts = books.accounts(None, 1000, now).unwrap().items.into_iter();
        let accounts: Vec<_> = accounts.map(AccountView::without_forecasts).collect();
        let campaigns: Vec<_> =
            campaigns.into_iter().map(CampaignView::without_forecasts).collect();
        if wants.books
            && !(self.campaigns.values().eq(&campaigns) && self.accounts.values().eq(&accounts))
        {
            return Err(format!("the sink has {:?}, and the books {campaigns:?}", self.campaigns));
        }
        for CampaignView { id, totals, .. } in campaigns.iter().filter(|_| wants.events) {
            let rows = || self.events().filter(|row| row["campaign"] == *id);
            let count = |kind| rows().filter(|row| row["type"] == kind).count() as u64;
            let spend = rows().map(|row| parse_decimal(row["spend"].as_bytes()).unwrap().0);
            let got =
                (["win", "impression", "click", "conversion"].map(count), spend.sum::<i128>());
            let Totals { wins, impressions, clicks, conversions, spend, .. } = *totals;
            if got != ([wins, impressions, clicks, conversions], spend.0.0) {
                return Err(format!("{id} has {totals:?}, and its rows come to {got:?}"));
            }
        }
        Ok(())
    }
}
