//! What an edit changes, setting by setting.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::Money;

/// What one entry of a catalog changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// What is changed.
    #[serde(rename = "type")]
    pub kind: DifferenceKind,
    /// Its id.
    pub id: String,
    /// Whether the books lacked it.
    #[serde(rename = "new")]
    pub is_new: bool,
    /// The settings that change, in order of name. A new one's are those that are not the default.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub settings: Vec<ChangedSetting>,
    /// A deposit's account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// A deposit's amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
}

/// What a catalog can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    /// An account's settings.
    Account,
    /// An account's money.
    Deposit,
    /// A campaign's settings.
    Campaign,
}

/// One setting, before and after. `null` means that it is not set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedSetting {
    /// Such as `paused` or `budget.daily`.
    pub name: String,
    /// Before.
    pub from: Value,
    /// After.
    pub to: Value,
}

impl Difference {
    /// A stable sort by this gives a catalog's order: accounts with their deposits, then campaigns.
    pub fn order(&self) -> (bool, &str) {
        (self.kind == DifferenceKind::Campaign, self.account.as_ref().unwrap_or(&self.id))
    }
}

/// The settings that differ, in order of name.
pub(crate) fn changed_settings<T: Serialize>(old: &T, new: &T) -> Vec<ChangedSetting> {
    let mut sides = BTreeMap::<String, [Value; 2]>::new();
    for (side, settings) in [old, new].into_iter().enumerate() {
        let settings = serde_json::to_value(settings).expect("settings are plain data");
        each_setting(String::new(), settings, &mut |name, value| {
            sides.entry(name).or_default()[side] = value;
        });
    }
    let changed = sides.into_iter().filter(|(_, [from, to])| from != to);
    changed.map(|(name, [from, to])| ChangedSetting { name, from, to }).collect()
}

fn each_setting(path: String, value: Value, visit: &mut impl FnMut(String, Value)) {
    let Value::Object(members) = value else { return visit(path, value) };
    for (name, member) in members {
        each_setting(if path.is_empty() { name } else { format!("{path}.{name}") }, member, visit);
    }
}
