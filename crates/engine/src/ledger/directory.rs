//! The account of each campaign, as far as this node has heard.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

/// It only grows. A campaign keeps the first account that it is given.
#[derive(Debug, Default)]
pub struct Directory(RwLock<Accounts>);

/// By campaign.
pub type Accounts = HashMap<Arc<str>, Arc<str>>;

impl Directory {
    /// Notes a campaign's account, unless it has one.
    pub fn learn(&self, campaign: &str, account: &str) {
        let mut accounts = self.0.write().unwrap_or_else(PoisonError::into_inner);
        accounts.entry(campaign.into()).or_insert_with(|| account.into());
    }

    /// `None` if the campaign is unknown, or news of it has yet to arrive.
    pub fn account_of(&self, campaign: &str) -> Option<Arc<str>> {
        self.accounts().get(campaign).cloned()
    }

    /// How many campaigns it has.
    pub fn count(&self) -> usize {
        self.accounts().len()
    }

    /// Each campaign with its account, in no order.
    pub fn entries(&self) -> Vec<(Arc<str>, Arc<str>)> {
        self.accounts().iter().map(|(id, account)| (id.clone(), account.clone())).collect()
    }

    pub fn accounts(&self) -> RwLockReadGuard<'_, Accounts> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
