//! An edge that reads a pulled source loses its disk, at any point of sending.

use std::sync::Arc;

use bidtally_cluster::partition::intake::{Intake, Taken};
use bidtally_cluster::protocol::Topic;
use bidtally_cluster::shuffle_writer::ShuffleWriter;
use bidtally_cluster::shuffle_writer::write_ahead::{self, Reads, WriteAhead, holdings_identity};
use bidtally_cluster::snapshot_store::memory::MemoryObjects;
use bidtally_connector::Delivery;
use bidtally_engine::{Payload, Request};
use bidtally_rollup::Totals;
use fastrand::Rng;

use crate::sim::cluster::{SimLog, SimSendLog};
use crate::{NOON, Node, Site, VIEWS, config};

const PARTITIONS: u32 = 4;

fn deliver(node: &mut Node, identity: &str, records: &[String], position: String) {
    let mut delivery = Delivery::new(0);
    delivery.label.source = identity.into();
    records.iter().for_each(|record| delivery.push(record.as_bytes()));
    delivery.set_position("part", position);
    let request = Request { stream: 0, payload: Payload::Delivery(&delivery.encode()), key: None };
    node.send(0, &request, NOON).unwrap();
}

/// The number of the record in each row that the partitions take. Each record has a key of its own.
fn counted(site: &Site, node: &Node, log: &SimLog) -> Vec<usize> {
    let cluster = config(&format!("{VIEWS}[cluster]")).cluster.unwrap();
    let (mut taken, mut numbers) = (Taken::default(), Vec::new());
    for partition in Topic::Totals.partitions(PARTITIONS) {
        let rollups = node.window_store.rollup_ids();
        let mut intake = Intake::new(partition, Default::default(), rollups, &cluster);
        intake.take(&log.get().read(partition, 0, usize::MAX), NOON, &mut taken).unwrap();
    }
    for section in &taken.partials.sections {
        let bytes = &taken.partials.segments[section.offset as usize..][..section.len as usize];
        let mut totals = Totals::new(&site.config.plan.rollups[0], vec![Box::new(bytes) as _]);
        while let Some(row) = totals.next_row().unwrap() {
            numbers.extend(row.keys().map(|key| key.to_string().parse::<usize>().unwrap()));
        }
    }
    numbers.sort();
    numbers
}

#[test]
fn a_lost_edges_saved_position_is_exactly_where_its_counts_end() {
    let (mut completed, mut unknown) = (0, 0);
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut site =
            Site { sinks: Vec::new(), directory: Some(Arc::default()), ..Site::new(VIEWS) };
        let (log, objects) = (Arc::new(SimLog::new(seed)), MemoryObjects::new(seed));
        let send_log = Arc::new(SimSendLog::default());
        let new_writer = || {
            let mut writer = ShuffleWriter::new("edge".into(), PARTITIONS, log.clone());
            writer.send_log = Some(send_log.clone());
            writer.write_ahead = Some(WriteAhead::new(Arc::new(objects.clone()), "edge", "f"));
            writer
        };
        let (mut node, mut writer, mut epoch, mut read) = (site.start(), new_writer(), 1, 0);
        deliver(&mut node, &holdings_identity("topic"), &[], "held".into());
        node.round(NOON).unwrap();
        writer.send_next(&node.window_store, epoch).unwrap();

        let store_fails = seed % 3 == 0;
        objects.fail(if store_fails { 0.4 } else { 0.0 });
        log.get().failure_chance = 0.4;
        for _ in 0..rng.usize(1..8) {
            let end = read + rng.usize(..12);
            let records: Vec<_> = (read..end).map(|n| format!(r#"{{"site":"{n}"}}"#)).collect();
            deliver(&mut node, "topic", &records, end.to_string());
            read = end;
            node.round(NOON).unwrap();
            if rng.u8(..5) == 0 {
                (node, writer, epoch) = (site.restart(), new_writer(), epoch + 1);
            }
            while writer.send_next(&node.window_store, epoch).is_ok_and(|is_all| !is_all) {}
        }

        objects.fail(0.0);
        log.get().failure_chance = 0.0;
        let (before, mut end) = (counted(&site, &node, &log), None);
        let note = |reads: &Reads| {
            end = Some(reads.get("topic").map_or(0, |at| at["part"].parse::<usize>().unwrap()));
            Ok(())
        };
        write_ahead::finish("edge", (&objects, &*log, &*send_log), note).unwrap();
        while log.get().deliver_late() {}
        let after = counted(&site, &node, &log);
        assert!(end.is_some() || store_fails, "seed {seed} has no position");
        assert!(
            end.is_none_or(|end| after.iter().copied().eq(0..end)),
            "{seed}: {end:?} {after:?}"
        );
        assert!(objects.edit(|stored| stored.is_empty()));
        completed += u32::from(end.is_some() && before != after);
        unknown += u32::from(end.is_none());
    }
    assert!(completed > 20 && unknown > 0, "{completed} were completed, {unknown} unknown");
}
