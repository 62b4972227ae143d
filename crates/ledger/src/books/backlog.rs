//! Which accounts some unbooked events are for, such as the [backlog](Books::has_backlog). The other
//! accounts need not wait for them.

use std::collections::BTreeMap;

use super::Books;
use crate::state::waiting::Want;
use crate::{Candidate, Event};

/// An account is taken to have a backlog if it would need more lookups than this to rule one out.
const LOOKUPS_MAX: usize = 4096;

/// The accounts that some events may change, in order of number.
pub struct Touched(Option<Vec<u32>>);

impl Books {
    /// An event of an unknown campaign may be any account's by the time that it is booked.
    pub fn touched_by(&self, mut events: &[u8]) -> Touched {
        let events = std::iter::from_fn(|| Event::skim(&mut events));
        let mut accounts: Option<Vec<_>> = events.map(|it| self.account_of(it.campaign)).collect();
        accounts.iter_mut().for_each(|accounts| accounts.sort_unstable());
        Touched(accounts)
    }

    /// Whether such events could change the decision on any of these candidates.
    pub fn bears_on(&self, Touched(touched): &Touched, candidates: &[Candidate]) -> bool {
        let mut asked = candidates.iter().filter_map(|it| self.account_of(&it.campaign));
        touched.as_ref().is_none_or(|touched| asked.any(|it| touched.binary_search(&it).is_ok()))
    }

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
