//! Kept-alive HTTP/1.1 connections to each node. One carries one call at a time, so a long reply
//! never delays a decision.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bidtally_client::http::{Connection, Endpoint, Reply, TooLong};
use bidtally_store::lock;
use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper::header::HOST;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::{Call, Trust};
use crate::Setback::{self, Lasting, Passing};

/// The most connections to one node. Further calls wait their turn.
const CONNECTIONS_MAX: usize = 128;
/// The most of them for calls that are not urgent, which may all be waiting for an object store.
const UNHURRIED_MAX: usize = 96;
/// An idle connection counts against the other node's limit, so those of a burst are not kept long.
const IDLE_MAX: Duration = Duration::from_secs(10);
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(3);

pub(super) struct Pool {
    pub trust: Trust,
    /// By URL.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

struct Node {
    endpoint: Endpoint,
    turns: Semaphore,
    unhurried_turns: Semaphore,
    /// The last used is last.
    idle: Mutex<Vec<Idle>>,
}

struct Idle {
    connection: Connection,
    since: Instant,
}

impl Pool {
    pub fn new(trust: Trust) -> Pool {
        Pool { trust, nodes: Mutex::default() }
    }

    /// The caller sets the deadline, by dropping this.
    pub async fn send(
        &self,
        url: &str,
        request: impl Fn() -> Result<Request<Full<Bytes>>, Setback>,
        &Call { reply_bytes_max, is_urgent, .. }: &Call,
    ) -> Result<Reply, Setback> {
        let node = self.node(url)?;
        let _unhurried = if is_urgent { None } else { Some(node.unhurried_turns.acquire().await) };
        let _turn = node.turns.acquire().await;
        if let Some(kept) = node.take_idle() {
            match node.exchange(kept, request()?, reply_bytes_max).await {
                // The node may have closed it just now.
                Err(Passing(_)) => {}
                outcome => return outcome,
            }
        }
        let slow = |_| Passing(format!("cannot connect to {url}: it takes too long"));
        let opened = timeout(CONNECT_WAIT_MAX, Connection::open(&node.endpoint)).await;
        let fresh = opened.map_err(slow)?.map_err(|error| Passing(format!("{error:#}")))?;
        node.exchange(fresh, request()?, reply_bytes_max).await
    }

    fn node(&self, url: &str) -> Result<Arc<Node>, Setback> {
        let mut nodes = lock(&self.nodes);
        if let Some(node) = nodes.get(url) {
            return Ok(node.clone());
        }
        // Addresses come and go with the nodes.
        nodes.retain(|_, node| Arc::strong_count(node) > 1 || !node.fresh_idle().is_empty());
        let endpoint = Endpoint::unresolved(url, &self.trust);
        let node = Node {
            // The partition may move to a node that can be reached.
            endpoint: endpoint.map_err(|error| Passing(format!("{error:#}")))?,
            turns: Semaphore::new(CONNECTIONS_MAX),
            unhurried_turns: Semaphore::new(UNHURRIED_MAX),
            idle: Mutex::default(),
        };
        Ok(nodes.entry(url.into()).or_insert(Arc::new(node)).clone())
    }
}

impl Node {
    fn fresh_idle(&self) -> MutexGuard<'_, Vec<Idle>> {
        let (mut idle, now) = (lock(&self.idle), Instant::now());
        let stale = idle.partition_point(|idle| idle.since + IDLE_MAX < now);
        idle.drain(..stale);
        idle
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.fresh_idle();
        std::iter::from_fn(|| idle.pop()).map(|idle| idle.connection).find(|it| !it.is_closed())
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        mut request: Request<Full<Bytes>>,
        reply_bytes_max: usize,
    ) -> Result<Reply, Setback> {
        request.headers_mut().insert(HOST, self.endpoint.host_header());
        if !connection.ready().await {
            return Err(Passing("the call broke: the connection is closed".into()));
        }
        let reply = connection.send(request, reply_bytes_max).await;
        let reply = reply.map_err(|error| match error.is::<TooLong>() {
            true => Lasting(error.to_string()),
            false => Passing(format!("the call broke: {error:#}")),
        })?;
        lock(&self.idle).push(Idle { connection, since: Instant::now() });
        Ok(reply)
    }
}
