//! Settings of which only some are named, and how they are laid over others.

use schemars::schema::Schema;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::settings::{
    AccountSettings, Attribution, Budget, CampaignSettings, Cap, Model, Pacing, Pricing,
};
use super::values::{Moment, Money};

/// One member of a JSON merge patch (RFC 7396).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Member<T> {
    /// The setting stays.
    #[default]
    Absent,
    /// The setting goes back to its default.
    Null,
    /// The setting takes this value.
    Set(T),
}

/// Some of an account's settings. `null` removes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountPatch {
    #[serde(skip_serializing_if = "Member::is_absent")]
    pub(super) prepaid: Member<bool>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    pub(super) caps: Member<Vec<Cap>>,
}

/// Some of a campaign's settings. `null` removes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CampaignPatch {
    #[serde(skip_serializing_if = "Member::is_absent")]
    account: Member<String>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    timezone: Member<String>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    start: Member<Moment>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    end: Member<Moment>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    paused: Member<bool>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    pricing: Member<PricingPatch>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    pacing: Member<Pacing>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    budget: Member<BudgetPatch>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    caps: Member<Vec<Cap>>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    attribution: Member<Attribution>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    app: Member<String>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    max_cpm: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    unlimited_media_cost: Member<bool>,
}

/// Some parts of the pricing. A new `model` drops the parts that it cannot have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of `model` and its prices")]
struct PricingPatch {
    #[serde(skip_serializing_if = "Member::is_absent")]
    model: Member<Model>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    margin: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    fee_cpm: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    rate: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    action: Member<String>,
}

/// Some limits on spend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of `hourly`, `daily` and `lifetime`")]
struct BudgetPatch {
    #[serde(skip_serializing_if = "Member::is_absent")]
    hourly: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    daily: Member<Money>,
    #[serde(skip_serializing_if = "Member::is_absent")]
    lifetime: Member<Money>,
}

impl AccountPatch {
    /// These settings, with what the patch names changed.
    pub(crate) fn over(&self, old: AccountSettings) -> AccountSettings {
        AccountSettings { prepaid: self.prepaid.over(old.prepaid), caps: self.caps.over(old.caps) }
    }
}

impl CampaignPatch {
    /// The account, if the patch names one.
    pub fn account(&self) -> Option<&str> {
        match &self.account {
            Member::Set(account) => Some(account),
            Member::Absent | Member::Null => None,
        }
    }

    /// These settings, with what the patch names changed.
    pub(crate) fn over(&self, old: CampaignSettings) -> CampaignSettings {
        let zone = self.timezone.over_optional(Some(old.timezone));
        CampaignSettings {
            account: self.account.over(old.account),
            timezone: zone.unwrap_or_else(|| CampaignSettings::new("").timezone),
            start: self.start.over_optional(old.start),
            end: self.end.over_optional(old.end),
            paused: self.paused.over(old.paused),
            pricing: self.pricing.merged(old.pricing, PricingPatch::over),
            pacing: self.pacing.over(old.pacing),
            budget: self.budget.merged(old.budget, BudgetPatch::over),
            caps: self.caps.over(old.caps),
            attribution: self.attribution.over(old.attribution),
            app: self.app.over_optional(old.app),
            max_cpm: self.max_cpm.over_optional(old.max_cpm),
            unlimited_media_cost: self.unlimited_media_cost.over(old.unlimited_media_cost),
        }
    }
}

impl PricingPatch {
    /// TOML has no `null`, so a catalog could not otherwise be rid of the old model's parts.
    fn over(&self, old: Pricing) -> Pricing {
        let model = self.model.over(old.model);
        let is_media = model == Model::Media;
        Pricing {
            model,
            margin: self.margin.over_optional(old.margin.filter(|_| is_media)),
            fee_cpm: self.fee_cpm.over_optional(old.fee_cpm.filter(|_| is_media)),
            rate: self.rate.over_optional(old.rate.filter(|_| !is_media)),
            action: self.action.over_optional(old.action.filter(|_| model == Model::Cpa)),
        }
    }
}

impl BudgetPatch {
    fn over(&self, old: Budget) -> Budget {
        Budget {
            hourly: self.hourly.over_optional(old.hourly),
            daily: self.daily.over_optional(old.daily),
            lifetime: self.lifetime.over_optional(old.lifetime),
        }
    }
}

impl<T: Clone> Member<T> {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    fn merged<S: Default>(&self, old: S, merge: impl FnOnce(&T, S) -> S) -> S {
        match self {
            Self::Absent => old,
            Self::Null => S::default(),
            Self::Set(new) => merge(new, old),
        }
    }

    fn over(&self, old: T) -> T
    where
        T: Default,
    {
        self.merged(old, |new, _| new.clone())
    }

    fn over_optional(&self, old: Option<T>) -> Option<T> {
        self.merged(old, |new, _| Some(new.clone()))
    }
}

impl<T: Serialize> Serialize for Member<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(value) => serializer.serialize_some(value),
            Self::Absent | Self::Null => serializer.serialize_none(),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Member<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map_or(Self::Null, Self::Set))
    }
}

impl<T: JsonSchema> JsonSchema for Member<T> {
    fn is_referenceable() -> bool {
        false
    }

    fn schema_name() -> String {
        Option::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Option::<T>::json_schema(generator)
    }
}
