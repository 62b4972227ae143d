//! The metrics of de-duplication and joins.
//!
//! In a cluster only its owner shows a shard, so sums over all nodes count nothing twice.

use bidtally_engine::KeyedStatus;

use super::Page;
use crate::api::status::ServerStatus;

pub(super) fn render(page: &mut Page, status: &ServerStatus) {
    let shards = match &status.cluster {
        None => vec![(String::new(), &status.engine.keyed)],
        Some(cluster) => Vec::from_iter(
            cluster.owned().map(|it| (format!(",partition=\"{}\"", it.name), &it.status.keyed)),
        ),
    };
    let mut add = |name, help, joins_only: bool, value: fn(&KeyedStatus) -> u64| {
        page.family(name, help);
        for (labels, operators) in &shards {
            for (stream, one) in operators.iter().filter(|(_, one)| one.is_join || !joins_only) {
                page.sample(&format!("{{stream=\"{stream}\"{labels}}}"), value(one));
            }
        }
    };
    add("keyed_rows_total", "Rows that a dedup or a join has given.", false, |it| it.rows);
    add("keyed_repeats_total", "Records left out as repeats of a key.", false, |it| it.repeats);
    add("keyed_skipped_rows_total", "Rows that a rollup skipped.", false, |it| it.skipped_rows);
    add("keyed_keys", "Keys remembered.", false, |it| it.keys);
    add("keyed_stored_bytes", "Size of keys and waiting records.", false, |it| it.stored_bytes);
    add("join_matched_total", "Rows that have a match.", true, |it| it.matched);
    add("join_unmatched_total", "Rows that have none.", true, |it| it.unmatched);
    add("join_waiting", "Records that wait for their match.", true, |it| it.waiting);
    add("join_unbooked_total", "Rows that the ledger would not take.", true, |it| it.unbooked);
    add("join_failed_values_total", "Values that became NULL.", true, |it| it.failed_values);
    page.family("keyed_queue_bytes", "Size of the records that have yet to be looked at.");
    let owned =
        status.cluster.as_ref().map(|it| it.owned().map(|it| it.status.keyed_queue_bytes).sum());
    page.sample("", owned.unwrap_or(status.engine.keyed_queue_bytes));
}
