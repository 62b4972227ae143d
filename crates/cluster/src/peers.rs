//! Calls to the other nodes of a cluster, at their routes under `/v1/cluster/`.
//!
//! A call may arrive twice, so every such route must be safe to repeat.

mod owner;
mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bidtally_client::http::{Reply, Trust};
use bidtally_plan::ClusterConfig;
use bidtally_routes::input;
use bidtally_routes::reply::{self, Answer, Failure};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ETAG, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout_at};

use crate::Setback::{self, Lasting, Passing};
use crate::{Cluster, Member};
pub use bidtally_routes::reply::blocking;
pub use owner::moved;
use pool::Pool;

pub const PREFIX: &str = "/v1/cluster/";
/// On a call, the node that it is meant for, since another may have taken its address.
const TO: HeaderName = HeaderName::from_static("bidtally-to");
/// On a reply that a route gave, and not the gate, a proxy or a server that is starting.
pub const ANSWERED: HeaderName = HeaderName::from_static("bidtally-answered");
const REPLY_BYTES_DEFAULT: usize = 16 << 20;
const CALLS_AT_ONCE_MAX: usize = 32;
const NO_TOKEN: &str = "this node has yet to read the cluster's token from `state_url`";

/// This node's way to the others.
pub struct Peers {
    pub cluster: Arc<dyn Cluster>,
    pub config: ClusterConfig,
    pool: Pool,
}

/// A `POST` to another node.
#[derive(Clone)]
pub struct Call {
    /// What follows `/v1/cluster/`, with any query. Users' text belongs in the body.
    pub route: String,
    pub body: Bytes,
    pub reply_bytes_max: usize,
    /// Whether a bidder waits for it. Some connections are kept for such calls.
    pub is_urgent: bool,
}

impl Call {
    pub fn new(route: impl Into<String>, body: impl Into<Bytes>) -> Call {
        Call {
            route: route.into(),
            body: body.into(),
            reply_bytes_max: REPLY_BYTES_DEFAULT,
            is_urgent: false,
        }
    }

    pub fn json(route: impl Into<String>, body: &impl Serialize) -> Call {
        Call::new(route, serde_json::to_vec(body).expect("calls hold only what JSON can"))
    }
}

impl Peers {
    pub fn new(cluster: Arc<dyn Cluster>, config: ClusterConfig, trust: Trust) -> Peers {
        Peers { cluster, config, pool: Pool::new(trust) }
    }

    /// The same, with connections that no other caller waits for.
    pub fn with_own_connections(&self) -> Peers {
        Peers::new(self.cluster.clone(), self.config.clone(), self.pool.trust.clone())
    }

    /// Calls one node, once. With no answer from the route by the deadline, it fails with a 503.
    pub async fn call(&self, node: &str, url: &str, call: &Call, deadline: Instant) -> Answer {
        let outcome = timeout_at(deadline, self.attempt(node, url, call)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Passing("no reply in time".into())));
        outcome.map_err(|cause| Failure::unavailable(format!("the node `{node}`: {cause}")))
    }

    /// Calls each other node that `is_asked`. One that is down, or gives no reply, has `None`.
    pub async fn ask_others<T: DeserializeOwned>(
        &self,
        is_asked: impl Fn(&Member) -> bool,
        call: &Call,
        wait: Duration,
    ) -> Vec<(String, Option<T>)> {
        let (mut others, deadline) = (self.cluster.members(), Instant::now() + wait);
        others.retain(|member| is_asked(member) && member.node != self.cluster.node());
        let ask = async |Member { node, url, is_up, .. }| {
            let reply =
                if is_up { read(self.call(&node, &url, call, deadline).await).ok() } else { None };
            (node, reply)
        };
        all(others.into_iter().map(&ask).collect()).await
    }

    /// Passes only a request that has the nodes' token, and is meant for this node.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let token = self.cluster.token().ok_or_else(|| Failure::unavailable(NO_TOKEN))?;
        let known = digest(&SHA256, token.expose().as_bytes());
        let offered = headers.get(AUTHORIZATION).and_then(|value| input::bearer(value.as_bytes()));
        let is_known = |it: &[u8]| digest(&SHA256, it).as_ref().ct_eq(known.as_ref()).into();
        if !offered.is_some_and(|offered| !offered.is_empty() && is_known(offered)) {
            let cause = "this route is for the cluster's own nodes, and needs their token";
            return Err(Failure::new(StatusCode::UNAUTHORIZED, cause));
        }
        let node = self.cluster.node();
        match headers.get(TO) {
            Some(to) if to != node => {
                Err(Failure::unavailable(format!("its address now belongs to `{node}`")))
            }
            _ => Ok(()),
        }
    }

    /// Fails if no route answered, though the call may have run all the same. The failure is a
    /// passing one if the node is down, starting, stopping or full.
    async fn attempt(
        &self,
        node: &str,
        url: &str,
        call: &Call,
    ) -> Result<Response<Bytes>, Setback> {
        let token = self.cluster.token().ok_or_else(|| Passing(NO_TOKEN.into()))?;
        let request = || {
            Request::builder()
                .method(Method::POST)
                .uri(format!("{PREFIX}{}", call.route))
                .header(AUTHORIZATION, format!("Bearer {}", token.expose()))
                .header(TO, node)
                .body(Full::new(call.body.clone()))
                .map_err(|error| Lasting(format!("cannot make the call: {error}")))
        };
        let Reply { status, headers, body } = self.pool.send(url, request, call).await?;
        let status = StatusCode::from_u16(status).expect("hyper has checked the status");
        // Headers about the connection must not reach the user's.
        let mut response = reply::bytes(status, body);
        for name in [CONTENT_TYPE, ETAG] {
            if let Some(value) = headers.get(&name) {
                response.headers_mut().insert(name, value.clone());
            }
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert("retry-after", HeaderValue::from_static("1"));
        }
        match status {
            _ if headers.contains_key(ANSWERED) => Ok(response),
            StatusCode::UNAUTHORIZED => Err(Lasting(
                "it refuses this node's token; do both have the same `state_url`?".into(),
            )),
            status if status.is_server_error() => Err(Passing(cause_of(&response))),
            _ => Err(Lasting(cause_of(&response))),
        }
    }
}

/// Runs some calls at a time, and gives their outcomes in order.
pub async fn all<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    futures_util::stream::iter(calls).buffered(CALLS_AT_ONCE_MAX).collect().await
}

/// The JSON of a successful answer. Any other becomes a failure with its status and cause.
pub fn read<T: DeserializeOwned>(answer: Answer) -> Result<T, Failure> {
    let response = answer?;
    if !response.status().is_success() {
        return Err(Failure::new(response.status(), cause_of(&response)));
    }
    serde_json::from_slice(response.body()).map_err(|error| {
        Failure::new(StatusCode::BAD_GATEWAY, format!("cannot read a node's reply: {error}"))
    })
}

pub fn cause_of(response: &Response<Bytes>) -> String {
    #[derive(serde::Deserialize)]
    struct Body {
        error: String,
    }
    let body = serde_json::from_slice::<Body>(response.body());
    body.map_or_else(|_| format!("it answered {}", response.status()), |body| body.error)
}
