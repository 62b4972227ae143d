//! The API listener's routes.

mod backup;
mod console;
mod index;
mod internal;
mod metrics;
mod rejects;
mod status;
mod table;
mod unread;

use std::cell::OnceCell;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use bidtally_cluster::api::drain;
use bidtally_cluster::peers;
use bidtally_routes::ledger::{self, Route};
use bidtally_routes::reply::{self, Failure};
use bidtally_routes::totals::{Flushed, Totals, expire, query, resend};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Response, StatusCode};
use percent_encoding::percent_decode_str;

use crate::access::demand_local;
use crate::body::{self, BodyReader};
use crate::budget::Claim;
use crate::connection::{Incoming, Peer, Routes, Unavailable};
use crate::openapi::{self, Site};
use crate::operation;
use crate::server::{Running, Shared};
use table::Action;
pub(crate) use table::OPERATIONS;

/// Of the body of a drain or a resend.
const ORDER_BYTES_MAX: usize = 4 << 10;

type Answer = Result<Response<Body>, Failure>;

/// The routes of one connection.
pub(crate) struct Api {
    shared: Arc<Shared>,
    running: Arc<Running>,
    /// Whether it was opened during the drain, and so serves only other nodes.
    is_late: bool,
    /// Counts this connection as another node's, once it has shown the token.
    node_slot: OnceCell<Arc<()>>,
}

impl Api {
    pub fn new(shared: Arc<Shared>, running: Arc<Running>, is_late: bool) -> Api {
        Api { shared, running, is_late, node_slot: OnceCell::new() }
    }

    /// Turns strangers away before they learn whether a route exists.
    fn admit(&self, head: &Parts, is_open: bool) -> Result<(), Failure> {
        if self.shared.tokens.is_empty() {
            demand_local(head.into())?;
        } else if !is_open {
            self.shared.tokens.identify(&head.headers)?;
        }
        Ok(())
    }

    async fn route(&self, head: &Parts, body: Incoming, peer: &Peer) -> Answer {
        let Some(found) = operation::find(OPERATIONS, head.uri.path()) else {
            self.admit(head, false)?;
            return Err(no_such_route(head));
        };
        if !matches!(found.any().action, Action::Probe) {
            self.admit(head, found.any().scope.is_none())?;
        }
        let operation = found.for_method(&head.method)?;
        if let Some(scope) = operation.scope {
            self.shared.tokens.demand(&head.headers, scope)?;
        }
        let argument = match operation.action {
            // Whatever is not a rollup's name gets the same advice.
            Action::Query => percent_decode_str(found.argument).decode_utf8_lossy(),
            _ => found.decoded_argument()?,
        };
        if let Action::Ledger(route) = operation.action {
            return self.ask_ledger(route(argument.into_owned()), head, body, peer).await;
        }
        // Boxed, so that a bidder's requests do not carry its size.
        let (action, Running { engine, cluster, .. }) = (operation.action, &*self.running);
        match cluster {
            Some(cluster) => Box::pin(self.act(cluster, action, &argument, head, body, peer)).await,
            None => Box::pin(self.act(engine, action, &argument, head, body, peer)).await,
        }
    }

    async fn act(
        &self,
        totals: &impl Totals,
        action: Action,
        argument: &str,
        head: &Parts,
        body: Incoming,
        peer: &Peer,
    ) -> Answer {
        let (running, replies) = (&self.running, &self.shared.replies);
        let plan = running.engine.plan();
        let response = match action {
            Action::Ledger(_) => return Err(no_such_route(head)),
            Action::Rollups => reply::ok(&query::describe(plan)),
            Action::Rejects => reply::ok(&rejects::list(running, replies, argument).await?),
            Action::Refusals => reply::ok(&rejects::refusals(running, replies, None).await?),
            Action::Flush => reply::ok(&self.flush().await?),
            Action::Query => {
                let answer = running.rollups.answer(totals, argument, &head.uri);
                let answer = peer.unless_gone(answer).await?;
                return Ok(unread::admit(answer, &running.unread)?.map(Body::new));
            }
            Action::Expire => reply::ok(&expire::answer(totals, plan, &head.uri).await?),
            Action::Backup => {
                return backup::answer(running, self.shared.settings.timeouts.idle).await;
            }
            Action::Drain => {
                let mut claim = Claim::new(&peer.prepaid, &running.budget.bodies);
                let body = self.read(head, body, &mut claim, ORDER_BYTES_MAX, peer).await?;
                let cause = "this server is in no cluster; stop it with SIGTERM";
                let alone = || Failure::new(StatusCode::CONFLICT, cause);
                drain::answer(running.cluster.as_ref().ok_or_else(alone)?, &body).await?
            }
            Action::Resend => {
                let mut claim = Claim::new(&peer.prepaid, &running.budget.bodies);
                let body = self.read(head, body, &mut claim, ORDER_BYTES_MAX, peer).await?;
                reply::ok(&resend::answer(totals, plan, &body).await?)
            }
            Action::ResendProgress => reply::ok(&resend::progress(totals, &head.uri).await?),
            Action::Status => reply::ok(&status::read(running, replies).await?),
            Action::Metrics => {
                let page = metrics::render(&status::read(running, replies).await?);
                let mut response = reply::bytes(StatusCode::OK, page.into());
                let media_type = HeaderValue::from_static(metrics::CONTENT_TYPE);
                response.headers_mut().insert(CONTENT_TYPE, media_type);
                response
            }
            Action::Describe => self.describe(head).await?,
            Action::Index | Action::ConsoleFile => {
                match console::find(head.uri.path(), &head.headers) {
                    Some(file) => file.reply(),
                    None if matches!(action, Action::Index) => {
                        let has_ledger = plan.ledger.is_some();
                        reply::ok(&index::describe(has_ledger, running.cluster.is_some()))
                    }
                    None => return self.admit(head, false).and(Err(no_such_route(head))),
                }
            }
            Action::Probe => reply::healthy(&head.method),
        };
        Ok(response.map(Body::from))
    }

    /// It starts again after a reload, which may be what removes the sink that it waits for.
    async fn flush(&self) -> Result<Flushed, Failure> {
        let once = async |running: &Running| match &running.cluster {
            Some(cluster) => cluster.flush().await,
            None => Totals::flush(&running.engine).await,
        };
        let mut running = self.running.clone();
        loop {
            let mut next = pin!(self.shared.engine_after(running.clone()));
            running = tokio::select! {
                outcome = once(&running) => match outcome {
                    Err(_) if running.is_replaced() => next.await,
                    outcome => return outcome,
                },
                next = &mut next => next,
            };
        }
    }

    async fn read(
        &self,
        head: &Parts,
        body: Incoming,
        claim: &mut Claim<'_>,
        route_bytes_max: usize,
        peer: &Peer,
    ) -> Result<Bytes, Failure> {
        body::reserve_head(claim, head).await?;
        let settings = &self.shared.settings;
        let body = BodyReader { body, claim, settings, route_bytes_max }.read().await?;
        peer.note_body_read();
        Ok(body)
    }

    async fn ask_ledger(&self, route: Route, head: &Parts, body: Incoming, peer: &Peer) -> Answer {
        let Running { engine, budget, cluster, decisions, .. } = &*self.running;
        let no_ledger = || {
            let cause = "this server keeps no ledger: its config has no `[ledger]`";
            Failure::new(StatusCode::NOT_FOUND, cause)
        };
        if engine.plan().ledger.is_none() {
            return Err(no_ledger());
        }
        let mut claim = Claim::new(&peer.prepaid, &budget.bodies);
        let mut body = self.read(head, body, &mut claim, route.body_bytes_max(), peer).await?;
        if route == Route::Catalog {
            body = ledger::inflated(body, engine.plan().limits.max_inflated).await?;
        }
        let response = match cluster {
            // Boxed, so that a lone node's requests do not carry its size.
            Some(it) => Box::pin(ledger::answer(&it.shards, route, head, body, decisions)).await,
            None => {
                let books = engine.ledger().ok_or_else(no_ledger)?;
                ledger::answer(books, route, head, body, decisions).await
            }
        };
        Ok(response?.map(Body::from))
    }

    /// It is made anew each time, so that it follows the config.
    async fn describe(&self, head: &Parts) -> Result<Response<Bytes>, Failure> {
        let in_headers = || Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok();
        let authority = head.uri.authority().cloned().or_else(in_headers);
        let (shared, running) = (self.shared.clone(), self.running.clone());
        reply::aside(move || {
            let plan = running.engine.plan();
            Ok(reply::ok(&openapi::document(&Site {
                plan,
                has_tokens: !shared.tokens.is_empty(),
                has_open_stream: shared.signers.iter().any(Option::is_some)
                    || plan.input_streams().iter().any(|stream| stream.public),
                ingest_url: &running.ingest_url,
                host: authority.as_ref().map(Authority::host),
            })))
        })
        .await
    }
}

impl Routes for Api {
    type Body = Body;
    const HAS_LARGE_REPLIES: bool = true;

    async fn answer(&self, head: &Parts, body: Incoming, peer: &Peer) -> Response<Body> {
        if let Some(cluster) = &self.running.cluster
            && head.uri.path().starts_with(peers::PREFIX)
        {
            let answer = self.answer_node(cluster, head, body, peer).await;
            return answer.unwrap_or_else(Response::from).map(Body::from);
        }
        if self.is_late {
            peer.close(Unavailable::Stopping);
            return Unavailable::Stopping.reply(head.into()).map(Body::from);
        }
        let answer = self.route(head, body, peer).await;
        answer.unwrap_or_else(|failure| Response::<Bytes>::from(failure).map(Body::from))
    }
}

fn no_such_route(head: &Parts) -> Failure {
    let hint = if head.uri.path().starts_with("/v1/streams/") {
        "this is the API listener, and records go to the ingest listener's port"
    } else {
        "GET / lists the routes"
    };
    Failure::new(StatusCode::NOT_FOUND, format!("no such route: {hint}"))
}
