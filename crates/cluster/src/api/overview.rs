//! The `cluster` of `GET /v1/status`: what this node has heard of the others. It asks nobody.

use std::collections::BTreeMap;

use bidtally_engine::KeyedStatus;
use bidtally_ledger::Health;
use schemars::JsonSchema;
use serde::Serialize;

use super::ClusterApi;
use crate::peers::Peers;
use crate::protocol::{Partition, Topic};
use crate::sources::{Leave, Loss, Reading};
use crate::{AtEdge, EdgeStatus, Member, PartitionStatus, SinkHealth, Whereabouts};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ClusterStatus")]
pub struct Overview {
    name: String,
    /// The one that answers.
    pub node: String,
    /// Between that node and Kafka, the saved state or its peers.
    pub errors: Vec<String>,
    pub nodes: Vec<Node>,
    pub partitions: Vec<Placed>,
    /// The names of the partitions that have no owner.
    pub unowned: Vec<String>,
    pub sources: Vec<Reading>,
    /// Data folders that edges have lost, until `bidtally drain --acknowledge` is run for them.
    pub losses: Vec<Loss>,
    /// Each at its worst, over the partitions that have an owner.
    sinks: BTreeMap<String, SinkHealth>,
    #[serde(skip)]
    pub backlog: Option<EdgeStatus>,
}

#[derive(Serialize, JsonSchema)]
pub struct Node {
    #[serde(flatten)]
    pub member: Member,
    /// Whether it has the config and the lookups' rows of the node that answers.
    pub plan_agrees: bool,
    /// The lookups whose rows are not those of the node that answers.
    differing_lookups: Vec<String>,
    /// `draining` or `drained`.
    drain: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PlacedPartition")]
pub struct Placed {
    pub name: String,
    pub owner: String,
    #[serde(flatten)]
    pub status: PartitionStatus,
}

impl Overview {
    pub fn of(api: &ClusterApi) -> Overview {
        let ClusterApi { engine, peers, edge, .. } = api;
        let (cluster, members) = (&peers.cluster, peers.cluster.members());
        let (mut partitions, mut unowned) = (Vec::new(), Vec::new());
        for partition in api.partitions(&Topic::ALL) {
            match place(peers, &members, partition) {
                Some(placed) => partitions.push(placed),
                None => unowned.push(partition.to_string()),
            }
        }
        let own = members.iter().find(|member| member.node == cluster.node()).cloned();
        let unlike = |member: &Member| own.as_ref().map(|own| own.lookups_unlike(member));
        let node = |member: Member| Node {
            plan_agrees: own.as_ref().is_none_or(|own| own.plan == member.plan)
                && unlike(&member).is_none_or(|lookups| lookups.is_empty()),
            differing_lookups: unlike(&member).unwrap_or_default(),
            drain: match edge.leave_of(&member.node) {
                Some(Leave::Drained { .. }) => Some("drained"),
                Some(Leave::Draining { .. }) => Some("draining"),
                _ => (member.node == cluster.node() && edge.is_draining()).then_some("draining"),
            },
            member,
        };
        Overview {
            name: peers.config.name.clone(),
            node: cluster.node().into(),
            errors: cluster.errors(),
            nodes: members.into_iter().map(node).collect(),
            sinks: worst_sinks(partitions.iter()),
            partitions,
            unowned,
            sources: edge.readings(),
            losses: edge.losses(),
            backlog: AtEdge::of(engine).map(AtEdge::status).filter(|_| peers.config.is_edge),
        }
    }

    /// The sum of what the ledger's shards last said, if any has.
    pub fn ledger(&self) -> Option<Health> {
        let up = self.nodes.iter().filter(|node| node.member.is_up);
        Health::sum(up.filter_map(|node| node.member.ledger.as_ref()))
    }

    /// The same for each join and each `dedup`, by name.
    pub fn keyed(&self) -> BTreeMap<String, KeyedStatus> {
        KeyedStatus::sum(self.nodes.iter().filter(|it| it.member.is_up).map(|it| &it.member.keyed))
    }

    /// The partitions of the node that answers.
    pub fn owned(&self) -> impl Iterator<Item = &Placed> {
        self.partitions.iter().filter(|placed| placed.owner == self.node)
    }
}

/// Each sink at its worst over some partitions.
pub fn worst_sinks<'a>(
    partitions: impl Iterator<Item = &'a Placed>,
) -> BTreeMap<String, SinkHealth> {
    let mut sinks = BTreeMap::<String, SinkHealth>::new();
    for (name, health) in partitions.flat_map(|placed| &placed.status.sinks) {
        let worst = sinks.entry(name.clone()).or_default();
        worst.lost_events = worst.lost_events.saturating_add(health.lost_events);
        worst.behind_seconds = worst.behind_seconds.max(health.behind_seconds);
        worst.is_failing |= health.is_failing;
    }
    sinks
}

fn place(peers: &Peers, members: &[Member], partition: Partition) -> Option<Placed> {
    let name = partition.to_string();
    let (owner, status) = match peers.cluster.find(partition) {
        Whereabouts::Nowhere => return None,
        Whereabouts::Here(owned) => (peers.cluster.node().into(), owned.status()),
        Whereabouts::At { node, .. } => {
            let member = members.iter().find(|member| member.node == node && member.is_up)?;
            (node, member.partitions.get(&name)?.clone())
        }
    };
    Some(Placed { name, owner, status })
}
