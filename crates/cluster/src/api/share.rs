//! A node's share of a query: what it is asked, and what it answers from its partitions.
//!
//! The call is a line of JSON, which is an [`Ask`], and then any groups that `per` has chosen. The
//! reply is a line of JSON, which is a [`Head`], and then the scan's part.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::peers::{Call, Peers};
use crate::protocol::{Partition, Topic};
use crate::{Phase, Whereabouts};
use bidtally_expr::Nanos;
use bidtally_rollup::query::{Chosen, Query};
use bidtally_routes::input;
use bidtally_routes::reply;
use bidtally_routes::reply::{Answer, Failure};
use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use bidtally_routes::totals::query::{Question, Rollups, TIMEOUT_MAX, too_slow};

/// They cover the bodies both ways. The second adds `step`, `timezone` and `fill`, which a node that
/// knows only the first would pass over. Other questions keep the first, so such a node can answer.
const VERSIONS: [&str; 2] = ["v2", "v3"];
const HEAD_BYTES_MAX: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub question: Question,
    pub parts: Vec<u32>,
    pub bytes_max: usize,
    pub timeout_ms: u64,
    #[serde(skip)]
    pub chosen: Chosen,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    /// Those of the parts asked for that it could answer.
    pub parts: Vec<u32>,
    pub behind_parts: Vec<u32>,
    pub waiting_for: BTreeSet<String>,
    pub expired_through: Nanos,
    /// Whether `expired_through` allows for `retain`, which the question's reach lets it do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub heeds_reach: bool,
    /// The starts of the first and the last stored window in the question's range.
    pub windows_seen: Option<[Nanos; 2]>,
}

pub struct Share {
    pub head: Head,
    pub part: Bytes,
}

pub fn partition(index: u32) -> Partition {
    Partition { topic: Topic::Totals, index }
}

/// Answers another node. `route` follows `rollups/`.
pub async fn answer_node(rollups: &Rollups, peers: &Peers, route: &str, body: Bytes) -> Answer {
    if !VERSIONS.contains(&route) {
        let cause = "it reads another version of queries; do the nodes run the same release?";
        return Err(Failure::new(StatusCode::NOT_IMPLEMENTED, cause));
    }
    let ask = Ask::decode(&body)?;
    let query = rollups.check(&ask.question).await?.among(ask.chosen.clone());
    let share = ask.answer(rollups, peers, Arc::new(query)).await?;
    let mut response = reply::bytes(StatusCode::OK, share.encode());
    let kind = HeaderValue::from_static("application/octet-stream");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}

impl Ask {
    pub fn call(&self) -> Call {
        let mut body = serde_json::to_vec(self).expect("a question holds only what JSON can");
        body.push(b'\n');
        self.chosen.encode(&mut body);
        let version = VERSIONS[usize::from(self.question.has_calendar())];
        let call = Call::new(format!("rollups/{version}"), body);
        Call { reply_bytes_max: self.bytes_max + HEAD_BYTES_MAX, ..call }
    }

    fn decode(body: &[u8]) -> Result<Ask, Failure> {
        let mut halves = body.splitn(2, |&byte| byte == b'\n');
        let ask: Ask = input::json(halves.next().unwrap_or_default())?;
        let chosen = halves.next().and_then(Chosen::decode);
        let chosen = chosen.ok_or_else(|| input::invalid("the call is cut short".into()))?;
        Ok(Ask { chosen, ..ask })
    }

    /// Scans those of its parts that are here, and may answer.
    pub async fn answer(
        &self,
        rollups: &Rollups,
        peers: &Peers,
        query: Arc<Query>,
    ) -> Result<Share, Failure> {
        let (question, heeds_reach) = (self.question.clone(), self.question.reach.is_some());
        let mut head = Head { expired_through: Nanos::MIN, heeds_reach, ..Head::default() };
        let mut stored = Vec::new();
        for index in (0..peers.config.partitions).filter(|index| self.parts.contains(index)) {
            let Whereabouts::Here(owned) = peers.cluster.find(partition(index)) else { continue };
            let Some(totals) = owned.totals() else { continue };
            let status = owned.status();
            head.parts.push(index);
            head.behind_parts.extend((status.phase == Phase::Stopped).then_some(index));
            head.waiting_for.extend(status.waiting_for);
            stored.push(totals);
        }
        let bytes_max = self.bytes_max.min(rollups.queries.limits().memory_bytes);
        let share = rollups.queries.run(query, move |mut scan| {
            for totals in stored {
                let expired_through = question.feed(&totals, &mut scan)?;
                head.expired_through = head.expired_through.max(expired_through);
            }
            head.windows_seen = scan.windows_seen();
            Ok(Share { head, part: scan.into_part(bytes_max)?.into() })
        });
        let limit = Duration::from_millis(self.timeout_ms).min(TIMEOUT_MAX);
        Ok(timeout(limit, share).await.map_err(|_| too_slow(limit))??)
    }
}

impl Share {
    fn encode(&self) -> Bytes {
        let head = serde_json::to_vec(&self.head).expect("a head holds only what JSON can");
        [&head[..], b"\n", &self.part].concat().into()
    }

    pub fn decode(body: &Bytes) -> Option<Share> {
        let head_len = body.iter().position(|&byte| byte == b'\n')?;
        let head = serde_json::from_slice(&body[..head_len]).ok()?;
        Some(Share { head, part: body.slice(head_len + 1..) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_earlier_release_would_pass_over_takes_another_route() {
        for member in [r#""step":"1d""#, r#""timezone":"UTC""#, r#""fill":[1,2]"#] {
            let question = format!(r#"{{"rollup":1,"from":0,"to":2,{member}}}"#);
            let rest = r#""parts":[0],"bytes_max":9,"timeout_ms":50"#;
            let ask = format!("{{\"question\":{question},{rest}}}\n");
            let call = Ask::decode(ask.as_bytes()).ok().unwrap().call();
            assert_eq!(&call.route[..], "rollups/v3");
            assert!(String::from_utf8_lossy(&call.body).contains(member));
        }
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        let ask = concat!(
            r#"{"question":{"rollup":18446744073709551615,"from":-1,"to":2,"where":"a = 1","#,
            r#""by":"","per":"a","order":null,"limit":3},"parts":[0,2],"bytes_max":9,"#,
            "\"timeout_ms\":50}\n\x02a\n"
        );
        let call = Ask::decode(ask.as_bytes()).ok().unwrap().call();
        assert_eq!((&call.route[..], &call.body[..]), ("rollups/v2", ask.as_bytes()));
        assert!(Ask::decode(ask.trim_end().as_bytes()).is_err());

        let head = concat!(
            r#"{"parts":[0,2],"behind_parts":[2],"waiting_for":["a"],"expired_through":7,"#,
            r#""windows_seen":[8,9]}"#
        );
        let body = Bytes::from(format!("{head}\nrows\n"));
        let share = Share::decode(&body).unwrap();
        assert_eq!((&share.part[..], share.encode()), (&b"rows\n"[..], body));
        assert!(Share::decode(&head.into()).is_none() && Share::decode(&"{}\n".into()).is_none());
    }
}
