//! Calls a sink as a partition of a cluster does, and stops it half way as `SIGSTOP` would.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use bidtally_connector::{Part, Presence, Revision, Sink, SinkError, Target};
use bidtally_expr::{Batch, Nanos, Value};
use bidtally_plan::{Config, Plan};
use bidtally_rollup::{SegmentWriter, Tables, Totals};

/// 2026-01-05T12:00:00Z.
const NOON: Nanos = 1_767_614_400_000_000_000;
const PLAN: &str = "
    streams.hits.fields = { site = 'string' }
    rollups.sites = { stream = 'hits', keys = ['site'], measures = { hits = 'count(*)' } }";

/// One instance of a sink, writing one part of one window of `sites`.
pub struct PartWriter {
    plan: Arc<Plan>,
    pub sink: Box<dyn Sink>,
    writer: &'static str,
    part: Part,
    pub window: Nanos,
    pub replace: bool,
    pub waiting_for: Vec<String>,
}

impl PartWriter {
    /// `keys` are the sink's. With one part it is a lone node or a run.
    pub fn new(keys: &str, writer: &'static str, index: u32, count: u32) -> Self {
        let text = format!("{PLAN}\n[sinks.tested]\n{keys}");
        let config = Config::parse(&text, "bidtally.toml".as_ref(), &|_| None).unwrap();
        let sinks = bidtally_connect::open_sinks(&config, Arc::new(bidtally_store::RealDisk));
        let (mut sink, part) = (sinks.unwrap().remove(0).sink, Part { index, count });
        if count > 1 {
            sink.join(part);
        }
        let plan = Arc::new(config.plan);
        Self { plan, sink, writer, part, window: NOON, replace: false, waiting_for: Vec::new() }
    }

    pub fn replacing(self) -> Self {
        Self { replace: true, ..self }
    }

    /// Moves on by this many windows.
    pub fn later(self, windows: usize) -> Self {
        Self { window: self.window + windows as Nanos * 300_000_000_000, ..self }
    }

    pub fn check(&mut self) -> Result<(), SinkError> {
        let Self { plan, sink, writer, part, window, .. } = self;
        sink.check(&Target { rollup: &plan.rollups[0], window: *window, writer, part: *part })
    }

    pub fn is_intact(&mut self, number: u64) -> bool {
        let Self { plan, sink, writer, part, window, .. } = self;
        let target = Target { rollup: &plan.rollups[0], window: *window, writer, part: *part };
        matches!(
            sink.presence(&target, number, None).unwrap(),
            Presence::Intact | Presence::Removed
        )
    }

    /// Its one row is the site `WRITER-PART`, with as many hits as the revision's number.
    pub fn write(&mut self, number: u64) -> Result<(), SinkError> {
        let site = format!("{}-{}", self.writer, self.part.index);
        self.write_hits(number, &vec![site; number as usize])
    }

    pub fn write_hits(&mut self, number: u64, sites: &[String]) -> Result<(), SinkError> {
        let Self { plan, sink, writer, part, window, replace, waiting_for } = self;
        let (stream, rollup) = (&plan.streams[0], &plan.rollups[0]);
        let mut batch = Batch::new(&stream.layout);
        for site in sites {
            let row = batch.push_row(0, 0);
            batch.set_event_time(row, *window);
            batch.set(&stream.fields[0].column, row, Value::String(site));
        }
        let (mut tables, mut segment) =
            (Tables::new(plan.clone(), 1), SegmentWriter::new(Vec::new()));
        tables.count(0, &batch);
        tables.write(&mut segment).unwrap();
        let (bytes, sections) = segment.finish().unwrap();
        let sections = sections.iter().map(|at| &bytes[at.offset as usize..][..at.len as usize]);
        let mut totals = Totals::new(rollup, sections.map(|rows| Box::new(rows) as _).collect());

        let target = Target { rollup, window: *window, writer, part: *part };
        let (replace, closed, is_whole) = (*replace, true, true);
        sink.write(
            &Revision {
                target,
                number,
                closed,
                events: 1,
                is_complete: true,
                replace,
                is_whole,
                waiting_for,
            },
            &mut totals,
        )
    }
}

/// Has each do its work on a thread of its own, all starting together.
pub fn at_once(writers: impl Iterator<Item = PartWriter>, work: impl Fn(PartWriter) + Sync) {
    let writers: Vec<_> = writers.collect();
    let (start, work) = (&std::sync::Barrier::new(writers.len()), &work);
    thread::scope(|scope| {
        for writer in writers {
            scope.spawn(move || {
                start.wait();
                work(writer);
            });
        }
    });
}

#[track_caller]
pub fn assert_taken(outcome: Result<(), SinkError>, at: u64) {
    let is_taken = matches!(outcome, Err(SinkError::Taken { revision, .. }) if revision == at);
    assert!(is_taken, "{outcome:?}");
}

/// A way to a test's server that holds back what a client sends, from some point on.
pub struct Valve {
    /// `HOST:PORT`.
    pub address: String,
    flow: Arc<(Mutex<Flow>, Condvar)>,
}

#[derive(Default)]
struct Flow {
    is_holding: bool,
    is_open: bool,
}

impl Valve {
    /// It holds the first piece of which `stops` says so, and all that follows.
    pub fn new(server: String, stops: impl FnMut(&[u8]) -> bool + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let valve =
            Self { address: listener.local_addr().unwrap().to_string(), flow: Arc::default() };
        let (flow, stops) = (valve.flow.clone(), Arc::new(Mutex::new(stops)));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&server).unwrap();
                let (back, forth) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                let (flow, stops) = (flow.clone(), stops.clone());
                thread::spawn(move || pump(server, back, |_| {}));
                thread::spawn(move || {
                    pump(client, forth, |piece| {
                        let mut state = flow.0.lock().unwrap();
                        state.is_holding |= stops.lock().unwrap()(piece);
                        drop(flow.1.wait_while(state, |state| state.is_holding && !state.is_open));
                    });
                });
            }
        });
        valve
    }

    pub fn is_holding(&self) -> bool {
        self.flow.0.lock().unwrap().is_holding
    }

    pub fn open(&self) {
        self.flow.0.lock().unwrap().is_open = true;
        self.flow.1.notify_all();
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, mut before: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 16 << 10];
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        before(&buffer[..len]);
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
