//! Opens a partition from the files of its saved state. Nothing is replayed: Kafka has the rest.

use std::sync::Arc;

use bidtally_connector::{NamedSink, Wants};
use bidtally_engine::ledger::Inline;
use bidtally_engine::recovery::replay::OnDamage;
use bidtally_engine::recovery::{Start, ledger, open};
use bidtally_state::Error;
use bidtally_state::manifest::{Manifest, SteadyClock};
use bidtally_state::window_store::{Subscriber, WindowStore};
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

/// `head` is the saved snapshot's, if there is one. The shard comes with a ledger's partition.
pub fn open_partition(
    start: &Start,
    (partition, cluster_id): (Partition, &str),
    head: Option<&[u8]>,
    sinks: &[NamedSink],
) -> Result<(Arc<WindowStore>, Option<Inline>), Error> {
    let Start { folder, plan, budget, now, .. } = start;
    let mut rng = Rng::with_seed(start.seed);
    let first = || Ok(first_partition_manifest(partition, cluster_id, *now));
    let mut manifest = head.map_or_else(first, Manifest::from_head)?;
    manifest.assume_past_traffic(plan, *now);
    if let Some(inbox) = manifest.inbox.as_mut().filter(|_| plan.ledger.is_none()) {
        inbox.forget_shards();
    }
    let (window_store, counter_context) =
        open(folder, plan.clone(), manifest, budget, None, &mut rng)?;
    let open_shard = || {
        let losses = &mut Vec::new();
        ledger::open(
            start,
            plan.clone(),
            &window_store,
            &counter_context,
            OnDamage::Stop,
            losses,
            &mut rng,
        )
    };
    let mut shard = (partition.topic == Topic::Ledger).then(open_shard).transpose()?;
    let subscribers = sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
    window_store.adopt(&[], Vec::new(), subscribers, *now)?;
    if let Some(shard) = &mut shard {
        ledger::adopt(shard, plan, &window_store)?;
        shard
            .shard
            .hear(window_store.inspect(|manifest| manifest.inbox.clone()).unwrap_or_default());
    }
    Ok((window_store, shard))
}

/// That of a partition that has taken nothing.
pub fn first_partition_manifest(partition: Partition, cluster_id: &str, now: i64) -> Manifest {
    let mut manifest = Manifest { inbox: Some(Default::default()), ..Manifest::default() };
    manifest.progress.clock = SteadyClock::new(now);
    manifest.writer = cluster_id.to_owned();
    if partition.topic == Topic::Ledger {
        // Each shard numbers its own batches of events.
        manifest.writer += &format!("-{:03}", partition.index);
        manifest.start_sending();
    }
    manifest
}
