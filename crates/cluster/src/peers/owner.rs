//! Runs a call wherever its partition is, and follows the partition through a handover.

use std::time::Duration;

use bidtally_routes::reply::Failure;
use bidtally_store::Backoff;
use hyper::StatusCode;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{Answer, Call, Peers, cause_of};
use crate::Setback::{self, Lasting, Passing};
use crate::protocol::Partition;
use crate::{Owned, Phase, Whereabouts};

const MOVED: StatusCode = StatusCode::MISDIRECTED_REQUEST;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(200));
const OWNER_POLL: Duration = Duration::from_millis(250);

/// Makes [`Peers::at_owner`] look for the owner again, and try again.
pub fn moved(cause: impl Into<String>) -> Failure {
    Failure::new(MOVED, cause)
}

impl Peers {
    /// The partition, for a route that another node has called.
    pub fn owned(&self, partition: Partition) -> Result<Owned, Failure> {
        if partition.index >= self.config.partitions {
            let cause = format!("this cluster has no partition {partition}");
            return Err(Failure::new(StatusCode::BAD_REQUEST, cause));
        }
        match self.cluster.find(partition) {
            Whereabouts::Here(owned) => Ok(owned),
            _ => Err(moved(format!("`{}` does not own it now", self.cluster.node()))),
        }
    }

    /// Runs `here` if this node owns the partition, and otherwise sends `call` to its owner.
    ///
    /// It tries again while there is no owner, the owner is out of reach, or the answer is
    /// [`moved`]. At the deadline it fails with a 503 that names the partition and the last cause.
    pub async fn at_owner<F: Future<Output = Answer>>(
        &self,
        partition: Partition,
        call: &Call,
        deadline: Instant,
        here: impl Fn(Owned) -> F,
    ) -> Answer {
        let mut backoff = BACKOFF;
        let cause = loop {
            let cause = match self.try_owner(partition, call, deadline, &here).await {
                Ok(answer) => return answer,
                Err(Lasting(cause)) => break cause,
                Err(Passing(cause)) => cause,
            };
            let next_try = Instant::now() + backoff.fail();
            if next_try >= deadline {
                break cause;
            }
            sleep_until(next_try).await;
        };
        Err(Failure::unavailable(format!("{partition} is unavailable: {cause}")))
    }

    async fn try_owner<F: Future<Output = Answer>>(
        &self,
        partition: Partition,
        call: &Call,
        deadline: Instant,
        here: &impl Fn(Owned) -> F,
    ) -> Result<Answer, Setback> {
        let late = |node: &str| Passing(format!("`{node}` gave no reply in time"));
        let answer = match self.cluster.find(partition) {
            Whereabouts::Nowhere => return Err(Passing("it has no owner now".into())),
            Whereabouts::Here(owned) => {
                let answer = timeout_at(deadline, here(owned.clone())).await;
                let answer = answer.map_err(|_| late(self.cluster.node()))?;
                answer.map_err(|failure| unless_ended(&owned, failure))
            }
            Whereabouts::At { node, url } => tokio::select! {
                biased;
                outcome = self.attempt(&node, &url, call) => {
                    Ok(outcome.map_err(|setback| setback.within(&format!("its owner `{node}`")))?)
                }
                () = self.until_taken_from(partition, &node) => return Err(late(&node)),
                () = sleep_until(deadline) => return Err(late(&node)),
            },
        };
        match answer {
            Ok(response) if response.status() == MOVED => Err(Passing(cause_of(&response))),
            Err(failure) if failure.status() == MOVED => Err(Passing(failure.into_cause())),
            answer => Ok(answer),
        }
    }

    /// The other end of [`at_owner`](Self::at_owner).
    pub async fn as_owner<F: Future<Output = Answer>>(
        &self,
        partition: Partition,
        here: impl FnOnce(Owned) -> F,
    ) -> Answer {
        let owned = self.owned(partition)?;
        here(owned.clone()).await.map_err(|failure| unless_ended(&owned, failure))
    }

    /// An owner that is paused neither answers nor hangs up.
    async fn until_taken_from(&self, partition: Partition, owner: &str) {
        loop {
            sleep(OWNER_POLL).await;
            match self.cluster.find(partition) {
                Whereabouts::Here(_) => return,
                Whereabouts::At { node, .. } if node != owner => return,
                _ => {}
            }
        }
    }
}

/// What a partition could not do while it came or went, its owner can do soon.
fn unless_ended(owned: &Owned, failure: Failure) -> Failure {
    let is_passing = failure.status() == StatusCode::SERVICE_UNAVAILABLE
        && matches!(owned.status().phase, Phase::Loading | Phase::Ended);
    if is_passing { moved(failure.into_cause()) } else { failure }
}
