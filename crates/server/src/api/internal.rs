//! The routes under `/v1/cluster/`, which only other nodes may call.

use std::borrow::Cow;

use bidtally_cluster::api::ClusterApi;
use bidtally_cluster::keyed;
use bidtally_cluster::peers::{ANSWERED, PREFIX};
use bidtally_routes::reply::Answer;
use hyper::Response;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;

use super::{Api, rejects};
use crate::body::{self, BodyReader};
use crate::budget::Claim;
use crate::connection::{Incoming, Peer};

impl Api {
    pub(super) async fn answer_node(
        &self,
        cluster: &ClusterApi,
        head: &Parts,
        body: Incoming,
        peer: &Peer,
    ) -> Answer {
        cluster.peers.admit(&head.headers)?;
        peer.outlast_drain();
        let nodes = &self.running.node_connections;
        self.node_slot
            .get_or_init(|| if self.is_late { &nodes.late } else { &nodes.admitted }.clone());
        let mut claim = Claim::new(&peer.prepaid, &self.running.budget.bodies);
        body::reserve_head(&mut claim, head).await?;
        let mut settings = Cow::Borrowed(&self.shared.settings);
        let route = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
        if route.starts_with("keys/") {
            // A body that another edge took at its full size has its key in front of it here.
            settings.to_mut().max_body += keyed::OVERHEAD_BYTES_MAX;
        }
        let (settings, route_bytes_max) = (&*settings, usize::MAX);
        let body = BodyReader { body, claim: &mut claim, settings, route_bytes_max }.read().await?;
        peer.note_body_read();
        let (running, replies) = (&self.running, &*self.shared.replies);
        let answer = match route {
            "rejects" => rejects::for_node(&running.engine, &body),
            "refusals" => rejects::refusals_for_node(replies, &body),
            // Only a query may be dropped halfway.
            _ if route.starts_with("rollups/") => {
                peer.unless_gone(Box::pin(cluster.answer_node(&running.rollups, route, body))).await
            }
            _ => cluster.answer_node(&running.rollups, route, body).await,
        };
        let mut response = answer.unwrap_or_else(Response::from);
        response.headers_mut().insert(ANSWERED, HeaderValue::from_static("1"));
        Ok(response)
    }
}
