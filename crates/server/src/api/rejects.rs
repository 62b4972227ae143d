//! A stream's recent rejects, from every edge of a cluster.

use std::cmp::Reverse;
use std::time::Duration;

use bidtally_engine::cluster::Member;
use bidtally_engine::{Engine, KeptReject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::input;
use super::internal::Called;
use crate::edge::is_edge;
use crate::peers::{self, Answer, Call, Peers};
use crate::reply::{self, Failure};
use crate::server::Running;

const WAIT_MAX: Duration = Duration::from_secs(5);
/// As many as one node keeps.
const SHOWN_MAX: usize = 100;

type Rejects = Vec<Map<String, Value>>;

#[derive(Serialize, Deserialize)]
struct Question {
    stream: String,
}

/// The last 100 rejects since the start, newest first.
#[derive(Serialize, JsonSchema)]
pub(super) struct RejectList {
    // Those of other nodes are passed on as they came, since their release may differ.
    #[schemars(with = "Vec<Reject>")]
    rejects: Rejects,
    /// In a cluster: the edges that did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is only described")]
struct Reject {
    #[serde(flatten)]
    kept: KeptReject,
    /// In a cluster: the edge that rejected it.
    node: Option<String>,
}

pub(super) async fn list(running: &Running, stream: &str) -> Result<RejectList, Failure> {
    let Running { engine, peers, .. } = running;
    if engine.plan().stream_index(stream).is_none() {
        return Err(Failure::unknown_stream(stream, engine.plan()));
    }
    Ok(match peers {
        Some(peers) => gather(engine, peers, stream).await,
        None => RejectList { rejects: peers::read(Ok(of_stream(engine, stream)))?, missing: None },
    })
}

async fn gather(engine: &Engine, peers: &Peers, stream: &str) -> RejectList {
    let (node, deadline) = (peers.cluster.node(), Instant::now() + WAIT_MAX);
    let mut others = peers.cluster.members();
    others.retain(|member| is_edge(member) && member.node != node);
    let call = Call::json("rejects", &Question { stream: stream.into() });
    let answers = peers::all(others.iter().map(|edge| ask(peers, edge, &call, deadline)).collect());
    let own = peers::read(Ok(of_stream(engine, stream))).ok();
    let names = others.iter().map(|member| member.node.as_str());

    let (mut rejects, mut missing) = (Vec::new(), Vec::new());
    for (node, answer) in names.zip(answers.await).chain([(node, own)]) {
        missing.extend(answer.is_none().then(|| node.to_owned()));
        for mut reject in answer.unwrap_or_default() {
            reject.insert("node".into(), node.into());
            rejects.push(reject);
        }
    }
    rejects.sort_by_cached_key(|reject| {
        let time = reject.get("time").and_then(Value::as_str);
        Reverse(time.and_then(|time| time.parse::<jiff::Timestamp>().ok()))
    });
    rejects.truncate(SHOWN_MAX);
    RejectList { rejects, missing: Some(missing) }
}

async fn ask(peers: &Peers, edge: &Member, call: &Call, deadline: Instant) -> Option<Rejects> {
    if !edge.is_up {
        return None;
    }
    peers::read(peers.call(&edge.node, &edge.url, call, deadline).await).ok()
}

pub(super) fn for_node(called: &Called) -> Answer {
    let Question { stream } = input::json(&called.body)?;
    Ok(of_stream(&called.running.engine, &stream))
}

fn of_stream(engine: &Engine, name: &str) -> hyper::Response<bytes::Bytes> {
    let stream = engine.plan().stream_index(name);
    reply::ok(&stream.map(|stream| engine.rejects(stream)).unwrap_or_default())
}
