//! The ingest listener's routes. This is the hot path, so it has no middleware.

mod admission;
mod cors;
mod current;
mod headers;
mod keyed;
mod receipt;
mod reply_times;
mod table;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use bidtally_decode::{Compression, as_form};
use bidtally_engine::{Ingest, Payload, Receipt, Refusal, Request};
use bidtally_routes::receipt::refused;
use bidtally_routes::reply::{self, Failure};
use bidtally_store::waits::{Stopwatch, Wait};
use bytes::Bytes;
use hyper::body::Body as _;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode};

use crate::body::{self, BodyReader};
use crate::budget::Claim;
use crate::connection::{Incoming, Peer};
use crate::head::Head;
use crate::operation::{self, Found};
use crate::server::{Running, Shared};
use admission::Admission;
pub(crate) use current::CurrentIntake;
use receipt::{Form, Taken};
pub(crate) use reply_times::{Histogram, ReplyTimes};
use table::Action;
pub(crate) use table::OPERATIONS;

/// Bounds what a sender with no token can make a signed stream read before its signature is
/// checked.
const SIGNED_FORM_BYTES_MAX: usize = 64 << 10;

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
    /// Still to be read, with the head that came before it.
    Coming(&'a Parts, Incoming),
}

impl Body<'_> {
    /// The length that its head declares, or else zero.
    fn declared_len(&self) -> usize {
        match self {
            Body::Here(bytes) => bytes.len(),
            Body::Coming(_, body) => body.size_hint().lower() as usize,
        }
    }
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
        let origin = cors::origin(head.headers);
        let is_public = origin.and(found.as_ref()).and_then(|found| self.is_public(found.argument));
        let mut response = match is_public {
            Some(true) if head.method == Method::OPTIONS => cors::preflight(head.headers),
            Some(false) if head.method == Method::OPTIONS => self.refuse_preflight(head).into(),
            _ => match self.take(found, head, body, peer).await {
                Ok((form, taken)) => form.reply(taken.as_ref(), spare_headers),
                Err(failure) => failure.into(),
            },
        };
        if let (Some(origin), Some(true)) = (origin, is_public) {
            cors::allow(origin, &mut response);
        }
        self.running.reply_times.record(self.index, response.status(), start.elapsed());
        response
    }

    /// A HEAD request is checked like a GET, but counts nothing and so has no receipt.
    async fn take(
        &self,
        found: Option<Found<'_, Action>>,
        head: Head<'_>,
        body: Body<'_>,
        peer: &Peer,
    ) -> Result<(Form, Option<Taken>), Failure> {
        let (stream, mut form) =
            self.route(found, head.method).map_err(|failure| self.conceal(head, failure))?;
        let admission = self.admit(stream, head)?;
        let mut parameters = None;
        let mut route_bytes_max = usize::MAX;
        if head.method != Method::POST {
            parameters = Some(self.admit_parameters(stream, admission, head.query.into())?);
        } else if admission == Admission::IfSigned {
            route_bytes_max = SIGNED_FORM_BYTES_MAX;
            let may_be_form = headers::is_labelled_as_form(head.headers);
            if body.declared_len() > if may_be_form { route_bytes_max } else { 0 } {
                return Err(self.refuse_records(head));
            }
        }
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
        let payload = if let Some(parameters) = &parameters {
            Payload::Query(parameters.as_bytes())
        } else {
            let declared = headers::compression(head.headers)?;
            let settings = &self.shared.settings;
            let bytes = match body {
                Body::Here(bytes) if bytes.len() <= settings.max_body => bytes,
                Body::Here(_) => return Err(body::too_long(settings.max_body, "max_body")),
                Body::Coming(_, body) => {
                    let reader = BodyReader { body, claim: &mut claim, settings, route_bytes_max };
                    // Boxed, so that other requests do not carry its size.
                    gathered = Box::pin(reader.read()).await?;
                    peer.note_body_read();
                    &gathered[..]
                }
            };
            if let Some(posted) = self.posted_parameters(stream, head, bytes) {
                if form == Form::Counts && bytes.trim_ascii().is_empty() {
                    form = Form::Empty;
                }
                let admitted = self.admit_parameters(stream, admission, posted)?;
                Payload::Query(parameters.insert(admitted).as_bytes())
            } else if admission == Admission::IfSigned {
                return Err(self.refuse_records(head));
            } else if form == Form::Pixel {
                let cause = "a pixel takes a query or a form; post records to the URL with no .gif";
                return Err(Failure::new(StatusCode::BAD_REQUEST, cause));
            } else {
                let compression = declared.unwrap_or_else(|| Compression::detect(bytes));
                Payload::Body { bytes, compression }
            }
        };
        let taken = match key.filter(|_| self.running.cluster.is_some()) {
            // Boxed, so that other requests do not carry its size.
            Some(key) => Box::pin(self.take_keyed(head, stream, payload, key)).await?,
            None => Taken::Here(self.submit(head, stream, payload, key).await?),
        };
        Ok((form, Some(taken)))
    }

    async fn submit(
        &self,
        head: Head<'_>,
        stream: usize,
        payload: Payload<'_>,
        key: Option<&[u8]>,
    ) -> Result<Receipt, Failure> {
        match self.ingest.submit(Request { stream, payload, key }).await {
            Err(Refusal::Stopping) => Box::pin(self.submit_again(head, payload, key)).await,
            outcome => outcome.map_err(refused),
        }
    }

    /// The query string and the form of a POST, if they are its record and it has no others.
    fn posted_parameters<'a>(
        &self,
        stream: usize,
        head: Head<'a>,
        body: &'a [u8],
    ) -> Option<Cow<'a, str>> {
        if body.trim_ascii_start().is_empty() {
            return (!head.query.is_empty()).then_some(head.query.into());
        }
        headers::is_labelled_as_form(head.headers).then_some(())?;
        let form = as_form(&self.running.engine.plan().streams[stream], head.query, body)?;
        Some(match head.query {
            "" => form.into(),
            query => format!("{query}&{form}").into(),
        })
    }

    /// Offers a request that a reload has overtaken to the next engine.
    async fn submit_again(
        &self,
        head: Head<'_>,
        payload: Payload<'_>,
        key: Option<&[u8]>,
    ) -> Result<Receipt, Failure> {
        let (mut running, mut stopwatch) = (self.running.clone(), Stopwatch::start());
        while running.is_replaced() {
            let next = stopwatch.during(Wait::Reload, CurrentIntake::after(&running)).await;
            let found = operation::find(OPERATIONS, head.path);
            let (stream, _) = next.route(found, head.method)?;
            match next
                .ingest
                .submit_timed(Request { stream, payload, key }, stopwatch.clone())
                .await
            {
                Err(Refusal::Stopping) => running = next.running.clone(),
                outcome => return outcome.map_err(refused),
            }
        }
        Err(refused(Refusal::Stopping))
    }

    fn check_role(&self) -> Result<(), Failure> {
        let refusal = self.running.cluster.as_ref().and_then(|cluster| cluster.edge.refusal());
        refusal.map_or(Ok(()), |cause| Err(Failure::unavailable(cause)))
    }

    fn check_ready(&self) -> Result<(), Failure> {
        self.check_role()?;
        if let Some(refusal) = self.running.engine.shared().role.refusal() {
            Err(refused(refusal))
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
}
