//! Recent rejects and refusals, from every node of a cluster.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use bidtally_cluster::Member;
use bidtally_cluster::api::ClusterApi;
use bidtally_cluster::peers::{self, Call};
use bidtally_cluster::sources::is_edge;
use bidtally_engine::{Engine, KeptReject};
use bidtally_routes::input;
use bidtally_routes::reply::{self, Answer, Failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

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
    let engine = &running.engine;
    if engine.plan().stream_index(stream).is_none() {
        return Err(Failure::unknown_stream(stream, engine.plan()));
    }
    let call = Call::json("rejects", &Question { stream: Some(stream.into()) });
    let own = peers::read(Ok(reply::ok(&rejects_of(engine, stream))))?;
    let ((mut rejects, missing), refused) = tokio::join!(
        gather(running, is_edge, &call, own),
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
    let (mut refusals, missing) = gather(running, is_asked, &call, own).await;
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
    running: &Running,
    is_asked: impl Fn(&Member) -> bool,
    call: &Call,
    own: Entries,
) -> (Entries, Missing) {
    let Some(ClusterApi { peers, .. }) = &running.cluster else { return (newest_first(own), None) };
    let mut answers = peers.ask_others(is_asked, call, WAIT_MAX).await;
    answers.push((peers.cluster.node().into(), Some(own)));
    let (mut entries, mut missing) = (Vec::new(), BTreeSet::new());
    for (node, answer) in answers {
        missing.extend(answer.is_none().then(|| node.clone()));
        for mut entry in answer.unwrap_or_default() {
            entry.insert("node".into(), node.as_str().into());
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

pub(super) fn for_node(engine: &Engine, body: &[u8]) -> Answer {
    let Question { stream } = input::json(body)?;
    Ok(reply::ok(&rejects_of(engine, &stream.unwrap_or_default())))
}

pub(super) fn refusals_for_node(replies: &Replies, body: &[u8]) -> Answer {
    let Question { stream } = input::json(body)?;
    Ok(reply::ok(&replies.kept(stream.as_deref())))
}

fn rejects_of(engine: &Engine, name: &str) -> Vec<KeptReject> {
    engine.plan().stream_index(name).map(|stream| engine.rejects(stream)).unwrap_or_default()
}
