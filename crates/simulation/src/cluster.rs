//! An edge's shuffle batches and a partition's intake, one case at a time.

use std::sync::Arc;

use bidtally_cluster::partition::intake::{Intake, Taken};
use bidtally_cluster::protocol::message::{Content, Message};
use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::shuffle_writer::ShuffleWriter;
use bidtally_engine::Loss;
use bidtally_engine::recovery::repair_from;
use bidtally_ledger::routing::partition_of;
use bidtally_rollup::Totals;
use bidtally_state::Error;
use bidtally_state::inbox::Heartbeat;
use xxhash_rust::xxh3::xxh3_64;

use crate::sim::cluster::SimLog;
use crate::{HOUR, MINUTE, NOON, Node, SECOND, Site, VIEWS, config};

const FIRST: Partition = Partition { topic: Topic::Totals, index: 0 };

struct Edge {
    site: Site,
    node: Node,
    shuffle_writer: ShuffleWriter,
    log: Arc<SimLog>,
}

impl Edge {
    fn new(text: &str, partitions: u32) -> Self {
        let mut site =
            Site { sinks: Vec::new(), directory: Some(Arc::default()), ..Site::new(text) };
        let log = Arc::new(SimLog::new(1));
        let shuffle_writer = ShuffleWriter::new("edge".into(), partitions, log.clone());
        Self { node: site.start(), site, shuffle_writer, log }
    }

    fn post(&mut self, body: &str) {
        self.site.post(&mut self.node, body);
        self.node.round(self.site.now).unwrap();
        assert!(self.node.window_store.post(7).unwrap());
    }

    fn send(&mut self, body: &str) {
        self.post(body);
        self.shuffle_writer.send_shuffle_batch(&self.node.window_store).unwrap();
    }

    fn messages(&self) -> Vec<(u64, Vec<u8>)> {
        self.log.get().read(FIRST, 0, usize::MAX)
    }

    fn intake(&self, keys: &str) -> Intake {
        let cluster = config(&format!("{VIEWS}[cluster]\n{keys}")).cluster.unwrap();
        Intake::new(FIRST, Default::default(), self.node.window_store.rollup_ids(), &cluster)
    }

    /// The first rollup's rows in some sections.
    fn rows(&self, taken: &Taken, sections: std::ops::Range<usize>) -> Vec<String> {
        let bytes = |s: &bidtally_rollup::Section| {
            Box::new(&taken.partials.segments[s.offset as usize..][..s.len as usize]) as _
        };
        let inputs = taken.partials.sections[sections].iter().map(bytes).collect();
        let (mut totals, mut rows) =
            (Totals::new(&self.site.config.plan.rollups[0], inputs), vec![]);
        while let Some(row) = totals.next_row().unwrap() {
            let mut line = row.keys().map(|key| key.to_string()).collect::<String>().into_bytes();
            for total in row.measures() {
                line.push(b' ');
                total.write_to(&mut line);
            }
            rows.push(String::from_utf8(line).unwrap());
        }
        rows
    }
}

fn heartbeat(sender: &str, through: i64) -> Vec<u8> {
    let content = Content::Heartbeat(Heartbeat { through, ..Heartbeat::default() });
    Message { sender, epoch: 0, confirmed: 0, content }.encode()
}

#[test]
fn messages_and_the_hash_keep_their_format() {
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(
        hex(heartbeat("e", 258)),
        "01807d438f02016500000000000000000000000000000000000201000000000000"
    );
    assert_eq!(["acme", "a0", ""].map(|id| partition_of(id.as_bytes(), 1000)), [268, 151, 175]);

    // A release that split a shuffle batch otherwise could not send an earlier release's again.
    let ads = "streams.ads.fields = { type = 'string', campaign = 'string', auction = 'uint' }\n\
               ledger.streams = ['ads']\n\
               rollups.auctions = { stream = 'ads', keys = ['auction'] }";
    let mut edge = Edge::new(ads, 500);
    let event = |n| format!("{{\"type\":\"bid\",\"campaign\":\"c{}\",\"auction\":{n}}}", n % 2);
    edge.send(&(0..3000).map(event).collect::<String>());
    let log = edge.log.get();
    let messages: Vec<_> = log.partitions.values().flatten().cloned().collect();
    assert_eq!((messages.len(), xxh3_64(&messages.concat())), (508, 12611896420120959296));
}

#[test]
fn a_key_with_many_distinct_values_and_a_huge_row_cross_messages_whole() {
    let text = "server.max_string = '1MiB'\n\
                streams.views.fields = { site = 'string', user = 'uint' }\n\
                [rollups.sites]\nstream = 'views'\nkeys = ['site']\n\
                measures = { n = 'count(*)', least = 'min(user)', users = 'count(DISTINCT user)', \
                             mean = 'avg(user)', some = 'approx_count_distinct(user < 9)' }";
    let (mut edge, huge) = (Edge::new(text, 1), "z".repeat(1_000_000));
    let views: String =
        (1..=60_001).map(|user| format!("{{\"site\":\"a\",\"user\":{user}}}")).collect();
    edge.send(&format!("{views}{{\"site\":\"{huge}\"}}"));

    let (mut intake, mut taken) = (edge.intake(""), Taken::default());
    for message in edge.messages() {
        intake.take(&[message], NOON, &mut taken).unwrap();
        intake.inbox = serde_json::from_slice(&serde_json::to_vec(&intake.inbox).unwrap()).unwrap();
    }
    assert_eq!((edge.messages().len(), taken.partials.sections.len()), (3, 2));
    assert!(
        edge.rows(&taken, 0..2) == ["a 60001 1 60001 30001 2".into(), format!("{huge} 1  0  0")]
    );
    assert!(edge.rows(&taken, 1..2)[0].starts_with("a 0  "), "each section stands alone");
}

#[test]
fn a_loss_stops_a_partition_unless_it_may_skip() {
    let mut edge = Edge::new(VIEWS, 1);
    ["a", "b", "c"].iter().for_each(|site| edge.send(&format!("{{\"site\":\"{site}\"}}")));
    let mut lossy = edge.messages();
    lossy.remove(1);
    let mut garbled = edge.messages();
    garbled[1].1[40] ^= 1;
    for (messages, cause) in [(lossy, "Kafka has lost 1 messages from edge"), (garbled, "damaged")]
    {
        let (mut intake, mut taken) = (edge.intake(""), Taken::default());
        let error = intake.take(&messages, NOON, &mut taken).unwrap_err().0;
        assert!(error.contains(cause) && error.contains("on_loss"), "{error}");
        assert_eq!((intake.inbox.offset, edge.rows(&taken, 0..1)), (1, vec!["a 1".into()]));

        let (mut intake, mut taken) = (edge.intake("on_loss = 'skip'"), Taken::default());
        intake.take(&messages, NOON, &mut taken).unwrap();
        assert_eq!(edge.rows(&taken, 0..taken.partials.sections.len()), ["a 1", "c 1"]);
        assert!(intake.miss(0..2).unwrap_err().0.contains("made anew"));
    }
    assert!(edge.intake("").miss(2..3).unwrap_err().0.contains("dropped offsets 0 to 1"));
}

#[test]
fn no_cut_short_message_is_taken_or_panics() {
    let mut edge = Edge::new(VIEWS, 1);
    edge.send(r#"{"site":"a"}"#);
    for whole in [edge.messages().remove(0).1, heartbeat("edge", NOON)] {
        for (len, topic) in (5..whole.len()).flat_map(|n| [(n, Topic::Totals), (n, Topic::Ledger)])
        {
            let mut message = whole[..len].to_vec();
            let checksum = crc32fast::hash(&message[5..]);
            message[1..5].copy_from_slice(&checksum.to_le_bytes());
            let (mut intake, mut taken) = (edge.intake(""), Taken::default());
            intake.partition.topic = topic;
            let _ = intake.take(&[(0, message)], NOON, &mut taken);
            assert!(taken.partials.sections.is_empty() && taken.runs.is_empty(), "{len}");
            assert_eq!(intake.inbox.complete_through(), i64::MAX);
        }
    }
}

#[test]
fn a_delayed_beat_undoes_no_farewell() {
    let mut intake = Edge::new(VIEWS, 1).intake("");
    let farewell =
        Message { sender: "a", epoch: 0, confirmed: 0, content: Content::Farewell(NOON) };
    let mut hear = |message| {
        intake.take(&[(intake.inbox.offset, message)], NOON, &mut Taken::default()).unwrap();
        (intake.inbox.behind(NOON + HOUR, true).len(), intake.through(NOON + MINUTE))
    };
    let (patient, prompt) = ((1, NOON + 54 * SECOND), (0, NOON + MINUTE));
    assert_eq!(hear(heartbeat("a", NOON - SECOND)), patient);
    assert_eq!(hear(farewell.encode()), prompt);
    assert_eq!(hear(heartbeat("a", NOON - 1)), prompt);
    assert_eq!(hear(heartbeat("a", NOON + SECOND)), patient);
    assert_eq!(hear(heartbeat("a", NOON + 2 * HOUR)), prompt);
    assert_eq!(hear(heartbeat("a", NOON + SECOND)), patient, "its clock was put right");
}

#[test]
fn an_edge_keeps_unsent_windows_past_their_time_and_its_folder_stays_an_edges() {
    let mut edge = Edge::new(VIEWS, 1);
    edge.site.post(&mut edge.node, r#"{"site":"a"}"#);
    edge.site.run_for(&mut edge.node, 100 * HOUR, HOUR);
    edge.send(r#"{"site":"b"}"#);
    let mut taken = Taken::default();
    edge.intake("").take(&edge.messages(), NOON, &mut taken).unwrap();
    assert_eq!([0..1, 1..2].map(|section| edge.rows(&taken, section)), [["a 1"], ["b 1"]]);
    assert!(
        edge.node.window_store.unsent_bytes() == 0 && edge.site.files_in("segments").is_empty()
    );

    edge.site.disk.power_loss();
    edge.site.config = config(&VIEWS.replace(r#"["site"]"#, "[]"));
    assert!(matches!(edge.site.try_start(), Err(Error::MeaningChanged { .. })));
    edge.site.directory = None;
    assert!(edge.site.try_start().err().unwrap().to_string().contains("no `[cluster]`"));
}

#[test]
fn a_repair_gives_up_a_damaged_letter_and_later_ones_still_count() {
    let mut edge = Edge::new(VIEWS, 1);
    edge.post(r#"{"site":"a"}"#);
    let path = edge.site.files_in("segments").remove(0);
    bidtally_store::Disk::remove(&edge.site.disk, &path).unwrap();
    bidtally_store::Disk::sync_folder(&edge.site.disk, path.parent().unwrap()).unwrap();
    edge.site.disk.power_loss();
    assert!(matches!(edge.site.try_start(), Err(Error::Damaged(_))));
    assert_eq!(repair_from(&edge.site.next_start()).unwrap(), [Loss::Unsent { path }]);

    edge.node = edge.site.start();
    edge.send(r#"{"site":"b"}"#);
    let mut taken = Taken::default();
    edge.intake("").take(&edge.messages(), NOON, &mut taken).unwrap();
    assert_eq!(edge.rows(&taken, 0..taken.partials.sections.len()), ["b 1"]);
}
