//! A window is complete only if its rollup saw all that its streams took for it.

use bidtally_expr::{Nanos, format_time};

use crate::{HOUR, MINUTE, NOON, Node, Site, config};

const SITES: &str = "
    streams.views = { time = 'at', fields = { at = 'time', seen = 'time' } }
    streams.clicks = { time = 'at', fields = { at = 'time' } }
    rollups.sites = { stream = 'views', keys = [], window = '1h' }
";
const ADDED: &str = "rollups.added = { stream = 'views', keys = [], window = '1h' }\n";

impl Site {
    /// Sends a record for the hour that starts so many hours from noon.
    fn view_at(&self, node: &mut Node, hour: Nanos) {
        let time = format_time(NOON + hour * HOUR);
        assert_eq!(
            self.post(node, &format!(r#"{{"at": "{time}", "seen": "{time}"}}"#)).accepted,
            1
        );
    }

    fn restart_with(&mut self, text: &str) -> Node {
        self.config = config(text);
        self.restart()
    }

    /// The events of the sink's window, and whether it is complete.
    pub(super) fn coverage(&self, rollup: &str, hour: Nanos) -> (u64, bool) {
        assert_eq!(self.sinks[0].get().breaches, [""; 0]);
        self.sinks[0].get().coverage[&(rollup.to_owned(), NOON + hour * HOUR)]
    }
}

#[test]
fn an_added_rollup_lacks_what_came_before_it_even_if_that_was_only_in_the_journal() {
    let mut site = Site { now: NOON + 30 * MINUTE, ..Site::new(SITES) };
    let mut node = site.start();
    [-3, -3, -3].into_iter().for_each(|hour| site.view_at(&mut node, hour));
    node.round(site.now).unwrap();
    // This one is dated ahead of the clock, and no checkpoint has it.
    site.view_at(&mut node, 1);

    let other = "rollups.other = { stream = 'clicks', keys = [], window = '1h' }";
    let mut node = site.restart_with(&format!("{SITES}{ADDED}{other}"));
    [-3, -2].into_iter().for_each(|hour| site.view_at(&mut node, hour));
    let mut node = site.restart();
    site.run_for(&mut node, 3 * HOUR, 10 * MINUTE);
    assert_eq!(
        [-3, -2, 1].map(|hour| site.coverage("sites", hour)),
        [(4, true), (1, true), (1, true)]
    );
    let added = [-3, -2, 0, 1, 2].map(|hour| site.coverage("added", hour));
    assert_eq!(added, [(1, false), (1, true), (0, true), (0, false), (0, true)]);
    assert_eq!(site.coverage("other", 1), (0, true));
}

#[test]
fn a_rollup_that_comes_back_lacks_only_what_came_while_it_was_gone() {
    let mut site = Site::new(&format!("{SITES}{ADDED}"));
    let mut node = site.start();
    [-3, -2].into_iter().for_each(|hour| site.view_at(&mut node, hour));
    node.flush(site.now).unwrap();
    assert_eq!(site.coverage("added", -2), (1, true));

    let mut node = site.restart_with(SITES);
    site.view_at(&mut node, -2);
    site.run_for(&mut node, 2 * HOUR, HOUR);
    site.view_at(&mut node, 1);
    let mut node = site.restart_with(&format!("{SITES}{ADDED}"));
    site.run_for(&mut node, 2 * HOUR, 10 * MINUTE);
    let added = [-3, -2, 0, 1, 2].map(|hour| site.coverage("added", hour));
    assert_eq!(added, [(1, true), (1, false), (0, true), (0, false), (0, true)]);

    let writes = site.sinks[0].get().writes;
    site.run_for(&mut node, 30 * MINUTE, MINUTE);
    assert_eq!(site.sinks[0].get().writes, writes + 2, "only the next windows are written");
}

#[test]
fn under_a_new_time_every_earlier_window_may_lack_events() {
    let mut site = Site::new(SITES);
    let mut node = site.start();
    site.view_at(&mut node, 0);
    let redated = SITES.replacen("time = 'at'", "time = 'seen'", 1).replace("sites", "added");
    let mut node = site.restart_with(&redated);
    site.view_at(&mut node, -5);
    node.flush(site.now).unwrap();
    assert_eq!(site.coverage("added", -5), (1, false));
}
