//! The routes under `/v1/cluster/`, which only other nodes may call.

use std::borrow::Cow;
use std::sync::Arc;

use bidtally_cluster::peers::{ANSWERED, PREFIX, Peers};
use bidtally_cluster::{keyed, sharded};
use bidtally_routes::reply::{self, Answer, Failure};
use bytes::Bytes;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::{Response, StatusCode, Uri};

use super::Api;
use crate::body::{self, BodyReader};
use crate::budget::Claim;
use crate::connection::{Incoming, Peer};
use crate::replies::Replies;
use crate::server::Running;

/// A call that has passed the gate.
pub(super) struct Called<'a> {
    pub running: &'a Arc<Running>,
    pub peers: &'a Arc<Peers>,
    pub replies: &'a Replies,
    pub peer: &'a Peer,
    pub uri: &'a Uri,
    pub body: Bytes,
}

async fn route(called: Called<'_>) -> Answer {
    let path = called.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    match path.split_once('/').unwrap_or((path, "")) {
        ("ping", "") => Ok(reply::ok(&called.peers.cluster.node())),
        ("drain", "") => super::drain::for_node(called).await,
        ("expire", "node") => super::expire::for_node(called).await,
        ("expire", "partition") => super::expire::partition_for_node(called).await,
        ("flush", "edge") => super::flush::edge_for_node(called).await,
        ("flush", "partition") => super::flush::partition_for_node(called).await,
        ("resend", "") => super::resend::for_node(called).await,
        ("rejects", "") => super::rejects::for_node(&called),
        ("refusals", "") => super::rejects::refusals_for_node(&called),
        ("ledger", rest) => sharded::answer_node(called.peers, rest, called.body).await,
        ("keys", rest) => {
            let keyed = called.running.keyed.as_ref();
            let keyed = keyed.ok_or_else(|| Failure::unavailable("it is in no cluster"))?;
            keyed::answer_node(keyed, rest, called.body).await
        }

        ("rollups", rest) => {
            let Called { running, peers, peer, body, .. } = called;
            let answer = super::rollups::answer_node(&running.rollups, peers, rest, body);
            peer.unless_gone(Box::pin(answer)).await
        }

        _ => {
            let cause = "a node lacks a route that another calls; do they run the same release?";
            Err(Failure::new(StatusCode::NOT_IMPLEMENTED, cause))
        }
    }
}

impl Api {
    pub(super) async fn answer_node(
        &self,
        peers: &Arc<Peers>,
        head: &Parts,
        body: Incoming,
        peer: &Peer,
    ) -> Answer {
        peers.admit(&head.headers)?;
        peer.outlast_drain();
        let nodes = &self.running.node_connections;
        self.node_seat
            .get_or_init(|| if self.is_late { &nodes.late } else { &nodes.seated }.clone());
        let mut claim = Claim::new(&peer.prepaid, &self.running.budget.bodies);
        body::reserve_head(&mut claim, head).await?;
        let mut settings = Cow::Borrowed(&self.shared.settings);
        if head.uri.path().strip_prefix(PREFIX).is_some_and(|route| route.starts_with("keys/")) {
            // A body that another edge took at its full size has its key in front of it here.
            settings.to_mut().max_body += keyed::OVERHEAD_BYTES_MAX;
        }
        let (settings, route_bytes_max) = (&*settings, usize::MAX);
        let body = BodyReader { body, claim: &mut claim, settings, route_bytes_max }.read().await?;
        peer.note_body_read();
        let (running, replies) = (&self.running, &*self.shared.replies);
        let answer = route(Called { running, peers, replies, peer, uri: &head.uri, body }).await;
        let mut response = answer.unwrap_or_else(Response::from);
        response.headers_mut().insert(ANSWERED, HeaderValue::from_static("1"));
        Ok(response)
    }
}
