//! The example config for the Yahoo Streaming Benchmark's job, against its tally.

use bidtally_load::workload::{YahooTally, YahooTraffic};

use crate::support::Folder;

#[test]
fn the_example_counts_views_per_campaign_in_every_window() {
    // Enough to reach a second window.
    const EVENTS: u64 = 103_000;
    let folder = Folder::with_config(include_str!("../../examples/yahoo.toml"));
    folder.write("yahoo-ads.csv", include_str!("../../examples/yahoo-ads.csv"));
    folder.bidtally("check -c config.toml").exits(0);

    let mut traffic = YahooTraffic::new(3);
    folder.write("yahoo-ads.csv", traffic.ads_csv());
    folder.write("events.json", (0..EVENTS).map(|_| traffic.next_line()).collect::<String>());
    folder.bidtally("run -c config.toml events.json").exits(0);
    YahooTally::of(3, EVENTS).unwrap().check_folder(&folder.path("out")).unwrap();
}
