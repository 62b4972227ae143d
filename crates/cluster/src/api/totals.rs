//! The totals of a cluster: each order goes to the owner of every partition.

use std::time::Duration;

use bidtally_engine::{FlushError, Queries, Resend, Resent};
use bidtally_routes::input;
use bidtally_routes::reply::{self, Answer, Failure, aside, blocking};
use bidtally_routes::totals::query::{Coverage, Pass};
use bidtally_routes::totals::{Flushed, Totals};
use bidtally_state::{Held, Release, StoredTotals};
use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::ClusterApi;
use super::gather::Gathering;
use crate::peers::{self, Call};
use crate::protocol::{Partition, Topic};
use crate::sources::is_edge;
use crate::{Owned, Phase};

const FLUSH_WAIT_MAX: Duration = Duration::from_secs(60);
const OTHER_EDGES_WAIT_MAX: Duration = Duration::from_secs(10);
const EXPIRE_WAIT_MAX: Duration = Duration::from_secs(20);
const NODES_WAIT_MAX: Duration = Duration::from_secs(5);
const RESEND_WAIT_MAX: Duration = Duration::from_secs(45);
const FAILURES_SHOWN_MAX: usize = 5;
/// The largest reply. A partition lists the start of each window that it holds, in about 20 bytes.
const REPLY_BYTES_MAX: usize = 64 << 20;

/// What a node asks of a partition's owner.
trait Order: Serialize {
    const ROUTE: &str;
    async fn carry_out(&self, owned: Owned) -> Answer;
}

#[derive(Serialize, Deserialize)]
struct Flush(Partition);

#[derive(Serialize, Deserialize)]
struct Expire {
    partition: Partition,
    /// `None` only asks what it holds.
    release: Option<Release>,
}

#[derive(Serialize, Deserialize)]
struct SendAgain {
    partition: Partition,
    sink: String,
    order: Resend,
}

impl Totals for ClusterApi {
    /// The edges send, the shards book, and the totals publish. Only this node's records are
    /// promised, so another edge that does not answer is just named.
    async fn flush(&self) -> Result<Flushed, Failure> {
        let (deadline, call) = (Instant::now() + FLUSH_WAIT_MAX, Call::new("flush/edge", ""));
        let others = self.peers.ask_others::<IgnoredAny>(is_edge, &call, OTHER_EDGES_WAIT_MAX);
        let (sent, others) = tokio::join!(self.engine.flush(), others);
        let node = self.peers.cluster.node();
        sent.map_err(|error| Failure::unavailable(format!("`{node}`: {error}")))?;

        let flush = async |topic| {
            let replies = self.order::<_, IgnoredAny>(&[topic], Flush, deadline).await;
            Vec::from_iter(replies.into_iter().filter_map(Result::err).map(Failure::into_cause))
        };
        // Each operator's rows cross to the shards of the next, and the ledger's shards pass events
        // to each other.
        let keyed = std::iter::repeat_n(Topic::Keyed, self.engine.plan().keyed_depth());
        let mut failures = Vec::new();
        for topic in keyed.chain([Topic::Ledger; 2]) {
            if failures.is_empty() {
                failures = flush(topic).await;
            }
        }
        if failures.is_empty() || Instant::now() + OTHER_EDGES_WAIT_MAX < deadline {
            failures.extend(flush(Topic::Totals).await);
        }
        if let more @ 1.. = failures.len().saturating_sub(FAILURES_SHOWN_MAX) {
            failures.truncate(FAILURES_SHOWN_MAX);
            failures.push(format!("and {more} more"));
        }
        if !failures.is_empty() {
            return Err(Failure::unavailable(failures.join("; ")));
        }
        let silent = others.into_iter().filter(|(_, reply)| reply.is_none());
        Ok(Flushed { flushed: true, waiting_for: Some(silent.map(|(node, _)| node).collect()) })
    }

    async fn held(&self) -> Result<Held, Failure> {
        self.expire(None).await
    }

    async fn let_go(&self, release: Release) -> Result<(), Failure> {
        self.expire(Some(&release)).await?;
        // An edge goes by the promise only to refuse a change of meaning, so one that misses this
        // call loses nothing.
        let call = Call::json("expire/node", &release);
        self.peers.ask_others::<IgnoredAny>(|_| true, &call, NODES_WAIT_MAX).await;
        self.engine.let_go(release).await
    }

    async fn resend(&self, sink: &str, order: Resend) -> Result<Resent, Failure> {
        let order = |partition| SendAgain { partition, sink: sink.into(), order: order.clone() };
        let replies = self.order(&Topic::ALL, order, Instant::now() + RESEND_WAIT_MAX).await;
        replies.into_iter().try_fold(Resent::default(), |all, one| Ok(join(all, one?)))
    }

    async fn own_windows(&self, _: &Queries) -> Result<Option<StoredTotals>, Failure> {
        Ok(None)
    }

    async fn gather(
        &self,
        pass: &Pass<'_>,
        coverage: &mut Coverage,
    ) -> Result<Vec<Bytes>, Failure> {
        Gathering { peers: &self.peers, pass }.run(coverage).await
    }
}

impl ClusterApi {
    /// The partitions of these topics. Only the topics that the config needs have any.
    pub(super) fn partitions(&self, topics: &[Topic]) -> impl Iterator<Item = Partition> {
        let exists = |topic: &&Topic| topic.is_in(self.engine.plan());
        topics.iter().filter(exists).flat_map(|it| it.partitions(self.peers.config.partitions))
    }

    async fn order<O: Order, T: DeserializeOwned>(
        &self,
        topics: &[Topic],
        order_for: impl Fn(Partition) -> O,
        deadline: Instant,
    ) -> Vec<Result<T, Failure>> {
        let ask = async |partition| {
            let order = order_for(partition);
            let call = Call { reply_bytes_max: REPLY_BYTES_MAX, ..Call::json(O::ROUTE, &order) };
            let here = |owned| order.carry_out(owned);
            peers::read(self.peers.at_owner(partition, &call, deadline, here).await)
        };
        peers::all(self.partitions(topics).map(&ask).collect()).await
    }

    /// It fails unless every partition answers, since a count that lacks one would be too low.
    async fn expire(&self, release: Option<&Release>) -> Result<Held, Failure> {
        let order = |partition| Expire { partition, release: release.cloned() };
        let mut whole = Held::default();
        for held in self.order(&Topic::ALL, order, Instant::now() + EXPIRE_WAIT_MAX).await {
            whole.add(held?);
        }
        Ok(whole)
    }

    pub(super) async fn answer_for_totals(&self, route: &str, body: &[u8]) -> Answer {
        match route {
            "flush/edge" => Totals::flush(&self.engine).await.map(|_| reply::ok(&true)),
            "expire/node" => {
                self.engine.let_go(input::json(body)?).await.map(|()| reply::ok(&true))
            }
            Flush::ROUTE => {
                let order: Flush = input::json(body)?;
                self.peers.as_owner(order.0, |owned| order.carry_out(owned)).await
            }
            Expire::ROUTE => {
                let order: Expire = input::json(body)?;
                self.peers.as_owner(order.partition, |owned| order.carry_out(owned)).await
            }
            SendAgain::ROUTE => {
                let order: SendAgain = input::json(body)?;
                self.peers.as_owner(order.partition, |owned| order.carry_out(owned)).await
            }
            _ => Err(super::no_such_route()),
        }
    }
}

impl Order for Flush {
    const ROUTE: &str = "flush/partition";

    async fn carry_out(&self, owned: Owned) -> Answer {
        match owned.flush().await {
            Ok(()) => Ok(reply::ok(&true)),
            Err(FlushError::Cluster(cause)) if owned.status().phase == Phase::Stopped => {
                Err(Failure::unavailable(cause))
            }
            Err(FlushError::Cluster(cause)) => Err(peers::moved(cause)),
            Err(error) => Err(Failure::unavailable(format!("{}: {error}", owned.partition()))),
        }
    }
}

impl Order for Expire {
    const ROUTE: &str = "expire/partition";

    async fn carry_out(&self, owned: Owned) -> Answer {
        let release = self.release.clone();
        let held = blocking(move || {
            let held = owned.held().ok_or("it is not serving")?;
            release.map_or(Ok(()), |release| owned.let_go(&release)).map(|()| held)
        });
        Ok(reply::ok(&held.await.map_err(|failure| peers::moved(failure.into_cause()))?))
    }
}

impl Order for SendAgain {
    const ROUTE: &str = "resend";

    async fn carry_out(&self, owned: Owned) -> Answer {
        let (sink, order, partition) = (self.sink.clone(), self.order.clone(), self.partition);
        let resent = aside(move || {
            let resent = owned.resend(&sink, &order).ok_or(peers::moved("it is not serving"))?;
            resent.map_err(|cause| Failure::unavailable(format!("{partition}: {cause}")))
        });
        Ok(reply::ok(&resent.await?))
    }
}

/// Each partition has a part of the same windows, and each shard has events of its own.
fn join(all: Resent, one: Resent) -> Resent {
    Resent {
        is_known: all.is_known || one.is_known,
        gets_rollups: all.gets_rollups || one.gets_rollups,
        windows: all.windows.max(one.windows),
        left: all.left.max(one.left),
        lost_events: all.lost_events.saturating_add(one.lost_events),
        error: all.error.or(one.error),
    }
}
