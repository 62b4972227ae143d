//! The API listener's routes.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use bidtally_plan::Scope;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use crate::access::demand_local;
use crate::connection::{Peer, Routes};
use crate::reply::{self, Failure};
use crate::server::{Running, Shared};

type Answer = Result<Response<Body>, Failure>;

/// The routes of one connection.
pub(crate) struct Api {
    shared: Arc<Shared>,
    router: TowerToHyperService<Router>,
}

#[derive(Clone)]
struct Context {
    shared: Arc<Shared>,
    running: Arc<Running>,
}

impl Api {
    pub fn new(shared: Arc<Shared>, running: Arc<Running>) -> Api {
        let router = Router::new()
            .route("/", get(index))
            .route("/v1/flush", post(flush))
            .route("/v1/status", get(status))
            .route("/v1/streams/{name}/rejects", get(rejects))
            .fallback(no_such_route)
            .method_not_allowed_fallback(wrong_method)
            .with_state(Context { shared: shared.clone(), running });
        Api { shared, router: TowerToHyperService::new(router) }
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
}

impl Routes for Api {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>, _: &Peer) -> Response<Body> {
        if reply::is_probe(request.uri().path()) {
            return reply::healthy(request.method()).map(Body::from);
        }
        if let Err(failure) = self.admit(&request) {
            return failure.into_response();
        }
        let Ok(response) = self.router.call(request).await;
        response
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response<Body> {
        Response::<bytes::Bytes>::from(self).map(Body::from)
    }
}

fn ok(value: &impl serde::Serialize) -> Answer {
    Ok(reply::json(StatusCode::OK, value).map(Body::from))
}

async fn index() -> Answer {
    ok(&json!({
        "name": "bidtally",
        "routes": {
            "POST /v1/flush": "publishes everything acknowledged, open windows too",
            "GET /v1/status": "the state of streams, sinks and connections",
            "GET /v1/streams/NAME/rejects": "recent rejects, each with its record and reason",
            "GET /healthz": "200 while the process is alive",
            "GET /readyz": "200 while it takes records",
        },
    }))
}

async fn flush(State(context): State<Context>, headers: HeaderMap) -> Answer {
    context.shared.tokens.demand(&headers, Scope::Admin)?;
    let flushed = context.running.engine.flush().await;
    flushed.map_err(|error| Failure::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    ok(&json!({ "flushed": true }))
}

async fn status(State(context): State<Context>, headers: HeaderMap) -> Answer {
    #[derive(serde::Serialize)]
    struct Whole {
        #[serde(flatten)]
        engine: bidtally_engine::Status,
        http: serde_json::Value,
    }
    context.shared.tokens.demand(&headers, Scope::Read)?;
    let Running { engine, budget } = &*context.running;
    let http = json!({
        "connections": budget.ingest.open(),
        "connections_max": budget.ingest.open_max(),
        "body_bytes": budget.bodies.used(),
        "body_bytes_max": budget.bodies.bytes_max(),
    });
    // It may wait for an fsync, and probes share this thread.
    let engine = engine.clone();
    let engine = tokio::task::spawn_blocking(move || engine.status()).await;
    let failed = |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot read the status");
    ok(&Whole { engine: engine.map_err(failed)?, http })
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
