//! The ingest listener's routes. This is the hot path, so it has no middleware.

mod current;
mod headers;
mod receipt;
mod reply_times;
mod table;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use bidtally_decode::{BodyError, Compression};
use bidtally_engine::{Ingest, Payload, Receipt, Refusal};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode};

use crate::body::{self, Reader};
use crate::budget::Claim;
use crate::connection::Peer;
use crate::head::Head;
use crate::operation::{self, Found};
use crate::reply::{self, Failure};
use crate::server::{Running, Shared};
use crate::signing::without_signature;
pub(crate) use current::CurrentIntake;
use receipt::Form;
pub(crate) use reply_times::{Histogram, ReplyTimes};
pub(crate) use table::OPERATIONS;
use table::{Action, SCOPE};

/// The routes under one config, on one worker's thread.
pub(crate) struct Intake {
    pub ingest: Ingest,
    /// That worker's index.
    pub index: usize,
    pub shared: Arc<Shared>,
    pub running: Arc<Running>,
}

/// Where a request's body is.
enum Body<'a> {
    /// In the connection's own buffer.
    Here(&'a [u8]),
    /// With the head that hyper read.
    Coming(&'a Parts, Incoming),
}

impl Intake {
    async fn answer(
        &self,
        head: Head<'_>,
        body: Body<'_>,
        peer: &Peer,
        spare_headers: HeaderMap,
    ) -> Response<Bytes> {
        let found = operation::find(OPERATIONS, head.path);
        let action = found.as_ref().map(|found| found.any().action);
        if let Some(probe @ (Action::Health | Action::Readiness)) = action {
            if probe == Action::Readiness
                && let Err(failure) = self.check_ready()
            {
                return failure.into();
            }
            return reply::healthy(head.method);
        }
        let start = Instant::now();
        let response = match self.take(found, head, body, peer).await {
            Ok((form, receipt)) => form.reply(receipt.as_ref(), spare_headers),
            Err(failure) => failure.into(),
        };
        self.running.reply_times.record(self.index, start.elapsed());
        response
    }

    /// A HEAD request is checked like a GET, but counts nothing and so has no receipt.
    async fn take(
        &self,
        found: Option<Found<'_, Action>>,
        head: Head<'_>,
        body: Body<'_>,
        peer: &Peer,
    ) -> Result<(Form, Option<Receipt>), Failure> {
        let (stream, form) =
            self.route(found, head.method).map_err(|failure| self.conceal(head, failure))?;
        let query = self.admit(stream, form, head)?;
        self.check_role()?;
        if head.method == Method::HEAD {
            return Ok((form, None));
        }
        let key = headers::idempotency_key(head.headers)?;
        let mut claim = Claim::new(&peer.prepaid, &self.running.budget.bodies);
        if let Body::Coming(parts, _) = body {
            body::reserve_head(&mut claim, parts).await?;
        }

        let gathered;
        let payload = if form == Form::Counts {
            let declared = headers::compression(head.headers)?;
            let settings = &self.shared.settings;
            let bytes = match body {
                Body::Here(bytes) if bytes.len() <= settings.max_body => bytes,
                Body::Here(_) => return Err(body::too_long(settings.max_body, "max_body")),
                Body::Coming(_, body) => {
                    let route_bytes_max = usize::MAX;
                    let reader = Reader { body, claim: &mut claim, settings, route_bytes_max };
                    // Boxed, so that other requests do not carry its size.
                    gathered = Box::pin(reader.read()).await?;
                    peer.note_body_read();
                    &gathered[..]
                }
            };
            let compression = declared.unwrap_or_else(|| Compression::detect(bytes));
            Payload::Body { bytes, compression }
        } else {
            Payload::Query(query.as_bytes())
        };
        let request = bidtally_engine::Request { stream, payload, key };
        let receipt = match self.ingest.submit(request).await {
            Err(Refusal::Stopping) => Box::pin(self.submit_again(head, payload, key)).await?,
            outcome => outcome.map_err(refused)?,
        };
        Ok((form, Some(receipt)))
    }

    /// Offers a request that a reload has overtaken to the next engine.
    async fn submit_again(
        &self,
        head: Head<'_>,
        payload: Payload<'_>,
        key: Option<&[u8]>,
    ) -> Result<Receipt, Failure> {
        let mut running = self.running.clone();
        while running.is_replaced() {
            let next = CurrentIntake::after(&running).await;
            let found = operation::find(OPERATIONS, head.path);
            let (stream, _) = next.route(found, head.method)?;
            match next.ingest.submit(bidtally_engine::Request { stream, payload, key }).await {
                Err(Refusal::Stopping) => running = next.running.clone(),
                outcome => return outcome.map_err(refused),
            }
        }
        Err(refused(Refusal::Stopping))
    }

    fn check_role(&self) -> Result<(), Failure> {
        let refusal = self.running.edge.as_ref().and_then(|edge| edge.refusal());
        refusal.map_or(Ok(()), |cause| Err(Failure::unavailable(cause)))
    }

    fn check_ready(&self) -> Result<(), Failure> {
        self.check_role()?;
        if self.running.engine.is_backlog_full() {
            Err(refused(Refusal::BacklogFull))
        } else if self.running.engine.is_short_of_disk() {
            Err(refused(Refusal::DiskFull))
        } else {
            Ok(())
        }
    }

    fn route(
        &self,
        found: Option<Found<Action>>,
        method: &Method,
    ) -> Result<(usize, Form), Failure> {
        let no_such_route = || {
            Failure::new(
                StatusCode::NOT_FOUND,
                "no such route: this is the ingest listener, which takes /v1/streams/NAME; \
                 the API has its own port",
            )
        };
        let found = found.ok_or_else(no_such_route)?;
        let (name, plan) = (found.argument, self.running.engine.plan());
        let stream = plan.stream_index(name).ok_or_else(|| Failure::unknown_stream(name, plan))?;
        match found.for_method(method)?.action {
            Action::Take(form) => Ok((stream, form)),
            Action::Health | Action::Readiness => Err(no_such_route()),
        }
    }

    /// Strangers learn nothing of which streams exist.
    fn conceal(&self, head: Head<'_>, failure: Failure) -> Failure {
        self.shared.tokens.demand(head.headers, SCOPE).err().unwrap_or(failure)
    }

    /// Checks the token or the signature, and returns the query string as it is to be stored.
    fn admit<'a>(
        &self,
        stream: usize,
        form: Form,
        head: Head<'a>,
    ) -> Result<Cow<'a, str>, Failure> {
        let (tokens, query) = (&self.shared.tokens, head.query);
        let Some(signer) = &self.shared.signers[stream] else {
            if !self.running.engine.plan().streams[stream].public {
                tokens.demand(head.headers, SCOPE)?;
            }
            return Ok(query.into());
        };
        if form == Form::Counts {
            if tokens.is_empty() {
                let cause = "a signature covers no body, so a POST to this stream needs a token, \
                             and the server has none";
                return Err(Failure::new(StatusCode::FORBIDDEN, cause));
            }
            tokens.demand(head.headers, SCOPE)?;
        } else if tokens.is_empty() || tokens.demand(head.headers, SCOPE).is_err() {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let verdict = signer.verify(query, now.as_secs());
            verdict.map_err(|error| Failure::new(StatusCode::FORBIDDEN, error.to_string()))?;
        }
        Ok(without_signature(query).into())
    }
}

fn refused(refusal: Refusal) -> Failure {
    let status = match refusal {
        Refusal::Body(BodyError::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::Body(_) => StatusCode::BAD_REQUEST,
        Refusal::Overloaded | Refusal::DiskFull | Refusal::BacklogFull | Refusal::Stopping => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    Failure::new(status, refusal.to_string())
}
