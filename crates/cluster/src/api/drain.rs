//! `POST /v1/drain`: retires an edge, moves one of its sources, or forgets a node that is lost.
//!
//! The work goes on by itself. The same request, sent again, says how far it has got.

use std::sync::Arc;
use std::time::Duration;

use bidtally_plan::ClusterConfig;
use bidtally_routes::input::{self, invalid};
use bidtally_routes::reply::{self, Answer, Failure};
use bytes::Bytes;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::ClusterApi;
use crate::peers::{self, Call, Peers, blocking};
use crate::sources::{EdgeDuties, Leave, Orphan, Progress, Taker};
use crate::{AtEdge, EdgeStatus, Member};

const PING_WAIT_MAX: Duration = Duration::from_secs(5);
const FORWARD_WAIT_MAX: Duration = Duration::from_secs(15);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "DrainOrder")]
pub struct Order {
    /// By default the node that is asked, or the reader of `source`.
    node: Option<String>,
    /// The edge that takes its sources.
    to: Option<String>,
    /// Moves only this source.
    source: Option<String>,
    /// Forgets a node whose disk is gone.
    lost: bool,
    /// Takes the loss of an earlier data folder of `node` out of the status, and drains nothing.
    // An earlier release refuses an order with this in it, and is never sent one that sets it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    acknowledge: bool,
    /// With `lost`, hands over even a source of which some records may then count twice.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    allow_repeats: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DrainReport")]
pub struct Report<'a> {
    node: &'a str,
    #[serde(flatten)]
    progress: Progress,
    unsent_bytes: u64,
    is_merger: bool,
}

/// A lost node has been forgotten.
#[derive(Serialize, JsonSchema)]
pub struct LostReport<'a> {
    node: &'a str,
    done: bool,
    /// What it last said that it had not sent.
    backlog: Option<EdgeStatus>,
    sources: Vec<Orphan>,
}

struct Drain<'a> {
    api: &'a ClusterApi,
    peers: &'a Peers,
    edge: &'a Arc<EdgeDuties>,
    order: Order,
}

pub async fn answer(api: &ClusterApi, body: &Bytes) -> Answer {
    let drain = Drain::read(api, body)?;
    let Order { node, source, lost, .. } = &drain.order;
    match (node, source, lost) {
        (Some(node), None, false) if drain.order.acknowledge => drain.acknowledge(node).await,
        _ if drain.order.acknowledge => {
            Err(invalid("`acknowledge` needs `node`, and takes no `source` or `lost`".into()))
        }
        (Some(node), None, true) => drain.forget(node).await,
        (_, _, true) => Err(invalid("`lost` needs `node`, and takes no `source`".into())),
        (_, Some(source), _) => drain.move_source(source, true).await,
        (Some(node), ..) if node != drain.own_name() => drain.forward(node).await,
        _ => drain.retire().await,
    }
}

/// The gate has checked that the call is for this node.
pub(super) async fn for_node(api: &ClusterApi, body: &Bytes) -> Answer {
    let drain = Drain::read(api, body)?;
    match &drain.order.source {
        Some(source) => drain.move_source(source, false).await,
        None => drain.retire().await,
    }
}

impl<'a> Drain<'a> {
    fn read(api: &'a ClusterApi, body: &Bytes) -> Result<Drain<'a>, Failure> {
        let (peers, edge) = (&*api.peers, &api.edge);
        let order: Order = if body.is_empty() { Order::default() } else { input::json(body)? };
        match order.node.iter().chain(&order.to).find(|name| !ClusterConfig::is_name(name)) {
            Some(name) => Err(invalid(format!("no node can have the name {name:?}"))),
            None => Ok(Drain { api, peers, edge, order }),
        }
    }

    async fn retire(&self) -> Answer {
        let (node, to) = (self.own_name(), &self.order.to);
        if !self.peers.config.is_edge {
            let cause =
                "is no edge, so it holds nothing to drain; SIGTERM hands its partitions over";
            return Err(conflict(format!("`{node}` {cause}")));
        }
        // Once it has begun, a taker that is away only holds it up.
        let has_sources = || self.edge.readings().iter().any(|reading| reading.reader == node);
        if to.as_deref() == Some(node)
            || !self.edge.is_draining() && (to.is_some() || has_sources())
        {
            self.check_taker(node).await?;
        }
        self.edge.drain(to.clone());
        let (mut progress, backlog) =
            (self.edge.progress(), AtEdge::of(&self.api.engine).map(AtEdge::status));
        let backlog = backlog.unwrap_or_default();
        progress.error = progress.error.or(backlog.error).filter(|_| !progress.done);
        let (unsent_bytes, is_merger) = (backlog.unsent_bytes, self.peers.config.is_merger);
        Ok(Report { node, progress, unsent_bytes, is_merger }.reply())
    }

    async fn move_source(&self, name: &str, may_forward: bool) -> Answer {
        let to = self.order.to.as_ref().ok_or_else(|| invalid("`source` needs `to`".into()))?;
        let reading = self.edge.readings().into_iter().find(|reading| reading.name == name);
        let unknown = || invalid(format!("the config has no pulled source named {name:?}"));
        let reading = reading.ok_or_else(unknown)?;
        let (node, has_arrived) = (reading.reader.as_str(), reading.reader == *to);
        if !has_arrived && node == self.own_name() {
            self.check_taker(node).await?;
            self.edge.move_source(name, to);
        } else if !has_arrived && may_forward {
            return match self.member(node) {
                Some(reader) => self.call(&reader).await,
                None => Err(conflict(reading.error.unwrap_or_default())),
            };
        }
        let progress = Progress {
            done: has_arrived && reading.is_taken,
            stage: format!("handing the source `{name}` to `{to}`"),
            error: reading.error.clone(),
            sources: [(name.into(), to.clone())].into(),
        };
        Ok(Report { node, progress, unsent_bytes: 0, is_merger: false }.reply())
    }

    async fn forward(&self, node: &str) -> Answer {
        let handed_over = || match (self.member(node), self.edge.leave_of(node)) {
            (Some(member), _) if member.is_up => None,
            (_, Some(Leave::Drained { sources })) => Some(sources),
            (None, Some(Leave::Draining { sources })) => sources,
            _ => None,
        };
        if handed_over().is_some() {
            // It may have been started again since.
            self.catch_up().await?;
        }
        let progress = match (handed_over(), self.member(node), self.edge.leave_of(node)) {
            (Some(sources), ..) => {
                Progress { done: true, stage: "drained".into(), error: None, sources }
            }
            (_, Some(member), _) => return self.call(&member).await,
            (_, _, Some(Leave::Draining { .. })) => return Err(is_down(node)),
            _ => return Err(self.unknown(node)),
        };
        Ok(Report { node, progress, unsent_bytes: 0, is_merger: false }.reply())
    }

    async fn call(&self, member: &Member) -> Answer {
        let (call, deadline) =
            (Call::json("drain", &self.order), Instant::now() + FORWARD_WAIT_MAX);
        let answer = self.peers.call(&member.node, &member.url, &call, deadline).await;
        answer.map_err(|failure| if member.is_up { failure } else { is_down(&member.node) })
    }

    async fn forget(&self, node: &str) -> Answer {
        self.catch_up().await?;
        let member = self.member(node);
        let is_reader = || self.edge.readings().iter().any(|reading| reading.reader == node);
        match &member {
            Some(member) if self.answers(member).await => {
                return Err(conflict(format!("`{node}` is up, so drain it without `--lost`")));
            }
            Some(member) if member.is_up => {
                let cause = "does not answer, but it spoke to Kafka only seconds ago";
                return Err(Failure::unavailable(format!("`{node}` {cause}")));
            }
            None if self.edge.leave_of(node).is_none()
                && !is_reader()
                && !self.is_awaited(node) =>
            {
                return Err(self.unknown(node));
            }
            _ => {}
        }
        // A replacement may take the lost node's name.
        if self.order.to.as_ref().is_some_and(|to| to != node) {
            self.check_taker(node).await?;
        }
        let (edge, lost, to) = (self.edge.clone(), node.to_owned(), self.order.to.clone());
        let (engine, allows_repeats) = (self.api.engine.clone(), self.order.allow_repeats);
        let forget = move || {
            if let Some(here) = AtEdge::of(&engine) {
                here.key_router.forget(&lost)?;
                here.finish_for(&lost, |reads| edge.note_end(&lost, reads))?;
            }
            Ok(edge.forget_lost(&lost, to.as_deref().map(|node| Taker { node, allows_repeats }))?)
        };
        let sources = blocking(forget).await?;
        let unread = sources.iter().filter(|source| source.to.is_none());
        let unread = Vec::from_iter(unread.map(|source| format!("`{}`", source.name)));
        if self.order.to.is_some() && !unread.is_empty() {
            return Err(conflict(format!(
                "`{node}` is forgotten, but nobody reads {}: where its counts end was lost with \
                 its disk, so what it sent after its last note would count twice; to accept \
                 that, run this again with `--allow-repeats`",
                unread.join(" or ")
            )));
        }
        let backlog = member.and_then(|member| member.edge);
        Ok(reply::ok(&LostReport { node, done: true, backlog, sources }))
    }

    async fn acknowledge(&self, node: &str) -> Answer {
        self.catch_up().await?;
        let has_loss = self.edge.losses().iter().any(|loss| loss.node == node);
        if !has_loss && self.member(node).is_none() {
            return Err(self.unknown(node));
        }
        let (edge, name) = (self.edge.clone(), node.to_owned());
        blocking(move || edge.acknowledge_loss(&name)).await?;
        let stage = if has_loss { "its loss is acknowledged" } else { "it has no loss on record" };
        let progress = Progress { done: true, stage: stage.into(), ..Progress::default() };
        Ok(Report { node, progress, unsent_bytes: 0, is_merger: false }.reply())
    }

    /// Asks the taker itself, since nobody looks up while Kafka is down.
    async fn check_taker(&self, giver: &str) -> Result<(), Failure> {
        let to = self.order.to.as_ref();
        let mut takers = self.edge.takers();
        takers.retain(|taker| taker.node != giver && to.is_none_or(|to| *to == taker.node));
        let answers = peers::all(takers.iter().map(|taker| self.answers(taker)).collect()).await;
        match to {
            _ if answers.contains(&true) => Ok(()),
            _ if !self.peers.cluster.has_caught_up() => Err(Failure::unavailable(
                "this node has yet to reach its cluster, so it knows of no other edge",
            )),
            Some(to) => Err(conflict(format!("`{to}` is not another edge that is up and stays"))),
            None => Err(conflict(format!(
                "`{giver}` reads sources, and no other edge is up to take them"
            ))),
        }
    }

    async fn answers(&self, member: &Member) -> bool {
        let (call, deadline) = (Call::new("ping", ""), Instant::now() + PING_WAIT_MAX);
        member.node == self.own_name()
            || self.peers.call(&member.node, &member.url, &call, deadline).await.is_ok()
    }

    async fn catch_up(&self) -> Result<(), Failure> {
        let cluster = self.peers.cluster.clone();
        blocking(move || cluster.catch_up()).await
    }

    fn is_awaited(&self, node: &str) -> bool {
        let members = self.peers.cluster.members();
        let mut partitions = members.iter().flat_map(|member| member.partitions.values());
        partitions.any(|partition| partition.waiting_for.iter().any(|name| name == node))
    }

    fn member(&self, node: &str) -> Option<Member> {
        self.peers.cluster.members().into_iter().find(|member| member.node == node)
    }

    fn own_name(&self) -> &'a str {
        self.peers.cluster.node()
    }

    fn unknown(&self, node: &str) -> Failure {
        let members = self.peers.cluster.members();
        let near = bidtally_expr::nearest(node, members.iter().map(|member| member.node.as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        Failure::new(StatusCode::NOT_FOUND, format!("the cluster has no node `{node}`{hint}"))
    }
}

impl Report<'_> {
    fn reply(&self) -> hyper::Response<Bytes> {
        reply::json(if self.progress.done { StatusCode::OK } else { StatusCode::ACCEPTED }, self)
    }
}

fn conflict(cause: impl Into<String>) -> Failure {
    Failure::new(StatusCode::CONFLICT, cause)
}

fn is_down(node: &str) -> Failure {
    Failure::unavailable(format!(
        "`{node}` is down, and only it can send what it holds; start it, or if its disk is gone \
         run `bidtally drain --lost {node}`"
    ))
}
