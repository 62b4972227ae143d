//! The suite's steps for sinks.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_client::http::Call;
use serde_json::json;

use super::case::{KILLS, PATIENCE};
use super::rows::{compare, spell};
use super::traffic::{self, IMPRESSIONS_PER_BATCH, REGULARS};
use super::*;
use crate::server::{Expect, Server, counts};

const DEPOSIT: u64 = 1000;

/// The sink holds the totals of every record, once.
pub fn totals<S: TotalsSink>(sink: &mut S) {
    let case = Case::new();
    let agrees = |sink: &mut S, batches| {
        compare(&sink.totals(&case), &traffic::hit_totals(&case, batches), &TOTAL_COLUMNS)
    };
    case.finish(Trial::new(&case, Load::Hits).run(sink, "", agrees));
}

/// The sink holds each booked event once, under an id of its own that never changes.
pub fn events<S: EventsSink>(sink: &mut S) {
    let (case, mut seen) = (Case::new(), Vec::<Row>::new());
    let agrees = |sink: &mut S, batches| {
        let rows = sink.events(&case);
        compare(&rows, &traffic::booked_events(&case, batches), &["auction", "campaign", "spend"])?;
        let ids: BTreeSet<_> = rows.iter().map(|row| spell(row, "row_id")).collect();
        assert_eq!(ids.len(), rows.len(), "two events share a row_id");
        assert!(seen.iter().all(|row| ids.contains(&spell(row, "row_id"))), "a row_id changed");
        seen = rows;
        Ok(())
    };
    case.finish(Trial::new(&case, Load::Impressions).run(sink, "events = true", agrees));
}

/// The sink holds the account's balance and the campaign's status.
pub fn books<S: BooksSink>(sink: &mut S) {
    let case = Case::new();
    let holds = |sink: &mut S, batches: u64, status: &str| {
        let spend: u64 = (0..batches * IMPRESSIONS_PER_BATCH).map(traffic::spend_nanos).sum();
        let balance = traffic::decimal(DEPOSIT * 1_000_000_000 - spend);
        let stored = (sink.balance(&case, &case.name), sink.status(&case, &case.name));
        let actual = json!({ "balance": stored.0, "status": stored.1 });
        let expected = json!({ "balance": balance, "status": status });
        compare(&[actual], &[expected], &["balance", "status"])
    };
    let mut trial = Trial::new(&case, Load::Impressions);
    let server = trial.run(sink, "", |sink, batches| holds(sink, batches, "active"));
    server.ask("PATCH", &format!("campaigns/{}", case.name), json!({ "paused": true })).gives(200);
    case.expect("the sink shows the pause", || holds(sink, trial.batches, "paused"));
    case.finish(server);
}

/// The sink holds what each device has seen, until the device is forgotten.
pub fn devices<S: DevicesSink>(sink: &mut S) {
    let case = Case::new();
    let holds = |sink: &mut S, regular: usize, expected: Option<u64>| {
        let device = format!("{}-{}", case.name, REGULARS[regular]);
        let actual = sink.impressions(&case, &case.name, &device);
        if actual == expected { Ok(()) } else { Err(format!("{device}: {actual:?}, {expected:?}")) }
    };
    let server = Trial::new(&case, Load::Impressions).run(sink, "", |sink, batches| {
        (0..REGULARS.len()).try_for_each(|regular| {
            let seen = (regular as u64..batches).step_by(REGULARS.len()).count();
            holds(sink, regular, Some(seen as u64))
        })
    });
    let forget = server.api("DELETE", &format!("/v1/devices/{}-{}", case.name, REGULARS[0]));
    assert!(forget.send().unwrap().is_success());
    case.expect("the sink forgets the device", || holds(sink, 0, None));
    case.finish(server);
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Hits,
    Impressions,
}

struct Trial<'a> {
    case: &'a Case,
    load: Load,
    /// How many have been acknowledged.
    batches: u64,
}

impl<'a> Trial<'a> {
    fn new(case: &'a Case, load: Load) -> Self {
        Self { case, load, batches: 0 }
    }

    /// `agrees` says whether the sink holds just what so many batches add up to.
    fn run<S: Connector>(
        &mut self,
        sink: &mut S,
        keys: &str,
        mut agrees: impl FnMut(&mut S, u64) -> Result<(), String>,
    ) -> Server<'a> {
        let case = self.case;
        let plan = match self.load {
            Load::Hits => traffic::hits_plan(case),
            Load::Impressions => traffic::ledger_plan(case),
        };
        case.set_up(sink, &format!("{plan}[sinks.tested]\n{keys}"));
        let mut server = case.serve(sink);
        if self.load == Load::Impressions {
            open_books(case, &server);
        }

        for _ in 0..KILLS {
            self.kill_in_mid_write(server);
            server = case.serve(sink);
        }
        self.send(&server);
        self.flush(&server);
        case.expect("the sink is exact after the kills", || agrees(sink, self.batches));

        sink.outage(case, &mut || {
            self.send(&server);
            case.expect_error(&server, "sinks", true);
            self.send(&server);
            case.expect("the other sink carries on", || self.witness_agrees());
        });
        self.send(&server);
        case.expect("the sink catches up after the outage", || agrees(sink, self.batches));
        case.expect_error(&server, "sinks", false);

        // A new process has only its data folder to tell it what the sink holds.
        server.terminate();
        let server = case.serve(sink);
        self.send(&server);
        case.expect("the sink has the late revision", || agrees(sink, self.batches));
        server
    }

    /// The next batch, under a key that makes it safe to send again after a kill.
    fn next(&self, ingest: &str) -> Call {
        let (stream, records) = match self.load {
            Load::Hits => ("hits", traffic::hit_records(self.case, self.batches)),
            Load::Impressions => ("events", traffic::impression_records(self.case, self.batches)),
        };
        let call = Call::post(format!("{ingest}/v1/streams/{stream}")).body(records.join("\n"));
        call.header("idempotency-key", &self.batches.to_string()).timeout(PATIENCE)
    }

    fn send(&mut self, server: &Server) {
        let reply = self.next(&server.ingest).gives(200);
        assert_eq!(counts(&reply)[1..], [0, 0], "{}", reply.text());
        self.batches += 1;
    }

    fn flush(&self, server: &Server) {
        self.case.expect("a flush succeeds", || {
            let reply = server.api("POST", "/v1/flush").timeout(PATIENCE).send().unwrap();
            if reply.is_success() { Ok(()) } else { Err(reply.describe()) }
        });
    }

    /// Times a flush, and kills bidtally at a random point of the next, while records arrive.
    fn kill_in_mid_write(&mut self, server: Server) {
        let mut flush_time = Duration::ZERO;
        // The first flush also connects, so only the second is typical.
        for _ in 0..2 {
            self.send(&server);
            let start = Instant::now();
            self.flush(&server);
            flush_time = start.elapsed();
        }
        self.send(&server);
        let (flush, ingest) = (server.api("POST", "/v1/flush"), server.ingest.clone());
        thread::scope(|scope| {
            scope.spawn(move || flush.timeout(PATIENCE).send().ok());
            scope.spawn(|| {
                for _ in 0..3 {
                    let reply = self.next(&ingest).send();
                    self.batches += u64::from(reply.is_ok_and(|reply| reply.status == 200));
                }
            });
            thread::sleep(flush_time.mul_f64(fastrand::f64()));
            server.kill();
        });
    }

    fn witness_agrees(&self) -> Result<(), String> {
        let case = self.case;
        if self.load == Load::Hits {
            let expected = traffic::hit_totals(case, self.batches);
            return compare(&csv_totals(case, "witness"), &expected, &TOTAL_COLUMNS);
        }
        let count = |row: &String| row.rsplit(',').next().unwrap().parse::<u64>().unwrap();
        let booked: u64 = case.folder.rows("witness").iter().map(count).sum();
        let sent = self.batches * IMPRESSIONS_PER_BATCH;
        if booked == sent { Ok(()) } else { Err(format!("{booked} of {sent} impressions")) }
    }
}

fn open_books(case: &Case, server: &Server) {
    let name = &case.name;
    server.put(&format!("accounts/{name}"), json!({}));
    let deposit = json!({ "id": "first", "amount": DEPOSIT.to_string() });
    server.ask("POST", &format!("accounts/{name}/deposits"), deposit).gives(200);
    let caps = json!([{ "impressions": 20, "per": "24h" }]);
    server.put(&format!("campaigns/{name}"), json!({ "account": name, "caps": caps }));
}
