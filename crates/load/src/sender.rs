//! What each connection does: take a ticket, send its request, retry it, note the outcome.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bidtally_client::http::{Connection, Endpoint, Reply};
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use tokio::time::{sleep, timeout};

use crate::recorder::Recorder;
use crate::schedule::{Schedule, Ticket};
use crate::source::Body;
use crate::{Options, Source};

const REPLY_BYTES_MAX: usize = 1 << 20;
/// After a broken connection, or a 503 that names no wait, so that a sick server is not flooded.
const PAUSE: Duration = Duration::from_millis(50);

/// The headers that every request of a run has.
pub(super) fn headers(options: &Options) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(token) = &options.token {
        let value = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token holds a character that a header cannot")?;
        headers.insert(AUTHORIZATION, value);
    }
    // The server detects the compression of other bodies.
    if matches!(options.source, Source::Generated { .. }) {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("deflate"));
    }
    Ok(headers)
}

/// What the connections of one run share.
pub(super) struct Senders {
    pub(super) schedule: Schedule,
    endpoint: Endpoint,
    headers: HeaderMap,
    bodies: Vec<Body>,
    /// Random, so that a second run is not taken for a retry of the first.
    key_prefix: Option<u64>,
    retry: bool,
    timeout: Duration,
    recorder: Mutex<Recorder>,
}

impl Senders {
    pub(super) fn new(
        options: &Options,
        endpoint: Endpoint,
        headers: HeaderMap,
        bodies: Vec<Body>,
        schedule: Schedule,
    ) -> Senders {
        let keyed = options.idempotency_keys || options.retry;
        Senders {
            schedule,
            endpoint,
            headers,
            key_prefix: keyed.then(|| RandomState::new().hash_one(std::process::id())),
            retry: options.retry,
            timeout: options.timeout,
            recorder: Mutex::new(Recorder::new(bodies.iter().all(|body| body.events.is_some()))),
            bodies,
        }
    }

    pub(super) fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends until the run is over. An error ends the whole run.
    pub(super) async fn send_all(self: Arc<Self>, mut kept: Option<Connection>) -> Result<()> {
        while let Some(ticket) = self.schedule.next_ticket().await {
            let body = &self.bodies[(ticket.number % self.bodies.len() as u64) as usize];
            self.recorder().note_request(ticket.lag);
            match self.deliver(&mut kept, &ticket, body).await {
                Ok(reply) => {
                    let latency = self.schedule.elapsed().saturating_sub(ticket.due);
                    let mut recorder = self.recorder();
                    recorder.note_outcome(&reply, body, latency);
                    if matches!(reply.status, 401 | 403 | 404 | 405) && !recorder.has_success() {
                        bail!("{} answered {}", self.endpoint, reply.describe());
                    }
                }
                Err(error) if !self.recorder().has_reply() => return Err(error),
                Err(_) => sleep(PAUSE).await,
            }
        }
        Ok(())
    }

    /// Tries one request until it has a final reply or no time left, and returns the last try.
    async fn deliver(
        &self,
        kept: &mut Option<Connection>,
        ticket: &Ticket,
        body: &Body,
    ) -> Result<Reply> {
        let deadline = self.schedule.elapsed().saturating_add(self.timeout);
        let mut time_left = self.timeout;
        loop {
            let outcome = timeout(time_left, self.attempt(kept, ticket, body)).await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(anyhow!("no reply from {} within {:?}", self.endpoint, self.timeout))
            });
            let wait = match &outcome {
                Ok(reply) => {
                    self.recorder().note_reply(reply);
                    (reply.status == 503).then(|| retry_after(reply))
                }
                Err(error) => {
                    self.recorder().note_error(error);
                    Some(PAUSE)
                }
            };
            let Some(wait) = wait.filter(|_| self.retry) else { return outcome };
            time_left = deadline.saturating_sub(self.schedule.elapsed()).saturating_sub(wait);
            if time_left < PAUSE || self.schedule.is_stopped() {
                return outcome;
            }
            sleep(wait).await;
            self.recorder().note_retry();
        }
    }

    /// Puts the connection back only after a whole reply, so a timeout or an error closes it.
    async fn attempt(
        &self,
        kept: &mut Option<Connection>,
        ticket: &Ticket,
        body: &Body,
    ) -> Result<Reply> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => Connection::open(&self.endpoint).await?,
        };
        if !connection.ready().await {
            connection = Connection::open(&self.endpoint).await?;
        }
        let mut headers = self.headers.clone();
        if let Some(prefix) = self.key_prefix {
            let key = format!("{prefix:016x}-{}", ticket.number);
            headers.insert(const { HeaderName::from_static("idempotency-key") }, key.try_into()?);
        }
        let request = self.endpoint.request(Method::POST, headers, body.bytes.clone());
        let reply = connection.send(request, REPLY_BYTES_MAX).await;
        let reply = reply.with_context(|| format!("POST {} failed", self.endpoint))?;
        *kept = Some(connection);
        Ok(reply)
    }
}

fn retry_after(reply: &Reply) -> Duration {
    let seconds = reply.header("retry-after").and_then(|text| text.trim().parse().ok());
    seconds.map_or(PAUSE, Duration::from_secs).max(PAUSE)
}
