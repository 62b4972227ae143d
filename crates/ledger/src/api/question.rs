//! What a bidder asks before it bids, and the answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id;
use super::settings::{PRICE_MAX, check_amount};
use super::values::{Money, Quantity, Share};
use crate::is_placeholder;

const CANDIDATES_MAX: usize = 1000;
/// Thirty days.
const EXP_MAX: u32 = 30 * 86_400;

/// Which of these campaigns may bid?
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// As its events will name it. A hold needs one.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub auction: Option<String>,
    /// Without it, a hold is settled by the auction's events from any exchange.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// Without it, no cap applies.
    #[serde(default, deserialize_with = "id::optional", skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Whether the first allowed candidate takes a hold.
    #[serde(default)]
    pub hold: bool,
    /// The seconds within which the impression may come, as OpenRTB's `imp.exp`. The hold lasts
    /// that long. Zero means that it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = "EXP_MAX"))]
    pub exp: Option<u32>,
    /// The impression's multiplier, as OpenRTB's `imp.qty.multiplier`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantity: Option<Quantity>,
    /// In order of preference.
    #[schemars(length(max = "CANDIDATES_MAX"))]
    pub candidates: Vec<Candidate>,
    /// Only a node of a cluster sets it. No bidder can.
    #[serde(skip)]
    pub stage: Stage,
}

/// How much of a decision one set of books makes, when the candidates are in several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// All of it.
    #[default]
    Whole,
    /// It judges the candidates and finds a standing hold, but takes none.
    Probe,
    /// It takes the hold. The candidates have passed pacing in a probe, and are not drawn again.
    Take,
}

/// A bid that a campaign might make.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Candidate {
    /// The campaign's id.
    #[serde(deserialize_with = "id::required")]
    pub campaign: String,
    /// Per thousand impressions, in the ledger's currency.
    pub price: Money,
    /// Scales its hold, for a bidder that gets no loss notices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub win_rate: Option<Share>,
}

/// The reply to a question.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Decisions")]
pub struct Answer {
    /// One for each candidate, in their order.
    pub decisions: Vec<Decision>,
    /// Whether the auction now has a hold in these books, and so takes no other. It is looked for
    /// only when a hold is asked for.
    #[serde(skip)]
    pub has_hold: bool,
}

/// Whether one candidate may bid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// The campaign's id.
    pub campaign: String,
    /// Whether it may.
    pub allow: bool,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Whether it has the auction's hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
}

/// Why a campaign may not bid. Of several, the first is given.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// There is none of that id.
    UnknownCampaign,
    /// Its account's waiting events are being booked, or its shard of a cluster cannot be asked.
    Unavailable,
    /// It was stopped by hand.
    Paused,
    /// It has not started, or has ended.
    Schedule,
    /// Its prepaid account has too little left.
    Balance,
    /// It would pass its lifetime budget.
    LifetimeBudget,
    /// It would pass today's.
    DailyBudget,
    /// It would pass this hour's.
    HourlyBudget,
    /// The device has seen enough.
    FrequencyCap,
    /// It is spending faster than its plan.
    Pacing,
}

impl Question {
    /// What can be told without the books.
    pub fn check(&self) -> Result<(), String> {
        if self.hold && self.auction.as_deref().is_none_or(|id| id.is_empty() || is_placeholder(id))
        {
            let cause =
                "`hold` needs an `auction` that is no placeholder, by which events settle it";
            return Err(cause.into());
        }
        if self.exp.is_some_and(|exp| exp > EXP_MAX) {
            return Err(format!("`exp` is in seconds, and at most {EXP_MAX}"));
        }
        let quantity = self.quantity.map(|quantity| Money(quantity.0));
        check_amount("quantity", quantity, Money(Quantity::MAX.0))?;
        if self.candidates.len() > CANDIDATES_MAX {
            return Err(format!("`candidates` may list at most {CANDIDATES_MAX}"));
        }
        for candidate in &self.candidates {
            check_amount("price", Some(candidate.price), PRICE_MAX)?;
            let win_rate = candidate.win_rate.map(|share| Money(share.0));
            check_amount("win_rate", win_rate, Money::whole(1))?;
        }
        Ok(())
    }
}
