//! Memory, disk and replay stay bounded, and totals stay exact.

use bidtally_engine::worker::{Blocker, Outcome};

use crate::{HOUR, MINUTE, NOON, SECOND, Site, VIEWS, request};

fn sites(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{{\"site\": \"{number:06}\"}}\n")).collect()
}

fn each_counted(site: &Site, keys: u32, times: u32) -> bool {
    site.rows(NOON).into_iter().eq((0..keys).map(|number| format!("{number:06}={times}")))
}

#[test]
fn full_tables_take_nothing_until_they_are_cut() {
    let mut site = Site::new(VIEWS);
    site.budget.table_bytes = 16 << 10;
    let mut node = site.start();
    site.post(&mut node, &sites(0..500));
    let outcome = node.lanes[0].worker.submit(&request(0, "{}", None), NOON).unwrap();
    assert!(matches!(outcome, Outcome::Blocked(Blocker::Tables)), "{outcome:?}");

    // Far more sorted runs than anything reads at once, and no compaction to help.
    for _ in 1..250 {
        site.post(&mut node, &sites(0..500));
    }
    node.flush(NOON).unwrap();
    assert!(each_counted(&site, 500, 250));
    assert!(site.files_in("segments").len() < 100);
}

#[test]
fn one_body_that_outgrows_the_tables_spills_and_still_counts_whole_or_not_at_all() {
    let mut site = Site::new(VIEWS);
    site.budget.table_bytes = 256 << 10;
    let mut node = site.start();
    let body = sites(0..60_000);
    site.post(&mut node, &body);
    assert!(site.files_in("segments").len() > 3);
    node.round(NOON).unwrap();

    let unanswered = request(0, &body, None);
    while !matches!(node.lanes[0].worker.submit(&unanswered, NOON), Ok(Outcome::Read { .. })) {
        node.lanes[0].sync().unwrap();
    }
    let mut node = site.restart();
    site.post(&mut node, &body);
    site.restart().flush(NOON).unwrap();
    assert!(each_counted(&site, 60_000, 2));
}

#[test]
fn a_journal_that_is_behind_takes_nothing_until_it_syncs() {
    let mut site = Site::new(VIEWS);
    site.budget.unsynced_bytes = 500;
    let mut node = site.start();
    site.post(&mut node, "{}");
    let mut offer = || node.lanes[0].worker.submit(&request(0, "{}", None), NOON).unwrap();
    let taken = (0..100).take_while(|_| matches!(offer(), Outcome::Read { .. })).count();
    assert_eq!(taken, 9, "a batch header of 32 bytes, and entries of 54, until they pass 500");
}

#[test]
fn a_full_disk_refuses_requests_and_recovers_by_itself() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    let body = sites(0..10);
    site.post(&mut node, &body);
    site.disk.set_capacity(Some(site.disk.used_bytes()));
    let taken =
        (0..100).take_while(|_| node.send(0, &request(0, &body, None), NOON).is_ok()).count();
    assert_eq!(node.send(0, &request(0, &body, None), NOON), Err(Blocker::Disk));
    assert!(node.flush(NOON).is_err());

    site.disk.set_capacity(None);
    site.post(&mut node, &body);
    node.flush(NOON).unwrap();
    assert!(each_counted(&site, 10, taken as u32 + 2));
}

#[test]
fn expiry_frees_a_full_disk_for_the_counts_that_are_stuck() {
    let mut site = Site::new(&format!("{VIEWS}streams.views.keep = '1h'"));
    let mut node = site.start();
    site.post(&mut node, &sites(0..5000));
    site.run_for(&mut node, 10 * MINUTE, MINUTE);
    let stuck_window = site.now;
    site.post(&mut node, &sites(0..10));
    site.disk.set_capacity(Some(site.disk.used_bytes()));
    let mut minutes_stuck = 0;
    while node.round(site.now).is_err() {
        (site.now, minutes_stuck) = (site.now + MINUTE, minutes_stuck + 1);
        node.window_store.tick(site.now, 60_000).unwrap();
        assert!(minutes_stuck <= 56, "the first window should have expired");
    }
    assert_eq!(minutes_stuck, 56);

    site.disk.set_capacity(None);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(stuck_window).len(), 10);
}

#[test]
fn a_window_does_not_expire_while_a_worker_holds_records_for_it() {
    let mut site = Site::new(
        "streams.views = { time = 'at', keep = '1h', fields = { site = 'string', at = 'time' } }
         rollups.sites = { stream = 'views', keys = ['site'] }",
    );
    let mut node = site.start();
    let view = r#"{"site": "news", "at": "2026-01-05T12:00:00Z"}"#;
    site.post(&mut node, view);
    site.run_for(&mut node, HOUR, MINUTE);
    site.post(&mut node, view);
    node.window_store.tick(NOON + 5 * HOUR, 4 * 3_600_000).unwrap();
    node.flush(NOON + 5 * HOUR).unwrap();
    assert_eq!(site.rows(NOON), ["news=2"]);
}

#[test]
fn disk_use_is_flat_over_time() {
    let mut site = Site::new(&format!("{VIEWS}streams.views.keep = '30m'"));
    let mut node = site.start();
    let body = sites(0..100);
    let mut peaks = Vec::new();
    for hour in 0..12 {
        let (mut bytes, mut files) = (0, 0);
        for step in 0..HOUR / (20 * SECOND) {
            let key = format!("{hour}-{step}");
            node.send(0, &request(0, &body, Some(&key)), site.now).unwrap();
            site.run_for(&mut node, 20 * SECOND, 20 * SECOND);
            (bytes, files) =
                (site.disk.used_bytes().max(bytes), site.disk.files().len().max(files));
        }
        peaks.push((bytes, files));
    }
    // The manifest's log takes more than an hour to fill and start over.
    let (bytes, files) = peaks[1].max(peaks[2]);
    assert!(peaks.iter().all(|peak| peak.0 < bytes * 11 / 10 && peak.1 <= files + 2), "{peaks:?}");
    assert!(each_counted(&site, 100, 15));
}

#[test]
fn a_restart_replays_only_what_came_after_the_last_cut() {
    let operations_to_restart = |requests| {
        let mut site = Site::new(VIEWS);
        let mut node = site.start();
        for _ in 0..requests {
            site.post(&mut node, &sites(0..100));
        }
        node.round(NOON).unwrap();
        site.post(&mut node, &sites(0..100));
        site.disk.kill();
        let before = site.disk.operations();
        let mut node = site.start();
        let operations = site.disk.operations() - before;
        node.flush(NOON).unwrap();
        assert!(each_counted(&site, 100, requests + 1));
        operations
    };
    assert!(operations_to_restart(500) <= operations_to_restart(5) + 10);
}
