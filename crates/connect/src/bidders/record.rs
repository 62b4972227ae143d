//! The layout that bidders read, whichever server holds it. `docs/how-to/bidders.md` describes it.

use std::collections::BTreeMap;

use bidtally_ledger::{AccountView, CampaignView};
use serde::Serialize;

use super::shards::Shards;

/// The field that every record has, and that guards it.
pub const REVISION: &str = "revision";
/// When a device's record ends, in Unix milliseconds.
pub const EXPIRES: &str = "expires";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Account,
    Campaign,
    Device,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Account, Self::Campaign, Self::Device];

    pub fn name(self) -> &'static str {
        match self {
            Self::Account => "account",
            Self::Campaign => "campaign",
            Self::Device => "device",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub id: String,
}

impl Key {
    /// No device has the empty id, so a check may try a write under it.
    pub const PROBE: Self = Self { kind: Kind::Device, id: String::new() };

    /// For a message. A device's id is personal, so it stays out of logs.
    pub fn describe(&self) -> String {
        match self.kind {
            Kind::Device => "a device".into(),
            kind => format!("the {} {:?}", kind.name(), self.id),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Text(String),
    Integer(i64),
    Fraction(f64),
}

/// What a device has seen of one campaign or account. Times are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub impressions: i64,
    /// Zero if they fill no cap.
    pub capped_until_ms: i64,
    pub expires_ms: i64,
}

impl From<Count> for [i64; 3] {
    fn from(count: Count) -> Self {
        [count.impressions, count.capped_until_ms, count.expires_ms]
    }
}

impl From<[i64; 3]> for Count {
    fn from([impressions, capped_until_ms, expires_ms]: [i64; 3]) -> Self {
        Self { impressions, capped_until_ms, expires_ms }
    }
}

/// All that is stored under one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub revision: i64,
    /// The fields of an account or a campaign. They are written, and never read back.
    pub fields: Vec<(&'static str, Field)>,
    /// When a device's record ends.
    pub expires_ms: Option<i64>,
    /// A device's counts, by `campaign:ID` or `account:ID`.
    pub counts: BTreeMap<String, Count>,
    /// Which shards of a cluster wrote a device's counts.
    pub shards: Shards,
}

pub fn account(view: &AccountView, revision: i64) -> (Key, Record) {
    let fields = vec![
        ("balance", text(view.balance)),
        ("deposits", text(view.deposits)),
        ("spend", text(view.spend)),
        ("currency", text(&view.currency)),
        ("prepaid", Field::Integer(view.settings.prepaid.into())),
        ("settings", json(&view.settings)),
    ];
    let key = Key { kind: Kind::Account, id: view.id.clone() };
    (key, Record { revision, fields, ..Record::default() })
}

pub fn campaign(view: &CampaignView, revision: i64) -> (Key, Record) {
    let status = serde_json::to_value(view.status).unwrap_or_default();
    let fields = vec![
        ("status", text(status.as_str().expect("a status is written as a string"))),
        ("account", text(&view.settings.account)),
        ("pass_rate", Field::Fraction(view.pass_rate)),
        ("spend", text(view.totals.spend)),
        ("impressions", Field::Integer(integer(view.totals.impressions))),
        ("settings", json(&view.settings)),
    ];
    let key = Key { kind: Kind::Campaign, id: view.id.clone() };
    (key, Record { revision, fields, ..Record::default() })
}

/// For revisions and counts, which stay far below 2^63.
pub fn integer(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn text(value: impl ToString) -> Field {
    Field::Text(value.to_string())
}

fn json(settings: &impl Serialize) -> Field {
    Field::Text(serde_json::to_string(settings).expect("settings are plain data"))
}
