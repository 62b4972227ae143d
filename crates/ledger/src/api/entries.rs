//! What an operator enters by hand: deposits, and corrections of spend.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id;
use super::settings::{AMOUNT_MAX, ID_BYTES_MAX, PRICE_MAX, check_amount, check_id};
use super::values::{Moment, Money, When};
use crate::Kind;

const REASON_BYTES_MAX: usize = 1024;

/// Money paid in, or out if it is negative.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deposit {
    /// It counts once per id and account.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub id: String,
    /// How much.
    pub amount: Money,
}

/// A correction of spend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adjustment {
    /// It counts once per id and account.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub id: String,
    /// Whose spend changes.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub campaign: String,
    /// What is added to it. A credit is negative.
    pub amount: Money,
    /// For the statement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = "REASON_BYTES_MAX"))]
    pub reason: String,
    /// The day or the instant that it belongs to. A credit with none frees no hour or day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<When>,
}

/// Takes back one booked event, which it names as the event's sender would.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reversal {
    /// It counts once per id and account.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub id: String,
    /// For the statement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = "REASON_BYTES_MAX"))]
    pub reason: String,
    /// `impression`, `click`, `conversion` or `action`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The event's auction.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub auction: Option<String>,
    /// The exchange of that auction.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// The event's device.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The sender's id of the event.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// An action's name.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The event's time, which tells apart actions that agree in all else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Moment>,
}

/// Gives a disputed or unpriced impression its price, for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    /// It counts once per id and account.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub id: String,
    /// For the statement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = "REASON_BYTES_MAX"))]
    pub reason: String,
    /// The impression's auction.
    #[serde(deserialize_with = "id::required")]
    pub auction: String,
    /// The exchange of that auction.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// The right CPM, in the ledger's currency and before any multiplier.
    pub price: Money,
}

impl Deposit {
    pub(super) fn check(&self) -> Result<(), String> {
        check_signed(self.amount)?;
        check_id("id", &self.id)
    }
}

impl Adjustment {
    pub(super) fn check(&self) -> Result<(), String> {
        check_id("campaign", &self.campaign)?;
        check_signed(self.amount)?;
        check_correction(&self.id, &self.reason)
    }
}

impl Reversal {
    /// The kind of event, if it is one that can be charged for.
    pub(crate) fn event_kind(&self) -> Result<Kind, String> {
        let kind = Kind::named(&self.kind).filter(|&kind| kind >= Kind::Impression);
        kind.ok_or_else(|| "`type` must be impression, click, conversion or action".into())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.event_kind()?;
        check_correction(&self.id, &self.reason)
    }
}

impl Settlement {
    pub(super) fn check(&self) -> Result<(), String> {
        check_amount("price", Some(self.price), PRICE_MAX)?;
        check_correction(&self.id, &self.reason)
    }
}

fn check_correction(id: &str, reason: &str) -> Result<(), String> {
    if reason.len() > REASON_BYTES_MAX {
        return Err(format!("`reason` may have at most {REASON_BYTES_MAX} bytes"));
    }
    check_id("id", id)
}

fn check_signed(amount: Money) -> Result<(), String> {
    if amount > AMOUNT_MAX || amount < Money::ZERO - AMOUNT_MAX {
        return Err(format!("`amount` must be from -{AMOUNT_MAX} to {AMOUNT_MAX}, not {amount}"));
    }
    Ok(())
}
