//! Checks each change, and makes those of accounts and campaigns.

use std::io;

use bidtally_expr::Nanos;
use serde::Serialize;

use super::{Books, Rows, Time};
use crate::api::clip;
use crate::records::key::{Family, Key};
use crate::state::account::Account;
use crate::state::campaign::Campaign;
use crate::state::head::StoredSettings;
use crate::{AccountSettings, CampaignSettings, Change, Refused};

/// Of accounts, and of campaigns. Each lives in memory.
pub(super) const CATALOG_MAX: u32 = 1_000_000;

impl Books {
    /// Whether [`change`](Self::change) would take it.
    pub fn check(&mut self, change: &Change) -> io::Result<Result<(), Refused>> {
        if let Err(refused) = change.check().and_then(|()| self.check_names(change)) {
            return Ok(Err(refused));
        }
        self.check_entry(change)
    }

    fn check_names(&self, change: &Change) -> Result<(), Refused> {
        match change {
            Change::Account { id, .. } => match self.accounts.find(id) {
                None if self.accounts.len() >= CATALOG_MAX => Err(full("accounts")),
                _ => Ok(()),
            },
            Change::Campaign { id, settings } => match self.campaigns.find(id) {
                Some(campaign) => self.check_owner(campaign, &settings.account),
                None if self.campaigns.len() >= CATALOG_MAX => Err(full("campaigns")),
                None => self.check_new_owner(&settings.account),
            },
            Change::Deposit { account, .. } => self.account_number(account).map(drop),
            Change::Adjustment { account, adjustment } => {
                self.account_number(account)?;
                self.check_owner(self.campaign_number(&adjustment.campaign)?, account)
            }
            Change::Reversal { campaign, .. } | Change::Settlement { campaign, .. } => {
                let found = self.campaign_number(campaign);
                found.map(drop).map_err(|unknown| Refused::NotFound(unknown.to_string()))
            }
            Change::DropWaiting { .. }
            | Change::ForgetDevice { .. }
            | Change::Resume
            | Change::Tick => Ok(()),
        }
    }

    pub(super) fn account_number(&self, id: &str) -> Result<u32, Refused> {
        let unknown = || Refused::NotFound(format!("there is no account {:?}", clip(id)));
        self.accounts.find(id).ok_or_else(unknown)
    }

    pub(super) fn campaign_number(&self, id: &str) -> Result<u32, Refused> {
        let unknown = || Refused::Invalid(format!("there is no campaign {:?}", clip(id)));
        self.campaigns.find(id).ok_or_else(unknown)
    }

    /// Whether a new campaign can be given to this account.
    pub(super) fn check_new_owner(&self, account: &str) -> Result<(), Refused> {
        let found = self.account_number(account).map(drop);
        found.map_err(|unknown| Refused::Invalid(format!("{unknown}: create it first")))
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
            Change::Campaign { id, settings } => books.put_campaign(time.now, id, settings),
            Change::ForgetDevice { id } => books.forget_device(time.now, id, scratch),
            Change::DropWaiting { campaign } => books.drop_waiting(campaign, scratch),
            Change::Resume => books.resume(time.now, scratch, rows),
            Change::Deposit { .. }
            | Change::Adjustment { .. }
            | Change::Reversal { .. }
            | Change::Settlement { .. } => books.add_entry(time.now, change, rows),
            Change::Tick => Ok(()),
        })
    }

    fn put_account(&mut self, id: &str, settings: &AccountSettings) -> io::Result<()> {
        let number = self.accounts.find(id).unwrap_or(self.accounts.len());
        if number == self.accounts.len() {
            self.add_account(Account::new(id.into(), number, AccountSettings::default()));
        }
        self.accounts.edit(number).configure(settings.clone());
        self.save_settings(Key::of(Family::AccountSettings, number), id, settings)
    }

    fn put_campaign(
        &mut self,
        now: Nanos,
        id: &str,
        settings: &CampaignSettings,
    ) -> io::Result<()> {
        let number = self.campaigns.find(id).unwrap_or(self.campaigns.len());
        if number == self.campaigns.len() {
            let account = self.account_number(&settings.account).map_err(unchecked)?;
            let campaign = Campaign::new(id.into(), number, account, settings.clone())?;
            self.waiting.welcome(&mut self.records, &mut self.hasher, id)?;
            self.add_campaign(campaign);
        }
        self.configure_campaign(now, number, settings)?;
        self.save_settings(Key::of(Family::CampaignSettings, number), id, settings)
    }

    fn save_settings(&mut self, key: Key, id: &str, settings: &impl Serialize) -> io::Result<()> {
        self.records
            .save(key, &StoredSettings { id: id.into(), json: serde_json::to_vec(settings)? });
        Ok(())
    }
}

pub(super) fn full(what: &str) -> Refused {
    Refused::Conflict(format!("the ledger has {CATALOG_MAX} {what} already"))
}

pub(super) fn unchecked(refused: Refused) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("a change was not checked: {refused}"))
}
