//! The `[cluster]` table.

use std::path::PathBuf;
use std::time::Duration;

use crate::keys::ROLES;
use crate::{ConfigError, Section};

const NAME_BYTES_MAX: usize = 100;

/// How a node takes part in a cluster.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Prefixes its topics, its group and its saved state.
    pub name: String,
    /// `None` means a name that is made once and kept in the data folder.
    pub node: Option<String>,
    /// Whether it takes records.
    pub is_edge: bool,
    /// Whether it owns partitions.
    pub is_merger: bool,
    /// Of totals, and of the ledger.
    pub partitions: u32,
    /// How many bytes an edge may hold unsent. `None` means until the disk is full.
    pub backlog_limit: Option<u64>,
    /// How long a partition's state may go unsaved.
    pub save_every: Duration,
    /// How long `decide` waits for a ledger shard.
    pub decide_timeout: Duration,
    /// Whether a partition goes on when Kafka has lost some of its messages.
    pub skips_losses: bool,
    /// Whether a partition drops the counts of a rollup that it does not know.
    pub skips_unknown_rollups: bool,
    /// The authorities of other nodes' certificates. `None` means the system's.
    pub peer_ca: Option<PathBuf>,
    /// The table, with the keys above already read. The cluster reads the rest.
    pub settings: Section,
}

impl ClusterConfig {
    pub(crate) fn read(mut settings: Section) -> Result<Self, ConfigError> {
        let name = read_name(&mut settings, "name")?.ok_or_else(|| settings.missing("name"))?;
        let node = read_name(&mut settings, "node")?;
        let (is_edge, is_merger) = read_roles(&mut settings)?;
        let save_every = settings.duration_or_default("save_every")?;
        if save_every.is_zero() {
            return Err(settings.error("save_every", "it must be longer than zero"));
        }
        let decide_timeout = settings.duration_or_default("decide_timeout")?;
        if decide_timeout.is_zero() || decide_timeout > Duration::from_secs(60) {
            return Err(settings.error("decide_timeout", "it must be above 0, and at most 1m"));
        }
        let mut skips =
            |key, other| settings.choice_or_default(key, &[(other, false), ("skip", true)]);
        let (skips_losses, skips_unknown_rollups) =
            (skips("on_loss", "stop")?, skips("on_unknown_rollup", "pause")?);
        Ok(Self {
            name,
            node,
            is_edge,
            is_merger,
            partitions: settings.integer_or_default("partitions")? as u32,
            backlog_limit: settings.size("backlog_limit")?,
            save_every,
            decide_timeout,
            skips_losses,
            skips_unknown_rollups,
            peer_ca: settings.path("peer_ca")?,
            settings,
        })
    }

    /// Whether a cluster or a node may have this name.
    pub fn is_name(name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.len() <= NAME_BYTES_MAX
            && name.bytes().all(is_allowed)
    }
}

fn read_name(section: &mut Section, key: &str) -> Result<Option<String>, ConfigError> {
    match section.string(key)? {
        Some(name) if !ClusterConfig::is_name(&name) => Err(section.error(
            key,
            format!(
                "`{key}` is up to {NAME_BYTES_MAX} letters, digits, `.`, `_` and `-`, and starts \
                 with a letter or a digit"
            ),
        )),
        name => Ok(name),
    }
}

fn read_roles(section: &mut Section) -> Result<(bool, bool), ConfigError> {
    const HELP: &str = "list \"edge\", \"merger\" or both";
    let Some(roles) = section.strings("roles")? else { return Ok((true, true)) };
    if let Some(role) = roles.iter().find(|role| !ROLES.contains(&role.as_str())) {
        return Err(section.error("roles", format!("unknown role `{role}`")).with_help(HELP));
    }
    if roles.is_empty() {
        return Err(section.error("roles", "a node needs a role").with_help(HELP));
    }
    let has = |wanted| roles.iter().any(|role| role == wanted);
    Ok((has("edge"), has("merger")))
}
