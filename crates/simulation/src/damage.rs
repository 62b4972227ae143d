//! Damage stops a start or a revision, and never passes for data. A repair says what it cost.

use bidtally_engine::Loss;
use bidtally_engine::recovery::repair_from;
use bidtally_state::Error;
use bidtally_store::{Disk, read_all};

use crate::{MINUTE, NOON, SECOND, Site, VIEWS, request};

impl Site {
    pub fn repair(&mut self) -> Vec<Loss> {
        repair_from(&self.next_start()).unwrap()
    }

    /// Flips a byte of the `nth` place where a folder's files hold `text`.
    pub fn damage(&self, folder: &str, text: &str, nth: usize) {
        let places = self.files_in(folder).into_iter().flat_map(|path| {
            let bytes = read_all(&self.disk, &path).unwrap();
            let offsets = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(text.as_bytes()));
            offsets.map(|at| (path.clone(), at as u64)).collect::<Vec<_>>()
        });
        let (path, offset) = places.into_iter().nth(nth).unwrap();
        self.disk.flip_byte(&path, offset).unwrap();
    }

    pub fn damage_found(&mut self) -> String {
        self.disk.kill();
        match self.try_start() {
            Err(error @ Error::Damaged(_)) => error.to_string(),
            other => panic!("{:?}", other.err()),
        }
    }
}

fn view(site: &str) -> String {
    format!(r#"{{"site": "{site}"}}"#)
}

#[test]
fn damage_before_the_journals_tail_stops_the_start_and_a_repair_salvages_the_rest() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    for name in ["first", "second", "third"] {
        site.post(&mut node, &view(name));
        site.now += SECOND;
    }
    site.damage("journal", "second", 0);
    let message = site.damage_found();
    assert!(message.contains(".log is damaged at offset") && message.contains("bidtally repair"));

    let losses = site.repair();
    let [loss @ Loss::Journal { .. }] = &losses[..] else { panic!("{losses:?}") };
    assert!(loss.to_string().ends_with("between 2026-01-05T12:00:00Z and 2026-01-05T12:00:02Z"));
    assert_eq!(site.files_in("damaged").len(), 1);
    assert_eq!(site.repair(), []);
    site.restart().flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["first=1", "third=1"]);
}

#[test]
fn damage_to_the_last_request_is_seen_once_the_lane_is_sealed() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, &view("last"));
    node.lanes[0].worker.seal();
    node.lanes[0].sync().unwrap();
    site.damage("journal", "last", 0);
    site.damage_found();
}

#[test]
fn a_deleted_journal_stops_the_start() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, &view("kept"));
    node.round(NOON).unwrap();
    let mut node = site.restart();
    site.post(&mut node, &view("lost"));
    site.files_in("journal").iter().for_each(|path| site.disk.remove(path).unwrap());
    assert!(site.damage_found().contains("missing"));
    assert!(matches!(site.repair()[..], [Loss::Lane { .. }]));
    site.restart().flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["kept=1"]);
}

#[test]
fn a_damaged_segment_publishes_nothing_of_its_window_and_holds_up_no_other() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    for body in [view("lost").repeat(2), view("kept")] {
        site.post(&mut node, &body);
        node.round(NOON).unwrap();
    }
    site.now += 5 * MINUTE;
    site.post(&mut node, &view("later"));
    site.disk.flip_byte(&site.files_in("segments")[0], 40).unwrap();
    let failure = node.flush(site.now).unwrap().remove(0).failure.unwrap();
    assert!(
        failure.starts_with("sites at 2026-01-05T12:00:00Z")
            && failure.contains(".seg is damaged; `bidtally repair`")
    );
    assert_eq!((site.rows(NOON).len(), site.rows(site.now).len()), (0, 1));

    node.round(site.now + 6 * MINUTE).unwrap();
    node.publishers[0].begin_pass(
        &node.window_store,
        bidtally_state::window_store::Scope::Timely,
        false,
    );
    let ended = std::iter::repeat_with(|| node.publishers[0].step(&node.window_store).unwrap());
    assert_eq!(ended.flatten().next().unwrap().failure, None);
    assert!(site.sinks[0].window("sites", site.now).unwrap().closed);

    site.disk.kill();
    assert!(matches!(site.repair()[..], [Loss::Events { window: NOON, events: 2, .. }]));
    site.restart().flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["kept=1"]);
}

#[test]
fn a_missing_segment_or_a_damaged_key_file_stops_the_start() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    node.send(0, &request(0, &view("news"), Some("k")), NOON).unwrap();
    node.round(NOON).unwrap();
    site.disk.flip_byte(&site.files_in("keys")[0], 20).unwrap();
    assert!(site.damage_found().contains(".keys is damaged"));
    site.disk.remove(&site.files_in("segments")[0]).unwrap();
    assert!(site.damage_found().contains(".seg is missing"));
    assert!(matches!(
        site.repair()[..],
        [Loss::Events { events: 1, .. }, Loss::Keys { keys: 1, .. }]
    ));
    site.restart();
}

fn site_with_three_checkpoints() -> Site {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    for name in ["first", "second", "third"] {
        site.post(&mut node, &view(name));
        node.round(NOON).unwrap();
    }
    site.disk.kill();
    site
}

#[test]
fn damage_to_any_one_record_of_the_catalog_loses_nothing() {
    for nth in 0..8 {
        let mut site = site_with_three_checkpoints();
        site.damage("catalog", "sequence", nth);
        site.restart().flush(NOON).unwrap();
        assert_eq!(site.rows(NOON), ["first=1", "second=1", "third=1"]);
    }
}

#[test]
fn damage_to_both_copies_of_a_record_counts_nothing_twice() {
    let mut site = site_with_three_checkpoints();
    (0..2).for_each(|_| site.damage("catalog", r#""sequence":2"#, 0));
    site.damage_found();
    assert_eq!(site.repair(), [Loss::Manifest]);
    assert_eq!(site.files_in("damaged").len(), 1);
    site.restart().flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["first=1", "third=1"]);
}

#[test]
fn a_folder_with_no_catalog_is_never_taken_for_a_new_one() {
    let mut site = site_with_three_checkpoints();
    (0..2).for_each(|_| site.damage("catalog", "snapshot", 0));
    assert!(site.try_start().err().unwrap().to_string().contains("beyond repair"));
    site.files_in("catalog").iter().for_each(|path| site.disk.remove(path).unwrap());
    assert!(site.try_start().err().unwrap().to_string().contains("catalog is missing"));
    assert_eq!(site.files_in("segments").len(), 3);
}

#[test]
fn a_repair_leaves_a_whole_window_in_its_sink_and_gives_no_number_to_two_contents() {
    let mut site = site_with_three_checkpoints();
    let mut node = site.start();
    node.live(NOON + 6 * MINUTE, 0).unwrap();
    site.disk.kill();
    site.disk.remove(&site.files_in("segments")[0]).unwrap();
    site.repair();
    site.sinks.push(Default::default());
    site.restart().flush(NOON + 5 * MINUTE).unwrap();
    let got = site.sinks.iter().map(|sink| sink.window("sites", NOON).unwrap());
    assert_eq!(got.map(|got| (got.number, got.rows.len())).collect::<Vec<_>>(), [(1, 3), (2, 2)]);
}

#[test]
fn a_journal_or_a_catalog_that_is_cut_short_stops_the_start() {
    for (folder, text) in [("journal", "third"), ("catalog", r#""sequence":3"#)] {
        let mut site = site_with_three_checkpoints();
        let path = site.files_in(folder).pop().unwrap();
        let bytes = read_all(&site.disk, &path).unwrap();
        let len = bytes.windows(text.len()).position(|at| at == text.as_bytes()).unwrap();
        site.disk.create(&path).unwrap().write_at(0, &bytes[..len]).unwrap();
        site.damage_found();
        assert_eq!(site.repair().len(), 1);
        site.restart();
    }
}
