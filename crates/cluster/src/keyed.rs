//! Takes a request that has an `Idempotency-Key` to the edge that owns the key.
//!
//! The [`KeyRouter`] decides who must be asked what. This module makes those calls.

mod owner;
mod roster_thread;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bidtally_engine::{Engine, Payload, Receipt};
use bidtally_routes::reply::Failure;
use bytes::Bytes;
use hyper::StatusCode;
use tokio::time::Instant;

use crate::AtEdge;
use crate::peers::{self, Call, Peers};
use crate::routing::{Address, KeyRouter, Permit, Recall, Roster, Route};
pub use owner::answer_node;
pub use roster_thread::RosterThread;
pub use wire::{OVERHEAD_BYTES_MAX, Relayed};
use wire::{Question, Remembered};

/// A node answers with this to have the caller compare rosters with it, and try again shortly.
const NOT_YET: StatusCode = StatusCode::MISDIRECTED_REQUEST;
const QUESTION_WAIT_MAX: Duration = Duration::from_secs(2);
/// How long a key's owner has to answer: for its own questions, its wait for room, and an fsync.
const OWNER_WAIT_MAX: Duration = Duration::from_secs(10);

/// One node's dealings with the owners of keys.
pub struct Keyed {
    engine: Engine,
    router: Arc<KeyRouter>,
    /// These connections are its own, so that a flood of records delays no other call.
    peers: Peers,
    /// Spreads other edges' requests over the workers.
    turns: AtomicUsize,
}

/// What is to become of a keyed request.
pub enum Verdict {
    /// This edge is to count it, and must keep the permit until it has.
    Count(Permit),
    /// An earlier owner has counted it.
    Repeated(Receipt),
    /// Another edge owns the key.
    PassTo(Address),
}

/// Whether the same request may well succeed in a moment, as while a change of the roster spreads.
pub fn is_passing(failure: &Failure) -> bool {
    failure.status() == NOT_YET
}

fn not_yet(cause: impl Into<String>) -> Failure {
    Failure::new(NOT_YET, cause)
}

impl Keyed {
    pub fn new(engine: &Engine, peers: &Peers) -> Keyed {
        let router =
            AtEdge::of(engine).expect("each node of a cluster can send").key_router.clone();
        let peers = peers.with_own_connections();
        Keyed { engine: engine.clone(), router, peers, turns: 0.into() }
    }

    fn edge(&self) -> AtEdge<'_> {
        AtEdge::of(&self.engine).expect("only an edge's engine gets one of these")
    }

    /// It calls nobody, unless this edge has only lately come to own the key.
    pub async fn judge(&self, stream: &str, key: &[u8]) -> Result<Verdict, Failure> {
        let permit = match self.router.route(key) {
            Route::Here(permit) => permit,
            Route::At(owner) => return Ok(Verdict::PassTo(owner)),
            Route::Nowhere => {
                return Err(not_yet("this edge has yet to learn which edge owns the key"));
            }
        };
        for holder in &permit.holders {
            let (folder, version) = (holder.folder.clone(), permit.version());
            let question = Question { folder, version, stream: stream.into(), key: key.into() };
            let remembered = match holder == self.router.own() {
                true => self.recall(&question)?,
                false => {
                    // Owners wait for these, so they must not queue behind requests for owners.
                    let call = Call { is_urgent: true, ..Call::json("keys/recall", &question) };
                    let reply = self.call(holder, &call, QUESTION_WAIT_MAX).await?;
                    serde_json::from_slice(&reply).map_err(|_| unreadable(holder))?
                }
            };
            if let Some(remembered) = remembered {
                return Ok(Verdict::Repeated(remembered.into()));
            }
        }
        Ok(Verdict::Count(permit))
    }

    /// Has the key's owner count a request that this edge has admitted.
    pub async fn pass(
        &self,
        owner: &Address,
        (stream, key): (&str, &[u8]),
        payload: Payload<'_>,
    ) -> Result<Relayed, Failure> {
        let call = Call::new("keys/take", wire::encode_request(stream, key, payload));
        let reply = self.call(owner, &call, OWNER_WAIT_MAX).await?;
        self.edge().note_passed_request();
        Relayed::decode(&owner.node, reply).ok_or_else(|| unreadable(owner))
    }

    fn recall(&self, question: &Question) -> Result<Option<Remembered>, Failure> {
        let Question { folder, version, stream, key } = question;
        let is_meant = *folder == self.router.own().folder;
        match self.edge().recall_key(*version, stream, key).map_err(Failure::unavailable)? {
            Recall::Seen(receipt) => Ok(Some(receipt.into())),
            Recall::Unknown if is_meant => Ok(None),
            Recall::OtherRoster | Recall::Unknown => Err(other_roster()),
            Recall::Busy => Err(not_yet("an earlier request with the key may be under way")),
        }
    }

    /// Gives the body of a success. A refusal of the records themselves keeps its status.
    async fn call(&self, to: &Address, call: &Call, wait: Duration) -> Result<Bytes, Failure> {
        let node = &to.node;
        let needed = |cause: &str| format!("the key needs the edge `{node}`: {cause}");
        let answer = self.peers.call(node, &to.url, call, Instant::now() + wait).await;
        let response = answer.map_err(|failure| {
            // The cause may hold an address, which is no business of a sender's.
            tracing::debug!("{}", needed(&failure.into_cause()));
            Failure::unavailable(needed("it does not answer; send the request again"))
        })?;
        let cause = || peers::cause_of(&response);
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                Err(Failure::new(status, cause()))
            }
            NOT_YET => {
                self.compare_rosters(to).await;
                Err(not_yet(needed(&cause())))
            }
            _ => Err(Failure::unavailable(needed(&cause()))),
        }
    }

    /// Leaves both nodes with the newer of their rosters. A failure shows in the call that follows.
    async fn compare_rosters(&self, with: &Address) {
        let call = Call { is_urgent: true, ..Call::json("keys/roster", &self.router.roster()) };
        let deadline = Instant::now() + QUESTION_WAIT_MAX;
        let answer = self.peers.call(&with.node, &with.url, &call, deadline).await;
        if let Ok(theirs) = peers::read(answer) {
            let _ = self.adopt(theirs).await;
        }
    }

    async fn adopt(&self, roster: Roster) -> Result<(), Failure> {
        if roster.version <= self.router.roster().version {
            return Ok(());
        }
        let router = self.router.clone();
        peers::blocking(move || router.adopt(roster)).await
    }
}

fn other_roster() -> Failure {
    not_yet("the roster of edges is changing")
}

fn unreadable(from: &Address) -> Failure {
    Failure::unavailable(format!("the reply of the edge `{}` cannot be read", from.node))
}
