//! `GET /v1/rollups` and `GET /v1/rollups/NAME`.

mod gather;
mod list;
mod output;
mod parameters;
pub(super) mod period;
mod share;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bidtally_cluster::peers::Peers;
use bidtally_engine::{Engine, Queries};
use bidtally_plan::{Plan, Rollup, format_duration};
use bidtally_rollup::query;
use bidtally_rollup::query::{Chosen, Query, QueryError};
use bidtally_routes::reply::Failure;
use bidtally_state::StoredTotals;
use hyper::{StatusCode, Uri};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Api};
use crate::connection::Peer;
use crate::openapi::Shape;
pub(super) use list::{RollupList, describe};
use output::{Coverage, Rendered};
use parameters::{Asked, Question};
pub(super) use share::answer_node;

const PREFIX: &str = "/v1/rollups";
/// Queries that run, and that wait to.
const UNDER_WAY_MAX: usize = 128;

/// Admits queries, and answers them.
pub(crate) struct Rollups {
    plan: Arc<Plan>,
    queries: Queries,
    places: Semaphore,
    /// A query keeps its turn while other nodes work, and they need no turn to do so. One bound
    /// for both would let two nodes wait for each other.
    turns: Semaphore,
    /// Bytes of answers that clients have yet to read.
    unread: Arc<Semaphore>,
}

/// Where the windows are: a lone node has `totals`, and a node of a cluster has `peers`.
struct Source<'a> {
    totals: Option<StoredTotals>,
    peers: Option<&'a Peers>,
}

/// One reading of the windows. A query with `per` makes two, and the first chooses its groups.
struct Pass<'a> {
    asked: &'a Asked,
    question: &'a Question,
    query: Query,
    chosen: Chosen,
    deadline: Instant,
}

pub(super) fn shape_of_query(it: &mut Shape) {
    let names = it.plan.rollups.iter().map(|rollup| rollup.name.as_str());
    it.argument("A rollup of the config.", names).query::<parameters::Parameters>();
    output::shape(it);
    it.fails(&[422, 500, 502, 504]);
}

impl Api {
    pub(super) async fn query(&self, name: &str, uri: &Uri, peer: &Peer) -> Answer {
        let (rollups, peers) = (&self.running.rollups, self.running.peers.as_deref());
        let asked = Asked::read(uri, rollups.named(name)?)?;
        peer.unless_gone(rollups.answer(asked, peers)).await
    }
}

impl Rollups {
    pub fn new(engine: &Engine) -> Rollups {
        let queries = Queries::new(engine.clone());
        let unread_bytes_max = queries.limits().memory_bytes * queries.at_once_max();
        Rollups {
            plan: engine.plan().clone(),
            places: Semaphore::new(UNDER_WAY_MAX),
            turns: Semaphore::new(queries.at_once_max()),
            unread: Arc::new(Semaphore::new(unread_bytes_max)),
            queries,
        }
    }

    fn named(&self, name: &str) -> Result<&Rollup, Failure> {
        // Twice the longest name. Finding the nearest takes time in proportion to the length.
        const NAME_BYTES_MAX: usize = 256;
        self.plan.rollup_index(name).map(|index| &self.plan.rollups[index]).ok_or_else(|| {
            let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
            let known = self.plan.rollups.iter().map(|rollup| rollup.name.as_str());
            let hint = match bidtally_expr::nearest(name, known) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("GET {PREFIX} lists them"),
            };
            Failure::new(StatusCode::NOT_FOUND, format!("unknown rollup `{name}`; {hint}"))
        })
    }

    async fn answer(&self, asked: Asked, peers: Option<&Peers>) -> Answer {
        let _place = self.places.try_acquire().map_err(|_| {
            Failure::unavailable(format!("{UNDER_WAY_MAX} queries are under way already"))
        })?;
        let arrival = Instant::now();
        let deadline = arrival + asked.timeout;
        let query = self.check(&asked.question).await?;
        let late = |cause: &str| {
            let timeout = format_duration(asked.timeout);
            Failure::unavailable(format!("the query could not start within {timeout}: {cause}"))
        };
        let totals = match peers {
            Some(_) => None,
            None => {
                let totals = timeout_at(deadline, self.queries.fresh_totals()).await;
                let totals =
                    totals.map_err(|_| late("the latest counts are still being stored"))?;
                Some(totals.map_err(|error| Failure::unavailable(error.to_string()))?)
            }
        };
        let turn = timeout_at(deadline, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| late("other queries are running"))?;

        let work = async {
            let (asked, source) = (&asked, Source { totals, peers });
            let mut coverage = Coverage::whole();
            let mut chosen = Chosen::default();
            if query.needs_groups() {
                // An owner that hangs may use up this scan's time, which must leave some over.
                let (question, deadline) = (asked.question.choosing(), arrival + asked.timeout / 2);
                let query = self.check(&question).await?;
                let pass = Pass { asked, question: &question, query, chosen, deadline };
                let finish =
                    |answer: query::Answer, coverage| Ok((answer.into_chosen()?, coverage));
                (chosen, coverage) = self.scan(pass, &source, coverage, finish).await?;
            }
            let pass = Pass { asked, question: &asked.question, query, chosen, deadline };
            let (format, period) = (asked.format, asked.period.clone());
            let finish = move |answer: query::Answer, coverage| {
                Rendered::new(answer, format, &period, &coverage)
            };
            self.scan(pass, &source, coverage, finish).await
        };
        let rendered = timeout_at(deadline, work).await.map_err(|_| too_slow(asked.timeout))??;
        Ok(rendered.into_response(&self.unread)?.map(Body::new))
    }

    /// Reads the windows, and hands the rows and what they lack to `finish` on the scan's thread.
    async fn scan<T: Send + 'static>(
        &self,
        Pass { asked, question, query, chosen, deadline }: Pass<'_>,
        source: &Source<'_>,
        mut coverage: Coverage,
        finish: impl FnOnce(query::Answer, Coverage) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, Failure> {
        let (query, mut parts) = (Arc::new(query.among(chosen.clone())), Vec::new());
        if let Some(peers) = source.peers {
            let (query, chosen) = (&query, &chosen);
            let gathering =
                gather::Gathering { rollups: self, peers, query, question, chosen, asked };
            parts = gathering.run(deadline, &mut coverage).await?;
        }
        let (totals, question) = (source.totals.clone(), question.clone());
        let finished = self.queries.run(query, move |mut scan| {
            if let Some(totals) = totals {
                coverage.note_expiry(question.feed(&totals, &mut scan)?);
            }
            for part in parts {
                scan.add_part(Box::new(std::io::Cursor::new(part)))?;
            }
            coverage.note_windows(scan.windows_seen());
            finish(scan.into_answer()?, coverage)
        });
        Ok(finished.await?)
    }

    /// Parsing SQL starts a thread and waits for it, which bidders on this one cannot.
    async fn check(&self, question: &Question) -> Result<Query, Failure> {
        let (plan, question) = (self.plan.clone(), question.clone());
        let checked = tokio::task::spawn_blocking(move || {
            let Some(rollup) = plan.rollups.iter().find(|one| one.id == question.rollup) else {
                return Err(QueryError::Failed(
                    "its config lacks this rollup, or gives it another meaning".into(),
                ));
            };
            Query::new(rollup, question.clauses())
        });
        Ok(checked.await.unwrap_or(Err(QueryError::Stopped))?)
    }
}

fn too_slow(timeout: Duration) -> Failure {
    let cause = format!(
        "the query did not end within {}; narrow `from` and `to`, simplify `where`, or raise \
         `timeout`",
        format_duration(timeout)
    );
    Failure::new(StatusCode::GATEWAY_TIMEOUT, cause)
}
