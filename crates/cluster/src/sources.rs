//! A node's life as an edge: which sources it reads, and its retirement.
//!
//! The API leaves orders here, and one thread, the assigner, carries them out.

mod assigner;
mod lost;
mod notes;
mod origin;
mod step;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bidtally_engine::Engine;
use bidtally_store::lock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Member};
pub use lost::{Loss, Orphan, Taker};
use notes::Notes;
use origin::{Origin, Pulled};

/// The sources that a node reads, and its drain. Every node has one, even if it is no edge.
pub struct EdgeDuties {
    pub cluster: Arc<dyn Cluster>,
    has_role: bool,
    origins: Vec<Origin>,
    is_draining: AtomicBool,
    /// Whether it was drained, and has yet to tell the cluster that it is back.
    is_away: AtomicBool,
    orders: Mutex<Orders>,
    progress: Mutex<Progress>,
    /// What keeps its idempotency keys from being handed over.
    keys_hindrance: Mutex<Option<String>>,
}

#[derive(Clone, Default)]
struct Orders {
    /// Who gets the sources in a drain. `None` is any edge that is up.
    heir: Option<String>,
    /// Sources to move by themselves, each with its taker.
    moves: BTreeMap<String, String>,
}

/// How far a drain has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Progress {
    pub done: bool,
    /// What it is doing, in words.
    pub stage: String,
    /// What holds it up.
    pub error: Option<String>,
    /// The sources that it has handed over, each with its taker.
    pub sources: BTreeMap<String, String>,
}

/// How a node is leaving or has left, as noted under `leave/NODE`. This is a stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Leave {
    Draining {
        /// The sources that it handed over. It has them once only its farewell is left to do.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sources: Option<BTreeMap<String, String>>,
    },
    Drained {
        sources: BTreeMap<String, String>,
    },
    Lost,
}

/// Who reads a pulled source.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SourceReading")]
pub struct Reading {
    pub name: String,
    /// The edge that the config names.
    pub node: String,
    pub reader: String,
    /// Whether that edge has its position yet.
    pub is_taken: bool,
    pub error: Option<String>,
}

impl EdgeDuties {
    /// The assigner ends once `is_stopping` says so.
    pub fn start(
        engine: &Engine,
        cluster: Arc<dyn Cluster>,
        has_role: bool,
        is_stopping: impl Fn() -> bool + Send + 'static,
    ) -> Arc<EdgeDuties> {
        let mut origins: Vec<Origin> = Vec::new();
        for source in engine.sources() {
            let Some(pulled) = Pulled::of(&source.name, &source.placement) else { continue };
            let identity = &source.identity;
            match origins.iter_mut().find(|origin| origin.identity == *identity) {
                Some(origin) => origin.sources.push(pulled),
                None => origins.push(Origin { identity: identity.clone(), sources: vec![pulled] }),
            }
        }
        let stage = "catching up with the cluster".into();
        let edge = Arc::new(EdgeDuties {
            cluster,
            has_role,
            origins,
            is_draining: false.into(),
            is_away: engine.shared().window_store.inspect(|it| it.history().has_left).into(),
            orders: Mutex::default(),
            progress: Progress { stage, ..Progress::default() }.into(),
            keys_hindrance: Mutex::default(),
        });
        assigner::start(edge.clone(), engine.clone(), is_stopping);
        edge
    }

    /// Why this node takes no records, if it takes none.
    pub fn refusal(&self) -> Option<&'static str> {
        if !self.has_role {
            return Some(
                "this node takes no records, as its `roles` lack \"edge\"; send them to an edge",
            );
        }
        if self.is_away.load(Ordering::Relaxed) {
            return Some(
                "this edge was drained, and takes no records until it reaches its cluster",
            );
        }
        self.is_draining()
            .then_some("this edge is being retired by `bidtally drain`; send records to another")
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// Starts the drain, or changes its heir. Only a restart undoes it.
    pub fn drain(&self, heir: Option<String>) {
        lock(&self.orders).heir = heir;
        if !self.is_draining.swap(true, Ordering::Relaxed) {
            tracing::info!("draining: this edge takes no more records");
        }
    }

    pub fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }

    pub fn set_keys_hindrance(&self, cause: Option<String>) {
        *lock(&self.keys_hindrance) = cause;
    }

    /// Has this edge hand one source over.
    pub fn move_source(&self, source: &str, to: &str) {
        lock(&self.orders).moves.insert(source.into(), to.into());
    }

    pub fn leave_of(&self, node: &str) -> Option<Leave> {
        notes::decode(&self.cluster.get(&leave_key(node))?).ok()
    }

    fn set_leave(&self, node: &str, leave: Option<&Leave>) -> Result<(), String> {
        if self.leave_of(node).as_ref() == leave {
            return Ok(());
        }
        self.cluster.set(&leave_key(node), &leave.map(notes::encode).unwrap_or_default())
    }

    /// The edges that could take a source, whether up or not.
    pub fn takers(&self) -> Vec<Member> {
        let mut members = self.cluster.members();
        members.retain(|member| is_edge(member) && self.leave_of(&member.node).is_none());
        members
    }

    /// Every pulled source, as last heard.
    pub fn readings(&self) -> Vec<Reading> {
        let members = self.cluster.members();
        let reading = |(origin, source): (&Origin, &Pulled)| {
            let board = origin.board(&self.cluster);
            let (reader, error) = match source.reader(board) {
                Ok(reader) => (reader.clone(), absence(&members, &reader)),
                Err(cause) => (source.node.clone(), Some(cause.into())),
            };
            let is_taken = source.is_taken(board).unwrap_or(false);
            Reading {
                name: source.name.clone(),
                node: source.node.clone(),
                reader,
                is_taken,
                error,
            }
        };
        self.pulled().map(reading).collect()
    }

    fn pulled(&self) -> impl Iterator<Item = (&Origin, &Pulled)> {
        self.origins.iter().flat_map(|origin| origin.sources.iter().map(move |it| (origin, it)))
    }
}

pub fn is_edge(member: &Member) -> bool {
    member.has_role("edge")
}

fn absence(members: &[Member], reader: &str) -> Option<String> {
    match members.iter().find(|member| member.node == reader && is_edge(member)) {
        Some(member) if member.is_up => None,
        Some(_) => Some(format!("nobody reads it while `{reader}` is down")),
        None => Some(format!(
            "nobody reads it, as `{reader}` is not an edge of this cluster; start that edge, or \
             run `bidtally drain --lost {reader} --to EDGE`"
        )),
    }
}

fn leave_key(node: &str) -> String {
    format!("leave/{node}")
}
