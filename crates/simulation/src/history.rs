//! Retention that a config shortens, rows of sinks that leave, and folders put back from snapshots.

use std::path::PathBuf;

use bidtally_plan::Plan;
use bidtally_state::Release;
use bidtally_state::manifest::{Edit, Outbox, OutboxFile, Queue};
use bidtally_store::{Disk, SimDisk, read_all};

use crate::node::Node;
use crate::recorder::{Fault, Recorder};
use crate::{HOUR, MINUTE, NOON, Site, config};

const VIEW: &str = r#"{"site": "a", "at": "2026-01-05T12:00:00Z"}"#;

fn keeping(keep: &str) -> String {
    format!(
        "streams.views = {{ time = 'at', keep = '{keep}', fields = {{ site = 'string', at = 'time' }} }}
        rollups.sites = {{ stream = 'views', keys = ['site'], window = '1h' }}"
    )
}

/// A site that has counted one view under the first `keep`, and then starts under the second.
fn shortened(from: &str, to: &str) -> (Site, Node) {
    let mut site = Site::new(&keeping(from));
    let mut node = site.start();
    site.post(&mut node, VIEW);
    drop(node);
    site.config = config(&keeping(to));
    let node = site.restart();
    (site, node)
}

fn stored_events(node: &Node) -> u64 {
    node.window_store
        .inspect(|manifest| manifest.windows().map(|(_, window)| window.events()).sum())
}

#[test]
fn a_promise_outlasts_restarts_until_it_is_let_go() {
    let (mut site, mut node) = shortened("forever", "1h");
    for _ in 0..3 {
        site.run_for(&mut node, 10 * HOUR, HOUR);
        assert_eq!((stored_events(&node), node.window_store.held(site.now).windows()), (1, 1));
        drop(node);
        node = site.restart();
    }
    node.window_store.let_go(&Release::default()).unwrap();
    drop(node);
    let mut node = site.restart();
    site.run_for(&mut node, 3 * HOUR, HOUR);
    assert_eq!(stored_events(&node), 0);
}

#[test]
fn a_shorter_retention_comes_into_force_once_the_promise_has_run_out() {
    let (mut site, mut node) = shortened("10h", "1h");
    site.run_for(&mut node, 11 * HOUR - MINUTE, MINUTE);
    assert_eq!(stored_events(&node), 1);
    site.run_for(&mut node, 3 * MINUTE, MINUTE);
    assert_eq!(stored_events(&node), 0);
    assert!(node.window_store.held(site.now).rollups.is_empty());
    assert!(node.window_store.inspect(|manifest| manifest.windows().count()) <= 2);
}

#[test]
fn undoing_the_change_leaves_nothing_to_let_go() {
    let (mut site, node) = shortened("forever", "1h");
    drop(node);
    site.config = config(&keeping("forever"));
    let mut node = site.restart();
    node.window_store.let_go(&Release::default()).unwrap();
    site.run_for(&mut node, 10 * HOUR, HOUR);
    assert_eq!(stored_events(&node), 1);
}

#[test]
fn only_the_rows_that_a_departed_sink_lacks_are_kept_for_it() {
    let mut outbox = Outbox::default();
    let (queue, mut manifest) = (Queue::Events, bidtally_state::manifest::Manifest::default());
    outbox.adopt(&[1, 2]);
    manifest.outboxes.insert(queue, outbox);
    for file in 0..4 {
        if file == 2 {
            manifest.apply(&Edit::Advance { queue, sink: 2, next: 13 });
            manifest.outboxes.get_mut(&queue).unwrap().adopt(&[1]);
        }
        let file = OutboxFile { file, offset: 0, len: 1, first: 10 * file, rows: 10, booked_at: 0 };
        manifest.apply(&Edit::Enqueue { queue, file });
    }
    manifest.apply(&Edit::Advance { queue, sink: 1, next: 40 });
    assert_eq!(manifest.trim_outboxes(), [0, 2, 3]);
    let outbox = manifest.outboxes.get_mut(&queue).unwrap();
    assert_eq!(outbox.rows_held(), 7);
    outbox.adopt(&[1, 3]);
    assert_eq!((outbox.cursors[&3].next, outbox.rows_held()), (13, 0));
}

#[test]
fn a_rollups_part_of_the_plan_reads_back_to_the_same_rollup() {
    let examples = [
        include_str!("../../../examples/bids.toml"),
        include_str!("../../../examples/ledger.toml"),
        include_str!("../../../examples/yahoo.toml"),
    ];
    for example in examples {
        let plan = config(&format!("{example}\n[streams.unread.fields]\nn = 'uint'")).plan;
        for rollup in &plan.rollups {
            let part = Plan::from_stored(&plan.stored_text_of(rollup)).unwrap();
            assert_eq!(Vec::from_iter(part.rollups.iter().map(|it| it.id)), [rollup.id]);
            assert_eq!(part.stream_index("unread"), None);
        }
    }
}

impl Site {
    fn snapshot(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let read = |path: PathBuf| (path.clone(), read_all(&self.disk, &path).unwrap());
        self.disk.files().into_iter().map(read).collect()
    }

    fn put_back(&mut self, snapshot: &[(PathBuf, Vec<u8>)]) -> Node {
        self.disk = SimDisk::new(2);
        for (path, bytes) in snapshot {
            self.disk.create_folder(path.parent().unwrap()).unwrap();
            let file = self.disk.create(path).unwrap();
            file.write_at(0, bytes).and_then(|()| file.sync()).unwrap();
            self.disk.sync_folder(path.parent().unwrap()).unwrap();
        }
        self.start()
    }

    /// Whether some sink has a window in the way, after each of so many views has been flushed.
    fn revise(&self, node: &mut Node, times: usize) -> bool {
        let flush = |_| {
            self.post(node, VIEW);
            node.flush(self.now).unwrap().iter().any(|shortfall| !shortfall.taken.is_empty())
        };
        (0..times).map(flush).fold(false, |_, last| last)
    }
}

#[test]
fn a_sink_that_was_down_while_the_revisions_caught_up_keeps_what_came_after() {
    let mut site = Site::new(&keeping("48h"));
    site.sinks.push(Recorder::default());
    let mut node = site.start();
    site.revise(&mut node, 1);
    let snapshot = site.snapshot();
    site.sinks[1].get().fault = Some(Fault::Down);
    site.post(&mut node, &VIEW.repeat(100));
    site.revise(&mut node, 3);

    site.sinks[0].get().fault = Some(Fault::Down);
    site.sinks[1].get().fault = None;
    for restart in 0..3 {
        drop(node);
        node = if restart == 0 { site.put_back(&snapshot) } else { site.restart() };
        assert!(!site.revise(&mut node, 5));
    }
    site.sinks[0].get().fault = None;
    assert!(site.revise(&mut node, 2));
    assert_eq!(site.rows(NOON), ["a=104"]);
    assert_eq!(site.sinks[1].lines("sites", NOON), ["a=18"]);
    assert_eq!(site.sinks[1].get().coverage[&("sites".into(), NOON)], (18, false));
}

#[test]
fn windows_that_were_open_or_unborn_at_a_snapshot_are_left_to_the_sink() {
    let mut site = Site::new(&keeping("48h"));
    let mut node = site.start();
    site.post(&mut node, VIEW);
    let snapshot = site.snapshot();
    site.post(&mut node, VIEW);
    site.run_for(&mut node, HOUR, HOUR);
    site.post(&mut node, &VIEW.replace("T12", "T13"));
    site.run_for(&mut node, 2 * HOUR, HOUR);

    site.replace = true;
    let mut node = site.put_back(&snapshot);
    assert_eq!(node.flush(site.now).unwrap(), [Default::default()]);
    assert_eq!([NOON, NOON + HOUR].map(|window| site.rows(window)), [["a=2"], ["a=1"]]);
}

#[test]
fn a_write_whose_reply_was_lost_before_a_crash_is_not_taken_for_a_lost_history() {
    let mut site = Site::new(&keeping("48h"));
    site.sinks.push(Recorder::default());
    for _ in 0..3 {
        site.sinks[1].get().fault = Some(Fault::LostReply);
        let mut node = site.restart();
        assert!(!site.revise(&mut node, 1));
    }
    assert_eq!(site.sinks[1].lines("sites", NOON), ["a=3"]);
}
