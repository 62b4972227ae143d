//! Deposits and corrections by hand. Each counts once per id, and is listed in the statement.

use std::io;

use bidtally_expr::Nanos;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::changes::unchecked;
use super::posting::Posting;
use super::{Books, Rows, row_ids};
use crate::records::key::{Family, Key};
use crate::state::calendar::{DayNumber, date_of, day_of};
use crate::state::campaign::Campaign;
use crate::state::tally::HOUR;
use crate::state::usage::Period;
use crate::{
    Adjustment, Change, Entry, EntryKind, Moment, Money, Refused, Reversal, Settlement, When,
};

impl Books {
    pub(super) fn check_entry(&mut self, change: &Change) -> io::Result<Result<(), Refused>> {
        let Some((account, entry)) = self.entry_of(change, 0)? else { return Ok(Ok(())) };
        let key = self.receipt_key(account, &entry);
        if let Some(first) = self.records.find::<Entry>(key)? {
            // What a reversal or a settlement comes to is not asked for, but found.
            let is_asked = matches!(change, Change::Deposit { .. } | Change::Adjustment { .. });
            let is_same = (first.amount, &first.campaign) == (entry.amount, &entry.campaign);
            if first.subject == entry.subject && (is_same || !is_asked) {
                return Ok(Ok(()));
            }
            let Entry { id, amount, campaign, time, .. } = first;
            let dated = time.map(|time| format!(", dated {}", bidtally_expr::format_time(time.0)));
            let what = match entry.kind {
                EntryKind::Deposit => format!("a deposit of {amount}"),
                EntryKind::Adjustment => format!(
                    "an adjustment of {amount} to {campaign:?}{}",
                    dated.unwrap_or_default()
                ),
            };
            let account = &self.accounts[account].id;
            let cause = format!("in account {account:?}, the id {id:?} was used for {what}");
            return Ok(Err(Refused::Conflict(cause)));
        }
        match change {
            Change::Adjustment { adjustment, .. } => self.check_credit(adjustment),
            Change::Reversal { campaign, reversal } => {
                Ok(self.find_reversed(campaign, reversal)?.map(drop))
            }
            Change::Settlement { campaign, settlement } => {
                Ok(self.find_settled(campaign, settlement)?.map(drop))
            }
            _ => Ok(Ok(())),
        }
    }

    fn check_credit(&mut self, adjustment: &Adjustment) -> io::Result<Result<(), Refused>> {
        let campaign = self.campaign_number(&adjustment.campaign).map_err(unchecked)?;
        let (_, day, period) = self.date(campaign, adjustment, 0)?;
        let most = self.creditable(campaign, day, period)?;
        // The release took any credit, and a logged change is checked again when it is replayed.
        if -adjustment.amount <= most || self.is_replaying_release() {
            return Ok(Ok(()));
        }
        let (id, credit) = (&adjustment.campaign, -adjustment.amount);
        let when = adjustment.time.map(|_| format!(" on {}", date_of(day))).unwrap_or_default();
        Ok(Err(Refused::Conflict(format!(
            "a credit of {credit} would take the spend of {id:?} below zero: it has {most} to credit{when}"
        ))))
    }

    /// An adjustment's time and day, and the shortest period whose budget it changes.
    fn date(
        &mut self,
        campaign: u32,
        adjustment: &Adjustment,
        now: Nanos,
    ) -> io::Result<(Nanos, DayNumber, Period)> {
        let Campaign { calendar, tally, .. } = self.campaigns.cached(campaign);
        let (today, is_credit) = (calendar.day(now), adjustment.amount < Money::ZERO);
        match adjustment.time {
            None => Ok((now, today, if is_credit { Period::Lifetime } else { Period::Hour })),
            Some(When::Instant(Moment(time))) => {
                // Under an earlier zone, that instant's spend may be in the day before or after.
                let own = calendar.day(time);
                for day in [own, own - 1, own + 1] {
                    let hours = tally.spent_hours(&mut self.records, day)?;
                    if hours
                        .iter()
                        .any(|&start| (start..start.saturating_add(HOUR)).contains(&time))
                    {
                        return Ok((time, day, Period::Hour));
                    }
                }
                Ok((time, own, Period::Hour))
            }
            Some(When::Day(date)) => {
                // A day of an earlier zone is not where today's zone would put its noon.
                let (day, noon) = (day_of(date), calendar.noon(date));
                let last = tally.spent_hours(&mut self.records, day)?.into_iter().max();
                let moved = last.filter(|&start| calendar.day(start) != day);
                Ok((
                    moved.unwrap_or(if day == today { noon.min(now) } else { noon }),
                    day,
                    Period::Day,
                ))
            }
        }
    }

    pub(super) fn receipt_key(&mut self, account: u32, entry: &Entry) -> Key {
        self.hasher.key(Family::Receipt, account, entry.kind as u8, &[entry.id.as_bytes()])
    }

    pub(super) fn add_entry(&mut self, now: Nanos, change: &Change, rows: Rows) -> io::Result<()> {
        let Some((account, mut entry)) = self.entry_of(change, now)? else { return Ok(()) };
        let key = self.receipt_key(account, &entry);
        if self.records.find::<Entry>(key)?.is_some() {
            return Ok(());
        }
        let id = if self.extras.row_ids { row_ids::of_correction(&entry) } else { 0 };
        match change {
            Change::Adjustment { adjustment, .. } => {
                let campaign = self.campaign_number(&entry.campaign).map_err(unchecked)?;
                let (time, day, period) = self.date(campaign, adjustment, now)?;
                let posting = Posting {
                    period,
                    spend: entry.amount,
                    ..Posting::adjustment(id, (time, day), &[])
                };
                self.post(now, campaign, &posting, rows)?;
                entry.time = adjustment.time.map(|_| Moment(time));
            }
            Change::Reversal { reversal, .. } => self.reverse(reversal, (&mut entry, id), rows)?,
            Change::Settlement { settlement, .. } => {
                self.settle(settlement, (&mut entry, id), rows)?
            }
            _ => {}
        }
        self.records.save(key, &entry);
        self.head.has_money = true;
        self.accounts.edit(account).add_entry(&mut self.records, &entry)
    }

    /// A change as a statement lists it, as far as the change itself tells, and its account.
    fn entry_of(&self, change: &Change, now: Nanos) -> io::Result<Option<(u32, Entry)>> {
        let entry = Entry { booked_at: Moment(now), ..Entry::default() };
        let subject = |named: serde_json::Value| xxh3_64(named.to_string().as_bytes()) | 1;
        let (campaign, id, reason, amount, subject) = match change {
            Change::Deposit { account, deposit } => {
                let entry = Entry { id: deposit.id.clone(), amount: deposit.amount, ..entry };
                return Ok(Some((self.account_number(account).map_err(unchecked)?, entry)));
            }
            Change::Adjustment {
                adjustment: Adjustment { id, campaign, amount, reason, time },
                ..
            } => (campaign, id, reason, *amount, time.map_or(0, |time| subject(json!(time)))),
            Change::Reversal { campaign, reversal } => {
                let Reversal { id, reason, kind, auction, exchange, device, event_id, name, time } =
                    reversal;
                let named =
                    json!([campaign, kind, auction, exchange, device, event_id, name, time]);
                (campaign, id, reason, Money::ZERO, subject(named))
            }
            Change::Settlement {
                campaign,
                settlement: Settlement { id, reason, auction, exchange, price },
            } => (
                campaign,
                id,
                reason,
                Money::ZERO,
                subject(json!([campaign, auction, exchange, price])),
            ),
            _ => return Ok(None),
        };
        let account = self.campaigns[self.campaign_number(campaign).map_err(unchecked)?].account;
        let (kind, id, campaign, reason) =
            (EntryKind::Adjustment, id.clone(), campaign.clone(), reason.clone());
        Ok(Some((account, Entry { kind, id, amount, campaign, reason, subject, ..entry })))
    }
}
