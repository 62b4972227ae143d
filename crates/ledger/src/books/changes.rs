//! Accounts, campaigns, deposits, adjustments, and forgetting a device.

use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;
use serde::Serialize;

use super::attribution::pending_key;
use super::posting::Posting;
use super::{Books, Rows, Time, row_ids};
use crate::api::clip;
use crate::records::key::{DEVICE_PREFIX_LEN, Family, Key};
use crate::state::account::Account;
use crate::state::campaign::Campaign;
use crate::state::device::Device;
use crate::state::head::StoredSettings;
use crate::{
    AccountSettings, CampaignSettings, Change, Entry, EntryKind, Moment, Money, Refused, device_id,
};

/// Of accounts, and of campaigns. Each lives in memory.
const CATALOG_MAX: u32 = 1_000_000;

impl Books {
    /// Whether [`change`](Self::change) would take it.
    pub fn check(&mut self, change: &Change) -> io::Result<Result<(), Refused>> {
        if let Err(refused) = change.check().and_then(|()| self.check_names(change)) {
            return Ok(Err(refused));
        }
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

    fn check_names(&self, change: &Change) -> Result<(), Refused> {
        let full = |what| Refused::Conflict(format!("the ledger has {CATALOG_MAX} {what} already"));
        match change {
            Change::Account { id, .. } => match self.accounts.find(id) {
                None if self.accounts.len() >= CATALOG_MAX => Err(full("accounts")),
                _ => Ok(()),
            },
            Change::Campaign { id, settings } => match self.campaigns.find(id) {
                Some(campaign) => self.check_owner(campaign, &settings.account),
                None if self.campaigns.len() >= CATALOG_MAX => Err(full("campaigns")),
                None => match self.account_number(&settings.account) {
                    Ok(_) => Ok(()),
                    Err(unknown) => Err(Refused::Invalid(format!("{unknown}: create it first"))),
                },
            },
            Change::Deposit { account, .. } => self.account_number(account).map(drop),
            Change::Adjustment { account, adjustment } => {
                self.account_number(account)?;
                self.check_owner(self.campaign_number(&adjustment.campaign)?, account)
            }
            Change::ForgetDevice { .. } | Change::Resume | Change::Tick => Ok(()),
        }
    }

    fn account_number(&self, id: &str) -> Result<u32, Refused> {
        let unknown = || Refused::NotFound(format!("there is no account {:?}", clip(id)));
        self.accounts.find(id).ok_or_else(unknown)
    }

    fn campaign_number(&self, id: &str) -> Result<u32, Refused> {
        let unknown = || Refused::Invalid(format!("there is no campaign {:?}", clip(id)));
        self.campaigns.find(id).ok_or_else(unknown)
    }

    fn check_owner(&self, campaign: u32, account: &str) -> Result<(), Refused> {
        let Campaign { id, settings, .. } = &self.campaigns[campaign];
        if settings.account == account {
            return Ok(());
        }
        Err(Refused::owned_by(id, &settings.account))
    }

    /// Makes a change that [`check`](Self::check) has passed.
    pub fn change(&mut self, time: Time, change: &Change, rows: Rows) -> io::Result<()> {
        self.check_names(change).map_err(unchecked)?;
        self.step(time, |books, scratch| match change {
            Change::Account { id, settings } => books.put_account(id, settings),
            Change::Campaign { id, settings } => books.put_campaign(id, settings),
            Change::ForgetDevice { id } => {
                books.forget_device(time.now, id, &mut scratch.other_device)
            }
            Change::Resume => books.resume(time.now, scratch, rows),
            Change::Deposit { .. } | Change::Adjustment { .. } | Change::Tick => {
                let entry = entry_of(change, time.now);
                entry.map_or(Ok(()), |(account, entry)| books.add_entry(account, &entry, rows))
            }
        })
    }

    fn put_account(&mut self, id: &str, settings: &AccountSettings) -> io::Result<()> {
        let number = self.accounts.find(id).unwrap_or(self.accounts.len());
        if number == self.accounts.len() {
            let id = Arc::<str>::from(id);
            self.accounts.push(id.clone(), Account::new(id, number, AccountSettings::default()));
        }
        self.accounts.edit(number).configure(settings.clone());
        self.save_settings(Key::of(Family::AccountSettings, number), id, settings)
    }

    fn put_campaign(&mut self, id: &str, settings: &CampaignSettings) -> io::Result<()> {
        let number = self.campaigns.find(id).unwrap_or(self.campaigns.len());
        if number == self.campaigns.len() {
            let account = self.account_number(&settings.account).map_err(unchecked)?;
            let id = Arc::<str>::from(id);
            let campaign = Campaign::new(id.clone(), number, account, settings.clone())?;
            self.waiting.welcome(&mut self.records, &mut self.hasher, &id)?;
            self.accounts.cached(account).campaigns.insert(id.clone());
            self.campaigns.push(id, campaign);
        }
        self.campaigns.edit(number).configure(settings.clone())?;
        self.save_settings(Key::of(Family::CampaignSettings, number), id, settings)
    }

    fn save_settings(&mut self, key: Key, id: &str, settings: &impl Serialize) -> io::Result<()> {
        self.records
            .save(key, &StoredSettings { id: id.into(), json: serde_json::to_vec(settings)? });
        Ok(())
    }

    pub(super) fn receipt_key(&mut self, account: u32, entry: &Entry) -> Key {
        self.hasher.key(Family::Receipt, account, entry.kind as u8, &[entry.id.as_bytes()])
    }

    fn add_entry(&mut self, account: &str, entry: &Entry, rows: Rows) -> io::Result<()> {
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

    fn forget_device(&mut self, now: Nanos, id: &str, record: &mut Device) -> io::Result<()> {
        let mut uuid = [0; 36];
        let id = device_id(id, &mut uuid);
        let Some(device) = self.hasher.device(id) else { return Ok(()) };
        if self.extras.device_news {
            self.tell(now, id, None);
        }
        let mut keys = self.records.stored_keys(device, DEVICE_PREFIX_LEN)?;
        // The changes are in no order, so each owner is asked for.
        let in_campaigns = (0..self.campaigns.len()).map(|number| device.in_campaign(number));
        let in_accounts = (0..self.accounts.len()).map(|number| device.in_account(number));
        keys.extend(in_campaigns.chain(in_accounts).filter(|&key| self.records.is_changed(key)));
        for key in keys {
            self.records.load(key, record)?;
            for pointer in &record.trail.pending {
                self.records.remove(pending_key(pointer.serial));
            }
            self.records.remove(key);
        }
        Ok(())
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

fn unchecked(refused: Refused) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("a change was not checked: {refused}"))
}
