//! Opens a partition from the files of its saved state. Nothing is replayed: Kafka has the rest.

use std::sync::Arc;

use bidtally_connector::{NamedSink, Wants};
use bidtally_engine::ledger::Inline;
use bidtally_engine::recovery::replay::OnDamage;
use bidtally_engine::recovery::{Start, ledger, open};
use bidtally_state::Error;
use bidtally_state::catalog::{Catalog, SteadyClock};
use bidtally_state::merger::{Merger, Subscriber};
use fastrand::Rng;

use crate::protocol::{Partition, Topic};

/// Keeps the sinks that a partition feeds, each wanting only what this kind of partition has.
pub fn sinks_of(topic: Topic, mut sinks: Vec<NamedSink>) -> Vec<NamedSink> {
    sinks.retain_mut(|NamedSink { wants, rollups, .. }| {
        if topic == Topic::Totals {
            *wants = Wants { events: false, books: false, devices: false, ..*wants };
            return wants.totals;
        }
        rollups.clear();
        *wants = Wants { totals: false, changes: false, open_windows: false, ..*wants };
        wants.events || wants.books || wants.devices
    });
    sinks
}

/// `head` is the saved image's, if there is one. The shard comes with a ledger's partition.
pub fn open_partition(
    start: &Start,
    (partition, cluster_id): (Partition, &str),
    head: Option<&[u8]>,
    sinks: &[NamedSink],
) -> Result<(Arc<Merger>, Option<Inline>), Error> {
    let Start { folder, plan, budget, now, .. } = start;
    let mut rng = Rng::with_seed(start.seed);
    let first = || Ok(first_partition_catalog(partition, cluster_id, *now));
    let mut catalog = head.map_or_else(first, Catalog::from_head)?;
    catalog.assume_past_traffic(plan, *now);
    if let Some(inbox) = catalog.inbox.as_mut().filter(|_| plan.ledger.is_none()) {
        inbox.forget_shards();
    }
    let (merger, commons) = open(folder, plan.clone(), catalog, budget, None, &mut rng)?;
    let open_shard = || {
        let losses = &mut Vec::new();
        ledger::open(start, plan.clone(), &merger, &commons, OnDamage::Stop, losses, &mut rng)
    };
    let mut shard = (partition.topic == Topic::Ledger).then(open_shard).transpose()?;
    let subscribers = sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
    merger.adopt(&[], Vec::new(), subscribers, *now)?;
    if let Some(shard) = &mut shard {
        ledger::adopt(shard, plan, &merger)?;
        shard.shard.hear(merger.inspect(|catalog| catalog.inbox.clone()).unwrap_or_default());
    }
    Ok((merger, shard))
}

/// That of a partition that has taken nothing.
pub fn first_partition_catalog(partition: Partition, cluster_id: &str, now: i64) -> Catalog {
    let mut catalog = Catalog { inbox: Some(Default::default()), ..Catalog::default() };
    catalog.progress.clock = SteadyClock::new(now);
    catalog.writer = cluster_id.to_owned();
    if partition.topic == Topic::Ledger {
        // Each shard numbers its own batches of events.
        catalog.writer += &format!("-{:03}", partition.index);
        catalog.start_sending();
    }
    catalog
}
