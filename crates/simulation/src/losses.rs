//! A sink that loses windows is sent them again, and so is one for which an operator asks.

use bidtally_state::window_store::Scope;

use crate::backlog::{held, view, with_backlog};
use crate::node::Node;
use crate::{MINUTE, NOON, Site};

fn published(windows: i64) -> (Site, Node) {
    let (site, mut node) = with_backlog(windows);
    node.flush(site.now).unwrap();
    (site, node)
}

fn check(node: &mut Node) {
    node.publishers[0].begin_checks(&node.window_store);
    while node.publishers[0].check_next(&node.window_store).unwrap().unwrap() {}
}

fn drop_old_windows(site: &Site) {
    site.sinks[0].get().windows.retain(|(_, start), _| *start >= NOON - 5 * MINUTE);
}

#[test]
fn no_write_after_a_loss_hides_it() {
    // A new window, and the newest one again.
    for (minutes_ago, windows) in [(0, 21), (1, 20)] {
        let (site, mut node) = published(20);
        site.sinks[0].get().windows.clear();
        site.post(&mut node, &view(minutes_ago));
        assert_eq!(node.flush(site.now).unwrap()[0].failure, None);
        assert_eq!((held(&site), node.publishers[0].losses()), (windows, 1));
    }
}

#[test]
fn a_loss_while_the_node_is_down_is_found_and_a_crash_does_not_forget_it() {
    let (mut site, node) = published(20);
    node.window_store.tick(site.now, 0).unwrap();
    site.sinks[0].get().windows.clear();
    let mut node = site.restart();
    node.round(site.now).unwrap();
    check(&mut node);
    node.publishers[0].begin_pass(&node.window_store, Scope::Timely, true);
    node.publishers[0].step(&node.window_store).unwrap();
    assert_eq!((site.rows(NOON - MINUTE).len(), held(&site)), (1, 2));
    site.restart().flush(site.now).unwrap();
    assert_eq!(held(&site), 20);
}

#[test]
fn old_windows_that_were_dropped_stay_away_even_when_another_is_set_back() {
    let (site, mut node) = published(20);
    drop_old_windows(&site);
    check(&mut node);
    assert_eq!(node.publishers[0].losses(), 0);

    let before = site.sinks[0].get().windows.clone();
    site.post(&mut node, &view(3));
    node.flush(site.now).unwrap();
    site.sinks[0].get().windows = before;
    let writes = site.sinks[0].get().writes;
    check(&mut node);
    node.flush(site.now).unwrap();
    check(&mut node);
    assert_eq!((site.rows(NOON - 3 * MINUTE), held(&site)), (vec!["news=2".into()], 5));
    assert_eq!((site.sinks[0].get().writes - writes, node.publishers[0].losses()), (1, 1));
}

#[test]
fn a_resend_outlives_a_crash_and_takes_only_its_period() {
    let (mut site, node) = published(20);
    drop_old_windows(&site);
    let period = (site.config.plan.rollups[0].id, NOON - 12 * MINUTE..NOON - 10 * MINUTE);
    assert_eq!(node.window_store.resend(0, &[period]).unwrap(), 2);
    let mut node = site.restart();
    assert_eq!(node.window_store.left_to_resend(0), 2);
    node.flush(site.now).unwrap();
    assert_eq!((held(&site), node.window_store.left_to_resend(0)), (7, 0));
}

#[test]
fn a_write_that_is_on_its_way_does_not_answer_a_resend() {
    let (site, node) = published(1);
    let id = node.window_store.windows_delivered(0)[0];
    let prepared_revision = node.window_store.prepared_revision(0, id, 0).unwrap().unwrap();
    node.window_store.resend(0, &[(id.rollup, 0..site.now)]).unwrap();
    node.window_store.delivered(0, &prepared_revision);
    assert_eq!(node.window_store.due(0, Scope::Timely), [id]);
}

#[test]
fn a_sink_that_was_set_back_while_the_node_was_down_is_found_by_its_last_write() {
    let (mut site, mut node) = published(20);
    let before = site.sinks[0].get().windows.clone();
    site.now += MINUTE;
    site.post(&mut node, &view(7));
    node.flush(site.now).unwrap();
    node.window_store.tick(site.now, 0).unwrap();
    site.sinks[0].get().windows.extend(before);
    let mut node = site.restart();
    check(&mut node);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(NOON - 7 * MINUTE), ["news=2"]);
}
