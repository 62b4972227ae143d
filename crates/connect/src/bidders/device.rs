//! Works out a device's next record from the stored one and its news.

use bidtally_connector::{CapOwner, DeviceRow};
use bidtally_expr::Nanos;

use super::record::{Count, Record, integer};
use super::shards::Shards;

/// With the longest ids, a record stays under a third of Aerospike's usual limit of 1 MiB.
const COUNTS_MAX: usize = 1000;
/// The least time for which a forgotten device's revision stays, to refuse what came before it.
const FORGOTTEN_FOR_MS: i64 = 24 * 60 * 60 * 1000;

/// `None` if there is nothing to write. `news` is one device's, in order. A `shard` of a cluster
/// goes by its own revisions, and forgets no other's counts, since each shard gets here in its own time.
pub fn updated(
    stored: Option<Record>,
    news: &[&DeviceRow],
    shard: Option<u32>,
    now_ms: i64,
) -> Option<Record> {
    let seen = stored.as_ref().and_then(|stored| match shard {
        Some(shard) => stored.shards.revisions.get(&shard).copied(),
        None => Some(stored.revision),
    });
    let mut news = news.iter().filter(|row| Some(integer(row.revision)) > seen).peekable();
    news.peek()?;

    let mut record = stored.unwrap_or_default();
    // Every write raises it, so that a writer who read the record before is refused.
    record.revision = record.revision.saturating_add(1);
    // It never moves back, so the revision outlasts every count that a stale writer could bring.
    let mut expires_ms = record.expires_ms.unwrap_or(0);
    for row in news {
        record.revision = record.revision.max(integer(row.revision));
        let Shards { revisions, of_counts } = &mut record.shards;
        revisions.extend(shard.map(|shard| (shard, integer(row.revision))));
        let Some(new) = &row.count else {
            let is_others = |name: &String| {
                of_counts.get(name).zip(shard).is_some_and(|(&its, own)| its != own)
            };
            record.counts.retain(|name, _| is_others(name));
            expires_ms = expires_ms.max(now_ms + FORGOTTEN_FOR_MS);
            continue;
        };
        let count = Count {
            impressions: integer(new.impressions),
            capped_until_ms: new.capped_until.map_or(0, millis_up),
            expires_ms: millis_up(new.expires),
        };
        expires_ms = expires_ms.max(count.expires_ms);
        of_counts.extend(shard.map(|shard| (name(&new.owner), shard)));
        record.counts.insert(name(&new.owner), count);
    }
    record.expires_ms = Some(expires_ms);
    trim(&mut record, now_ms);
    (expires_ms > now_ms).then_some(record)
}

fn name(owner: &CapOwner) -> String {
    match owner {
        CapOwner::Campaign(id) => format!("campaign:{id}"),
        CapOwner::Account(id) => format!("account:{id}"),
    }
}

/// Drops what has expired, and then what matters least: counts that stop no bid, and end soonest.
fn trim(record: &mut Record, now_ms: i64) {
    record.counts.retain(|_, count| count.expires_ms > now_ms);
    if record.counts.len() > COUNTS_MAX {
        let mut counts: Vec<_> = std::mem::take(&mut record.counts).into_iter().collect();
        counts.sort_by_key(|(_, count)| (count.capped_until_ms.max(now_ms), count.expires_ms));
        record.counts = counts.into_iter().rev().take(COUNTS_MAX).collect();
    }
}

/// Rounds up, so that a cap never ends early.
fn millis_up(time: Nanos) -> i64 {
    time.saturating_add(999_999).div_euclid(1_000_000)
}

#[cfg(test)]
mod tests {
    use bidtally_connector::DeviceCount;

    use super::*;

    fn seen(revision: u64, campaign: &str, capped_ms: Option<i64>, expires_ms: i64) -> DeviceRow {
        let count = DeviceCount {
            owner: CapOwner::Campaign(campaign.into()),
            impressions: revision,
            capped_until: capped_ms.map(|time| time * 1_000_000),
            expires: expires_ms * 1_000_000 - 1,
        };
        DeviceRow { device: "d".into(), revision, count: Some(count) }
    }

    fn names(record: &Record) -> Vec<&str> {
        record.counts.keys().map(String::as_str).collect()
    }

    #[test]
    fn a_record_lasts_as_long_as_its_last_count_and_sheds_the_others() {
        let first = updated(None, &[&seen(1, "a", None, 900), &seen(2, "b", None, 200)], None, 100);
        assert_eq!(first.as_ref().unwrap().expires_ms, Some(900));
        let second = updated(first, &[&seen(3, "c", Some(400), 500)], None, 200).unwrap();
        assert_eq!(names(&second), ["campaign:a", "campaign:c"]);
        assert_eq!(second.counts["campaign:c"], [3, 400, 500].into());
        assert_eq!((second.revision, second.expires_ms), (3, Some(900)));
    }

    #[test]
    fn news_that_has_expired_makes_no_record() {
        assert_eq!(updated(None, &[&seen(1, "a", None, 100)], None, 100), None);
    }

    #[test]
    fn a_batch_that_overlaps_the_last_brings_only_its_new_rows() {
        let (old, new) = (seen(1, "a", None, 900), seen(3, "b", None, 900));
        let forget = DeviceRow { device: "d".into(), revision: 2, count: None };
        let forgotten = updated(None, &[&old, &forget], None, 100);
        assert_eq!(forgotten.as_ref().unwrap().expires_ms, Some(100 + FORGOTTEN_FOR_MS));
        assert_eq!(updated(forgotten.clone(), &[&old, &forget], None, 200), None);
        assert_eq!(names(&updated(forgotten, &[&old, &new], None, 200).unwrap()), ["campaign:b"]);
    }

    #[test]
    fn a_full_record_keeps_the_counts_that_stop_bids() {
        let mut news = vec![seen(1, "capped", Some(150), 150)];
        news.extend((2..1200).map(|n| seen(n, &n.to_string(), None, 1000 + n as i64)));
        let record = updated(None, &news.iter().collect::<Vec<_>>(), None, 100).unwrap();
        assert_eq!(record.counts.len(), COUNTS_MAX);
        let has = |id: &str| record.counts.contains_key(&format!("campaign:{id}"));
        assert!(has("capped") && has("201") && !has("200"));
    }
}
