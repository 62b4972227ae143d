//! Deposits and corrections by hand. Each counts once per id, and is listed in the statement.

use std::io;

use bidtally_expr::Nanos;

use super::changes::unchecked;
use super::posting::{Posting, Scratch};
use super::{Books, Rows, row_ids};
use crate::records::key::{Family, Key};
use crate::{Change, Entry, EntryKind, Moment, Money, Refused};

impl Books {
    pub(super) fn check_entry(&mut self, change: &Change) -> io::Result<Result<(), Refused>> {
        let Some((account, entry)) = entry_of(change, 0) else { return Ok(Ok(())) };
        let key = self.receipt_key(self.account_number(account).map_err(unchecked)?, &entry);
        Ok(match self.records.find::<Entry>(key)? {
            Some(first) if (first.amount, &first.campaign) != (entry.amount, &entry.campaign) => {
                let Entry { id, amount, campaign, .. } = first;
                let what = match entry.kind {
                    EntryKind::Deposit => format!("a deposit of {amount}"),
                    EntryKind::Adjustment => format!("an adjustment of {amount} to {campaign:?}"),
                };
                let cause = format!("in account {account:?}, the id {id:?} was used for {what}");
                Err(Refused::Conflict(cause))
            }
            _ => Ok(()),
        })
    }

    pub(super) fn receipt_key(&mut self, account: u32, entry: &Entry) -> Key {
        self.hasher.key(Family::Receipt, account, entry.kind as u8, &[entry.id.as_bytes()])
    }

    pub(super) fn add_entry(
        &mut self,
        now: Nanos,
        change: &Change,
        _: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Some((account, ref entry)) = entry_of(change, now) else { return Ok(()) };
        let account = self.account_number(account).map_err(unchecked)?;
        let key = self.receipt_key(account, entry);
        if self.records.find::<Entry>(key)?.is_some() {
            return Ok(());
        }
        self.records.save(key, entry);
        self.head.has_money = true;
        self.accounts.edit(account).add_entry(&mut self.records, entry)?;
        if entry.kind == EntryKind::Deposit {
            return Ok(());
        }
        let campaign = self.campaign_number(&entry.campaign).map_err(unchecked)?;
        let (time, media_cost, spend) = (entry.booked_at.0, Money::ZERO, entry.amount);
        let day = self.campaigns.edit(campaign).calendar.day(time);
        let id = if self.extras.row_ids { row_ids::of_correction(entry) } else { 0 };
        let posting =
            Posting { id, time, day, fields: &[], is_adjustment: true, media_cost, spend };
        self.post(time, campaign, &posting, rows)
    }
}

/// A deposit or an adjustment as a statement lists it, and its account.
fn entry_of(change: &Change, now: Nanos) -> Option<(&str, Entry)> {
    let entry = |id: &str, amount| Entry {
        id: id.into(),
        amount,
        booked_at: Moment(now),
        ..Entry::default()
    };
    match change {
        Change::Deposit { account, deposit } => Some((account, entry(&deposit.id, deposit.amount))),
        Change::Adjustment { account, adjustment } => {
            let (campaign, reason) = (adjustment.campaign.clone(), adjustment.reason.clone());
            let entry = entry(&adjustment.id, adjustment.amount);
            Some((account, Entry { kind: EntryKind::Adjustment, campaign, reason, ..entry }))
        }
        _ => None,
    }
}
