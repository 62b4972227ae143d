//! Sliding windows, and rollups with a `keep` of their own, through late records and crashes.

use bidtally_connector::Wants;
use bidtally_state::window_store::Release;

use crate::recorder::Fault;
use crate::*;

const STREAM: &str =
    "streams.views = { time = 'at', keep = '1h', fields = { at = 'time', site = 'string' } }\n";
const STEP: Nanos = 5 * MINUTE;

fn sliding() -> Site {
    let rollup =
        "rollups.sites = { stream = 'views', keys = ['site'], window = '20m', every = '5m' }";
    Site::new(&format!("{STREAM}{rollup}"))
}

fn view(at: Nanos, site: &str) -> String {
    format!(r#"{{"at": {}, "site": "{site}"}}"#, at / SECOND)
}

#[test]
fn every_window_ends_up_right_through_late_records_outages_crashes_and_expiry() {
    for seed in 0..6 {
        let (mut site, mut random) = (sliding(), fastrand::Rng::with_seed(seed));
        let (changes, open_windows) = (seed % 2 == 1, seed % 3 == 1);
        site.sinks = vec![Recorder::wanting(Wants { changes, open_windows, ..Wants::default() })];
        let (mut node, mut taken) = (site.start(), Vec::new());
        for _ in 0..150 {
            let (at, name) = (site.now - random.i64(0..70) * MINUTE, ["a", "b"][random.usize(..2)]);
            if site.post(&mut node, &view(at, name)).accepted == 1 {
                taken.push((at, name));
            }
            match random.u8(..20) {
                0 => node = site.restart(),
                1 => site.sinks[0].get().fault = Some(Fault::Down),
                2 => site.sinks[0].get().fault = None,
                _ => site.run_for(&mut node, 2 * MINUTE, 2 * MINUTE),
            }
        }
        site.sinks[0].get().fault = None;
        site.run_for(&mut node, 3 * HOUR, 10 * MINUTE);
        for start in (NOON - 2 * HOUR..site.now).step_by(STEP as usize) {
            let inside = || taken.iter().filter(|(at, _)| (start..start + 4 * STEP).contains(at));
            let counts = ["a", "b"].map(|name| (name, inside().filter(|it| it.1 == name).count()));
            let rows = counts.iter().filter(|it| it.1 > 0).map(|(name, n)| format!("{name}={n}"));
            assert_eq!(site.rows(start), rows.collect::<Vec<_>>(), "seed {seed}, at {start}");
        }
        assert_eq!(site.sinks[0].get().breaches, [""; 0]);
        assert!(site.files_in("segments").is_empty(), "every step has expired");
    }
}

#[test]
fn a_step_outlasts_a_window_that_a_sink_refuses() {
    let mut site = sliding();
    let theirs = recorder::Got { writer: "other".into(), number: 1, ..Default::default() };
    let earliest = ("sites".to_owned(), NOON - 3 * STEP);
    site.sinks[0].get().windows.insert(earliest.clone(), theirs);
    let mut node = site.start();
    site.post(&mut node, &view(NOON, "a"));
    site.run_for(&mut node, 3 * HOUR, 10 * MINUTE);
    site.sinks[0].get().windows.remove(&earliest);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(earliest.1), ["a=1"]);
}

#[test]
fn a_rollup_skips_what_is_late_for_it_alone_and_a_replay_does_too() {
    let plan = |keep: &str| {
        format!(
            "{STREAM}rollups.sites = {{ stream = 'views', keys = ['site']{keep} }}
             rollups.days = {{ stream = 'views', keys = ['site'], window = '1d' }}"
        )
    };
    let mut site = Site::new(&plan(", keep = '10m'"));
    let mut node = site.start();
    for (minutes, accepted, skipped) in [(15, 1, 0), (16, 1, 1), (600, 1, 1), (24 * 60, 0, 0)] {
        let receipt = site.post(&mut node, &view(NOON - minutes * MINUTE, "a"));
        let notes = receipt.notes.iter().map(|note| note.count).sum::<u64>();
        assert_eq!((receipt.accepted, notes), (accepted, skipped), "{minutes} minutes late");
    }
    // The replay goes by the config and the clock that the records arrived under.
    (site.now, site.config) = (NOON + MINUTE, config(&plan("")));
    let mut node = site.restart();
    node.flush(site.now).unwrap();
    assert_eq!([site.rows(NOON - 3 * STEP), site.rows(NOON - 4 * STEP)], [vec!["a=1"], vec![]]);
    assert_eq!(site.sinks[0].lines("days", NOON - 12 * HOUR), ["a=3"]);

    site.config = config(&plan(", keep = '1m'"));
    let mut node = site.restart();
    site.run_for(&mut node, STEP, MINUTE);
    assert_eq!(node.window_store.held(site.now).windows(), 1);
    node.window_store.let_go(&Release::default()).unwrap();
    site.run_for(&mut node, STEP, MINUTE);
    let id = site.config.plan.rollups[0].id;
    assert!(
        node.window_store
            .inspect(|all| all.rollups[&id].has_expired(NOON - 3 * STEP, NOON - 2 * STEP))
    );
}
