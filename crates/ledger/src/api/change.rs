//! Everything but events and holds that changes the books.

use serde::{Deserialize, Serialize};

use super::entries::{Adjustment, Deposit, Reversal, Settlement};
use super::settings::{AccountSettings, CampaignSettings, check_id};

/// One step of the ledger's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Makes an account, or replaces its settings.
    Account {
        /// Its id.
        id: String,
        /// All of them.
        settings: AccountSettings,
    },
    /// Makes a campaign, or replaces its settings.
    Campaign {
        /// Its id.
        id: String,
        /// All of them.
        settings: CampaignSettings,
    },
    /// Adds money to an account.
    Deposit {
        /// The account's id.
        account: String,
        /// What is added.
        deposit: Deposit,
    },
    /// Corrects a campaign's spend.
    Adjustment {
        /// The account's id.
        account: String,
        /// The correction.
        adjustment: Adjustment,
    },
    /// Takes back one booked event.
    Reversal {
        /// The campaign's id.
        campaign: String,
        /// Which event.
        reversal: Reversal,
    },
    /// Gives a disputed or unpriced impression its price.
    Settlement {
        /// The campaign's id.
        campaign: String,
        /// Which impression, and its price.
        settlement: Settlement,
    },
    /// Gives up the events that wait for a campaign. [`Change::Resume`] then removes them.
    DropWaiting {
        /// The id that they name.
        campaign: String,
    },
    /// Forgets a device's impressions, touches, installs and unattributed events.
    ForgetDevice {
        /// As events spell it.
        id: String,
    },
    /// Books some of the events that need wait no longer, or removes some that have expired.
    Resume,
    /// Only lets time pass.
    Tick,
}

/// Why a change or a question was turned down. The text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refused {
    /// It makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The account or campaign that it is addressed to does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It contradicts what the books hold.
    #[error("{0}")]
    Conflict(String),
    /// The settings are not those that its sender saw.
    #[error("{0}")]
    Stale(String),
}

impl Refused {
    /// For a change that gives a campaign another account than `owner`.
    pub fn owned_by(campaign: &str, owner: &str) -> Refused {
        Self::Conflict(format!(
            "campaign {campaign:?} belongs to account {owner:?}, and to no other"
        ))
    }

    /// The same refusal, with the place of its cause in front.
    pub fn at(mut self, place: &str) -> Refused {
        let (Self::Invalid(cause)
        | Self::NotFound(cause)
        | Self::Conflict(cause)
        | Self::Stale(cause)) = &mut self;
        *cause = format!("{place}: {cause}");
        self
    }
}

impl Change {
    /// What can be told without the books.
    pub fn check(&self) -> Result<(), Refused> {
        self.fault().map_err(Refused::Invalid)
    }

    fn fault(&self) -> Result<(), String> {
        match self {
            Self::Account { id, settings } => check_id("id", id).and_then(|()| settings.check()),
            Self::Campaign { id, settings } => check_id("id", id).and_then(|()| settings.check()),
            Self::Deposit { deposit, .. } => deposit.check(),
            Self::Adjustment { adjustment, .. } => adjustment.check(),
            Self::Reversal { reversal, .. } => reversal.check(),
            Self::Settlement { settlement, .. } => settlement.check(),
            Self::DropWaiting { campaign } => check_id("campaign", campaign),
            Self::ForgetDevice { .. } | Self::Resume | Self::Tick => Ok(()),
        }
    }
}
