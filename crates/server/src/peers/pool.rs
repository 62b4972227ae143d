//! Kept-alive HTTP/1.1 connections to each node. One carries one call at a time, so a long reply
//! never delays a decision.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bidtally_store::lock;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::{Call, Miss, Trust};

/// To one node. Further calls wait their turn.
const CONNECTIONS_MAX: usize = 128;
/// Of those, for calls that are not urgent. They may all be waiting for an object store.
const UNHURRIED_MAX: usize = 96;
/// Each takes a seat at the other node, so those of a burst are not kept long.
const IDLE_MAX: Duration = Duration::from_secs(10);
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(3);

pub(super) struct Pool {
    pub trust: Trust,
    /// By URL.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

struct Node {
    host: String,
    port: u16,
    authority: HeaderValue,
    is_secure: bool,
    turns: Semaphore,
    unhurried_turns: Semaphore,
    /// The last used is last.
    idle: Mutex<Vec<Connection>>,
}

/// Dropping it closes the socket, even in the middle of a call.
struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: AbortHandle,
    used_at: Instant,
}

impl Pool {
    pub fn new(trust: Trust) -> Pool {
        Pool { trust, nodes: Mutex::default() }
    }

    /// The caller sets the deadline, by dropping this.
    pub async fn send(
        &self,
        url: &str,
        request: impl Fn() -> Result<Request<Full<Bytes>>, Miss>,
        &Call { reply_bytes_max, is_urgent, .. }: &Call,
    ) -> Result<Response<Bytes>, Miss> {
        let node = self.node(url)?;
        let _unhurried = if is_urgent { None } else { Some(node.unhurried_turns.acquire().await) };
        let _turn = node.turns.acquire().await;
        if let Some(kept) = node.take_idle() {
            match node.exchange(kept, request()?, reply_bytes_max).await {
                // The node may have closed it just now.
                Err(Miss::Passing(_)) => {}
                outcome => return outcome,
            }
        }
        let opened = timeout(CONNECT_WAIT_MAX, node.connect(&self.trust)).await;
        let opened = opened.unwrap_or_else(|_| Err("it takes too long".into()));
        let fresh =
            opened.map_err(|cause| Miss::Passing(format!("cannot connect to {url}: {cause}")))?;
        node.exchange(fresh, request()?, reply_bytes_max).await
    }

    fn node(&self, url: &str) -> Result<Arc<Node>, Miss> {
        let mut nodes = lock(&self.nodes);
        if let Some(node) = nodes.get(url) {
            return Ok(node.clone());
        }
        // Addresses come and go with the nodes.
        nodes.retain(|_, node| Arc::strong_count(node) > 1 || !node.fresh_idle().is_empty());
        let node = Node::at(url).map(Arc::new);
        let node = node.ok_or_else(|| Miss::Lasting("its URL is not like http://HOST:PORT".into()));
        Ok(nodes.entry(url.into()).or_insert(node?).clone())
    }
}

impl Node {
    fn at(url: &str) -> Option<Node> {
        let url: Uri = url.parse().ok()?;
        let (is_secure, usual_port) = match url.scheme_str()? {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        Some(Node {
            host: url.host()?.trim_matches(['[', ']']).into(),
            port: url.port_u16().unwrap_or(usual_port),
            authority: url
                .authority()
                .filter(|it| !it.as_str().contains('@'))?
                .as_str()
                .parse()
                .ok()?,
            is_secure,
            turns: Semaphore::new(CONNECTIONS_MAX),
            unhurried_turns: Semaphore::new(UNHURRIED_MAX),
            idle: Mutex::default(),
        })
    }

    fn fresh_idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        let (mut idle, now) = (lock(&self.idle), Instant::now());
        let stale = idle.partition_point(|connection| connection.used_at + IDLE_MAX < now);
        idle.drain(..stale);
        idle
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.fresh_idle();
        std::iter::from_fn(|| idle.pop()).find(|connection| !connection.sender.is_closed())
    }

    async fn connect(&self, trust: &Trust) -> Result<Connection, String> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await;
        let socket = socket.map_err(|error| error.to_string())?;
        socket.set_nodelay(true).map_err(|error| error.to_string())?;
        if self.is_secure {
            Connection::over(trust.secure(&self.host, socket).await?).await
        } else {
            Connection::over(socket).await
        }
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        mut request: Request<Full<Bytes>>,
        reply_bytes_max: usize,
    ) -> Result<Response<Bytes>, Miss> {
        let broke =
            |error: &dyn std::fmt::Display| Miss::Passing(format!("the call broke: {error}"));
        request.headers_mut().insert(HOST, self.authority.clone());
        connection.sender.ready().await.map_err(|error| broke(&error))?;
        let response = connection.sender.send_request(request).await;
        let (head, body) = response.map_err(|error| broke(&error))?.into_parts();
        let body = Limited::new(body, reply_bytes_max).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Miss::Lasting(format!("its reply is longer than {reply_bytes_max} bytes"))
            } else {
                broke(&error)
            }
        })?;
        connection.used_at = Instant::now();
        lock(&self.idle).push(connection);
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

impl Connection {
    async fn over(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Connection, String> {
        let handshake = http1::handshake(TokioIo::new(socket)).await;
        let (sender, driver) = handshake.map_err(|error| error.to_string())?;
        // The driver's error reaches the call that it fails.
        let driver = tokio::spawn(driver).abort_handle();
        Ok(Connection { sender, driver, used_at: Instant::now() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
