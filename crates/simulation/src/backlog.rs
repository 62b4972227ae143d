//! A backlog of windows keeps no fresh one waiting, and still drains.

use bidtally_expr::format_time;
use bidtally_state::window_store::Scope;

use crate::node::Node;
use crate::recorder::Fault;
use crate::{MINUTE, NOON, SECOND, Site};

const MINUTES: &str = r#"
    streams.views = { time = "at", keep = "forever", fields = { site = "string", at = "time" } }
    rollups.sites = { stream = "views", keys = ["site"], window = "1m" }
"#;

pub(super) fn view(minutes_ago: i64) -> String {
    format!("{{\"site\": \"news\", \"at\": \"{}\"}}\n", format_time(NOON - minutes_ago * MINUTE))
}

/// A node that has one view in each of so many past minutes, and has published none.
pub(super) fn with_backlog(windows: i64) -> (Site, Node) {
    let mut site = Site::new(MINUTES);
    site.now += 10 * SECOND;
    let mut node = site.start();
    (1..=windows).for_each(|ago| _ = site.post(&mut node, &view(ago)));
    node.round(site.now).unwrap();
    (site, node)
}

pub(super) fn held(site: &Site) -> usize {
    site.sinks[0].get().windows.values().filter(|got| !got.rows.is_empty()).count()
}

#[test]
fn each_step_sends_what_has_just_closed_and_some_of_the_backlog() {
    let (mut site, mut node) = with_backlog(200);
    node.publishers[0].begin_pass(&node.window_store, Scope::Timely, true);
    for minute in 0..20 {
        site.post(&mut node, &view(-minute));
        // Late records keep the oldest window due as well.
        site.post(&mut node, &view(200));
        site.now += MINUTE;
        node.round(site.now).unwrap();
        assert_eq!(node.publishers[0].step(&node.window_store).unwrap(), None);
        assert_eq!(site.rows(NOON + minute * MINUTE), ["news=1"]);
        assert_eq!(held(&site), 2 * (minute as usize + 1));
    }
    while node.publishers[0].step(&node.window_store).unwrap().is_none() {}
    assert_eq!(held(&site), 220);
}

#[test]
fn the_window_that_an_outage_held_up_does_not_wait_for_the_backlog() {
    let (site, mut node) = with_backlog(200);
    site.sinks[0].get().fault = Some(Fault::Down);
    assert!(node.publish(Scope::Timely).unwrap()[0].failure.is_some());
    site.sinks[0].get().fault = None;
    node.publishers[0].begin_pass(&node.window_store, Scope::Timely, true);
    (0..2).for_each(|_| _ = node.publishers[0].step(&node.window_store).unwrap());
    assert_eq!((site.rows(NOON - MINUTE), held(&site)), (vec!["news=1".into()], 3));
}

#[test]
fn small_windows_go_in_groups_and_one_that_is_taken_stops_no_other() {
    let (site, mut node) = with_backlog(200);
    let theirs = super::recorder::Got { writer: "other".into(), number: 1, ..Default::default() };
    site.sinks[0].get().windows.insert(("sites".into(), NOON - 50 * MINUTE), theirs);
    site.sinks[0].get().group_max = 100;
    let before = site.disk.operations();
    let shortfall = node.publish(Scope::Timely).unwrap().remove(0);
    assert_eq!((shortfall.failure, shortfall.taken.len(), held(&site)), (None, 1, 199));
    assert_eq!(site.sinks[0].get().groups, [100, 99]);
    // Opening and reading a window takes three, which leaves no sync of the manifest for each.
    assert!(site.disk.operations() - before < 200 * 4, "{}", site.disk.operations() - before);
}
