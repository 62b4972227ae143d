//! A keyed request at an edge of a cluster, which only its key's owner may count.

use std::time::Duration;

use bidtally_cluster::api::ClusterApi;
use bidtally_cluster::keyed::{Verdict, is_passing};
use bidtally_engine::Payload;
use bidtally_routes::reply::Failure;
use bidtally_store::Backoff;
use tokio::time::{Instant, sleep};

use super::receipt::Taken;
use super::{Intake, current};
use crate::head::Head;

/// How long a request waits for a change of the roster to spread, or for a reload.
const PATIENCE: Duration = Duration::from_secs(3);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));

impl Intake {
    pub(super) async fn take_keyed(
        &self,
        head: Head<'_>,
        stream: usize,
        payload: Payload<'_>,
        key: &[u8],
    ) -> Result<Taken, Failure> {
        let (deadline, mut backoff) = (Instant::now() + PATIENCE, BACKOFF);
        loop {
            match self.try_keyed(head, stream, payload, key).await {
                Err(failure) if is_passing(&failure) && Instant::now() >= deadline => {
                    return Err(Failure::unavailable(failure.into_cause()));
                }
                Err(failure) if is_passing(&failure) => sleep(backoff.fail()).await,
                outcome => return outcome,
            }
        }
    }

    async fn try_keyed(
        &self,
        head: Head<'_>,
        stream: usize,
        payload: Payload<'_>,
        key: &[u8],
    ) -> Result<Taken, Failure> {
        // After a reload, only the engine that is in force knows this edge's keys.
        let latest = current::current();
        let name = &self.running.engine.plan().streams[stream].name;
        let Some(ClusterApi { keyed, .. }) = &latest.running.cluster else {
            return self.submit(head, stream, payload, Some(key)).await.map(Taken::Here);
        };
        match keyed.judge(name, key).await? {
            Verdict::Count(_permit) => {
                self.submit(head, stream, payload, Some(key)).await.map(Taken::Here)
            }
            Verdict::Repeated(receipt) => Ok(Taken::Here(receipt)),
            Verdict::PassTo(owner) => {
                keyed.pass(&owner, (name, key), payload).await.map(Taken::Elsewhere)
            }
        }
    }
}
