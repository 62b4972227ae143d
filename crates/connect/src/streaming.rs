//! What Kafka and Kinesis share: rows as JSON messages, and some settings.

pub mod rows;

use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use object_store::aws::AwsCredential;

/// What a source does about records that were dropped before it read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnLoss {
    Stop,
    Skip,
}

impl OnLoss {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let choices = [("stop", Self::Stop), ("skip", Self::Skip)];
        section.choice_or_default("on_loss", &choices)
    }

    /// Logs a loss that may be passed over. Any other comes back with the way on.
    pub fn judge(self, loss: &str) -> Result<(), String> {
        if self == Self::Stop {
            return Err(format!("{loss}; set `on_loss = \"skip\"` to go on from what is there"));
        }
        tracing::error!("{loss}; going on from what is there, as `on_loss` says");
        Ok(())
    }
}

/// How long one call may take.
pub fn timeout(section: &mut Section) -> Result<Duration, ConfigError> {
    let timeout = section.duration_or_default("timeout")?;
    if !(Duration::from_secs(1)..=Duration::from_secs(300)).contains(&timeout) {
        return Err(section.error("timeout", "`timeout` must be from 1s to 5m"));
    }
    Ok(timeout)
}

/// What a source's positions are stored under. Addresses are left out, since they change while the
/// records stay the same, so `origin` is there to tell apart two places of one name.
pub fn identity(section: &mut Section, name: String) -> Result<String, ConfigError> {
    Ok(match section.string("origin")? {
        Some(origin) => format!("{name} of {origin}"),
        None => name,
    })
}

/// The AWS credentials in a table, if it has any.
pub fn aws_keys(section: &mut Section) -> Result<Option<AwsCredential>, ConfigError> {
    let (id, secret) = (section.string("access_key_id")?, section.string("secret_access_key")?);
    let token = section.string("session_token")?;
    match (id, secret) {
        (Some(key_id), Some(secret_key)) => Ok(Some(AwsCredential { key_id, secret_key, token })),
        (None, None) if token.is_none() => Ok(None),
        (None, _) => Err(section.missing("access_key_id")),
        (_, None) => Err(section.missing("secret_access_key")),
    }
}
