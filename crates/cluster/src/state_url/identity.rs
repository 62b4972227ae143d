//! `cluster.json`, which the first node writes and every node reads.

use bidtally_plan::Secret;
use serde::{Deserialize, Serialize};

use super::{State, random_hex};
use crate::Setback;

const NAME: &str = "cluster.json";
const MOVED: &str = "moved";
const VERSION: u64 = 1;

/// What is fixed when a cluster is made.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Names the cluster to sinks.
    pub id: String,
    /// Of each topic.
    pub partitions: u32,
    /// What nodes show each other.
    pub token: Secret,
    /// Whether a lone node's data folder founded it.
    from_lone_node: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    id: String,
    partitions: u32,
    token: String,
    from_lone_node: bool,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl State {
    /// Tries the store, and gives the cluster's identity, which it makes if there is none.
    ///
    /// While a lone node is still bringing its books, the cluster is unavailable.
    pub fn join(&self, partitions: u32) -> Result<Identity, Setback> {
        let identity = self.get_or_create(partitions, None)?;
        if identity.from_lone_node && !self.is_moved()? {
            return Err(Setback::Passing(format!(
                "a lone node has begun to move its books to {}, and has not finished; start that \
                 node again if it has stopped",
                self.place
            )));
        }
        Ok(identity)
    }

    /// As [`join`](Self::join), but a new cluster gets a lone node's id, and others wait for
    /// [`finish_move`](Self::finish_move). One that exists keeps its id, so look at the result.
    pub fn found(&self, partitions: u32, id: &str) -> Result<Identity, Setback> {
        self.get_or_create(partitions, Some(id))
    }

    /// Lets other nodes join a cluster that a lone node founded.
    pub fn finish_move(&self) -> Result<(), String> {
        self.objects.create(MOVED, b"{\"version\":1}\n").map(drop)
    }

    /// Whether [`finish_move`](Self::finish_move) has been called.
    pub fn is_moved(&self) -> Result<bool, String> {
        Ok(self.objects.fetch(MOVED)?.is_some())
    }

    /// `None` if no node has ever reached this place. It writes nothing.
    pub fn identity(&self) -> Result<Option<Identity>, Setback> {
        let Some(bytes) = self.objects.fetch(NAME)? else { return Ok(None) };
        let unusable = |fault| Setback::Lasting(format!("{NAME} in {} {fault}", self.place));
        decode(&bytes).map(Some).map_err(unusable)
    }

    fn get_or_create(&self, partitions: u32, id: Option<&str>) -> Result<Identity, Setback> {
        self.probe()?;
        let identity = match self.identity()? {
            Some(identity) => identity,
            None => self.create_identity(partitions, id)?,
        };
        if identity.partitions != partitions {
            let (place, fixed) = (&self.place, identity.partitions);
            return Err(Setback::Lasting(format!(
                "the cluster at {place} has {fixed} partitions, and the config says {partitions}; \
                 the number is fixed once a cluster is made, so set `partitions = {fixed}`"
            )));
        }
        Ok(identity)
    }

    fn create_identity(&self, partitions: u32, id: Option<&str>) -> Result<Identity, Setback> {
        let stored = Stored {
            version: VERSION,
            id: id.map_or_else(|| random_hex(16), |id| Ok(id.to_owned()))?,
            partitions,
            token: random_hex(32)?,
            from_lone_node: id.is_some(),
        };
        let text = serde_json::to_string(&stored).expect("it has only strings and numbers");
        self.objects.create(NAME, format!("{text}\n").as_bytes())?;
        // Another node may have been first.
        let absent = || format!("{NAME} has yet to appear in {}", self.place);
        Ok(self.identity()?.ok_or_else(absent)?)
    }
}

/// The parser's own words are left out, since they could quote the token.
fn decode(bytes: &[u8]) -> Result<Identity, String> {
    let damaged = || "is damaged, or another program wrote it".to_owned();
    let Versioned { version } = serde_json::from_slice(bytes).map_err(|_| damaged())?;
    if version > VERSION {
        return Err(format!("has format version {version}: a later release wrote it"));
    }
    let Stored { id, partitions, token, from_lone_node, .. } =
        serde_json::from_slice(bytes).map_err(|_| damaged())?;
    // They go into headers, file names and rows.
    let is_plain = |text: &str| {
        (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    if !is_plain(&id) || !is_plain(&token) {
        return Err(damaged());
    }
    Ok(Identity { id, partitions, token: Secret::new(token), from_lone_node })
}
