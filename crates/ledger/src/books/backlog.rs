//! Which accounts the [backlog](Books::has_backlog) is for. The others need not wait for it.

use std::collections::BTreeMap;

use super::Books;
use crate::Candidate;
use crate::state::waiting::Want;

/// An account is taken to have a backlog if it would need more lookups than this to rule one out.
const LOOKUPS_MAX: usize = 4096;

impl Books {
    /// Whether the backlog may hold events of this account.
    pub fn account_has_backlog(&self, id: &str) -> bool {
        self.accounts.find(id).is_some_and(|account| self.has_backlog_of(account))
    }

    /// Whether the backlog may hold events of this campaign's account.
    pub fn campaign_has_backlog(&self, id: &str) -> bool {
        self.account_of(id).is_some_and(|account| self.has_backlog_of(account))
    }

    /// [`campaign_has_backlog`](Self::campaign_has_backlog) for each candidate.
    pub fn candidates_with_backlog(&self, candidates: &[Candidate]) -> Vec<bool> {
        let mut known = BTreeMap::new();
        let mut has_backlog =
            |account| *known.entry(account).or_insert_with(|| self.has_backlog_of(account));
        let accounts = candidates.iter().map(|candidate| self.account_of(&candidate.campaign));
        accounts.map(|account| account.is_some_and(&mut has_backlog)).collect()
    }

    fn account_of(&self, campaign: &str) -> Option<u32> {
        self.campaigns.find(campaign).map(|number| self.campaigns[number].account)
    }

    /// Goes through the ready queues or through the account's campaigns, whichever are fewer.
    fn has_backlog_of(&self, account: u32) -> bool {
        let (own, ready) = (&self.accounts[account].campaigns, self.waiting.ready_campaigns());
        let has_new_rate = ready.is_none();
        if let Some(mut ready) = ready
            && ready.size_hint().1.is_some_and(|count| count <= own.len().min(LOOKUPS_MAX))
        {
            return ready.any(|campaign| self.account_of(campaign) == Some(account));
        }
        let waits_for_rate =
            |id| self.campaigns.find(id).is_some_and(|number| self.campaigns[number].waiting > 0);
        own.len() > LOOKUPS_MAX
            || own.iter().any(|id| {
                self.waiting.is_ready(Want::Campaign, id) || (has_new_rate && waits_for_rate(id))
            })
    }
}
