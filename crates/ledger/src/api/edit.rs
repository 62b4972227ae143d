//! What a `PUT`, a `PATCH` or a catalog asks for. The books turn it into plain [`Change`]s.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::change::{Change, Refused};
use super::entries::Deposit;
use super::patch::{AccountPatch, CampaignPatch};
use super::settings::{AccountSettings, CampaignSettings};
use super::values::clip;

/// Edits that are made together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edits {
    /// In order. No account or campaign is in it twice.
    pub list: Vec<Edit>,
    /// What becomes of the settings that they do not name.
    pub manner: Manner,
    /// What the settings must be like beforehand.
    pub condition: Condition,
    /// Whether only the difference is wanted.
    pub is_dry_run: bool,
    /// For a dry run of one part of a catalog: the accounts that an earlier part makes.
    pub promised_accounts: Vec<String>,
}

/// One entry of a catalog, or the body of a `PUT` or a `PATCH`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Of the account with this id.
    Account(String, AccountPatch),
    /// Of the campaign with this id.
    Campaign(String, Box<CampaignPatch>),
    /// To the account with this id.
    Deposit(String, Deposit),
}

/// What becomes of the settings that an edit does not name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// They stay.
    #[default]
    Merge,
    /// They stay, and the account or campaign must exist.
    Patch,
    /// They go back to their defaults.
    Replace,
    /// As `Replace`, but with no `If-Match` it is refused if it would drop a safeguard or a price.
    Put,
}

/// The headers `If-Match` and `If-None-Match`. Each lists [`etag`]s, or `*` for any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The settings must exist, and have one of these.
    pub if_match: Option<Vec<String>>,
    /// The settings must have none of these.
    pub if_none_match: Option<Vec<String>>,
}

/// The edit that was refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedEdit {
    /// Its place in the list.
    pub place: usize,
    /// The cause.
    pub refused: Refused,
}

/// Stands for these settings, without its quotes. It is the same on every node and at every start.
pub fn etag(settings: &impl Serialize) -> String {
    format!("{:016x}", xxh3_64(&serde_json::to_vec(settings).expect("settings are plain data")))
}

impl Edit {
    /// Where a catalog has it, such as `campaigns.c1`.
    pub fn path(&self) -> String {
        match self {
            Self::Account(id, _) => format!("accounts.{id}"),
            Self::Campaign(id, _) => format!("campaigns.{id}"),
            Self::Deposit(account, _) => format!("accounts.{account}.deposits"),
        }
    }

    /// What it does to books that lack its account or campaign. The change is yet to be checked.
    pub fn to_new(&self) -> Change {
        match self {
            Self::Account(id, patch) => {
                Change::Account { id: id.clone(), settings: patch.over(AccountSettings::default()) }
            }
            Self::Campaign(id, patch) => {
                Change::Campaign { id: id.clone(), settings: patch.over(CampaignSettings::new("")) }
            }
            Self::Deposit(account, deposit) => {
                Change::Deposit { account: account.clone(), deposit: deposit.clone() }
            }
        }
    }
}

impl Condition {
    /// Whether it holds for the present settings of an account or a campaign, which `noun` says.
    pub(crate) fn check(
        &self,
        noun: &str,
        id: &str,
        settings: Option<&impl Serialize>,
    ) -> Result<(), Refused> {
        let lists = |tags: &Vec<String>| {
            settings.map(etag).is_some_and(|own| tags.iter().any(|tag| tag == "*" || *tag == own))
        };
        let cause = match (self.if_match.as_ref().map(lists), settings) {
            (Some(false), Some(_)) => "has changed since that `ETag` was read: read it again",
            (Some(false), None) => "does not exist, so `If-Match` cannot hold",
            _ if self.if_none_match.as_ref().is_some_and(lists) => "exists already",
            _ => return Ok(()),
        };
        Err(Refused::Stale(format!("{noun} {:?} {cause}", clip(id))))
    }
}
