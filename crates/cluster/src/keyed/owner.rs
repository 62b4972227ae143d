//! The routes under `/v1/cluster/keys/`, which other edges call.

use std::sync::atomic::Ordering;

use bidtally_engine::{Receipt, Refusal, Request};
use bidtally_routes::receipt::refused;
use bidtally_routes::reply::{self, Answer, Failure};
use bytes::Bytes;
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::wire::{Relayed, decode_request};
use super::{Keyed, Verdict, not_yet, other_roster};
use crate::routing::KeyPage;
use crate::{AtEdge, peers};

/// `route` is what follows `keys/`.
pub async fn answer_node(keyed: &Keyed, route: &str, body: Bytes) -> Answer {
    match route.split_once('/').unwrap_or((route, "")) {
        ("take", "") => {
            let receipt = keyed.take(body).await?;
            Ok(reply::bytes(StatusCode::OK, Relayed::encode(&receipt)))
        }
        ("recall", "") => Ok(reply::ok(&keyed.recall(&json(&body)?)?)),
        ("roster", "") => {
            keyed.adopt(json(&body)?).await?;
            Ok(reply::ok(&keyed.router.roster()))
        }
        ("inherit", folder) if folder == keyed.router.own().folder => {
            let (engine, page) =
                (keyed.engine.clone(), KeyPage::decode(&body).ok_or_else(damaged)?);
            let inherit = move || AtEdge::of(&engine).ok_or("it is no edge")?.inherit_keys(page);
            peers::blocking(inherit).await?;
            Ok(reply::ok(&true))
        }
        _ => Err(other_roster()),
    }
}

impl Keyed {
    /// Counts a request that another edge has admitted. It is never passed on a second time.
    async fn take(&self, body: Bytes) -> Result<Receipt, Failure> {
        let (head, _) = decode_request(&body).ok_or_else(damaged)?;
        let Some(stream) = self.engine.plan().stream_index(&head.stream) else {
            return Err(Failure::unavailable("its config lacks this stream"));
        };
        let permit = match self.judge(&head.stream, &head.key).await? {
            Verdict::Count(permit) => permit,
            Verdict::Repeated(receipt) => return Ok(receipt),
            Verdict::PassTo(_) => return Err(other_roster()),
        };
        let (workers, (done, outcome)) = (self.engine.workers(), oneshot::channel());
        let turn = self.turns.fetch_add(1, Ordering::Relaxed);
        workers[turn % workers.len()].spawn(move |ingest| async move {
            let Some((head, payload)) = decode_request(&body) else { return };
            let outcome = ingest.submit(Request { stream, payload, key: Some(&head.key) }).await;
            // The worker has the permit, since it goes on counting if the caller hangs up.
            drop(permit);
            let _ = done.send(outcome);
        });
        match outcome.await {
            Err(_) | Ok(Err(Refusal::Stopping)) => Err(not_yet("it is stopping or reloading")),
            Ok(outcome) => outcome.map_err(refused),
        }
    }
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|_| damaged())
}

/// It is no 400, which a sender would take for a fault of its own records.
fn damaged() -> Failure {
    Failure::new(StatusCode::BAD_GATEWAY, "it cannot read the call; is it the same release?")
}
