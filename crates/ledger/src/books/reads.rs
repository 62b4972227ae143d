//! Reading the books.

use std::io;

use bidtally_expr::Nanos;
use jiff::civil::Date;

use super::Books;
use crate::state::calendar::{DayNumber, date_of, day_of};
use crate::state::roster::page;
use crate::{AccountView, CampaignView, EventCounts, Money, Overview, Pacing, Page, Statement};

impl Books {
    /// An account, if there is one of this id.
    pub fn account(&mut self, id: &str, now: Nanos) -> io::Result<Option<AccountView>> {
        Ok(self.accounts.find(id).map(|number| {
            let (account, live) = (&self.accounts[number], self.live(now));
            AccountView {
                id: id.into(),
                settings: account.settings.clone(),
                currency: self.terms.currency.clone(),
                balance: account.balance(),
                deposits: account.deposits,
                spend: account.spend,
                held: account.held.sum(live),
                expected: account.owed.expected,
                unearned_media_cost: account.owed.unearned,
                campaigns: account.campaigns.len() as u64,
            }
        }))
    }

    /// Up to `limit` accounts whose ids sort after `after`.
    pub fn accounts(
        &mut self,
        after: Option<&str>,
        limit: usize,
        now: Nanos,
    ) -> io::Result<Page<AccountView>> {
        let (ids, next) = page(self.accounts.ids(), after, limit);
        let items = ids.iter().filter_map(|id| self.account(id, now).transpose());
        Ok(Page { items: items.collect::<io::Result<_>>()?, next })
    }

    /// A campaign with its days, if there is one of this id.
    pub fn campaign(&mut self, id: &str, now: Nanos) -> io::Result<Option<CampaignView>> {
        let Some(number) = self.campaigns.find(id) else { return Ok(None) };
        let days = self.campaigns.cached(number).tally.days(&mut self.records)?;
        let days = days.into_iter().map(|(day, totals)| (date_of(day), totals)).collect();
        Ok(Some(CampaignView { days: Some(days), ..self.summary(number, now)? }))
    }

    /// Up to `limit` campaigns whose ids sort after `after`, of one account or of all.
    pub fn campaigns(
        &mut self,
        after: Option<&str>,
        limit: usize,
        account: Option<&str>,
        now: Nanos,
    ) -> io::Result<Page<CampaignView>> {
        let (ids, next) = match account.map(|id| self.accounts.find(id)) {
            None => page(self.campaigns.ids(), after, limit),
            Some(Some(account)) => page(&self.accounts[account].campaigns, after, limit),
            Some(None) => (Vec::new(), None),
        };
        let items = ids.iter().filter_map(|id| Some(self.summary(self.campaigns.find(id)?, now)));
        Ok(Page { items: items.collect::<io::Result<_>>()?, next })
    }

    pub(super) fn summary(&mut self, number: u32, now: Nanos) -> io::Result<CampaignView> {
        self.campaigns.cached(number).prospects.expire_by(now);
        self.look_ahead(number, now, 0);
        let (status, live) = (self.status(number, now)?, self.live(now));
        let day = self.paced_day(number, now)?;
        let campaign = self.campaigns.cached(number);
        let is_even = campaign.settings.pacing == Pacing::Even;
        let planned = day.map(|day| Money(campaign.pacer.planned(now, &day)));
        Ok(CampaignView {
            id: campaign.id.to_string(),
            settings: campaign.settings.clone(),
            status,
            held: campaign.held.sum(live),
            expected: campaign.owed.expected,
            pass_rate: if is_even { campaign.pacer.pass_rate() } else { 1.0 },
            planned: is_even.then(|| planned.unwrap_or_default()),
            totals: campaign.tally.totals(&mut self.records)?,
            days: None,
        })
    }

    /// An account's money by UTC day of booking, from one day up to but not including another.
    pub fn statement(
        &mut self,
        id: &str,
        from: Option<Date>,
        to: Option<Date>,
    ) -> io::Result<Option<Statement>> {
        let Some(number) = self.accounts.find(id) else { return Ok(None) };
        let (from, to) = (from.map_or(DayNumber::MIN, day_of), to.map_or(DayNumber::MAX, day_of));
        let account = self.accounts.cached(number);
        let (opening_balance, days) = account.statement(&mut self.records, from, to)?;
        Ok(Some(Statement {
            account: id.into(),
            currency: self.terms.currency.clone(),
            opening_balance,
            closing_balance: days.last().map_or(opening_balance, |day| day.balance),
            days,
        }))
    }

    /// The ledger as a whole.
    pub fn overview(&mut self) -> io::Result<Overview> {
        let waiting = self.waiting.view();
        Ok(Overview {
            currency: self.terms.currency.clone(),
            accounts: self.accounts.ids().len() as u64,
            campaigns: self.campaigns.ids().len() as u64,
            events: EventCounts {
                waiting: waiting.for_campaign + waiting.for_rate,
                ..self.head.events
            },
            waiting,
        })
    }
}
