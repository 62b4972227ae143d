//! The API listener's routes.

mod backup;
mod console;
mod drain;
mod flush;
mod index;
mod input;
mod internal;
mod ledger;
mod metrics;
mod overview;
mod rejects;
mod rollups;
mod route;

use std::cell::OnceCell;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use bidtally_engine::Status;
use bidtally_plan::Scope;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use crate::access::demand_local;
use crate::body::{self, Reader};
use crate::budget::Claim;
use crate::connection::{Peer, Routes, Unavailable};
use crate::ingest::Histogram;
use crate::peers;
use crate::reply::{self, Failure};
use crate::server::{Running, Shared};
pub(crate) use ledger::Shards;
use overview::Overview;
pub(crate) use rollups::Rollups;
use route::Route;

type Answer = Result<Response<Body>, Failure>;

/// The routes of one connection.
pub(crate) struct Api {
    shared: Arc<Shared>,
    running: Arc<Running>,
    router: TowerToHyperService<Router>,
    /// Whether it was opened during the drain, and so serves only other nodes.
    is_late: bool,
    /// Counts this connection as another node's, once it has shown the token.
    node_seat: OnceCell<Arc<()>>,
}

#[derive(Clone)]
struct Context {
    shared: Arc<Shared>,
    running: Arc<Running>,
}

impl Api {
    pub fn new(shared: Arc<Shared>, running: Arc<Running>, is_late: bool) -> Api {
        let router = Router::new()
            .route("/", get(index))
            .route("/metrics", get(metrics))
            .route("/v1/backup", post(backup))
            .route("/v1/drain", post(drain))
            .route("/v1/flush", post(flush))
            .route("/v1/status", get(status))
            .route("/v1/streams/{name}/rejects", get(rejects))
            .fallback(no_such_route)
            .method_not_allowed_fallback(wrong_method)
            .with_state(Context { shared: shared.clone(), running: running.clone() });
        let router = TowerToHyperService::new(router);
        Api { shared, running, router, is_late, node_seat: OnceCell::new() }
    }

    /// Turns strangers away before any route is looked up. Each route then demands its scope.
    fn admit(&self, request: &Request<Incoming>) -> Result<(), Failure> {
        if self.shared.tokens.is_empty() {
            demand_local(request.uri(), request.headers())?;
        } else if request.uri().path() != "/" {
            self.shared.tokens.identify(request.headers())?;
        }
        Ok(())
    }

    async fn ask_ledger(
        &self,
        route: Route,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> Result<Response<Bytes>, Failure> {
        let (head, body) = request.into_parts();
        self.shared.tokens.demand(&head.headers, route.scope())?;
        let Running { engine, budget, shards, .. } = &*self.running;
        let no_ledger = || {
            let cause = "this server keeps no ledger: its config has no `[ledger]`";
            Failure::new(StatusCode::NOT_FOUND, cause)
        };
        if engine.plan().ledger.is_none() {
            return Err(no_ledger());
        }
        let mut claim = Claim::new(&peer.prepaid, &budget.bodies);
        body::reserve_head(&mut claim, &head).await?;
        let (settings, route_bytes_max) = (&self.shared.settings, route.body_bytes_max());
        let body = Reader { body, claim: &mut claim, settings, route_bytes_max }.read().await?;
        peer.note_body_read();
        match shards {
            // Boxed, so that a lone node's requests do not carry its size.
            Some(shards) => Box::pin(shards.answer(route, &head.uri, body)).await,
            None => {
                ledger::answer(engine.ledger().ok_or_else(no_ledger)?, route, &head.uri, body).await
            }
        }
    }
}

impl Routes for Api {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        if let Some(peers) = &self.running.peers
            && request.uri().path().starts_with(peers::PREFIX)
        {
            let answer = self.answer_node(peers, request, peer).await;
            return answer.unwrap_or_else(Response::from).map(Body::from);
        }
        if self.is_late {
            peer.close(Unavailable::Stopping);
            return Unavailable::Stopping.reply(&request).map(Body::from);
        }
        if reply::is_probe(request.uri().path()) {
            return reply::healthy(request.method()).map(Body::from);
        }
        if let Some(file) = console::find(request.uri().path(), request.headers()) {
            // With no tokens, a host name that is not local is refused here as on every route.
            if self.shared.tokens.is_empty()
                && let Err(failure) = self.admit(&request)
            {
                return failure.into_response();
            }
            return file.reply(request.method()).map(Body::from);
        }
        if rollups::route_of(request.uri().path()).is_some() {
            // Boxed, so that a bidder's requests do not carry its size.
            return Box::pin(self.ask_rollups(request, peer)).await.into_response();
        }
        let route = self.admit(&request);
        match route.and_then(|()| Route::of(request.method(), request.uri().path())) {
            Ok(Some(route)) => {
                let response = self.ask_ledger(route, request, peer).await;
                response.unwrap_or_else(Response::from).map(Body::from)
            }
            Ok(None) => {
                let Ok(response) = self.router.call(request).await;
                response
            }
            Err(failure) => failure.into_response(),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response<Body> {
        Response::<Bytes>::from(self).map(Body::from)
    }
}

fn ok(value: &impl serde::Serialize) -> Answer {
    Ok(reply::json(StatusCode::OK, value).map(Body::from))
}

async fn index(State(context): State<Context>) -> Answer {
    let Running { engine, peers, .. } = &*context.running;
    ok(&index::describe(engine.plan().ledger.is_some(), peers.is_some()))
}

async fn backup(State(context): State<Context>, headers: HeaderMap) -> Answer {
    context.shared.tokens.demand(&headers, Scope::Admin)?;
    backup::answer(&context.running, context.shared.settings.timeouts.idle).await
}

async fn drain(State(context): State<Context>, headers: HeaderMap, body: Body) -> Answer {
    const BODY_BYTES_MAX: usize = 4 << 10;
    context.shared.tokens.demand(&headers, Scope::Admin)?;
    let body = axum::body::to_bytes(body, BODY_BYTES_MAX);
    let body = tokio::time::timeout(context.shared.settings.timeouts.body, body).await;
    let body = body.ok().and_then(Result::ok);
    let body = body.ok_or_else(|| input::invalid("the body is over 4 KiB, or cut short".into()))?;
    Ok(drain::answer(&context.running, &body).await?.map(Body::from))
}

async fn flush(State(context): State<Context>, headers: HeaderMap) -> Answer {
    context.shared.tokens.demand(&headers, Scope::Admin)?;
    if let Some(peers) = &context.running.peers {
        return ok(&flush::everywhere(&context.running.engine, peers).await?);
    }
    let flushed = context.running.engine.flush().await;
    flushed.map_err(|error| Failure::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    ok(&json!({ "flushed": true }))
}

async fn status(State(context): State<Context>, headers: HeaderMap) -> Answer {
    #[derive(serde::Serialize)]
    struct Whole {
        version: &'static str,
        #[serde(flatten)]
        engine: Status,
        reply_seconds: Histogram,
        http: serde_json::Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        cluster: Option<Overview>,
    }
    context.shared.tokens.demand(&headers, Scope::Read)?;
    let budget = &context.running.budget;
    let http = json!({
        "connections": budget.ingest.open(),
        "connections_max": budget.ingest.open_max(),
        "body_bytes": budget.bodies.used(),
        "body_bytes_max": budget.bodies.bytes_max(),
        "api_connections": budget.api.open(),
        "api_connections_max": budget.api.open_max(),
    });
    let (engine, cluster) = status_of(&context.running).await?;
    let reply_seconds = context.running.reply_times.histogram();
    ok(&Whole { version: metrics::VERSION, engine, reply_seconds, http, cluster })
}

async fn metrics(State(context): State<Context>, headers: HeaderMap) -> Answer {
    context.shared.tokens.demand(&headers, Scope::Read)?;
    let (status, overview) = status_of(&context.running).await?;
    let reply_seconds = context.running.reply_times.histogram();
    let page = metrics::render(&status, &reply_seconds, overview.as_ref());
    Ok(([(hyper::header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response())
}

/// It may wait for an fsync, and probes share this thread.
async fn status_of(running: &Arc<Running>) -> Result<(Status, Option<Overview>), Failure> {
    let running = running.clone();
    let status = tokio::task::spawn_blocking(move || {
        let Running { engine, peers, edge, .. } = &*running;
        let cluster = peers.as_ref().zip(edge.as_ref());
        (engine.status(), cluster.map(|(peers, edge)| Overview::of(engine, peers, edge)))
    });
    status
        .await
        .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot read the status"))
}

async fn rejects(
    State(context): State<Context>,
    name: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
) -> Answer {
    #[derive(serde::Serialize)]
    struct Whole {
        rejects: Vec<bidtally_engine::KeptReject>,
    }
    context.shared.tokens.demand(&headers, Scope::Read)?;
    let Path(name) = name.map_err(|error| Failure::new(error.status(), error.body_text()))?;
    let engine = &context.running.engine;
    let stream = engine.plan().stream_index(&name);
    let stream = stream.ok_or_else(|| Failure::unknown_stream(&name, engine.plan()))?;
    if let Some(peers) = &context.running.peers {
        return ok(&rejects::gather(engine, peers, &name).await);
    }
    ok(&Whole { rejects: engine.rejects(stream) })
}

async fn no_such_route(uri: hyper::Uri) -> Failure {
    let hint = if uri.path().starts_with("/v1/streams/") {
        "this is the API listener, and records go to the ingest listener's port"
    } else {
        "GET / lists the routes"
    };
    Failure::new(StatusCode::NOT_FOUND, format!("no such route: {hint}"))
}

/// axum adds the `Allow` header.
async fn wrong_method(method: hyper::Method) -> Failure {
    let cause = format!("this route does not take {method}; the Allow header says what it does");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, cause)
}
