//! The settings of accounts and campaigns, and what makes them valid.

use std::time::Duration;

use bidtally_expr::nearest;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Moment, Money, Period, clip};

pub(crate) const ID_BYTES_MAX: usize = 256;
/// For a budget, a deposit or an adjustment.
pub(super) const AMOUNT_MAX: Money = Money::whole(1_000_000_000_000_000);
/// For a price, a rate or a fee.
pub(super) const PRICE_MAX: Money = Money(crate::Price::CPM_MAX);
const MARGIN_MAX: Money = Money::whole(100);
pub(super) const CAPS_MAX: usize = 16;
const CAP_IMPRESSIONS_MAX: u32 = 1000;
const CAP_PER_MAX: Duration = Duration::from_hours(366 * 24);

/// How an account is run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountSettings {
    /// Whether its campaigns stop when the deposits are spent.
    pub prepaid: bool,
    /// Over all of its campaigns.
    #[schemars(length(max = "CAPS_MAX"))]
    pub caps: Vec<Cap>,
}

/// How often one device may see an ad.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cap {
    /// The most that it may see.
    #[schemars(range(min = 1, max = "CAP_IMPRESSIONS_MAX"))]
    pub impressions: u32,
    /// How far back from now they count.
    pub per: Period,
}

/// How a campaign is run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CampaignSettings {
    /// Who pays. It never changes.
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub account: String,
    /// The IANA name of the zone of its days and hours.
    #[serde(default = "utc")]
    pub timezone: String,
    /// When it may first bid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Moment>,
    /// When it no longer may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Moment>,
    /// Whether it is stopped by hand.
    #[serde(default)]
    pub paused: bool,
    /// What the advertiser pays for.
    #[serde(default)]
    pub pricing: Pricing,
    /// How fast it spends.
    #[serde(default)]
    pub pacing: Pacing,
    /// How much it may spend.
    #[serde(default)]
    pub budget: Budget,
    /// Each must allow a bid.
    #[serde(default)]
    #[schemars(length(max = "CAPS_MAX"))]
    pub caps: Vec<Cap>,
    /// Which conversions count.
    #[serde(default)]
    pub attribution: Attribution,
    /// What an install is of. The account's campaigns of one app bill a device's install once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = "ID_BYTES_MAX"))]
    pub app: Option<String>,
    /// A higher CPM is disputed. It takes the place of the ledger's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cpm: Option<Money>,
    /// For `cpc`, `cpi` and `cpa`: whether the media may cost more than a budget or the balance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlimited_media_cost: bool,
}

fn utc() -> String {
    "UTC".into()
}

/// What the advertiser pays for, and how much.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pricing {
    /// What for.
    pub model: Model,
    /// For `media`: the share that is added to the cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<Money>,
    /// For `media`: what is added per thousand impressions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fee_cpm: Option<Money>,
    /// For every other model: the price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Money>,
    /// For `cpa`: the name of the action that is paid for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
}

/// What the advertiser pays for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "PricingModel")]
pub enum Model {
    /// The media, with a margin and a fee.
    #[default]
    Media,
    /// A thousand impressions.
    Cpm,
    /// A click.
    Cpc,
    /// A conversion.
    Cpi,
    /// A named action.
    Cpa,
}

/// How fast a campaign spends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pacing {
    /// As fast as its limits allow.
    #[default]
    Asap,
    /// So that the daily budget lasts the day.
    Even,
}

/// Limits on spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// For each hour of the campaign's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly: Option<Money>,
    /// For each of its days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily: Option<Money>,
    /// For all time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Money>,
}

/// Which conversions count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Attribution {
    /// Those that follow a click or an impression.
    #[default]
    Ledger,
    /// All.
    Sender,
}

impl AccountSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        check_caps(&self.caps)
    }
}

impl CampaignSettings {
    /// The defaults, for an account.
    pub fn new(account: &str) -> Self {
        Self {
            account: account.into(),
            timezone: utc(),
            start: None,
            end: None,
            paused: false,
            pricing: Pricing::default(),
            pacing: Pacing::default(),
            budget: Budget::default(),
            caps: Vec::new(),
            attribution: Attribution::default(),
            app: None,
            max_cpm: None,
            unlimited_media_cost: false,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        check_id("account", &self.account)?;
        time_zone(&self.timezone)?;
        if self.start.zip(self.end).is_some_and(|(start, end)| end <= start) {
            return Err("`end` must be after `start`".into());
        }
        self.pricing.check()?;
        self.app.as_ref().map_or(Ok(()), |app| check_id("app", app))?;
        check_amount("max_cpm", self.max_cpm, PRICE_MAX)?;
        if self.max_cpm == Some(Money::ZERO) {
            return Err("`max_cpm` must be above 0".into());
        }
        check_amount("budget.hourly", self.budget.hourly, AMOUNT_MAX)?;
        check_amount("budget.daily", self.budget.daily, AMOUNT_MAX)?;
        check_amount("budget.lifetime", self.budget.lifetime, AMOUNT_MAX)?;
        if self.pacing == Pacing::Even && self.budget.daily.is_none() {
            return Err("`even` pacing needs `budget.daily`".into());
        }
        check_caps(&self.caps)
    }
}

impl Pricing {
    fn check(&self) -> Result<(), String> {
        check_amount("pricing.margin", self.margin, MARGIN_MAX)?;
        check_amount("pricing.fee_cpm", self.fee_cpm, PRICE_MAX)?;
        check_amount("pricing.rate", self.rate, PRICE_MAX)?;
        let is_media = self.model == Model::Media;
        let cause = if is_media && self.rate.is_some() {
            "`pricing.rate` needs `pricing.model` to be `cpm`, `cpc`, `cpi` or `cpa`"
        } else if !is_media && self.rate.is_none() {
            "this `pricing.model` needs `pricing.rate`"
        } else if !is_media && (self.margin.is_some() || self.fee_cpm.is_some()) {
            "`pricing.margin` and `pricing.fee_cpm` are only for the model `media`"
        } else if self.model == Model::Cpa && self.action.is_none() {
            "the model `cpa` needs `pricing.action`, the name of the action that is paid for"
        } else if self.model != Model::Cpa && self.action.is_some() {
            "`pricing.action` is only for the model `cpa`"
        } else {
            return self.action.as_ref().map_or(Ok(()), |name| check_id("pricing.action", name));
        };
        Err(cause.into())
    }
}

pub(super) fn check_id(key: &str, id: &str) -> Result<(), String> {
    if id.is_empty() || id.len() > ID_BYTES_MAX {
        return Err(format!("`{key}` must have 1 to {ID_BYTES_MAX} bytes"));
    }
    if id.contains(char::is_control) {
        return Err(format!("`{key}` has a control character: {:?}", clip(id)));
    }
    Ok(())
}

pub(super) fn check_amount(key: &str, amount: Option<Money>, max: Money) -> Result<(), String> {
    match amount {
        Some(amount) if amount < Money::ZERO || amount > max => {
            Err(format!("`{key}` must be from 0 to {max}, not {amount}"))
        }
        _ => Ok(()),
    }
}

fn check_caps(caps: &[Cap]) -> Result<(), String> {
    if caps.len() > CAPS_MAX {
        return Err(format!("`caps` may list at most {CAPS_MAX}"));
    }
    for cap in caps {
        if !(1..=CAP_IMPRESSIONS_MAX).contains(&cap.impressions) {
            return Err(format!("a cap's `impressions` must be from 1 to {CAP_IMPRESSIONS_MAX}"));
        }
        if cap.per.duration().is_zero() || cap.per.duration() > CAP_PER_MAX {
            return Err("a cap's `per` must be above 0, and at most 366d".into());
        }
    }
    Ok(())
}

/// Zones come from the binary, so that replay on another machine gives the same days.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let database = TimeZoneDatabase::bundled();
    if let Some(zone) = database.get(name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(zone);
    }
    let name = clip(name);
    let known: Vec<_> = database.available().map(|name| name.to_string()).collect();
    let advice = match nearest(name, known.iter().map(String::as_str)) {
        Some(near) if name.contains('/') => format!("did you mean `{near}`?"),
        _ => "use an IANA name, such as `UTC` or `America/New_York`".into(),
    };
    Err(format!("unknown time zone {name:?}: {advice}"))
}
