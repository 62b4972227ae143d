//! Asks each owner of totals for its share of a query, again and again through a handover.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::peers::Peers;
use crate::{Whereabouts, peers};
use bidtally_routes::reply::Failure;
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::StatusCode;
use tokio::time::{Instant, sleep};

use super::share::{Ask, Share, partition};
use bidtally_routes::totals::query::{Coverage, Pass, listed, too_slow};

/// How long a query waits for a part to have an owner that answers.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// An owner may send a whole number of these, and at least one, which holds an ordinary answer.
const SHARE_UNIT_BYTES: usize = 256 << 10;

pub struct Gathering<'a> {
    pub peers: &'a Peers,
    pub pass: &'a Pass<'a>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    This,
    Other { node: String, url: String },
    Nobody,
}

/// Owners stop at the first, so silence at the second means one that is gone and not a slow query.
/// The rest of the time is for joining the shares.
#[derive(Clone, Copy)]
struct Deadlines {
    scans: Instant,
    replies: Instant,
}

impl Gathering<'_> {
    /// The parts that the owners' scans gave. `coverage` is told what they lack. A partition that
    /// it already has as missing is not asked, since it had no say in which groups were chosen.
    pub async fn run(&self, coverage: &mut Coverage) -> Result<Vec<Bytes>, Failure> {
        let (start, deadline) = (Instant::now(), self.pass.deadline);
        let tenths = |count| start + deadline.saturating_duration_since(start) * count / 10;
        let deadlines = Deadlines { scans: tenths(8), replies: tenths(9) };
        let mut retry_until = start + PATIENCE;
        let mut bytes_left = self.pass.rollups.queries.limits().memory_bytes;
        let mut parts = Vec::new();
        let earlier_warnings = coverage.warnings.clone();
        let mut unanswered =
            &(0..self.peers.config.partitions).collect::<BTreeSet<_>>() - &coverage.missing_parts;
        loop {
            let began = Instant::now();
            let mut owners = BTreeMap::<_, Vec<u32>>::new();
            for &index in &unanswered {
                owners.entry(self.owner_of(index)).or_default().push(index);
            }
            let bytes_max =
                (bytes_left / owners.len().max(1) / SHARE_UNIT_BYTES).max(1) * SHARE_UNIT_BYTES;
            let asks = owners.iter().map(|(owner, its)| self.ask(owner, its, bytes_max, deadlines));
            let outcomes = try_join_all(asks).await?;

            coverage.warnings.clone_from(&earlier_warnings);
            for (mut lacking, outcome) in owners.into_values().zip(outcomes) {
                let cause = outcome.map(|Share { head, part }| {
                    lacking.retain(|index| !head.parts.contains(index));
                    unanswered.retain(|index| !head.parts.contains(index));
                    coverage.behind_parts.extend(head.behind_parts);
                    coverage.waiting_for.extend(head.waiting_for);
                    coverage.note_expiry(head.expired_through);
                    if !head.heeds_reach {
                        coverage.note_expiry(self.pass.asked.period.retained_from);
                    }
                    coverage.note_windows(head.windows_seen);
                    bytes_left = bytes_left.saturating_sub(part.len());
                    parts.extend((!head.parts.is_empty()).then_some(part));
                    "its owner is taking it over, or giving it up".to_owned()
                });
                let (Ok(cause) | Err(cause)) = cause;
                if !lacking.is_empty() {
                    coverage.warnings.push(format!("part {}: {cause}", listed(lacking)));
                }
            }
            // A handover that interrupts a long scan gets the same patience as any other.
            retry_until = (retry_until + began.elapsed()).min(tenths(7));
            if unanswered.is_empty() || Instant::now() >= retry_until {
                break;
            }
            sleep(RETRY_EVERY).await;
        }
        coverage.missing_parts.extend(unanswered);
        if parts.is_empty() {
            let causes = coverage.warnings.join("; ");
            return Err(Failure::unavailable(format!("no part of the totals answers; {causes}")));
        }
        if !coverage.missing_parts.is_empty() && !self.pass.asked.takes_partial {
            return Err(Failure::unavailable(format!(
                "the answer would lack some keys; {}; ask again, or take what there is with \
                 `partial=true`",
                coverage.warnings.join("; ")
            )));
        }
        Ok(parts)
    }

    fn owner_of(&self, index: u32) -> Owner {
        match self.peers.cluster.find(partition(index)) {
            Whereabouts::Here(_) => Owner::This,
            Whereabouts::At { node, url } => Owner::Other { node, url },
            Whereabouts::Nowhere => Owner::Nobody,
        }
    }

    /// The outer error ends the query. The inner says why these parts are missing.
    async fn ask(
        &self,
        owner: &Owner,
        parts: &[u32],
        bytes_max: usize,
        deadlines: Deadlines,
    ) -> Result<Result<Share, String>, Failure> {
        let left = deadlines.scans.saturating_duration_since(Instant::now());
        let (question, timeout_ms) = (self.pass.question.clone(), left.as_millis() as u64);
        let chosen = self.pass.chosen.clone();
        let ask = Ask { question, parts: parts.to_vec(), bytes_max, timeout_ms, chosen };
        let outcome = match owner {
            Owner::Nobody => return Ok(Err("no merger owns it".into())),
            Owner::This => ask.answer(self.pass.rollups, self.peers, self.pass.query.clone()).await,
            Owner::Other { node, url } => tokio::select! {
                outcome = self.call(node, url, &ask, deadlines.replies) => outcome,
                () = self.until_one_leaves(owner, parts) => {
                    return Ok(Err(format!("the node `{node}` lost it before it answered")));
                }
            },
        };
        match outcome {
            Ok(share) => Ok(Ok(share)),
            Err(failure) => match failure.status() {
                StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Err(failure),
                StatusCode::PAYLOAD_TOO_LARGE if self.pass.query.needs_groups() => {
                    Err(Failure::new(
                        StatusCode::UNPROCESSABLE_ENTITY,
                        "the groups of `per` that pass `where` are too many to send to a node; narrow \
                     `where`, or raise `max_body`",
                    ))
                }
                StatusCode::GATEWAY_TIMEOUT => Err(too_slow(self.pass.asked.timeout)),
                _ => Ok(Err(failure.into_cause())),
            },
        }
    }

    async fn call(&self, node: &str, url: &str, ask: &Ask, by: Instant) -> Result<Share, Failure> {
        let response = self.peers.call(node, url, &ask.call(), by).await?;
        let failure = match response.status() {
            StatusCode::OK => {
                let share = Share::decode(response.body());
                // A part that was not asked for would count twice.
                match share.filter(|it| it.head.parts.iter().all(|one| ask.parts.contains(one))) {
                    Some(share) => return Ok(share),
                    None => Failure::unavailable("its reply cannot be read"),
                }
            }
            status => Failure::new(status, peers::cause_of(&response)),
        };
        if failure.status().is_client_error() {
            return Err(failure);
        }
        Err(Failure::new(failure.status(), format!("the node `{node}`: {}", failure.into_cause())))
    }

    /// A node that hangs loses its partitions long before a call to it times out.
    async fn until_one_leaves(&self, owner: &Owner, parts: &[u32]) {
        loop {
            sleep(RETRY_EVERY).await;
            if parts.iter().any(|&index| self.owner_of(index) != *owner) {
                return;
            }
        }
    }
}
