//! Many accounts and campaigns at once, as a file or a request lists them.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::edit::Edit;
use super::entries::Deposit;
use super::patch::{AccountPatch, CampaignPatch, Member};
use super::settings::Cap;

/// Accounts and campaigns. Each entry changes the settings that it names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    /// By id.
    pub accounts: BTreeMap<String, CatalogAccount>,
    /// By id. A new one needs `account`.
    pub campaigns: BTreeMap<String, Box<CampaignPatch>>,
}

/// Some of an account's settings, and deposits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogAccount {
    #[serde(skip_serializing_if = "Member::is_absent")]
    prepaid: Member<bool>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    caps: Member<Vec<Cap>>,
    /// Each counts once, however often the catalog is applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deposits: Vec<Deposit>,
}

impl Catalog {
    /// Each account and its deposits, and then the campaigns.
    pub fn edits(self) -> Vec<Edit> {
        let mut edits = Vec::new();
        for (id, CatalogAccount { prepaid, caps, deposits }) in self.accounts {
            edits.push(Edit::Account(id.clone(), AccountPatch { prepaid, caps }));
            edits.extend(deposits.into_iter().map(|deposit| Edit::Deposit(id.clone(), deposit)));
        }
        edits.extend(self.campaigns.into_iter().map(|(id, patch)| Edit::Campaign(id, patch)));
        edits
    }

    /// The changes that put it in empty books.
    pub fn changes(self) -> Vec<Change> {
        self.edits().iter().map(Edit::to_new).collect()
    }

    /// An account and a deposit whose id it lists twice. The second would count for nothing.
    pub fn repeated_deposit(&self) -> Option<(&str, &Deposit)> {
        self.accounts.iter().find_map(|(id, account)| {
            let mut seen = HashSet::new();
            Some((id.as_str(), account.deposits.iter().find(|deposit| !seen.insert(&deposit.id))?))
        })
    }
}
