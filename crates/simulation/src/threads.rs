//! Sinks on the real driver: its threads, its clock and its disk.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bidtally_connector::{NamedSink, Revision, Sink, SinkError, Target, Wants};
use bidtally_engine::{Engine, FlushError, Setup};
use bidtally_plan::{Batching, Config};
use bidtally_rollup::Totals;
use bidtally_store::{RealDisk, now};
use tempfile::TempDir;

use crate::outbox::{ADS, catalog, impressions};
use crate::recorder::{Fault, Recorder};
use crate::{config, request};

const SPEND: &str = "[rollups.spend]\nstream = 'ledger'\nkeys = ['campaign']\nwindow = '1d'";

fn config_in(folder: &TempDir) -> Config {
    let mut config = config(&[ADS, SPEND].concat());
    (config.server.data_dir, config.server.threads) = (folder.path().join("data"), Some(1));
    config
}

fn wanting_all(wait: Duration) -> Recorder {
    let batching = Batching { wait, ..Batching::default() };
    let [totals, changes, open_windows, events, books, devices] = [true; 6];
    let rest = Wants { batching, ..Wants::default() };
    Recorder::wanting(Wants { totals, changes, open_windows, events, books, devices, ..rest })
}

fn start_with(config: Config, sink: NamedSink) -> Engine {
    let (disk, sinks) = (Arc::new(RealDisk), vec![sink]);
    let engine = Engine::start(Setup {
        config,
        disk,
        sinks,
        sources: Vec::new(),
        replace: false,
        role: bidtally_engine::Role::Lone,
    });
    let engine = engine.unwrap();
    block_on(engine.ledger().unwrap().change(catalog().changes())).unwrap();
    engine
}

fn start(folder: &TempDir, sink: &Recorder) -> Engine {
    let config = config_in(folder);
    let sink = sink.named(0, &config.plan);
    start_with(config, sink)
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

fn book(engine: &Engine, auction: u64) {
    let (body, (reply, answer)) = (impressions(auction..auction + 1, now()), mpsc::channel());
    engine.workers()[0].spawn(move |ingest| async move {
        reply.send(ingest.submit(request(0, &body, None)).await.unwrap().accepted).unwrap();
    });
    assert_eq!(answer.recv_timeout(Duration::from_secs(60)), Ok(1));
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// How many impressions it shows in its totals, events, books and devices.
fn seen(sink: &Recorder) -> [u64; 4] {
    let sink = sink.get();
    assert_eq!(sink.breaches, [""; 0]);
    let rows = sink.windows.values().flat_map(|got| got.rows.values());
    [
        rows.map(|row| row[0].parse::<u64>().unwrap()).sum(),
        sink.fed.events().count() as u64,
        sink.fed.campaigns.get("c1").map_or(0, |campaign| campaign.totals.impressions),
        sink.fed.devices.len() as u64,
    ]
}

#[test]
fn a_failure_shows_at_the_start_and_one_feed_does_not_starve_the_others() {
    let (folder, sink) = (TempDir::new().unwrap(), wanting_all(Duration::from_millis(200)));
    sink.get().fault = Some(Fault::Down);
    let engine = start(&folder, &sink);
    let status = || engine.status().sinks.remove("sink0").unwrap();
    wait_until(|| status().error.is_some_and(|error| error.ends_with("it is down")));
    assert_eq!((status().writes, status().last_success), (0, None));

    sink.get().fault = Some(Fault::NoEvents);
    book(&engine, 1);
    wait_until(|| seen(&sink) == [1, 0, 1, 1]);
    let error = block_on(engine.flush()).unwrap_err().to_string();
    assert_eq!(error, "the sink `sink0` lacks some rows: booked events: it has no such table");
    assert!(status().events_due == 1 && status().failures >= 2 && status().writes >= 3);

    sink.get().fault = None;
    wait_until(|| status().error.is_none());
    assert_eq!((seen(&sink), status().events_due), ([1; 4], 0));
    assert!(status().last_success.is_some());
    engine.stop().unwrap();
}

#[test]
fn a_flush_and_a_stop_wait_for_no_batch_and_revisions_rise_across_an_import() {
    let (folder, sink) = (TempDir::new().unwrap(), wanting_all(Duration::from_secs(3600)));
    let engine = start(&folder, &sink);
    book(&engine, 1);
    block_on(engine.flush()).unwrap();
    assert_eq!(seen(&sink), [1; 4]);
    book(&engine, 2);
    engine.stop().unwrap();
    assert_eq!(seen(&sink), [2; 4]);

    let (other, export) = (TempDir::new().unwrap(), folder.path().join("export"));
    bidtally_engine::export(
        &config_in(&folder),
        false,
        &mut std::fs::File::create(&export).unwrap(),
    )
    .unwrap();
    bidtally_engine::import(&config_in(&other), &export).unwrap();
    // Windows and batches belong to one writer.
    sink.get().windows.clear();
    sink.get().fed.batches.clear();
    let engine = start(&other, &sink);
    book(&engine, 3);
    sink.get().fault = Some(Fault::NoEvents);
    assert!(matches!(engine.stop(), Err(FlushError::Sink { name, .. }) if name == "sink0"));
    assert_eq!(seen(&sink), [1, 0, 3, 3]);
}

/// Says when it is asked to connect, and then never answers.
struct Stuck(mpsc::Sender<()>, mpsc::Receiver<()>);

impl Sink for Stuck {
    fn connect(&mut self) -> Result<(), SinkError> {
        self.0.send(()).unwrap();
        self.1.recv().map_err(|_| SinkError::Failed("the test is over".into()))
    }

    fn check(&mut self, _: &Target) -> Result<(), SinkError> {
        unreachable!()
    }

    fn write(&mut self, _: &Revision, _: &mut Totals) -> Result<(), SinkError> {
        unreachable!()
    }
}

#[test]
fn a_stop_leaves_a_stuck_sink_behind() {
    let (folder, (asked, was_asked), (_open, never)) =
        (TempDir::new().unwrap(), mpsc::channel(), mpsc::channel());
    let config = config_in(&folder);
    let sink = Recorder::default().named(0, &config.plan);
    let sink = NamedSink { sink: Box::new(Stuck(asked, never)), rollups: Vec::new(), ..sink };
    let engine = start_with(config, sink);
    was_asked.recv_timeout(Duration::from_secs(60)).unwrap();
    engine.stop().unwrap();
}

/// `cargo test --workspace --lib -- --ignored --nocapture lag_of`
#[test]
#[ignore = "it measures, and checks no promise"]
fn lag_of_books_and_devices_with_a_wait_of_one_second() {
    let (folder, sink) = (TempDir::new().unwrap(), wanting_all(Duration::from_secs(1)));
    let batching = sink.get().wants.batching;
    sink.get().wants = Wants { books: true, devices: true, batching, ..Wants::default() };
    let engine = start(&folder, &sink);
    for count in 1..=20 {
        std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
        book(&engine, count);
        let (start, mut lags) = (Instant::now(), [None; 2]);
        wait_until(|| {
            for (lag, seen) in lags.iter_mut().zip(&seen(&sink)[2..]) {
                *lag = lag.or((*seen == count).then(|| start.elapsed().as_millis()));
            }
            !lags.contains(&None)
        });
        println!("books, devices: {:?} ms", lags.map(Option::unwrap));
    }
    engine.stop().unwrap();
}
