//! A cluster's metrics. Only its owner shows a partition, and only an edge its own backlog, so
//! sums over all nodes count nothing twice.

use std::collections::BTreeMap;

use bidtally_cluster::api::overview::Overview;
use bidtally_cluster::{EdgeStatus, Phase};

use super::Page;

pub(super) fn render(page: &mut Page, overview: &Overview) {
    let Overview { errors, nodes, partitions, unowned, sources, .. } = overview;
    page.family("cluster_errors", "Faults between this node and Kafka, the state or its peers.");
    page.sample("", errors.len());
    page.family("cluster_nodes", "Nodes that this one knows. One with both roles is under each.");
    for role in ["edge", "merger"] {
        for (state, is_up) in [("up", true), ("silent", false)] {
            let members = nodes.iter().map(|node| &node.member);
            let found = members.filter(|it| it.is_up == is_up && it.has_role(role));
            page.sample(&format!("{{role=\"{role}\",state=\"{state}\"}}"), found.count());
        }
    }
    page.family(
        "cluster_nodes_disagreeing",
        "Nodes that are up with another plan or other lookup rows.",
    );
    page.sample("", nodes.iter().filter(|node| node.member.is_up && !node.plan_agrees).count());
    page.family("cluster_partitions", "Partitions of totals and of the ledger.");
    page.sample("", partitions.len() + unowned.len());
    page.family("cluster_partitions_unowned", "Those that no merger owns.");
    page.sample("", unowned.len());
    page.family("cluster_sources_unread", "Pulled sources whose edge is not up.");
    page.sample("", sources.iter().filter(|source| source.error.is_some()).count());
    page.family("cluster_losses", "Edges that lost a data folder, until that is acknowledged.");
    page.sample("", overview.losses.len());
    if let Some(status) = &overview.backlog {
        backlog(page, status);
    }
    owned(page, overview);
}

fn backlog(page: &mut Page, status: &EdgeStatus) {
    page.family("edge_up", "0 while this edge cannot send.");
    page.sample("", u8::from(status.error.is_none()));
    page.family("edge_unsent_bytes", "What this edge has counted and not yet sent.");
    page.sample("", status.unsent_bytes);
    page.family("edge_unsent_seconds", "Age of the oldest of it.");
    page.sample("", status.unsent_seconds);
    page.family("edge_sent_bytes_total", "Bytes given to Kafka.");
    page.sample("", status.sent_bytes);
    page.family(
        "edge_passed_requests_total",
        "Keyed requests that another edge took for this one.",
    );
    page.sample("", status.passed_requests);
}

fn owned(page: &mut Page, overview: &Overview) {
    let own = overview.owned();
    let own: BTreeMap<_, _> = own.map(|placed| (placed.name.clone(), &placed.status)).collect();
    let mut each = page.by("partition", &own);
    each.add("partition_serving", "0 while it loads, catches up or has stopped.", |one| {
        Some(u8::from(one.phase == Phase::Serving))
    });
    each.add("partition_errors", "What is failing in it, its sinks included.", |one| {
        Some(one.errors.len())
    });
    each.add("partition_lag_messages", "Messages that it has yet to take.", |one| Some(one.lag));
    each.add("partition_offset", "The next message that it will take.", |one| Some(one.offset));
    each.add("partition_saved_offset", "The same, in its saved state.", |one| {
        Some(one.saved_offset)
    });
    each.add("partition_silent_senders", "Senders that it waits for.", |one| {
        Some(one.waiting_for.len())
    });
    each.add("partition_windows_due", "Windows that a sink should have by now.", |one| {
        Some(one.windows_due)
    });
    each.add("partition_expired_events_total", "Events that came for expired windows.", |one| {
        Some(one.expired_events)
    });
    each.add("partition_events_due", "Booked events that wait for a sink.", |one| {
        Some(one.events_due)
    });
}
