//! `GET /v1/rollups` and `GET /v1/rollups/NAME`.

mod list;
mod output;
mod parameters;
mod period;

use std::sync::Arc;
use std::time::Duration;

use bidtally_engine::{Engine, Queries};
use bidtally_plan::{Plan, Rollup, format_duration};
use bidtally_rollup::query::{self, Chosen, Query, QueryError};
use bidtally_state::StoredTotals;
use bytes::Bytes;
use hyper::{Response, StatusCode, Uri};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::Totals;
use crate::reply::Failure;
pub use list::{RollupList, describe};
pub use output::{Coverage, HEADERS, READINGS, Rows, listed};
pub use parameters::{Asked, Parameters, Question, TIMEOUT_MAX};
pub use period::Period;

const PREFIX: &str = "/v1/rollups";
/// Queries that run, and that wait to.
const UNDER_WAY_MAX: usize = 128;

/// Admits queries, and answers them.
pub struct Rollups {
    plan: Arc<Plan>,
    pub queries: Queries,
    places: Semaphore,
    /// A query keeps its turn while other nodes work, and they need no turn to do so. One bound
    /// for both would let two nodes wait for each other.
    turns: Semaphore,
}

/// One reading of the windows. A query with `per` makes two, and the first chooses its groups.
pub struct Pass<'a> {
    pub rollups: &'a Rollups,
    pub asked: &'a Asked,
    pub question: &'a Question,
    pub query: Arc<Query>,
    pub chosen: Chosen,
    pub deadline: Instant,
}

impl Rollups {
    pub fn new(engine: &Engine) -> Rollups {
        let queries = Queries::new(engine.clone());
        Rollups {
            plan: engine.plan().clone(),
            places: Semaphore::new(UNDER_WAY_MAX),
            turns: Semaphore::new(queries.at_once_max()),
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

    pub async fn answer(
        &self,
        totals: &impl Totals,
        name: &str,
        uri: &Uri,
    ) -> Result<Response<Bytes>, Failure> {
        let asked = Asked::read(uri, self.named(name)?)?;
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
        let own = timeout_at(deadline, totals.own_windows(&self.queries)).await;
        let own = own.map_err(|_| late("the latest counts are still being stored"))??;
        let turn = timeout_at(deadline, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| late("other queries are running"))?;

        let pass = |question, query: Query, chosen: Chosen, deadline| {
            let query = Arc::new(query.among(chosen.clone()));
            Pass { rollups: self, asked: &asked, question, query, chosen, deadline }
        };
        let choosing = asked.choosing();
        let work = async {
            let (mut chosen, mut coverage) = (Chosen::default(), Coverage::whole());
            if query.needs_groups() {
                // An owner that hangs may use up this scan's time, which must leave some over.
                let halfway = arrival + asked.timeout / 2;
                let pass = pass(&choosing, self.check(&choosing).await?, chosen, halfway);
                let finish =
                    |answer: query::Answer, coverage| Ok((answer.into_chosen()?, coverage));
                (chosen, coverage) = pass.scan(totals, own.clone(), coverage, finish).await?;
            }
            let (format, period) = (asked.format, asked.period.clone());
            let finish = move |answer: query::Answer, coverage| {
                output::render(answer, format, &period, &coverage)
            };
            pass(&asked.question, query, chosen, deadline).scan(totals, own, coverage, finish).await
        };
        timeout_at(deadline, work).await.map_err(|_| too_slow(asked.timeout))?
    }

    /// Parsing SQL starts a thread and waits for it, which bidders on this one cannot.
    pub async fn check(&self, question: &Question) -> Result<Query, Failure> {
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

impl Pass<'_> {
    /// Reads the windows, and hands the rows and what they lack to `finish` on the scan's thread.
    async fn scan<T: Send + 'static>(
        self,
        totals: &impl Totals,
        own: Option<StoredTotals>,
        mut coverage: Coverage,
        finish: impl FnOnce(query::Answer, Coverage) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, Failure> {
        let (parts, question) = (totals.gather(&self, &mut coverage).await?, self.question.clone());
        let period = self.asked.period.clone();
        let finished = self.rollups.queries.run(self.query, move |mut scan| {
            if let Some(own) = own {
                coverage.note_expiry(question.feed(&own, &mut scan)?);
            }
            for part in parts {
                scan.add_part(Box::new(std::io::Cursor::new(part)))?;
            }
            coverage.note_windows(scan.windows_seen());
            scan.fill_within(coverage.known(&period));
            finish(scan.into_answer()?, coverage)
        });
        Ok(finished.await?)
    }
}

pub fn too_slow(timeout: Duration) -> Failure {
    let cause = format!(
        "the query did not end within {}; narrow `from` and `to`, simplify `where`, or raise \
         `timeout`",
        format_duration(timeout)
    );
    Failure::new(StatusCode::GATEWAY_TIMEOUT, cause)
}
