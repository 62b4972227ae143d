//! Recent rejects and refusals, from every node of a cluster.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use bidtally_cluster::peers::{Call, Peers};
use bidtally_cluster::sources::is_edge;
use bidtally_cluster::{Member, peers};
use bidtally_engine::{Engine, KeptReject};
use bidtally_routes::input;
use bidtally_routes::reply;
use bidtally_routes::reply::{Answer, Failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::internal::Called;
use crate::replies::{KeptRefusal, REFUSALS_KEPT_MAX, Replies};
use crate::server::Running;

const WAIT_MAX: Duration = Duration::from_secs(5);
/// As many as one node keeps.
const REJECTS_SHOWN_MAX: usize = 100;

/// Those of other nodes are passed on as they came, since their release may differ.
type Entries = Vec<Map<String, Value>>;
/// In a cluster: the nodes that did not answer.
type Missing = Option<BTreeSet<String>>;

#[derive(Serialize, Deserialize)]
struct Question {
    /// Refusals can be asked for with none.
    stream: Option<String>,
}

/// A stream's last 100 rejects and last 100 refusals since the start, newest first.
#[derive(Serialize, JsonSchema)]
pub(super) struct RejectList {
    #[schemars(with = "Vec<Reject>")]
    rejects: Entries,
    #[schemars(with = "Vec<Refusal>")]
    refusals: Entries,
    /// In a cluster: the nodes that did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Missing,
}

/// The last 100 refusals for streams, and the last 100 for none, newest first.
#[derive(Serialize, JsonSchema)]
pub(super) struct RefusalList {
    #[schemars(with = "Vec<Refusal>")]
    refusals: Entries,
    /// In a cluster: the nodes that did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Missing,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is only described")]
struct Reject {
    #[serde(flatten)]
    kept: KeptReject,
    /// In a cluster: the edge that rejected it.
    node: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is only described")]
struct Refusal {
    #[serde(flatten)]
    kept: KeptRefusal,
    /// In a cluster: the node that refused it.
    node: Option<String>,
}

pub(super) async fn list(
    running: &Running,
    replies: &Replies,
    stream: &str,
) -> Result<RejectList, Failure> {
    let Running { engine, peers, .. } = running;
    if engine.plan().stream_index(stream).is_none() {
        return Err(Failure::unknown_stream(stream, engine.plan()));
    }
    let call = Call::json("rejects", &Question { stream: Some(stream.into()) });
    let own = peers::read(Ok(reply::ok(&rejects_of(engine, stream))))?;
    let ((mut rejects, missing), refused) = tokio::join!(
        gather(peers.as_deref(), is_edge, &call, own),
        refusals(running, replies, Some(stream))
    );
    rejects.truncate(REJECTS_SHOWN_MAX);
    let RefusalList { refusals, missing: also_missing } = refused?;
    let missing = missing.zip(also_missing).map(|(some, others)| &some | &others);
    Ok(RejectList { rejects, refusals, missing })
}

/// The refusals of one stream, or all.
pub(super) async fn refusals(
    running: &Running,
    replies: &Replies,
    stream: Option<&str>,
) -> Result<RefusalList, Failure> {
    let call = Call::json("refusals", &Question { stream: stream.map(Into::into) });
    let own = peers::read(Ok(reply::ok(&replies.kept(stream))))?;
    // A node that is no edge refuses whatever records are sent to it.
    let is_asked = |member: &Member| is_edge(member) || member.is_up;
    let (mut refusals, missing) = gather(running.peers.as_deref(), is_asked, &call, own).await;
    let mut counts = [0; 2];
    refusals.retain(|refusal| {
        let count = &mut counts[usize::from(refusal.get("stream").is_some_and(Value::is_string))];
        *count += 1;
        *count <= REFUSALS_KEPT_MAX
    });
    Ok(RefusalList { refusals, missing })
}

/// This node's entries and those of the others that are asked, newest first.
async fn gather(
    peers: Option<&Peers>,
    is_asked: impl Fn(&Member) -> bool,
    call: &Call,
    own: Entries,
) -> (Entries, Missing) {
    let Some(peers) = peers else { return (newest_first(own), None) };
    let (node, deadline) = (peers.cluster.node(), Instant::now() + WAIT_MAX);
    let mut others = peers.cluster.members();
    others.retain(|member| is_asked(member) && member.node != node);
    let answers =
        peers::all(others.iter().map(|other| ask(peers, other, call, deadline)).collect());
    let names = others.iter().map(|member| member.node.as_str());

    let (mut entries, mut missing) = (Vec::new(), BTreeSet::new());
    for (node, answer) in names.zip(answers.await).chain([(node, Some(own))]) {
        missing.extend(answer.is_none().then(|| node.to_owned()));
        for mut entry in answer.unwrap_or_default() {
            entry.insert("node".into(), node.into());
            entries.push(entry);
        }
    }
    (newest_first(entries), Some(missing))
}

fn newest_first(mut entries: Entries) -> Entries {
    entries.sort_by_cached_key(|entry| {
        let time = entry.get("time").and_then(Value::as_str);
        Reverse(time.and_then(|time| time.parse::<jiff::Timestamp>().ok()))
    });
    entries
}

async fn ask(peers: &Peers, other: &Member, call: &Call, deadline: Instant) -> Option<Entries> {
    if !other.is_up {
        return None;
    }
    peers::read(peers.call(&other.node, &other.url, call, deadline).await).ok()
}

pub(super) fn for_node(called: &Called) -> Answer {
    let Question { stream } = input::json(&called.body)?;
    Ok(reply::ok(&rejects_of(&called.running.engine, &stream.unwrap_or_default())))
}

pub(super) fn refusals_for_node(called: &Called) -> Answer {
    let Question { stream } = input::json(&called.body)?;
    Ok(reply::ok(&called.replies.kept(stream.as_deref())))
}

fn rejects_of(engine: &Engine, name: &str) -> Vec<KeptReject> {
    engine.plan().stream_index(name).map(|stream| engine.rejects(stream)).unwrap_or_default()
}
